//! The store as calls use it: failures are counted, and what must get through is retried until it does.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::{AttemptToken, Counter, Finish, RecordId, Result, Store};
use crate::clock::Backoff;

/// Past this, an undo is dropped. That leaves a record unknown or an amount spent, never a second run.
const MAX_RETRYING: usize = 16_384;

#[derive(Clone)]
pub(crate) struct Ledger {
    pub store: Arc<dyn Store>,
    /// The commands that the store has yet to acknowledge.
    pub retrying: TaskTracker,
    errors: Arc<AtomicU64>,
}

enum PendingOp {
    Finish(RecordId, AttemptToken, Finish),
    Release(RecordId, AttemptToken),
    GiveBack(Counter, AttemptToken),
}

impl Ledger {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, retrying: TaskTracker::new(), errors: Arc::default() }
    }

    pub(crate) fn counted<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| {
            self.errors.fetch_add(1, Relaxed);
        })
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub(crate) async fn finish(&self, id: RecordId, owner: AttemptToken, finish: Finish) {
        self.insist(PendingOp::Finish(id, owner, finish)).await;
    }

    pub(crate) async fn release(&self, id: RecordId, owner: AttemptToken) {
        self.insist(PendingOp::Release(id, owner)).await;
    }

    pub(crate) async fn give_back(&self, counter: Counter, token: AttemptToken) {
        self.insist(PendingOp::GiveBack(counter, token)).await;
    }

    /// Waits for the first try. Further ones go on in the background.
    async fn insist(&self, chore: PendingOp) {
        let Err(error) = self.attempt(&chore).await else { return };
        if self.retrying.len() >= MAX_RETRYING && !matches!(chore, PendingOp::Finish(..)) {
            return tracing::error!(%error, "too many commands wait for the store; a claim or a reservation stays");
        }
        let ledger = self.clone();
        self.retrying.spawn(async move {
            let mut pause = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
            pause.wait().await;
            while ledger.attempt(&chore).await.is_err() {
                pause.wait().await;
            }
        });
    }

    async fn attempt(&self, chore: &PendingOp) -> Result<()> {
        self.counted(match chore {
            PendingOp::Finish(id, owner, finish) => self.store.finish(id, owner, finish).await,
            PendingOp::Release(id, owner) => self.store.release(id, owner).await,
            PendingOp::GiveBack(counter, token) => self.store.give_back(counter, token).await,
        })
    }
}
