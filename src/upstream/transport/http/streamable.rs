//! Streamable HTTP: each request is a POST, whose body in return carries the JSON-RPC response.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::body::Incoming;

use super::health::SessionHealth;
use super::reader::BodyReader;
use super::status;
use super::target::HttpTarget;
use crate::crypto::digest::Digest;
use crate::json::RawObject;
use crate::mcp::{Message, Method, Reply};
use crate::net::http_client::SentFlag;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};
use crate::upstream::protocol::encoding::EncodedRequest;
use crate::upstream::transport::inbound::{Inbound, MessageSink, TransportOutcome};
use crate::upstream::transport::progress::{OnOpen, SendProgress, StreamPosition, StreamStart};

/// How many attempts in a row to resume a broken stream may fail.
const MAX_FAILED_RESUMES: usize = 3;
const MIN_RESUME_DELAY: Duration = Duration::from_millis(100);
const OTHER_ID: &str =
    "the server answered under another id than the request's; it may round or cut ids, which need 31 bits";

pub(in crate::upstream) async fn call(
    target: &HttpTarget,
    request: &EncodedRequest,
    progress: &SendProgress,
    sink: MessageSink<'_>,
) -> TransportOutcome {
    let _open = target.health.as_ref().map(SessionHealth::begin_request);
    let outcome = match target.send(request, &progress.sent).await {
        Err(failure) => Err(failure).into(),
        Ok(response) if target.session_id.is_some() && status::may_mean_lost_session(response.status()) => {
            Box::pin(check_for_lost_session(target, response, request)).await
        }
        Ok(response) => {
            let status = response.status();
            if status.is_success() {
                progress.set_answering();
            }
            let response = read_response(target, response, request.id, progress.caller, sink).await;
            TransportOutcome { response, status: Some(status), session_lost: false }
        }
    };
    if let Some(health) = &target.health {
        health.note(&outcome);
    }
    outcome
}

/// Receives the messages of the GET stream, from `position` on. `Ok` means that the server offers none.
pub(crate) async fn listen(
    target: &HttpTarget,
    position: &mut StreamPosition,
    on_open: OnOpen<'_>,
    sink: MessageSink<'_>,
) -> Result<(), Failure> {
    // The steps that open the stream are boxed, so that their memory is freed while it lasts.
    let response = Box::pin(target.get(position.last_event_id.as_ref())).await?;
    let status = response.status();
    let mut reader = match status.as_u16() {
        200 => target.reader(response).ok_or_else(|| status::missing_response(status))?,
        400 | 404 if Box::pin(ping_confirms_lost_session(target)).await => return Err(status::session_lost()),
        400 | 404 | 405 if position.last_event_id.is_none() => return Ok(()),
        _ => {
            // The server may no longer have the event. A proxy's failure leaves the position as good as it was.
            if !matches!(status.as_u16(), 429 | 502..=504) {
                position.last_event_id = None;
            }
            target.doubt_session();
            return Err(status::refusal(status, response.headers()).unwrap_or_else(|| status::missing_response(status)));
        }
    };
    on_open(if position.last_event_id.is_some() { StreamStart::Resumed } else { StreamStart::Fresh });
    let failure = loop {
        match reader.next_message().await {
            Ok(Some(inbound)) => {
                reader.throttle(inbound.size()).await;
                sink(inbound);
            }
            Ok(None) => break Failure::unreachable("the stream ended"),
            Err(failure) => break failure,
        }
    };
    advance(position, &reader);
    // To resume after a message that cannot be read would be to get it again.
    if failure.kind != FailureKind::Unreachable {
        position.last_event_id = None;
    }
    Err(failure)
}

