//! Lists that arrive after a merged endpoint has answered without them. The caller's streams are told to list again.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use crate::crypto::digest::Digest;
use crate::mcp::Method;
use crate::names::UpstreamName;
use crate::upstream::ProfileKey;

/// Past this many, a list that is slow is given up, and is fetched again when a client next asks for it.
const MAX_AWAITED: usize = 4096;
const MAX_UNREAD: usize = 256;

pub(in crate::gateway) struct LateLists {
    awaited: Arc<Mutex<HashSet<LateList>>>,
    arrived: broadcast::Sender<LateList>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::gateway) struct LateList {
    pub upstream: UpstreamName,
    /// The caller's identity.
    pub caller: Digest,
    pub profile: ProfileKey,
    pub method: Method,
}

impl LateList {
    /// The method of the notification that says that this list has changed.
    pub(in crate::gateway) fn notification(&self) -> &'static str {
        match self.method {
            Method::ListTools => "notifications/tools/list_changed",
            Method::ListPrompts => "notifications/prompts/list_changed",
            _ => "notifications/resources/list_changed",
        }
    }
}

impl Default for LateLists {
    fn default() -> Self {
        Self { awaited: Arc::default(), arrived: broadcast::Sender::new(MAX_UNREAD) }
    }
}

impl LateLists {
    pub(in crate::gateway) fn is_awaited(&self, list: &LateList) -> bool {
        self.awaited.lock().contains(list)
    }

    /// Awaits `differs` in the background, and announces `list` if it gives true.
    pub(in crate::gateway) fn announce_if(&self, list: LateList, differs: impl Future<Output = bool> + Send + 'static) {
        let mut awaited = self.awaited.lock();
        if awaited.len() >= MAX_AWAITED || !awaited.insert(list.clone()) {
            return;
        }
        let (awaited, arrived) = (self.awaited.clone(), self.arrived.clone());
        tokio::spawn(async move {
            let differs = differs.await;
            awaited.lock().remove(&list);
            if differs {
                let _ = arrived.send(list);
            }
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
