//! A session's GET: the stream on which the server reaches the client outside any call.

use std::convert::Infallible;
use std::sync::Arc;

use http::StatusCode;

use super::client::HandshakeClient;
use super::session_cache::SessionCache;
use super::session_id;
use crate::caller::Caller;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::stream_lifetime::until_stream_ends;
use crate::gateway::{LIST_CHANGES, follow_session};
use crate::json::RawObject;

pub(in crate::front) async fn notification_stream(
    request: &HttpRequest,
    sessions: &SessionCache,
    caller: &Arc<Caller>,
) -> Result<Answer, HttpError> {
    let session = session_id::require(request, sessions, caller).await?;
    request.require_event_stream()?;
    // A new stream ends the session's previous one.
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
        follow_session(request.context(&client), caller, lists_changed).await;
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        never = following => match never {},
        () = until_stream_ends(request, caller, &stopped, lists_changed) => Ok(Answer::Empty(StatusCode::OK)),
    }
}
