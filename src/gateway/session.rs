//! MCP sessions of the handshake revisions.
//!
//! A session id is sealed and holds all that another replica needs. What is kept here besides is
//! what only this process can act on: its open calls and questions.

use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::refusal::{Outcome, Stop};
use super::visit::Visit;
use crate::caller::Caller;
use crate::crypto::digest::{
    Digest, {self},
};
use crate::json::Object;
use crate::mcp::capabilities::{
    ClientFeature, {self},
};
use crate::mcp::{Reply, Revision, headers};
use crate::upstream::{
    ClientProfile, Peer, RemoteSession, {self},
};

const MAX_QUESTIONS: usize = 256;

pub(crate) struct ClientSession {
    pub revision: Revision,
    pub terms: Arc<ClientProfile>,
    pub shows_forms: bool,
    pub upstream: Arc<upstream::UpstreamSession>,
    pub ended: CancellationToken,
    /// Ends the notification stream, of which a session has one.
    pub stream: Mutex<CancellationToken>,
    calls: Mutex<Vec<(Value, CancellationToken)>>,
    questions: Mutex<HashMap<String, Answer>>,
    last_answer: Mutex<Option<Instant>>,
}

/// Takes the client's answer to whoever asked. `None` is for a question that was taken back.
pub(crate) type Answer = Box<dyn FnOnce(Option<Reply>) + Send>;

/// A request that `notifications/cancelled` can reach.
pub(crate) struct OpenCall {
    session: Arc<ClientSession>,
    pub cancelled: CancellationToken,
}

/// The content of a session id.
#[derive(Serialize, Deserialize)]
struct Ticket(String, Revision, Revision, Object, Value, bool, Option<RemoteSession>);

impl ClientSession {
    /// The session that the parameters of `initialize` ask for.
    pub(crate) fn offered(params: &Object, features: &[ClientFeature]) -> Result<Self, Stop> {
        let asked = super::context::text(params, "protocolVersion")?;
        let revision = Revision::parse_handshake(asked).unwrap_or(Revision::LAST_HANDSHAKE);
        let (declared, info) = (params.get("capabilities"), params.get("clientInfo"));
        let terms = ClientProfile::new(revision, capabilities::of_client(declared, features), info);
        Ok(Self::new(
            revision,
            Arc::new(terms),
            capabilities::shows_forms(declared),
            Arc::new(upstream::UpstreamSession::new()),
        ))
    }

    fn new(
        revision: Revision,
        terms: Arc<ClientProfile>,
        shows_forms: bool,
        upstream: Arc<upstream::UpstreamSession>,
    ) -> Self {
        let (ended, stream) = (CancellationToken::new(), Mutex::default());
        Self {
            revision,
            terms,
            shows_forms,
            upstream,
            ended,
            stream,
            calls: Mutex::default(),
            questions: Mutex::default(),
            last_answer: Mutex::default(),
        }
    }

    pub(crate) fn open_call(self: &Arc<Self>, id: Value) -> OpenCall {
        let cancelled = CancellationToken::new();
        self.calls.lock().push((id, cancelled.clone()));
        OpenCall { session: self.clone(), cancelled }
    }

    /// Some clients send one id for several calls at once. Which of them is meant cannot be told.
    pub(crate) fn cancel(&self, id: &Value) {
        let calls = self.calls.lock();
        let mut meant = calls.iter().filter(|(open, _)| open == id);
        if let (Some((_, call)), None) = (meant.next(), meant.next()) {
            call.cancel();
        }
    }

    /// False if too many are open.
    pub(crate) fn add_question(&self, id: String, answer: Answer) -> bool {
        let mut questions = self.questions.lock();
        questions.len() < MAX_QUESTIONS && questions.insert(id, answer).is_none()
    }

    /// The last moment at which the client owed an answer, which may be now.
    pub(crate) fn last_owed_answer(&self) -> Option<Instant> {
        if self.questions.lock().is_empty() { *self.last_answer.lock() } else { Some(Instant::now()) }
    }

    pub(crate) fn take_question(&self, id: &str) -> Option<Answer> {
        self.questions.lock().remove(id).inspect(|_| *self.last_answer.lock() = Some(Instant::now()))
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.session.calls.lock().retain(|(_, call)| *call != self.cancelled);
    }
}

