//! Reads the messages in a response body, which is JSON or an event stream.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};

use crate::crypto::digest::Digest;
use crate::mcp::framing::Splitter;
use crate::mcp::sse;
use crate::upstream::outcome::Failure;
use crate::upstream::transport::inbound::Inbound;
use crate::upstream::transport::meter::{
    MAX_MESSAGE_BYTES, MessageBuffer, MeteredBatch, Recipient, StreamMeter, message_too_large,
};
use crate::upstream::transport::state::UpstreamState;
use crate::{json, text};

/// The meter shortens an event's data before this is reached, so it ends only a stream of other lines.
const MAX_EVENT_BYTES: usize = MAX_MESSAGE_BYTES + (1 << 20);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DRAINED_BYTES: usize = 4096;

pub(super) struct BodyReader {
    body: Incoming,
    format: BodyFormat,
    meter: StreamMeter,
    /// The messages of the last event that have not been read yet.
    batch: MeteredBatch,
}

enum BodyFormat {
    Json(Splitter),
    Events(sse::Decoder),
}

impl BodyReader {
    /// `None` for a body of any other type. The response's head is dropped here, because it keeps a read buffer
    /// alive and a stream may last for hours.
    pub(super) fn new(
        response: Response<Incoming>,
        upstream: &Arc<UpstreamState>,
        caller: Option<Digest>,
    ) -> Option<Self> {
        let format = if content_type_starts_with(&response, "application/json") {
            BodyFormat::Json(Splitter::default())
        } else if content_type_starts_with(&response, "text/event-stream") {
            BodyFormat::Events(sse::Decoder::new(MAX_EVENT_BYTES))
        } else {
            return None;
        };
        Some(Self {
            body: response.into_body(),
            format,
            meter: StreamMeter::new(upstream.clone(), Recipient::OfRequest(caller)),
            batch: MeteredBatch::default(),
        })
    }

    /// The next message, or `None` at the end of the body. Anything else, such as a heartbeat, is skipped.
    /// So is an event that resembles a log entry. A JSON body that does is read, since web frameworks write errors so.
    pub(super) async fn next_message(&mut self) -> Result<Option<Inbound>, Failure> {
        loop {
            let skips_log_entries = self.is_event_stream();
            while let Some(item) = self.batch.items.next() {
                match self.meter.parse(&item, &self.batch).filter(|it| !(skips_log_entries && it.resembles_log_entry)) {
                    Some(inbound) => return Ok(Some(inbound)),
                    None => self.meter.throttle(item.len()).await,
                }
            }
            self.batch = MeteredBatch::default();
            let Some(event) = self.next_event().await? else { return Ok(None) };
            let size = event.data.len();
            let batch = self.meter.split(event.data);
            if event.kind.is_empty() || event.kind == "message" {
                self.batch = batch;
            }
            if self.batch.items.is_empty() {
                self.meter.throttle(size).await;
            }
        }
    }

    /// The next event. In a JSON body, each object is an event without a type.
    pub(super) async fn next_event(&mut self) -> Result<Option<sse::Event>, Failure> {
        loop {
            if let Some(event) = self.format.next_event()? {
                return Ok(Some(event));
            }
            let to_come = if self.is_event_stream() { 0 } else { self.body.size_hint().lower() };
            let to_come = usize::try_from(to_come).unwrap_or(usize::MAX);
            if self.meter.make_room(&mut self.format, to_come).await?
                && let BodyFormat::Json(splitter) = &mut self.format
                && to_come <= MAX_MESSAGE_BYTES
            {
                splitter.reserve(to_come);
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let frame = frame.map_err(|error| Failure::unreachable(text::causes(&error)))?;
            self.format.push(&frame.into_data().unwrap_or_default());
        }
    }

    /// Counts an unsolicited message of this size against the stream's rate limit.
    pub(super) async fn throttle(&mut self, bytes: usize) {
        self.meter.throttle(bytes).await;
    }

    pub(super) fn set_recipient(&mut self, recipient: Recipient) {
        self.meter.recipient = recipient;
    }

    pub(super) fn is_event_stream(&self) -> bool {
        matches!(self.format, BodyFormat::Events(_))
    }

    /// The id of the event after which the stream can be resumed.
    pub(super) fn last_event_id(&self) -> Option<Bytes> {
        match &self.format {
            BodyFormat::Events(decoder) => decoder.last_id.clone(),
            BodyFormat::Json(_) => None,
        }
    }

    /// How long the server asked clients to wait before they resume the stream.
    pub(super) fn retry_delay(&self) -> Option<Duration> {
        match &self.format {
            BodyFormat::Events(decoder) => decoder.retry,
            BodyFormat::Json(_) => None,
        }
    }

    pub(super) fn finish(self) {
        drain(self.body);
    }
}

impl BodyFormat {
    fn push(&mut self, chunk: &[u8]) {
        match self {
            Self::Events(decoder) => decoder.push(chunk),
            Self::Json(splitter) => splitter.push(chunk),
        }
    }

    fn next_event(&mut self) -> Result<Option<sse::Event>, Failure> {
        match self {
            Self::Events(decoder) => decoder.next_event().map_err(|_| message_too_large()),
            Self::Json(splitter) => {
                let object =
                    splitter.next_object().map_err(|_| Failure::unusable("the server's response is not JSON"))?;
                Ok(object.map(|data| sse::Event { kind: Bytes::new(), data }))
            }
        }
    }
}

impl MessageBuffer for BodyFormat {
    fn size(&self) -> usize {
        match self {
            Self::Events(decoder) => decoder.buffered(),
            Self::Json(splitter) => splitter.pending(),
        }
    }

    fn keep_only_outline(&mut self) {
        match self {
            Self::Events(decoder) => decoder.shorten(json::outline),
            Self::Json(splitter) => splitter.shorten(json::outline),
        }
    }
}

/// The Python client compares only the start, so it also takes a type such as `application/json-rpc`.
fn content_type_starts_with(response: &Response<Incoming>, media_type: &str) -> bool {
    let start = response.headers().get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..media_type.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(media_type.as_bytes()))
}

/// Reads a short remainder of a body in the background, so that its connection can be reused.
pub(super) fn drain(body: Incoming) {
    if !body.is_end_stream() {
        tokio::spawn(tokio::time::timeout(DRAIN_TIMEOUT, Limited::new(body, MAX_DRAINED_BYTES).collect()));
    }
}
