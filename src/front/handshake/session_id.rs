//! Session ids. An id is sealed over its caller and endpoint, and holds all that another replica needs to go on.

use std::sync::Arc;

use http::StatusCode;
use http::header::ALLOW;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::session::ClientSession;
use super::session_cache::SessionCache;
use crate::caller::Caller;
use crate::crypto::digest::{self, Digest};
use crate::front::http::{HttpError, HttpRequest};
use crate::json::Object;
use crate::mcp::{Revision, headers};
use crate::upstream::{ClientProfile, RemoteSession, UpstreamSession};

/// The content of a session id. It is a list, which keeps the id short, and clients hold ids across an upgrade, so the
/// order stays as it is.
#[derive(Serialize, Deserialize)]
struct SessionToken(
    /// The id of the [`UpstreamSession`].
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

/// Settles an offered session on the revision that the server chose, and gives its id.
pub(super) fn issue(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Caller,
    offered: &ClientSession,
    revision: Revision,
) -> String {
    let ClientSession { profile, upstream, shows_forms, .. } = offered;
    let token = SessionToken(
        upstream.id.clone(),
        revision,
        profile.revision,
        profile.capabilities.clone(),
        json!(profile.client_info),
        *shows_forms,
        upstream.remote(),
    );
    let id = request.gateway.seals.seal(&binding(request, caller, b""), &token);
    let session = ClientSession::new(revision, profile.clone(), *shows_forms, upstream.clone());
    sessions.remember(binding(request, caller, id.as_bytes()), caller, session);
    id
}

/// The session that the request names. Requests that name none share one for each caller.
pub(super) async fn find(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Caller,
    revision: Revision,
) -> Result<Arc<ClientSession>, HttpError> {
    let Some(id) = request.headers().get(headers::SESSION_ID) else {
        return Ok(implicit(request, sessions, caller, revision));
    };
    let key = binding(request, caller, id.as_bytes());
    let session = match sessions.get(&key) {
        Some(session) => Some(session),
        None if sessions.has_ended(&key) => None,
        None => {
            let unseal =
                || request.gateway.seals.open::<SessionToken>(&binding(request, caller, b""), id.to_str().ok()?);
            // Without the shared key the id may well be good, and an outage is never a 404.
            if unseal().is_none() && Box::pin(request.gateway.sync_seals_on_demand()).await.is_err() {
                return Ok(implicit(request, sessions, caller, revision));
            }
            unseal().map(|token| sessions.remember(key, caller, token.restore()))
        }
    };
    let unknown = || HttpError::invalid_request(StatusCode::NOT_FOUND, "The session is not known. Start a new one.");
    session.filter(|session| !session.ended.is_cancelled()).ok_or_else(unknown)
}

/// For GET and DELETE, which mean nothing without a session.
pub(super) async fn require(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Caller,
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
pub(super) fn implicit(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Caller,
    revision: Revision,
) -> Arc<ClientSession> {
    let key = digest::of_fields([b"implicit", &binding(request, caller, revision.as_str().as_bytes())[..]]);
    sessions.get(&key).unwrap_or_else(|| {
        let profile = Arc::new(ClientProfile::new(revision, Object::new(), None));
        sessions.remember(key, caller, ClientSession::new(revision, profile, false, Arc::new(UpstreamSession::new())))
    })
}

/// With an empty `id` this is what a seal is made over. With an id it is that session's key in the cache.
fn binding(request: &HttpRequest, caller: &Caller, id: &[u8]) -> Digest {
    digest::of_fields([b"session", &caller.identity[..], request.route.endpoint.name.as_str().as_bytes(), id])
}

impl SessionToken {
    fn restore(self) -> ClientSession {
        let Self(id, revision, offered, capabilities, client_info, shows_forms, remote) = self;
        let profile = Arc::new(ClientProfile::new(offered, capabilities, Some(&client_info)));
        ClientSession::new(revision, profile, shows_forms, Arc::new(UpstreamSession::resume(id, remote)))
    }
}
