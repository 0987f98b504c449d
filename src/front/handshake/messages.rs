//! What a client sends to its session besides requests: notifications, answers to questions, and the session's end.

use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;

use super::client::HandshakeClient;
use super::mailbox::{Mailbox, Pickup};
use super::session::ClientAnswer;
use super::session_id;
use super::sessions::Sessions;
use super::stored_session::Purpose;
use crate::caller::Caller;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::gateway::{AuditRecord, Code, close_session, forward_roots_change};
use crate::json::RawObject;
use crate::mcp::{Reply, headers};

/// A notification that the gateway does not know is dropped, as a server would drop it. So is any from a stateless
/// client, whose revision has none over HTTP.
pub(in crate::front) async fn notification(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    method: &str,
    params: &RawObject,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    let revision = headers::revision(request.headers(), None)?;
    if !revision.is_stateless() {
        let session = session_id::find(request, sessions, caller, revision).await?;
        record.client = Some(session.profile.clone());
        match method {
            "notifications/cancelled" => {
                if let Some(id) = params.get("requestId") {
                    sessions.cancel(&session, &id).await;
                }
            }
            "notifications/roots/list_changed" if session.profile.capabilities.contains_key("roots") => {
                let client = HandshakeClient::new(request, &session, &session.ended);
                forward_roots_change(request.context(&client), caller).await;
            }
            _ => {}
        }
    }
    Ok(Answer::Empty(StatusCode::ACCEPTED))
}

/// The client's answer to a question, which this replica or another has asked.
pub(in crate::front) async fn response(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    id: &Value,
    reply: Reply,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    let session = session_id::find(request, sessions, caller, headers::revision(request.headers(), None)?).await?;
    record.client = Some(session.profile.clone());
    let id = id.as_str().unwrap_or_default();
    let answer = ClientAnswer { reply, credential: request.credential.clone() };
    if let Some(on_answer) = session.take_question(id) {
        on_answer(Some(answer));
        return Ok(Answer::Empty(StatusCode::ACCEPTED));
    }
    let cannot_pass_on = || store_unavailable("The answer cannot be passed on just now. Send it again.");
    if session.is_stand_in {
        return Err(cannot_pass_on());
    }
    if let (Some(board), Some(stored)) = (&sessions.board, &session.stored)
        && session.is_foreign_question(id)
    {
        let pickup = Mailbox::new(&request.gateway.store, &session, stored, id).send(board, &answer).await;
        let pickup = pickup.map_err(|error| {
            tracing::warn!(%error, "an answer cannot be passed on to the replica that asked");
            cannot_pass_on()
        })?;
        if pickup == Pickup::Taken {
            return Ok(Answer::Empty(StatusCode::ACCEPTED));
        }
    }
    // A person may answer just as the question is withdrawn, and some clients end their session at an error status.
    if session.stored.is_some() {
        return Ok(Answer::Ignored);
    }
    Err(HttpError::invalid_request(StatusCode::BAD_REQUEST, "No open request has this id."))
}

pub(in crate::front) async fn end_session(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    let session = session_id::require(request, sessions, caller).await?;
    record.client = Some(session.profile.clone());
    if session.is_stand_in {
        return Err(store_unavailable("The session cannot be ended just now. Try again."));
    }
    session.ended.cancel();
    // The other replicas stop first, or one of them would open a new session at the server.
    sessions.save(&session, Purpose::Delete).await;
    close_session(&request.route, caller, &session.profile, session.upstream.all()).await;
    Ok(Answer::Empty(StatusCode::OK))
}

fn store_unavailable(message: &'static str) -> HttpError {
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, Code::StoreUnavailable.because(message))
}
