//! How far a request or a stream has come, as its transport reports it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::buffers::Room;
use crate::crypto::digest::Digest;
use crate::net::http_client::SentFlag;

#[derive(Default)]
pub(in crate::upstream) struct SendProgress {
    /// The identity of the caller who gets the reply. `None` if it is for the gateway itself.
    pub caller: Option<Digest>,
    pub sent: SentFlag,
    /// The memory that a large reply holds.
    pub reply_room: Mutex<Option<Arc<Room>>>,
    is_answering: AtomicBool,
}

/// Where a session's notification stream ended. It is carried from one connection of the stream to the next.
#[derive(Default)]
pub(crate) struct StreamPosition {
    /// Of the session that the other fields are about.
    epoch: u64,
    pub(super) last_event_id: Option<Bytes>,
    /// How long the server asked clients to wait before they connect again.
    pub retry: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StreamStart {
    /// What the server sent before now is not delivered.
    Fresh,
    /// The server continues after the last event that was received.
    Resumed,
}

/// Is called once a stream is open.
pub(crate) type OnOpen<'a> = &'a (dyn Fn(StreamStart) + Sync);

impl SendProgress {
    pub(in crate::upstream) fn for_caller(caller: Digest) -> Self {
        Self { caller: Some(caller), ..Self::default() }
    }

    /// Whether the server has begun a good answer: with a status of success, or with an event about the request.
    pub(in crate::upstream) fn is_answering(&self) -> bool {
        self.is_answering.load(Relaxed)
    }

    pub(super) fn set_answering(&self) {
        self.is_answering.store(true, Relaxed);
    }
}

impl StreamPosition {
    /// An event's id means nothing in another session.
    pub(in crate::upstream) fn move_to_session(&mut self, epoch: u64) {
        if self.epoch != epoch {
            *self = Self { epoch, ..Self::default() };
        }
    }
}
