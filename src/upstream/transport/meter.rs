//! Applies the limits on memory and on unsolicited messages to one stream from a server.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::demux::Demux;
use super::inbound::Inbound;
use super::state::UpstreamState;
use crate::buffers::Room;
use crate::crypto::digest::Digest;
use crate::json::{self, lenient};
use crate::mcp::Message;
use crate::mcp::framing::Batch;
use crate::upstream::outcome::Failure;

pub(super) const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// A message that is being dropped is read this far, to learn which request it answers.
const MAX_DROPPED_BYTES: usize = 128 << 20;
/// On a stream that carries many requests it is read further, since giving up would fail them all.
const MAX_DROPPED_BYTES_OF_MANY: usize = 1 << 30;
/// Buffers up to this size are not counted. The number of calls in flight bounds them.
const UNCOUNTED_BYTES: usize = 16 << 10;
/// A message of unknown size gets room in steps of this part of the pool. With small steps, many messages would each
/// hold a little, and none could finish.
const STEPS_IN_POOL: usize = 32;
const RATE_WINDOW: Duration = Duration::from_secs(1);
const MAX_UNSOLICITED_PER_WINDOW: usize = 1000;
/// An unsolicited message counts once more for each of these in its size.
const BYTES_PER_COUNT: usize = 16 << 10;
/// The filter judges a resource by this member, so a repair must not turn it into the URI of another resource.
const NEVER_REPAIRED_KEY: &str = "uri";

pub(super) struct StreamMeter {
    upstream: Arc<UpstreamState>,
    pub recipient: Recipient,
    /// `None` while the buffer is too small to be counted.
    large: Option<Box<LargeMessage>>,
    /// `None` until the first unsolicited message.
    window_start: Option<Instant>,
    unsolicited: usize,
}

/// Who gets a stream's messages, as far as that is known before they are read.
pub(super) enum Recipient {
    /// The stream is one request's. It has no caller if it is the gateway's own.
    OfRequest(Option<Digest>),
    /// The stream carries many requests, which may all be one caller's.
    OfStream(Arc<OnceLock<Digest>>),
}

/// The message that is being read.
struct LargeMessage {
    room: Room,
    reserved: usize,
    /// Why only its outline is kept.
    drop_cause: Option<Failure>,
    dropped_bytes: usize,
}

/// A stream's buffer, with the start of a message in it.
pub(super) trait MessageBuffer {
    fn size(&self) -> usize;

    /// Cuts the message down to [its outline](json::outline), if it has one.
    fn keep_only_outline(&mut self);
}

/// The messages of one event or line, with the memory that they hold.
#[derive(Default)]
pub(super) struct MeteredBatch {
    pub items: Batch,
    room: Option<Arc<Room>>,
    /// Why the items are only outlines.
    drop_cause: Option<Failure>,
}

impl Recipient {
    pub(super) fn behind(demux: &Demux) -> Self {
        Self::OfStream(demux.only_caller.clone())
    }
}

impl MeteredBatch {
    pub(super) fn is_outline(&self) -> bool {
        self.drop_cause.is_some()
    }
}

impl StreamMeter {
    pub(super) fn new(upstream: Arc<UpstreamState>, recipient: Recipient) -> Self {
        Self { upstream, recipient, large: None, window_start: None, unsolicited: 0 }
    }

