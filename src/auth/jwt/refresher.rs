//! Refreshes the issuers' keys while no request asks for them, so that a withdrawn key does not work after a pause.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::key_cache::KeyCache;

/// How often the task looks for keys that are due. Each cache decides for itself whether to fetch.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Clones share one task, which ends when the last of them is dropped.
#[derive(Clone, Default)]
pub(super) struct KeyRefresher(Arc<Mutex<Option<AbortOnDropHandle<()>>>>);

impl KeyRefresher {
    /// Starts the fetches that are due, and from now on refreshes these caches in place of any earlier ones.
    pub(super) fn refresh(&self, caches: Vec<KeyCache>) {
        start_due_fetches(&caches);
        let task = (!caches.is_empty()).then(|| AbortOnDropHandle::new(tokio::spawn(keep_fresh(caches))));
        *self.0.lock() = task;
    }
}

async fn keep_fresh(caches: Vec<KeyCache>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        start_due_fetches(&caches);
    }
}

fn start_due_fetches(caches: &[KeyCache]) {
    for cache in caches {
        // Asking for the keys starts a fetch if one is due.
        cache.current();
    }
}
