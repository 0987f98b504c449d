//! The store as the request path uses it. Errors are counted, and a command that ends or undoes an
//! attempt is retried until the store acknowledges it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::{
    AttemptToken, Counter, DocumentChange, DocumentContent, DocumentId, RecordId, RecordOutcome, Result, Store,
    StoreError, SwapResponse,
};
use crate::clock::Backoff;

/// With this many commands retrying, a failed release or refund is dropped instead of retried. Its record
/// then ends as unknown, or its amount stays spent. Neither can make a write run twice.
const MAX_RETRYING: usize = 16_384;
/// How often the update of a document is tried while other writers keep coming first.
const MAX_UPDATE_ATTEMPTS: usize = 16;

#[derive(Clone)]
pub(crate) struct StoreClient {
    pub backend: Arc<dyn Store>,
    /// One task for each command that is being retried.
    pub retry_tasks: TaskTracker,
    errors: Arc<AtomicU64>,
}

enum PendingOp {
    Finish(RecordId, AttemptToken, RecordOutcome),
    Release(RecordId, AttemptToken),
    GiveBack(Counter, AttemptToken),
}

impl StoreClient {
    pub(crate) fn new(backend: Arc<dyn Store>) -> Self {
        Self { backend, retry_tasks: TaskTracker::new(), errors: Arc::default() }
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

    pub(crate) async fn finish(&self, id: RecordId, owner: AttemptToken, finish: RecordOutcome) {
        self.send_with_retries(PendingOp::Finish(id, owner, finish)).await;
    }

    pub(crate) async fn release(&self, id: RecordId, owner: AttemptToken) {
        self.send_with_retries(PendingOp::Release(id, owner)).await;
    }

    pub(crate) async fn give_back(&self, counter: Counter, token: AttemptToken) {
        self.send_with_retries(PendingOp::GiveBack(counter, token)).await;
    }

    /// Reads a document and writes what `update` makes of it. `update` gets the content, and returns the new content, if
    /// there is any, and a value for the caller. It is called again whenever another writer was quicker.
    pub(crate) async fn update_document<T>(
        &self,
        id: &DocumentId,
        mut update: impl FnMut(Option<&str>) -> (Option<DocumentContent>, T),
    ) -> Result<T> {
        let mut found = self.count_error(self.backend.document(id).await)?;
        for _ in 0..MAX_UPDATE_ATTEMPTS {
            let (content, value) = update(found.as_ref().map(|found| found.content.as_str()));
            if content.is_none() {
                return Ok(value);
            }
            let change = DocumentChange::new(id, found.map(|found| found.version), content);
            match self.count_error(self.backend.swap_document(&change).await)? {
                SwapResponse::Swapped => return Ok(value),
                SwapResponse::Conflict(newer) => found = newer,
            }
        }
        self.count_error(Err(StoreError::new("a document kept changing while it was updated").unsent()))
    }

    /// Waits for the first attempt only. Retries run in the background.
    async fn send_with_retries(&self, operation: PendingOp) {
        let Err(error) = self.send(&operation).await else { return };
        if self.retry_tasks.len() >= MAX_RETRYING && !matches!(operation, PendingOp::Finish(..)) {
            tracing::error!(%error, "too many store commands are retrying; a claim or a reservation is not undone");
            return;
        }
        let store = self.clone();
        self.retry_tasks.spawn(async move {
            let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
            backoff.wait().await;
            while store.send(&operation).await.is_err() {
                backoff.wait().await;
            }
        });
    }

    async fn send(&self, operation: &PendingOp) -> Result<()> {
        self.count_error(match operation {
            PendingOp::Finish(id, owner, finish) => self.backend.finish(id, owner, finish).await,
            PendingOp::Release(id, owner) => self.backend.release(id, owner).await,
            PendingOp::GiveBack(counter, token) => self.backend.give_back(counter, token).await,
        })
    }
}
