//! Answers one HTTP request: in plain JSON, unless something has to be streamed before the answer, or the answer
//! takes so long that the connection needs keep-alives.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::body::{Body, EventSender, KEEP_ALIVE_INTERVAL};
use crate::buffers::Room;
use crate::gateway::{Load, Permit, Refusal};
use crate::mcp::sse;
use crate::names::UpstreamName;

/// A client that is this far behind gets no further events. It still gets its answer.
const MAX_UNSENT: usize = 1 << 20;
/// Past this, the events that a client has not read count against its caller's share of `limits.buffered`.
const UNCOUNTED_UNSENT: usize = 8 << 10;

pub(in crate::front) struct Responder {
    phase: Mutex<ResponsePhase>,
    streams: AcceptsStreams,
    /// When a request that is still being served gets its stream.
    keep_alive_from: OnceLock<Instant>,
    permit: OnceLock<Arc<Permit>>,
    /// Fires when the client stops listening before it has its answer.
    pub client_gone: CancellationToken,
}

/// What a request's `Accept` header says of event streams.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AcceptsStreams {
    No,
    /// It accepts anything. Such a client is often a script that expects JSON, so it gets a stream only for an event.
    ByWildcard,
    ByName,
}

/// The connection's end of a [`Responder`].
pub(in crate::front) struct PendingResponse {
    head: oneshot::Receiver<Response<Body>>,
    client_gone: DropGuard,
}

enum ResponsePhase {
    NotStarted { headers: HeaderMap, connection: oneshot::Sender<Response<Body>> },
    Streaming(EventSender),
    Finished,
}

/// The client does not accept events, has gone, is too far behind, or has its answer already.
pub(in crate::front) struct NotDelivered;

/// An event that counts as buffered until it has been sent.
struct CountedEvent {
    event: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for CountedEvent {
    fn as_ref(&self) -> &[u8] {
        &self.event
    }
}

impl PendingResponse {
    /// The response, as soon as its head is complete. It is `None` if the request's task panics before that.
    pub(in crate::front) async fn wait(self) -> Option<Response<Body>> {
        let response = self.head.await.ok();
        self.client_gone.disarm();
        response
    }
}

impl Responder {
    pub(super) fn new(streams: AcceptsStreams) -> (Self, PendingResponse) {
        let (connection, head) = oneshot::channel();
        let client_gone = CancellationToken::new();
        let pending = PendingResponse { head, client_gone: client_gone.clone().drop_guard() };
        let phase = Mutex::new(ResponsePhase::NotStarted { headers: HeaderMap::new(), connection });
        (Self { phase, streams, keep_alive_from: OnceLock::new(), permit: OnceLock::new(), client_gone }, pending)
    }

    pub(in crate::front) fn may_stream(&self) -> bool {
        self.streams != AcceptsStreams::No
    }

    /// Keeps the request's permit until both its work and its response are done.
    pub(super) fn hold(&self, permit: Permit) {
        self.permit.get_or_init(|| Arc::new(permit));
    }

    /// What the request counts as so far.
    pub(in crate::front) fn load(&self) -> Load {
        self.permit.get().map(|permit| permit.load()).unwrap_or_default()
    }

    pub(in crate::front) fn resize_permit(&self, load: Load) -> Result<(), Box<Refusal>> {
        self.permit.get().map_or(Ok(()), |permit| permit.resize(load))
    }

    pub(in crate::front) fn move_permit(&self, upstream: &UpstreamName) -> Result<(), Box<Refusal>> {
        self.permit.get().map_or(Ok(()), |permit| permit.move_to(upstream.label()))
    }

    pub(in crate::front) fn keep_until_sent(&self, answer: Arc<Room>) {
        if let Some(permit) = self.permit.get() {
            permit.keep(answer);
        }
    }

    /// Has no effect once a stream has begun.
    pub(in crate::front) fn set_header(&self, name: HeaderName, value: &str) {
        if let (ResponsePhase::NotStarted { headers, .. }, Ok(value)) = (&mut *self.phase.lock(), value.parse()) {
            headers.insert(name, value);
        }
    }

