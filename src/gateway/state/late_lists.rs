//! Lists that arrive after a merged endpoint has answered without them. The caller's streams are told to list again.

use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Semaphore, broadcast};

use crate::crypto::digest::Digest;
use crate::names::UpstreamName;

/// Past this many, a list that is slow is given up, and is fetched again when a client next asks for it.
const MAX_AWAITED: usize = 1024;
const MAX_UNREAD: usize = 256;

pub(in crate::gateway) struct LateLists {
    arrived: broadcast::Sender<LateList>,
    places: Arc<Semaphore>,
}

#[derive(Clone)]
pub(in crate::gateway) struct LateList {
    pub upstream: UpstreamName,
    /// The caller's identity.
    pub caller: Digest,
    /// The method of the notification that says that this list has changed.
    pub notification: &'static str,
}

impl Default for LateLists {
    fn default() -> Self {
        Self { arrived: broadcast::Sender::new(MAX_UNREAD), places: Arc::new(Semaphore::new(MAX_AWAITED)) }
    }
}

impl LateLists {
    /// Awaits `differs` in the background, and announces `list` if it gives true.
    pub(in crate::gateway) fn announce_if(&self, list: LateList, differs: impl Future<Output = bool> + Send + 'static) {
        let Ok(place) = self.places.clone().try_acquire_owned() else { return };
        let arrived = self.arrived.clone();
        tokio::spawn(async move {
            if differs.await {
                let _ = arrived.send(list);
            }
            drop(place);
        });
    }

    /// Calls `on_list` for each list that is announced, for as long as it is polled.
    pub(in crate::gateway) async fn follow(&self, on_list: impl Fn(LateList)) {
        let mut arrived = self.arrived.subscribe();
        loop {
            match arrived.recv().await {
                Ok(list) => on_list(list),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }
}
