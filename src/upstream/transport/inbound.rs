//! A server's messages as they arrive, and the bounds on them.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::mcp::Message;
use crate::redact::Redactor;
use crate::upstream::transport::limits::Share;
use crate::upstream::{Failure, FailureKind, Shared};

pub(in crate::upstream) const MAX_MESSAGE: usize = 32 << 20;
/// Smaller buffers are bounded well enough by the number of calls in flight.
const UNCOUNTED: usize = 64 << 10;
const MAX_UNASKED_PER_SECOND: u32 = 1000;
/// How long a large answer waits for other answers to leave memory.
const ROOM_WAIT: Duration = Duration::from_secs(5);

/// A message that may still hold secrets. It can be routed, but only [`Self::redacted`] opens it.
#[derive(Clone)]
pub(in crate::upstream) struct Inbound {
    bytes: Bytes,
    pub(in crate::upstream) message: Message,
}

impl Inbound {
    pub(in crate::upstream) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(in crate::upstream) fn redacted(self, redactor: &Redactor) -> Result<Message, Failure> {
        let clean = redactor.json(self.bytes.clone());
        if clean.as_ptr() == self.bytes.as_ptr() {
            Ok(self.message)
        } else {
            Message::parse(&clean).map_err(not_json_rpc)
        }
    }
}

/// Charges one stream for the memory that it holds and for the messages that nobody asked for.
pub(in crate::upstream) struct Meter {
    share: Share,
    second: Instant,
    unasked: u32,
}

/// Bytes that count against the allowance until the last slice of them has left the gateway.
struct Counted(Bytes, #[expect(dead_code, reason = "it is returned on drop")] Share);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Meter {
    pub(in crate::upstream) fn new(shared: &Shared) -> Self {
        Self { share: shared.allowance.share(), second: Instant::now(), unasked: 0 }
    }

    /// Notes that `bytes` of an unfinished message are buffered.
    pub(in crate::upstream) async fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        if bytes > MAX_MESSAGE {
            return Err(too_large());
        }
        let mut waited = Duration::ZERO;
        while self.share.resize(bytes.saturating_sub(UNCOUNTED)).is_err() {
            if waited >= ROOM_WAIT {
                return Err(Failure::new(FailureKind::Overloaded, "the upstream's answers fill `limits.buffered`"));
            }
            waited += ROOM_WAIT / 200;
            tokio::time::sleep(ROOM_WAIT / 200).await;
        }
        Ok(())
    }

    pub(in crate::upstream) async fn read(&mut self, shared: &Shared, mut bytes: Bytes) -> Result<Inbound, Failure> {
        self.hold(bytes.len()).await?;
        if bytes.len() > UNCOUNTED {
            bytes = Bytes::from_owner(Counted(bytes, std::mem::replace(&mut self.share, shared.allowance.share())));
        }
        let message = Message::parse(&bytes).map_err(not_json_rpc)?;
        if matches!(&message, Message::Notification { method, .. } if method == "notifications/tools/list_changed") {
            shared.tools_changed();
        }
        Ok(Inbound { bytes, message })
    }

    /// Slows a flood down by not reading it, which costs other upstreams nothing.
    pub(in crate::upstream) async fn pace(&mut self, bytes: usize) {
        if self.second.elapsed() >= Duration::from_secs(1) {
            (self.second, self.unasked) = (Instant::now(), 0);
        }
        self.unasked += 1 + (bytes >> 14) as u32;
        if self.unasked > MAX_UNASKED_PER_SECOND {
            tokio::time::sleep_until(self.second + Duration::from_secs(1)).await;
        }
    }
}

pub(in crate::upstream) fn too_large() -> Failure {
    Failure::unusable("a message is larger than 32 MiB")
}

/// The parser's own words could quote a secret.
fn not_json_rpc(error: serde_json::Error) -> Failure {
    Failure::unusable(format!("a message is not JSON-RPC (line {}, column {})", error.line(), error.column()))
}
