//! Applies the limits on memory and on unsolicited messages to one stream from a server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::inbound::Inbound;
use super::limits::{BufferReservation, MAX_MESSAGE_BYTES, message_too_large};
use super::state::UpstreamState;
use crate::json::lenient;
use crate::mcp::Message;
use crate::mcp::framing::Batch;
use crate::upstream::outcome::{Failure, FailureKind};

/// Buffers up to this size are not counted. The number of calls in flight bounds them.
const UNCOUNTED_BYTES: usize = 64 << 10;
/// How long a large message waits for other messages to release their memory.
const RESERVE_TIMEOUT: Duration = Duration::from_secs(5);
const RESERVE_INTERVAL: Duration = Duration::from_millis(25);
const RATE_WINDOW: Duration = Duration::from_secs(1);
const MAX_UNSOLICITED_PER_WINDOW: usize = 1000;
/// An unsolicited message counts once more for each of these in its size.
const BYTES_PER_COUNT: usize = 16 << 10;
/// The filter judges a resource by this member, so a repair must not turn it into the URI of another resource.
const NEVER_REPAIRED_KEY: &str = "uri";

pub(super) struct StreamMeter {
    upstream: Arc<UpstreamState>,
    /// `None` while the buffer is too small to be counted.
    reservation: Option<BufferReservation>,
    /// `None` until the first unsolicited message.
    window_start: Option<Instant>,
    unsolicited: usize,
}

/// Bytes that count against the budget until the last slice of them is dropped.
struct ReservedBytes {
    bytes: Bytes,
    _reservation: BufferReservation,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl StreamMeter {
    pub(super) fn new(upstream: Arc<UpstreamState>) -> Self {
        Self { upstream, reservation: None, window_start: None, unsolicited: 0 }
    }

    /// Accounts for `bytes` of an incomplete message in the stream's buffer.
    pub(super) async fn reserve(&mut self, bytes: usize) -> Result<(), Failure> {
        if bytes <= UNCOUNTED_BYTES {
            self.reservation = None;
            return Ok(());
        }
        if bytes > MAX_MESSAGE_BYTES {
            return Err(message_too_large());
        }
        let reservation = self.reservation.get_or_insert_with(|| self.upstream.buffers.empty_reservation());
        let mut waited = Duration::ZERO;
        while reservation.resize(bytes - UNCOUNTED_BYTES).is_err() {
            if waited >= RESERVE_TIMEOUT {
                return Err(Failure::new(FailureKind::Overloaded, "the upstream's responses fill `limits.buffered`"));
            }
            waited += RESERVE_INTERVAL;
            tokio::time::sleep(RESERVE_INTERVAL).await;
        }
        Ok(())
    }

    /// Splits a complete event or line into messages, which take the stream's reservation with them.
    pub(super) async fn split(&mut self, bytes: Bytes) -> Result<Batch, Failure> {
        self.attach_reservation(bytes).await.map(Batch::new)
    }

    /// Parses one item of a [`Batch`]. `None` for text that is no message and answers no request.
    pub(super) async fn parse(&mut self, bytes: &Bytes) -> Option<Inbound> {
        let inbound = match Inbound::parse(bytes.clone()) {
            Some(inbound) => inbound,
            None => Box::pin(self.repair(bytes)).await.or_else(|| Inbound::unusable_response(bytes.clone()))?,
        };
        if let Message::Notification { method, .. } = &inbound.message
            && method == "notifications/tools/list_changed"
        {
            self.upstream.record_tool_change();
        }
        Some(inbound)
    }

    /// The repaired copy counts against the limits like any other message.
    async fn repair(&mut self, bytes: &Bytes) -> Option<Inbound> {
        let repaired = lenient::repair(bytes, NEVER_REPAIRED_KEY).filter(|repaired| repaired[..] != bytes[..])?;
        Inbound::parse_repaired(self.attach_reservation(repaired.into()).await.ok()?, bytes)
    }

    async fn attach_reservation(&mut self, bytes: Bytes) -> Result<Bytes, Failure> {
        self.reserve(bytes.len()).await?;
        Ok(match self.reservation.take() {
            Some(reservation) => Bytes::from_owner(ReservedBytes { bytes, _reservation: reservation }),
            None => bytes,
        })
    }

    /// Counts an unsolicited message. Over the limit it pauses this stream, which does not affect other upstreams.
    pub(super) async fn throttle(&mut self, bytes: usize) {
        let now = Instant::now();
        let window_start = match self.window_start {
            Some(start) if now - start < RATE_WINDOW => start,
            _ => {
                self.unsolicited = 0;
                *self.window_start.insert(now)
            }
        };
        self.unsolicited += 1 + bytes / BYTES_PER_COUNT;
        if self.unsolicited > MAX_UNSOLICITED_PER_WINDOW {
            tokio::time::sleep_until(window_start + RATE_WINDOW).await;
        }
    }
}