/// Reads up to the response to the request `id`. Under a handshake revision, a broken stream is resumed.
pub(super) async fn read_response(
    target: &HttpTarget,
    response: Response<Incoming>,
    id: u64,
    caller: Option<Digest>,
    sink: MessageSink<'_>,
) -> Result<Inbound, SendFailure> {
    let status = response.status();
    if let Some(mut failure) = status::refusal(status, response.headers()) {
        if status == StatusCode::METHOD_NOT_ALLOWED && target.is_stateless() {
            failure.kind = FailureKind::GenerationMismatch;
        }
        return Err(SendFailure::NotRun(Box::pin(status::read_refusal(failure, response, Some(id))).await));
    }
    let missing_response = || SendFailure::Unknown(status::missing_response(status));
    let mut reader = target.reader_for(caller, response).ok_or_else(missing_response)?;
    let mut position = StreamPosition::default();
    let mut saw_other_id = false;
    loop {
        let failure = match reader.next_message().await {
            Ok(Some(inbound)) if is_response_to(&inbound.message, id, status) => {
                reader.finish();
                return Ok(inbound);
            }
            Ok(Some(inbound)) => {
                saw_other_id |= matches!(inbound.message, Message::Response { .. });
                reader.throttle(inbound.size()).await;
                sink(inbound);
                continue;
            }
            _ if !status.is_success() => return Err(missing_response()),
            Ok(None) if saw_other_id && reader.is_event_stream() => Failure::unreachable(OTHER_ID),
            Ok(None) if saw_other_id => Failure::unusable(OTHER_ID),
            Ok(None) if reader.is_event_stream() => Failure::unreachable("the stream ended without a response"),
            Ok(None) => Failure::unusable("the HTTP body holds no JSON-RPC response"),
            Err(failure) => failure,
        };
        advance(&mut position, &reader);
        drop(reader);
        let resumed = match &position.last_event_id {
            Some(event_id) if failure.kind == FailureKind::Unreachable && !target.is_stateless() => {
                Box::pin(resume(target, event_id, position.retry)).await
            }
            _ => None,
        };
        reader =
            resumed.and_then(|response| target.reader_for(caller, response)).ok_or(SendFailure::Unknown(failure))?;
    }
}

/// Decides whether a 400 or a 404 in a session means that the server has lost the session. An error under a tool
/// call's own id may come from the tool's handler, so such a call is never reported as not run.
async fn check_for_lost_session(
    target: &HttpTarget,
    response: Response<Incoming>,
    request: &EncodedRequest,
) -> TransportOutcome {
    let status = response.status();
    let first = match target.reader(response) {
        Some(mut reader) => reader.next_message().await.ok().flatten(),
        None => None,
    };
    let response = first.filter(|inbound| is_response_to(&inbound.message, request.id, status));
    let message = response.as_ref().map(|inbound| &inbound.message);
    let has_own_id = matches!(message, Some(Message::Response { id, .. }) if *id == request.id);
    let is_unrelated_error = matches!(
        message,
        Some(Message::Response { reply: Reply::Error(error), .. }) if !error.message.to_lowercase().contains("session")
    );
    let session_lost = match status {
        StatusCode::NOT_FOUND if !has_own_id => true,
        StatusCode::BAD_REQUEST if is_unrelated_error => false,
        _ => ping_confirms_lost_session(target).await,
    };
    let may_have_run = has_own_id && request.method == Method::CallTool;
    if session_lost && !may_have_run {
        return Err(SendFailure::NotRun(status::session_lost())).into();
    }
    let response = response.ok_or_else(|| SendFailure::Unknown(status::missing_response(status)));
    TransportOutcome { response, status: Some(status), session_lost }
}

/// A handler's own 400 must not be mistaken for a lost session, so a ping has to fail in the same way.
async fn ping_confirms_lost_session(target: &HttpTarget) -> bool {
    if target.session_id.is_none() {
        return false;
    }
    let ping = EncodedRequest::new(Method::Ping, &RawObject::default());
    let response = target.send(&ping, &SentFlag::default()).await;
    response.is_ok_and(|response| status::may_mean_lost_session(response.status()))
}

/// An error counts even without the request's id, because a server that refuses a request unread cannot know it.
fn is_response_to(message: &Message, request_id: u64, status: StatusCode) -> bool {
    match message {
        Message::Response { id, reply: Reply::Error(_) } if id.is_null() || !status.is_success() => true,
        Message::Response { id, .. } => *id == request_id,
        Message::Request { .. } | Message::Notification { .. } => false,
    }
}

/// An event id and a `retry` hold until a later connection of the stream replaces them.
fn advance(position: &mut StreamPosition, ended: &BodyReader) {
    position.last_event_id = ended.last_event_id().or(position.last_event_id.take());
    position.retry = ended.retry_delay().or(position.retry);
}

/// The request's own timeout bounds the wait.
async fn resume(target: &HttpTarget, last_event_id: &Bytes, delay: Option<Duration>) -> Option<Response<Incoming>> {
    for _ in 0..MAX_FAILED_RESUMES {
        tokio::time::sleep(delay.unwrap_or_default().max(MIN_RESUME_DELAY)).await;
        match target.get(Some(last_event_id)).await {
            Ok(response) if response.status().is_success() => return Some(response),
            Ok(response) if response.status().is_client_error() => return None,
            _ => {}
        }
    }
    None
}
