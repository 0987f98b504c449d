//! The queue behind `concurrency`, for servers that go wrong when calls overlap.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::outcome::{Failure, FailureKind};

const MAX_WAITING: usize = 512;

pub(super) struct CallQueue {
    /// Calls get these in the order of their arrival.
    turns: Semaphore,
    places: Semaphore,
}

impl CallQueue {
    pub(super) fn new(concurrency: NonZeroU32) -> Self {
        Self { turns: Semaphore::new(concurrency.get() as usize), places: Semaphore::new(MAX_WAITING) }
    }

    /// The call has its turn until the permit is dropped.
    pub(super) async fn wait_for_turn(&self, timeout: Duration) -> Result<SemaphorePermit<'_>, Failure> {
        let busy = |cause: String| Failure::new(FailureKind::Busy, cause);
        let _place =
            self.places.try_acquire().map_err(|_| busy(format!("{MAX_WAITING} calls wait under `concurrency`")))?;
        let turn = tokio::time::timeout(timeout, self.turns.acquire()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| busy("a call waited for its whole timeout under `concurrency`".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_is_refused_at_once_if_the_queue_is_full_and_otherwise_at_its_timeout() {
        let queue = CallQueue::new(NonZeroU32::MIN);
        let timeout = Duration::from_secs(5);
        let running = queue.wait_for_turn(timeout).await.unwrap();
        let started = Instant::now();
        let refused_after = async || {
            assert_eq!(queue.wait_for_turn(timeout).await.unwrap_err().kind, FailureKind::Busy);
            started.elapsed()
        };
        let waits = join_all((0..MAX_WAITING + 3).map(|_| refused_after())).await;
        assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 3);
        assert_eq!(waits.iter().filter(|wait| **wait == timeout).count(), MAX_WAITING);
        drop(running);
        assert!(queue.wait_for_turn(timeout).await.is_ok());
    }
}
