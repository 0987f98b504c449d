//! The store as the request path uses it. Errors are counted, and a command that ends or undoes an
//! attempt is retried until the store acknowledges it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lru::LruCache;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::retries::{PendingCommand, Retries};
use super::{
    AttemptToken, Counter, DocumentChange, DocumentContent, DocumentId, Durability, Quotas, RecordId, RecordOutcome,
    Result, Store, StoreError, SwapResponse,
};

/// With this many commands retrying, no call may add to the store, and a failed release or refund is dropped instead of
/// retried. Its record then ends as unknown, or its amount stays spent. Neither can make a write run twice.
const MAX_RETRYING: usize = 16_384;
const MAX_DEAD_ATTEMPTS: NonZeroUsize = NonZeroUsize::new(4096).expect("it is not zero");
/// How often the update of a document is tried while other writers keep coming first.
const MAX_UPDATE_ATTEMPTS: usize = 16;

#[derive(Clone)]
pub(crate) struct StoreClient {
    pub backend: Arc<dyn Store>,
    /// One task for each command that is being retried.
    pub retry_tasks: TaskTracker,
    pub quotas: Arc<Quotas>,
    /// The attempts that were seen not to renew a lapsed lease, although the store worked.
    pub dead_attempts: Arc<Mutex<LruCache<AttemptToken, ()>>>,
    retries: Arc<Retries>,
    errors: Arc<AtomicU64>,
}

impl StoreClient {
    pub(crate) fn new(backend: Arc<dyn Store>) -> Self {
        Self {
            backend,
            retry_tasks: TaskTracker::new(),
            quotas: Arc::new(Quotas::new()),
            dead_attempts: Arc::new(Mutex::new(LruCache::sparse(MAX_DEAD_ATTEMPTS))),
            retries: Retries::new(),
            errors: Arc::default(),
        }
    }

    /// Counts `result` in the store's error metric if it is an error, and returns it unchanged.
    pub(crate) fn count_error<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.errors.fetch_add(1, Relaxed);
        }
        result
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    /// Whether the caller's entries take less than `quota` bytes. Callers are named as records name them.
    pub(crate) async fn has_room(&self, caller: &str, quota: usize) -> Result<bool> {
        if self.retry_tasks.len() >= MAX_RETRYING {
            return Err(StoreError::new("too many store commands are retrying").unsent());
        }
        // After an error the last known total holds. If the store is down, the call's own command will say so.
        let _ = self.count_error(self.quotas.refresh(&*self.backend, caller, quota).await);
        Ok(self.quotas.has_room(caller, quota))
    }

    pub(crate) async fn finish(&self, id: RecordId, owner: AttemptToken, outcome: RecordOutcome, caller: String) {
        self.send_with_retries(PendingCommand::Finish { id, owner, outcome, caller }).await;
    }

    pub(crate) async fn release(&self, id: RecordId, owner: AttemptToken) {
        self.send_with_retries(PendingCommand::Release(id, owner)).await;
    }

    pub(crate) async fn give_back(&self, counter: Counter, token: AttemptToken) {
        self.send_with_retries(PendingCommand::GiveBack(counter, token)).await;
    }

    /// Reads a document and writes what `update` makes of it. `update` gets the content, and returns the new content, if
    /// there is any, and a value for the caller. It is called again whenever another writer was quicker.
    pub(crate) async fn update_document<T>(
        &self,
        id: &DocumentId,
        update: impl FnMut(Option<&str>) -> (Option<DocumentContent>, T),
    ) -> Result<T> {
        self.update_document_with(Durability::Primary, id, update).await
    }

    /// Like [`Self::update_document`], for a change that may have to survive a failover.
    pub(crate) async fn update_document_with<T>(
        &self,
        durability: Durability,
        id: &DocumentId,
        mut update: impl FnMut(Option<&str>) -> (Option<DocumentContent>, T),
    ) -> Result<T> {
        let mut found = self.count_error(self.backend.document(id).await)?;
        for _ in 0..MAX_UPDATE_ATTEMPTS {
            let (content, value) = update(found.as_ref().map(|found| found.content.as_str()));
            if content.is_none() {
                return Ok(value);
            }
            let change =
                DocumentChange { durability, ..DocumentChange::new(id, found.map(|found| found.version), content) };
            match self.count_error(self.backend.swap_document(&change).await)? {
                SwapResponse::Swapped => return Ok(value),
                SwapResponse::Conflict(newer) => found = newer,
            }
        }
        self.count_error(Err(StoreError::new("a document kept changing while it was updated").unsent()))
    }

    /// Waits for the first attempt only. Retries run in the background.
    async fn send_with_retries(&self, mut command: PendingCommand) {
        let Err(error) = self.count_error(command.send(&*self.backend).await) else { return };
        if self.retry_tasks.len() >= MAX_RETRYING && !matches!(command, PendingCommand::Finish { .. }) {
            tracing::error!(%error, "too many store commands are retrying; a claim or a reservation is not undone");
            return;
        }
        let place = self.retries.admit(&mut command);
        let store = self.clone();
        self.retry_tasks.spawn(async move {
            let count_error = || {
                store.errors.fetch_add(1, Relaxed);
            };
            store.retries.run(&*store.backend, command, place, count_error).await;
        });
    }
}
