//! Streamable HTTP: each request is a POST, whose response carries the answer.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::body::Incoming;

use super::endpoint::{Endpoint, bare, turned_away};
use super::reader::Reader;
use crate::json::{Object, RawObject};
use crate::mcp::{Message, Method, Reply, Revision, headers};
use crate::upstream::link::{Answer, Link};
use crate::upstream::protocol::encoding::Call;
use crate::upstream::protocol::negotiation;
use crate::upstream::{ClientProfile, EventSink, Failure, FailureKind, SendOutcome};

/// Attempts in a row to take a broken stream up again that may fail.
const MAX_FAILED_RESUMES: usize = 3;

pub(in crate::upstream) async fn call(link: &Link, endpoint: &Endpoint, call: &Call, sink: EventSink<'_>) -> Answer {
    let response = match endpoint.post(call.body.clone(), &call.headers).await {
        Ok(response) => response,
        Err(ending) => return ending.into(),
    };
    let status = response.status();
    if endpoint.has_session() && [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND].contains(&status) {
        return Box::pin(doubt_session(link, endpoint, response, call)).await;
    }
    Answer { faulty: status.is_server_error(), ..read(link, endpoint, response, call.id, sink).await.into() }
}

/// A server that has forgotten a session answers 404, or 400 if it follows the SDKs' examples. But
/// an error under a tool call's own id may be its handler's, and that call is never sent again.
async fn doubt_session(link: &Link, endpoint: &Endpoint, response: Response<Incoming>, call: &Call) -> Answer {
    let (head, body) = response.into_parts();
    let first = match Reader::new(&head.headers, body, endpoint.shared()) {
        Some(mut reader) => {
            reader.message().await.ok().flatten().filter(|it| answers(&it.message, call.id, head.status))
        }
        None => None,
    };
    let is_own = first.as_ref().is_some_and(|it| matches!(&it.message, Message::Response { id, .. } if *id == call.id));
    let ending = first.map_or_else(|| SendOutcome::Unknown(bare(head.status)), |inbound| link.ending(inbound));
    let session_lost = match (&ending, head.status == StatusCode::NOT_FOUND) {
        (_, true) if !is_own => true,
        (SendOutcome::Reply(Reply::Error(error)), false) if !error.message.to_lowercase().contains("session") => false,
        _ => is_forgotten(endpoint).await,
    };
    match session_lost && !(is_own && call.method == Method::CallTool) {
        true => SendOutcome::NotRun(Failure::new(FailureKind::SessionLost, "it has forgotten the session")).into(),
        false => Answer { session_lost, ..ending.into() },
    }
}

type Opened = (RawObject, Revision, Option<String>);

/// The server's answer, its revision and its session id; and whether a failure hints at HTTP+SSE.
pub(super) async fn initialize(
    link: &Link,
    endpoint: &Endpoint,
    terms: &ClientProfile,
) -> (Result<Opened, Failure>, bool) {
    let call = Call::new(Method::Initialize, negotiation::initialize_params(terms));
    let (ending, id, status) = match endpoint.post(call.body, &call.headers).await {
        Ok(response) => {
            let id = response.headers().get(headers::SESSION_ID).and_then(|id| id.to_str().ok()).map(str::to_owned);
            let status = response.status().as_u16();
            (read(link, endpoint, response, call.id, &drop).await, id, status)
        }
        Err(ending) => (ending, None, 0),
    };
    let opened = ending.into_reply().and_then(negotiation::initialized).map(|(hello, revision)| (hello, revision, id));
    (opened, [400, 404, 405].contains(&status))
}

pub(in crate::upstream) async fn listen(link: &Link, endpoint: &Endpoint, sink: EventSink<'_>) -> Result<(), Failure> {
    let (head, body) = endpoint.get(None).await?.into_parts();
    let mut reader = match head.status.as_u16() {
        200 => Reader::new(&head.headers, body, endpoint.shared()).ok_or_else(|| bare(head.status))?,
        400 | 404 if is_forgotten(endpoint).await => {
            return Err(Failure::new(FailureKind::SessionLost, "it has forgotten the session"));
        }
        400 | 404 | 405 => return Ok(()),
        _ => return Err(bare(head.status)),
    };
    drop(head);
    while let Some(inbound) = reader.message().await? {
        reader.pace(inbound.size()).await;
        link.hear(inbound, 0, sink);
    }
    Err(Failure::unreachable("the stream ended"))
}

async fn read(
    link: &Link,
    endpoint: &Endpoint,
    response: Response<Incoming>,
    id: u64,
    sink: EventSink<'_>,
) -> SendOutcome {
    let (head, body) = response.into_parts();
    if let Some(failure) = turned_away(&head, false) {
        let no_such_method = head.status == StatusCode::METHOD_NOT_ALLOWED && link.revision.is_stateless();
        return SendOutcome::NotRun(if no_such_method {
            Failure { kind: FailureKind::GenerationMismatch, ..failure }
        } else {
            failure
        });
    }
    let Some(mut reader) = Reader::new(&head.headers, body, endpoint.shared()) else {
        return SendOutcome::Unknown(bare(head.status));
    };
    let (status, mut last_event) = (head.status, None);
    // The head pins a read buffer, and this may be a stream that lasts for hours.
    drop(head);
    loop {
        let failure = match reader.message().await {
            Ok(Some(inbound)) if answers(&inbound.message, id, status) => {
                reader.finish();
                return link.ending(inbound);
            }
            Ok(Some(inbound)) => {
                reader.pace(inbound.size()).await;
                link.hear(inbound, id, sink);
                continue;
            }
            _ if !status.is_success() => return SendOutcome::Unknown(bare(status)),
            Ok(None) if reader.is_event_stream() => Failure::unreachable("its stream ended without a response"),
            Ok(None) => Failure::unusable("its answer holds no response"),
            Err(failure) => failure,
        };
        let (event, pause) = reader.resumption();
        last_event = event.or(last_event);
        let resumed = match &last_event {
            Some(event) if failure.kind == FailureKind::Unreachable && !link.revision.is_stateless() => {
                Box::pin(resume(endpoint, event, pause)).await
            }
            _ => None,
        };
        match resumed {
            Some(resumed) => reader = resumed,
            None => return SendOutcome::Unknown(failure),
        }
    }
}

/// A server that refuses a request before reading it cannot give its id.
fn answers(message: &Message, call: u64, status: StatusCode) -> bool {
    match message {
        Message::Response { id, reply: Reply::Error(_) } if id.is_null() || !status.is_success() => true,
        Message::Response { id, .. } => *id == call,
        Message::Request { .. } | Message::Notification { .. } => false,
    }
}

async fn resume(endpoint: &Endpoint, after: &Bytes, pause: Option<Duration>) -> Option<Reader> {
    for _ in 0..MAX_FAILED_RESUMES {
        tokio::time::sleep(pause.unwrap_or_default().clamp(Duration::from_millis(100), Duration::from_secs(30))).await;
        match endpoint.get(Some(after)).await.map(Response::into_parts) {
            Ok((head, body)) if head.status.is_success() => return Reader::new(&head.headers, body, endpoint.shared()),
            Ok((head, _)) if head.status.is_client_error() => return None,
            _ => {}
        }
    }
    None
}

/// A handler's own 400 must not be taken for a lost session, so a ping has to fail the same way.
async fn is_forgotten(endpoint: &Endpoint) -> bool {
    let ping = Call::new(Method::Ping, Object::new());
    endpoint.has_session()
        && endpoint
            .post(ping.body, &ping.headers)
            .await
            .is_ok_and(|response| [400, 404].contains(&response.status().as_u16()))
}