impl Visit {
    /// Settles an offered session on the revision that the server chose, and gives its id.
    pub(super) fn start_session(&self, caller: &Caller, offered: &ClientSession, revision: Revision) -> String {
        let ClientSession { terms, upstream, shows_forms, .. } = offered;
        let (capabilities, info) = (terms.capabilities.clone(), json!(terms.client_info));
        let ticket =
            Ticket(upstream.id.clone(), revision, terms.revision, capabilities, info, *shows_forms, upstream.remote());
        let id = self.gateway.seals.seal(&self.binding(caller, b""), &ticket);
        let session = ClientSession::new(revision, terms.clone(), *shows_forms, upstream.clone());
        self.gateway.sessions.remember(self.binding(caller, id.as_bytes()), caller, session);
        id
    }

    /// The session that the request names. Requests that name none share one for each caller.
    pub(super) async fn session(&self, caller: &Caller, revision: Revision) -> Result<Arc<ClientSession>, Stop> {
        let Some(id) = self.headers.get(headers::SESSION_ID) else {
            return Ok(self.implicit_session(caller, revision));
        };
        let key = self.binding(caller, id.as_bytes());
        let session = match self.gateway.sessions.get(&key) {
            Some(session) => Some(session),
            None if self.gateway.sessions.has_ended(&key) => None,
            None => {
                let open = || self.gateway.seals.open::<Ticket>(&self.binding(caller, b""), id.to_str().ok()?);
                // Without the shared key the id may well be good, and an outage is never a 404.
                if open().is_none() && !Box::pin(self.gateway.sync_seals()).await {
                    return Ok(self.implicit_session(caller, revision));
                }
                open().map(|ticket| self.gateway.sessions.remember(key, caller, ticket.resume()))
            }
        };
        let session = session.filter(|session| !session.ended.is_cancelled());
        session
            .ok_or_else(|| Stop::invalid_request(StatusCode::NOT_FOUND, "The session is not known. Start a new one."))
    }

    pub(super) async fn end_session(&self, caller: Arc<Caller>) -> Outcome {
        let session = self.named_session(&caller).await?;
        // While the store is down, an unknown id stands for the caller's shared session, which never ends.
        if Arc::ptr_eq(&session, &self.implicit_session(&caller, session.revision)) {
            return self.accept(StatusCode::OK);
        }
        session.ended.cancel();
        let closing = self.endpoint.upstream.settings.timeout();
        let _ = tokio::time::timeout(closing, self.endpoint.upstream.close(&self.peer(caller, &session))).await;
        self.accept(StatusCode::OK)
    }

    /// For GET and DELETE, which mean nothing without a session.
    pub(super) async fn named_session(&self, caller: &Caller) -> Result<Arc<ClientSession>, Stop> {
        let revision = headers::revision(&self.headers, None)?;
        if revision.is_stateless() || !self.headers.contains_key(headers::SESSION_ID) {
            self.responder.set_header(http::header::ALLOW, "POST");
            return Err(Stop::invalid_request(StatusCode::METHOD_NOT_ALLOWED, "Without a session there is only POST."));
        }
        self.session(caller, revision).await
    }

    pub(super) fn peer(&self, caller: Arc<Caller>, session: &ClientSession) -> Peer {
        self.endpoint.upstream.peer(caller, session.terms.clone(), Some(session.upstream.clone()))
    }

    fn implicit_session(&self, caller: &Caller, revision: Revision) -> Arc<ClientSession> {
        let key = digest::of_fields([b"implicit", &self.binding(caller, revision.as_str().as_bytes())[..]]);
        self.gateway.sessions.get(&key).unwrap_or_else(|| {
            let terms = Arc::new(ClientProfile::new(revision, Object::new(), None));
            let session = ClientSession::new(revision, terms, false, Arc::new(upstream::UpstreamSession::new()));
            self.gateway.sessions.remember(key, caller, session)
        })
    }

    fn binding(&self, caller: &Caller, id: &[u8]) -> Digest {
        digest::of_fields([b"session", &caller.identity[..], self.endpoint.name.as_bytes(), id])
    }
}

impl Ticket {
    fn resume(self) -> ClientSession {
        let Self(id, revision, offered, capabilities, info, shows_forms, remote) = self;
        let terms = Arc::new(ClientProfile::new(offered, capabilities, Some(&info)));
        ClientSession::new(revision, terms, shows_forms, Arc::new(upstream::UpstreamSession::resume(id, remote)))
    }
}
