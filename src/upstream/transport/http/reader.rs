//! The messages in a response body, be it JSON or an event stream.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::mcp::framing::Splitter;
use crate::mcp::sse;
use crate::net::http_client::has_media_type;
use crate::text;
use crate::upstream::transport::inbound::{Inbound, MAX_MESSAGE, Meter, too_large};
use crate::upstream::{Failure, Shared};

pub(super) struct Reader {
    body: Incoming,
    format: Format,
    meter: Meter,
    shared: Arc<Shared>,
}

enum Format {
    Json(Splitter),
    Events(sse::Decoder),
}

impl Reader {
    /// `None` for a body of any other type.
    pub(super) fn new(headers: &http::HeaderMap, body: Incoming, shared: &Arc<Shared>) -> Option<Self> {
        let format = if has_media_type(headers, "application/json") {
            // The length is only the server's word, so it sets aside no more than a small answer needs.
            Format::Json(Splitter::with_capacity(hyper::body::Body::size_hint(&body).lower().min(128 << 10) as usize))
        } else if has_media_type(headers, "text/event-stream") {
            Format::Events(sse::Decoder::new(MAX_MESSAGE))
        } else {
            return None;
        };
        Some(Self { body, format, meter: Meter::new(shared), shared: shared.clone() })
    }

    /// The next message, or `None` at the end of the body.
    pub(super) async fn message(&mut self) -> Result<Option<Inbound>, Failure> {
        while let Some(event) = self.event().await? {
            if event.kind.is_empty() || event.kind == "message" {
                return self.meter.read(&self.shared, event.data).await.map(Some);
            }
            self.meter.pace(event.data.len()).await;
        }
        Ok(None)
    }

    pub(super) async fn event(&mut self) -> Result<Option<sse::Event>, Failure> {
        loop {
            let (event, buffered) = match &mut self.format {
                Format::Events(decoder) => (decoder.next_event().map_err(|_| too_large())?, decoder.buffered()),
                Format::Json(splitter) => {
                    let object = splitter.next_object().map_err(|_| Failure::unusable("its answer is not JSON"))?;
                    (object.map(|data| sse::Event { kind: Bytes::new(), data }), splitter.pending())
                }
            };
            if event.is_some() {
                return Ok(event);
            }
            self.meter.hold(buffered).await?;
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let chunk =
                frame.map_err(|error| Failure::unreachable(text::causes(&error)))?.into_data().unwrap_or_default();
            match &mut self.format {
                Format::Events(decoder) => decoder.push(&chunk),
                Format::Json(splitter) => splitter.push(&chunk),
            }
        }
    }

    pub(super) async fn pace(&mut self, bytes: usize) {
        self.meter.pace(bytes).await;
    }

    pub(super) fn is_event_stream(&self) -> bool {
        matches!(self.format, Format::Events(_))
    }

    /// The event after which a stream can be taken up again, and how long to wait first.
    pub(super) fn resumption(&self) -> (Option<Bytes>, Option<Duration>) {
        match &self.format {
            Format::Events(decoder) => (decoder.last_id.clone(), decoder.retry),
            Format::Json(_) => (None, None),
        }
    }

    pub(super) fn finish(self) {
        super::endpoint::drain(self.body);
    }
}
