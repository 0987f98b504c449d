//! Lets equal `subscriptions/listen` requests share one stream from the server.
//!
//! A shared stream is never opened again. When it ends, each member is told, and the first to ask again opens the next.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::mpsc;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::outcome::Failure;
use super::protocol::client_profile::ProfileKey;
use crate::crypto::digest::Digest;

/// A member that is this far behind is dropped from its stream.
const MEMBER_QUEUE_SIZE: usize = 2048;

/// The profile, and a digest of what is listened for.
pub(super) type StreamKey = (ProfileKey, Digest);

#[derive(Clone, Default)]
pub(super) struct SharedStreams(Arc<Mutex<StreamTable>>);

#[derive(Default)]
struct StreamTable {
    open: HashMap<StreamKey, SharedStream>,
    /// Numbers the members.
    joined: u64,
}

struct SharedStream {
    /// The number of the member that opened it.
    opener: u64,
    members: HashMap<u64, mpsc::Sender<Arc<StreamEvent>>>,
    /// A member that joins later is given this first.
    acknowledgement: Option<Arc<StreamEvent>>,
    _reading: AbortOnDropHandle<()>,
}

pub(super) enum StreamEvent {
    /// The parameters are JSON text.
    Notification { method: String, params: Bytes },
    /// `Ok` means that the server has no such stream.
    Ended(Result<(), Failure>),
}

/// Hands the server's messages to the members of one stream.
pub(super) struct Publisher {
    streams: SharedStreams,
    key: StreamKey,
    opener: u64,
}

/// The stream is closed when its last member is dropped.
pub(super) struct Membership {
    streams: SharedStreams,
    key: StreamKey,
    number: u64,
    events: mpsc::Receiver<Arc<StreamEvent>>,
}

impl SharedStreams {
    /// If no stream with this key is open, the future that `read` returns becomes that stream.
    pub(super) fn join<Reading>(&self, key: StreamKey, read: impl FnOnce(Publisher) -> Reading) -> Membership
    where
        Reading: Future<Output = ()> + Send + 'static,
    {
        let mut table = self.0.lock();
        table.joined += 1;
        let number = table.joined;
        let stream = table.open.entry(key.clone()).or_insert_with(|| {
            let publisher = Publisher { streams: self.clone(), key: key.clone(), opener: number };
            let reading = AbortOnDropHandle::new(tokio::spawn(read(publisher)));
            SharedStream { opener: number, members: HashMap::new(), acknowledgement: None, _reading: reading }
        });
        let (mut sender, events) = mpsc::channel(MEMBER_QUEUE_SIZE);
        if let Some(acknowledgement) = &stream.acknowledgement {
            let _ = sender.try_send(acknowledgement.clone());
        }
        stream.members.insert(number, sender);
        Membership { streams: self.clone(), key, number, events }
    }
}

impl Publisher {
    pub(super) fn publish(&self, event: StreamEvent) {
        let mut table = self.streams.0.lock();
        let Some(stream) = table.open.get_mut(&self.key).filter(|stream| stream.opener == self.opener) else { return };
        let event = Arc::new(event);
        stream.members.retain(|_, member| member.try_send(event.clone()).is_ok());
        match &*event {
            StreamEvent::Notification { method, .. } if method == crate::mcp::ACKNOWLEDGED => {
                stream.acknowledgement = Some(event);
            }
            StreamEvent::Notification { .. } => {}
            StreamEvent::Ended(_) => drop(table.open.remove(&self.key)),
        }
    }
}

impl Membership {
    /// `None` for a member that fell too far behind.
    pub(super) async fn next(&mut self) -> Option<Arc<StreamEvent>> {
        self.events.next().await
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut table = self.streams.0.lock();
        let Some(stream) = table.open.get_mut(&self.key) else { return };
        stream.members.remove(&self.number);
        if stream.members.is_empty() {
            table.open.remove(&self.key);
        }
    }
}
