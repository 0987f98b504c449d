//! A session's GET: the stream on which the server reaches the client outside any call.

use std::convert::Infallible;
use std::sync::Arc;

use http::StatusCode;

use super::ask::notify_withdrawal;
use super::client::HandshakeClient;
use super::session_id;
use super::sessions::Sessions;
use crate::caller::Caller;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::stream_lifetime::until_stream_ends;
use crate::gateway::{AuditRecord, follow_session, restore_session};
use crate::json::RawObject;
use crate::mcp::LIST_CHANGES;

pub(in crate::front) async fn notification_stream(
    request: &HttpRequest,
    sessions: &Sessions,
    caller: &Arc<Caller>,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    let session = session_id::require(request, sessions, caller).await?;
    record.client = Some(session.profile.clone());
    request.require_event_stream()?;
    // A new stream ends the session's previous one at this replica.
    let stopped = session.ended.child_token();
    std::mem::replace(&mut *session.stream.lock(), stopped.clone()).cancel();
    request.responder.open_stream();

    let client = HandshakeClient::new(request, &session, &stopped);
    let lists_changed = || {
        for (method, _) in LIST_CHANGES {
            request.responder.notify(method, &RawObject::default());
        }
    };
    let following = async {
        loop {
            let listening = async {
                follow_session(request.context(&client), caller, lists_changed).await;
                std::future::pending::<Infallible>().await
            };
            tokio::select! {
                never = listening => match never {},
                // Another replica has found the server's session lost, and opened a new one.
                () = session.remote_replaced.notified() => lists_changed(),
            }
        }
    };
    let restoring = async {
        loop {
            session.settings_changed.notified().await;
            Box::pin(restore_session(request.context(&client), caller)).await;
        }
    };
    let withdrawing = async {
        loop {
            session.expired_questions().await.iter().for_each(|id| notify_withdrawal(request, id));
        }
    };
    tokio::select! {
        never = following => never,
        never = withdrawing => never,
        never = restoring => never,
        never = sessions.report_questions(&session) => match never {},
        () = until_stream_ends(request, caller, &stopped, lists_changed) => Ok(Answer::Empty(StatusCode::OK)),
    }
}
