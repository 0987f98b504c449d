//! What a client sends to its session besides requests: notifications, answers to questions, and the session's end.

use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;

use super::client::HandshakeClient;
use super::session::ClientAnswer;
use super::session_cache::SessionCache;
use super::session_id;
use crate::caller::Caller;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::gateway::{close_session, forward_roots_change};
use crate::json::RawObject;
use crate::mcp::{Reply, headers};

/// A notification that the gateway does not know is dropped, as a server would drop it. So is any from a stateless
/// client, whose revision has none over HTTP.
pub(in crate::front) async fn notification(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Arc<Caller>,
    method: &str,
    params: &RawObject,
) -> Result<Answer, HttpError> {
    let revision = headers::revision(request.headers(), None)?;
    if !revision.is_stateless() {
        let session = session_id::find(request, sessions, caller, revision).await?;
        match method {
            "notifications/cancelled" => session.cancel(&params.get("requestId").unwrap_or_default()),
            "notifications/roots/list_changed" if session.profile.capabilities.contains_key("roots") => {
                let client = HandshakeClient::new(request, &session, &session.ended);
                forward_roots_change(request.context(&client), caller).await;
            }
            _ => {}
        }
    }
    Ok(Answer::Empty(StatusCode::ACCEPTED))
}

/// The client's answer to a question.
pub(in crate::front) async fn response(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Caller,
    id: &Value,
    reply: Reply,
) -> Result<Answer, HttpError> {
    let session = session_id::find(request, sessions, caller, headers::revision(request.headers(), None)?).await?;
    let Some(on_answer) = id.as_str().and_then(|id| session.take_question(id)) else {
        return Err(HttpError::invalid_request(StatusCode::BAD_REQUEST, "No open request has this id."));
    };
    on_answer(Some(ClientAnswer { reply, credential: request.credential.clone() }));
    Ok(Answer::Empty(StatusCode::ACCEPTED))
}

pub(in crate::front) async fn end_session(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Arc<Caller>,
) -> Result<Answer, HttpError> {
    let session = session_id::require(request, sessions, caller).await?;
    // While the store is down, an unknown id stands for the caller's shared session, which never ends.
    if !Arc::ptr_eq(&session, &session_id::implicit(request, sessions, caller, session.revision)) {
        session.ended.cancel();
        let client = HandshakeClient::new(request, &session, &session.ended);
        close_session(request.context(&client), caller).await;
    }
    Ok(Answer::Empty(StatusCode::OK))
}
