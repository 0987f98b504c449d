//! Session ids. An id is sealed over its caller and endpoint, and holds the session as it was opened. What changes
//! later is in the store.

use std::sync::Arc;

use http::StatusCode;
use http::header::ALLOW;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::session::ClientSession;
use super::session_state::{ISSUER, SessionState};
use super::sessions::Sessions;
use super::stored_session::{StoredSession, UNDATED, next_expiry};
use crate::caller::Caller;
use crate::crypto::digest::{self, Digest};
use crate::front::http::{HttpError, HttpRequest};
use crate::gateway::Seals;
use crate::json::Object;
use crate::mcp::{Revision, headers};
use crate::upstream::{ClientProfile, RemoteSession, UpstreamSession, UpstreamSessions};

/// The content of a session id. It is a list, which keeps the id short, and clients hold ids across an upgrade, so the
/// order stays as it is.
#[derive(Serialize, Deserialize)]
struct SessionToken(
    /// The id of the [`UpstreamSession`], a dot, and when the session expires unless the store says otherwise. Earlier
    /// versions write no date, and read all of this as the id.
    String,
    /// The revision that was negotiated.
    Revision,
    /// The revision that the client offered.
    Revision,
    /// The client's capabilities.
    Object,
    /// The client's name and version.
    Value,
    /// Whether the client shows forms.
    bool,
    Option<RemoteSession>,
);

/// The id of a session that is being opened.
pub(super) struct NewId {
    text: String,
    state: SessionState,
}

/// Makes the id of an offered session, and sets it as a header of the response.
pub(super) fn issue(request: &HttpRequest, caller: &Caller, offered: &ClientSession, revision: Revision) -> NewId {
    let ClientSession { profile, upstream, shows_forms, .. } = offered;
    let expires_at = next_expiry(request.route.snapshot.config.session_timeout());
    let remote = upstream.own.remote();
    let token = SessionToken(
        format!("{}.{expires_at}", upstream.own.id),
        revision,
        profile.revision,
        profile.capabilities.clone(),
        json!(profile.client_info),
        *shows_forms,
        remote.clone(),
    );
    let text = request.gateway.seals.seal(&binding(request, caller, b""), &token);
    request.responder.set_header(headers::SESSION_ID, &text);
    NewId { text, state: SessionState::implied_by_id(expires_at, remote) }
}

/// Remembers an offered session under its id.
pub(super) fn open(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    id: NewId,
    offered: &ClientSession,
    revision: Revision,
) -> Arc<ClientSession> {
    let key = binding(request, caller, id.text.as_bytes());
    let ClientSession { profile, upstream, shows_forms, .. } = offered;
    let mut session = ClientSession::new(key, revision, profile.clone(), *shows_forms, upstream.clone());
    session.stored = Some(StoredSession::new(&key, id.text.as_bytes(), ISSUER, id.state));
    sessions.cache.remember(caller, &request.route.endpoint.name, session)
}

/// The session that the request names. Requests that name none share one for each caller.
pub(super) async fn find(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    revision: Revision,
) -> Result<Arc<ClientSession>, HttpError> {
    let Some(id) = request.headers().get(headers::SESSION_ID) else {
        return Ok(implicit(request, sessions, caller, revision));
    };
    let key = binding(request, caller, id.as_bytes());
    let session = match sessions.cache.get(&key, caller) {
        Some(session) => Some(session),
        None if sessions.cache.has_ended(&key) => None,
        None => {
            let unseal =
                || request.gateway.seals.open::<SessionToken>(&binding(request, caller, b""), id.to_str().ok()?);
            let stand_in_key = digest::of_fields([b"stand-in", &key[..]]);
            // Without the shared keys the id may well be good, and an outage is never a 404.
            if unseal().is_none()
                && Seals::is_well_formed(id.as_bytes())
                && Box::pin(request.gateway.sync_seals_on_demand()).await.is_err()
            {
                let stand_in = || blank_session(stand_in_key, revision).into_stand_in();
                return Ok(get_or_remember(request, sessions, caller, &stand_in_key, stand_in));
            }
            // The client opens its stream again, and so in the real session.
            if let Some(stand_in) = sessions.cache.peek(&stand_in_key) {
                stand_in.stream.lock().cancel();
            }
            unseal().map(|token| {
                sessions.cache.remember(caller, &request.route.endpoint.name, token.restore(key, id.as_bytes()))
            })
        }
    };
    if let Some(session) = &session {
        sessions.prepare(session, request.route.snapshot.config.session_timeout()).await;
    }
    let unknown = || HttpError::invalid_request(StatusCode::NOT_FOUND, "The session is not known. Start a new one.");
    session.filter(|session| !session.ended.is_cancelled()).ok_or_else(unknown)
}

/// For GET and DELETE, which mean nothing without a session.
pub(super) async fn require(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
) -> Result<Arc<ClientSession>, HttpError> {
    let revision = headers::revision(request.headers(), None)?;
    if revision.is_stateless() || !request.headers().contains_key(headers::SESSION_ID) {
        request.responder.set_header(ALLOW, "POST");
        return Err(HttpError::invalid_request(
            StatusCode::METHOD_NOT_ALLOWED,
            "Without a session there is only POST.",
        ));
    }
    find(request, sessions, caller, revision).await
}

/// The session that a caller's requests share if they name none.
fn implicit(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    revision: Revision,
) -> Arc<ClientSession> {
    let key = digest::of_fields([b"implicit", &binding(request, caller, revision.as_str().as_bytes())[..]]);
    get_or_remember(request, sessions, caller, &key, || blank_session(key, revision))
}

fn get_or_remember(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    key: &Digest,
    make: impl FnOnce() -> ClientSession,
) -> Arc<ClientSession> {
    let cache = &sessions.cache;
    cache.get(key, caller).unwrap_or_else(|| cache.remember(caller, &request.route.endpoint.name, make()))
}

/// A session of a client whose `initialize` is not known.
fn blank_session(key: Digest, revision: Revision) -> ClientSession {
    let profile = Arc::new(ClientProfile::new(revision, Object::new(), None));
    ClientSession::new(key, revision, profile, false, Arc::new(UpstreamSessions::new(UpstreamSession::new())))
}

/// With an empty `id` this is what a seal is made over. With an id it is that session's key in the cache.
fn binding(request: &HttpRequest, caller: &Caller, id: &[u8]) -> Digest {
    digest::of_fields([b"session", &caller.identity[..], request.route.endpoint.name.as_str().as_bytes(), id])
}

impl SessionToken {
    /// The session is stale until the store has been asked what became of it.
    fn restore(self, key: Digest, session_id: &[u8]) -> ClientSession {
        let Self(dated_id, revision, offered, capabilities, client_info, shows_forms, remote) = self;
        let (id, date) = dated_id.split_once('.').unwrap_or((&dated_id, ""));
        let state = SessionState::implied_by_id(date.parse().unwrap_or(UNDATED), remote.clone());
        let profile = Arc::new(ClientProfile::new(offered, capabilities, Some(&client_info)));
        let upstream = Arc::new(UpstreamSessions::new(UpstreamSession::resume(id.to_owned(), remote)));
        let mut session = ClientSession::new(key, revision, profile, shows_forms, upstream);
        session.stored.insert(StoredSession::new(&key, session_id, &session.copy, state)).mark_stale();
        session
    }
}
