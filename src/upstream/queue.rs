//! The queue behind `concurrency`, for servers that go wrong when calls overlap.
//!
//! Each caller's calls wait in a line of their own, and only the first of each line waits for a turn. Callers are thus
//! served in rotation, however many calls one of them has waiting.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::outcome::{Failure, FailureKind};
use crate::crypto::digest::Digest;

/// A caller may take another place only while they have fewer than are free. One caller thus gets half at most, and
/// leaves room for the next.
const MAX_WAITING: usize = 512;

pub(super) struct CallQueue {
    turns: Semaphore,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    calls: usize,
    by_caller: HashMap<Digest, Line>,
}

#[derive(Default)]
struct Line {
    calls: usize,
    /// Held by the first call in the line. The others get it in the order of their arrival.
    front: Arc<tokio::sync::Mutex<()>>,
}

/// One call's place in its caller's line.
struct Place<'a> {
    queue: &'a CallQueue,
    caller: Digest,
    front: Arc<tokio::sync::Mutex<()>>,
}

impl CallQueue {
    pub(super) fn new(concurrency: NonZeroU32) -> Self {
        Self { turns: Semaphore::new(concurrency.get() as usize), waiting: Mutex::default() }
    }

    /// The call has its turn until the permit is dropped. `caller` is the caller's identity.
    pub(super) async fn wait_for_turn(
        &self,
        caller: Digest,
        timeout: Duration,
    ) -> Result<SemaphorePermit<'_>, Failure> {
        let busy = |cause: &str| Failure::new(FailureKind::Busy, cause);
        let place = self.take_place(caller).ok_or_else(|| busy("the caller has no place left under `concurrency`"))?;
        let waiting = async {
            let _front = place.front.lock().await;
            self.turns.acquire().await.ok()
        };
        let turn = tokio::time::timeout(timeout, waiting).await.ok().flatten();
        turn.ok_or_else(|| busy("a call waited for its whole timeout under `concurrency`"))
    }

    fn take_place(&self, caller: Digest) -> Option<Place<'_>> {
        let mut waiting = self.waiting.lock();
        if waiting.by_caller.get(&caller).map_or(0, |line| line.calls) >= MAX_WAITING - waiting.calls {
            return None;
        }
        waiting.calls += 1;
        let line = waiting.by_caller.entry(caller).or_default();
        line.calls += 1;
        Some(Place { queue: self, caller, front: line.front.clone() })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut waiting = self.queue.waiting.lock();
        waiting.calls -= 1;
        match waiting.by_caller.get_mut(&self.caller) {
            Some(line) if line.calls > 1 => line.calls -= 1,
            _ => _ = waiting.by_caller.remove(&self.caller),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;
    use crate::crypto::digest::sha256;

    #[tokio::test(start_paused = true)]
    async fn a_call_is_refused_at_once_if_it_finds_no_place_and_otherwise_at_its_timeout() {
        for (callers, places) in [(1, MAX_WAITING / 2), (usize::MAX, MAX_WAITING)] {
            let queue = CallQueue::new(NonZeroU32::MIN);
            let timeout = Duration::from_secs(5);
            let running = queue.wait_for_turn([0; 32], timeout).await.unwrap();
            let started = Instant::now();
            let refused_after = async |call: usize| {
                let caller = sha256(&(call % callers).to_be_bytes());
                assert_eq!(queue.wait_for_turn(caller, timeout).await.unwrap_err().kind, FailureKind::Busy);
                started.elapsed()
            };
            let waits = join_all((0..places + 3).map(refused_after)).await;
            assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 3);
            assert_eq!(waits.iter().filter(|wait| **wait == timeout).count(), places);
            drop(running);
            assert!(queue.wait_for_turn([0; 32], timeout).await.is_ok());
            assert!(queue.waiting.lock().by_caller.is_empty());
        }
    }
}