    /// Starts the stream without waiting for an event.
    pub(in crate::front) fn open_stream(&self) {
        if let Some(events) = self.event_sender(&mut self.phase.lock()) {
            events.send(sse::KEEP_ALIVE);
        }
    }

    /// Awaits `work`. If that takes long it starts the stream, whose keep-alives stop a proxy from cutting the connection.
    /// The status is then 200 whatever the answer, and `before_stream` is the last chance to set a header.
    pub(in crate::front) async fn keep_alive_during<F: Future>(
        &self,
        mut work: Pin<&mut F>,
        before_stream: impl FnOnce(),
    ) -> F::Output {
        if self.streams == AcceptsStreams::ByName {
            let due = *self.keep_alive_from.get_or_init(|| Instant::now() + KEEP_ALIVE_INTERVAL);
            if let Ok(output) = timeout_at(due, work.as_mut()).await {
                return output;
            }
            before_stream();
            self.open_stream();
        }
        work.await
    }

    /// Sends a message ahead of the answer.
    pub(in crate::front) fn try_send_event(&self, message: &[u8]) -> Result<(), NotDelivered> {
        if !self.may_stream() || self.client_gone.is_cancelled() {
            return Err(NotDelivered);
        }
        let mut phase = self.phase.lock();
        let events =
            self.event_sender(&mut phase).filter(|events| events.unsent() <= MAX_UNSENT).ok_or(NotDelivered)?;
        let mut event = sse::encode(message);
        if events.unsent() + event.len() > UNCOUNTED_UNSENT
            && let Some(permit) = self.permit.get()
        {
            let permit = permit.admit_bytes(event.len()).map_err(|_| NotDelivered)?;
            event = Bytes::from_owner(CountedEvent { event, _permit: permit });
        }
        events.send(event);
        Ok(())
    }

    /// Sends a notification ahead of the answer, if the client can take it.
    pub(in crate::front) fn notify(&self, method: &str, params: &crate::json::RawObject) {
        let _ = self.try_send_event(&crate::mcp::encode_notification(method, params));
    }

    /// Sends the last message, in parts. Once a stream has begun, `status` comes too late.
    pub(super) fn finish(&self, status: StatusCode, message: Vec<Bytes>) {
        let phase = std::mem::replace(&mut *self.phase.lock(), ResponsePhase::Finished);
        match phase {
            ResponsePhase::NotStarted { mut headers, connection } => {
                if !message.is_empty() {
                    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
                }
                let _ = connection.send(self.response(status, headers, Body::of(message)));
            }
            ResponsePhase::Streaming(events) if !message.is_empty() => events.send(sse::encode(&message.concat())),
            ResponsePhase::Streaming(_) | ResponsePhase::Finished => {}
        }
    }

    pub(in crate::front) fn is_finished(&self) -> bool {
        matches!(*self.phase.lock(), ResponsePhase::Finished)
    }

    /// Starts the stream if it has not begun. `None` once the answer has been sent.
    fn event_sender<'a>(&self, phase: &'a mut ResponsePhase) -> Option<&'a EventSender> {
        *phase = match std::mem::replace(phase, ResponsePhase::Finished) {
            ResponsePhase::NotStarted { mut headers, connection } => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream; charset=utf-8"));
                headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
                headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
                let (events, mut body) = Body::streamed();
                body.on_drop = Some(self.client_gone.clone().drop_guard());
                let _ = connection.send(self.response(StatusCode::OK, headers, body));
                ResponsePhase::Streaming(events)
            }
            started => started,
        };
        if let ResponsePhase::Streaming(events) = phase { Some(events) } else { None }
    }

    fn response(&self, status: StatusCode, headers: HeaderMap, mut body: Body) -> Response<Body> {
        body.permit = self.permit.get().cloned();
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}