    /// Waits until the incomplete message in `buffer` may grow. `to_come` is how much more the server has announced.
    ///
    /// A message that gets no room, or is too large, is cut down to its outline from then on. That still tells a write
    /// that it is done. Returns whether the message is kept whole.
    pub(super) async fn make_room(&mut self, buffer: &mut impl MessageBuffer, to_come: usize) -> Result<bool, Failure> {
        let size = buffer.size();
        if size.saturating_add(to_come) <= UNCOUNTED_BYTES {
            // What was large has turned out to be no message, such as a long comment.
            self.large.take_if(|message| message.drop_cause.is_none());
            return Ok(self.large.is_none());
        }
        let pool = &self.upstream.buffers;
        let (caller, max_dropped) = match &self.recipient {
            Recipient::OfRequest(caller) => (*caller, MAX_DROPPED_BYTES),
            Recipient::OfStream(only_caller) => (only_caller.get().copied(), MAX_DROPPED_BYTES_OF_MANY),
        };
        let message = self.large.get_or_insert_with(|| {
            Box::new(LargeMessage { room: pool.empty_room(caller), reserved: 0, drop_cause: None, dropped_bytes: 0 })
        });
        if message.drop_cause.is_none() {
            let step = (pool.capacity() / STEPS_IN_POOL).max(UNCOUNTED_BYTES);
            let expected = if to_come > 0 { size.saturating_add(to_come) } else { size.next_multiple_of(step) };
            match Box::pin(message.grow(size, expected.min(MAX_MESSAGE_BYTES))).await {
                Ok(()) => return Ok(true),
                Err(failure) => message.drop_cause = Some(failure),
            }
            message.room.vacate();
        }
        message.shorten(buffer, max_dropped).map(|()| false)
    }

    /// Splits a complete event or line into messages, which take the stream's room with them.
    pub(super) fn split(&mut self, bytes: Bytes) -> MeteredBatch {
        let Some(message) = self.large.take() else {
            return MeteredBatch { items: Batch::new(bytes), ..MeteredBatch::default() };
        };
        match message.drop_cause {
            None => {
                message.room.complete(bytes.len());
                MeteredBatch { items: Batch::new(bytes), room: Some(Arc::new(message.room)), drop_cause: None }
            }
            drop_cause => {
                let outline = json::outline(&bytes).unwrap_or_default();
                MeteredBatch { items: Batch::new(outline.into()), room: None, drop_cause }
            }
        }
    }

    /// Parses one item of `batch`. `None` for text that is no message and answers no request.
    pub(super) fn parse(&self, item: &Bytes, batch: &MeteredBatch) -> Option<Inbound> {
        let mut inbound = Inbound::parse(item.clone())
            .or_else(|| repair(item))
            .or_else(|| Inbound::unusable_response(item.clone()))?;
        inbound.room = batch.room.clone();
        if let Some(cause) = &batch.drop_cause {
            inbound.mark_as_outline(cause.clone());
        }
        if let Message::Notification { method, .. } = &inbound.message
            && method == "notifications/tools/list_changed"
        {
            self.upstream.record_tool_change();
        }
        Some(inbound)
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

impl LargeMessage {
    async fn grow(&mut self, size: usize, expected: usize) -> Result<(), Failure> {
        if size > MAX_MESSAGE_BYTES {
            return Err(message_too_large());
        }
        if expected > self.reserved {
            self.room.grow(expected).await?;
            self.reserved = expected;
        }
        Ok(())
    }

    fn shorten(&mut self, buffer: &mut impl MessageBuffer, max_dropped: usize) -> Result<(), Failure> {
        let size = buffer.size();
        buffer.keep_only_outline();
        self.dropped_bytes += size.saturating_sub(buffer.size());
        if self.dropped_bytes > max_dropped {
            return Err(Failure::unusable(format!("a message did not end within {} MiB", max_dropped >> 20)));
        }
        self.drop_cause.clone().filter(|_| buffer.size() > UNCOUNTED_BYTES).map_or(Ok(()), Err)
    }
}

/// The repaired copy takes the place of the original, in memory too.
fn repair(bytes: &Bytes) -> Option<Inbound> {
    let repaired = lenient::repair(bytes, NEVER_REPAIRED_KEY)?;
    let is_usable = repaired[..] != bytes[..] && repaired.len() <= MAX_MESSAGE_BYTES;
    Inbound::parse_repaired(is_usable.then(|| repaired.into())?, bytes)
}

pub(super) fn message_too_large() -> Failure {
    Failure::unusable("a message is larger than 32 MiB")
}
