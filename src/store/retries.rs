//! Retries the commands that end or undo an attempt, until the store acknowledges them.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::record::{LEASE, SMALL_RESULT};
use super::{AttemptToken, Counter, RecordId, RecordOutcome, Result, Store};
use crate::clock::Backoff;

/// How many commands are retried at once. One that fails keeps its turn while it pauses, so a store that is down gets
/// about this many a second, however many are waiting.
const TURNS: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How many bytes of large results may wait for the store. One caller gets half.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A large result is given up once the store has refused it this often, each time just after taking a small change.
const MAX_REFUSALS: usize = 3;

pub(super) enum PendingCommand {
    Finish { id: RecordId, owner: AttemptToken, outcome: RecordOutcome, caller: String },
    Release(RecordId, AttemptToken),
    GiveBack(Counter, AttemptToken),
}

pub(super) struct Retries {
    turns: Semaphore,
    /// The bytes of large results that are waiting, for each caller that has any.
    waiting: Mutex<HashMap<String, usize>>,
}

/// A large result's place among those that wait.
pub(super) struct WaitingResult {
    retries: Arc<Retries>,
    caller: String,
    bytes: usize,
}

impl PendingCommand {
    pub(super) async fn send(&self, store: &dyn Store) -> Result<()> {
        match self {
            Self::Finish { id, owner, outcome, .. } => store.finish(id, owner, outcome).await,
            Self::Release(id, owner) => store.release(id, owner).await,
            Self::GiveBack(counter, token) => store.give_back(counter, token).await,
        }
    }

    fn give_up_result(&mut self, reason: &str) {
        if let Self::Finish { id, outcome, .. } = self {
            tracing::warn!(record = %id, reason, "a write is recorded without its result");
            outcome.result = None;
        }
    }
}

impl Retries {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { turns: Semaphore::new(TURNS), waiting: Mutex::default() })
    }

    /// Finds a place for the command's result, if that is large. A result for which there is none is given up.
    pub(super) fn admit(self: &Arc<Self>, command: &mut PendingCommand) -> Option<WaitingResult> {
        let PendingCommand::Finish { outcome, caller, .. } = &*command else { return None };
        let bytes = outcome.result.as_ref().map(String::len).filter(|bytes| *bytes > SMALL_RESULT)?;
        let mut waiting = self.waiting.lock();
        let of_caller = waiting.get(caller).copied().unwrap_or(0) + bytes;
        if of_caller > MAX_WAITING_BYTES / 2 || waiting.values().sum::<usize>() + bytes > MAX_WAITING_BYTES {
            drop(waiting);
            command.give_up_result("too many results are waiting for the store");
            return None;
        }
        waiting.insert(caller.clone(), of_caller);
        Some(WaitingResult { retries: self.clone(), caller: caller.clone(), bytes })
    }

    /// `place` is what [`Self::admit`] gave for the command.
    pub(super) async fn run(
        &self,
        store: &dyn Store,
        mut command: PendingCommand,
        mut place: Option<WaitingResult>,
        count_error: impl Fn(),
    ) {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let mut refusals = 0;
        backoff.wait().await;
        loop {
            let _turn = self.turns.acquire().await;
            // A renewal goes ahead of a large result. It keeps the record running, and shows whether the store works.
            let may_send = match (&command, &place) {
                (PendingCommand::Finish { id, owner, .. }, Some(_)) => store.renew(id, owner, LEASE).await.is_ok(),
                _ => true,
            };
            if may_send && command.send(store).await.is_ok() {
                return;
            }
            count_error();
            refusals += usize::from(may_send);
            if refusals == MAX_REFUSALS && place.take().is_some() {
                command.give_up_result("the store does not take it");
            }
            backoff.wait().await;
        }
    }
}

impl Drop for WaitingResult {
    fn drop(&mut self) {
        let mut waiting = self.retries.waiting.lock();
        match waiting.get_mut(&self.caller) {
            Some(bytes) if *bytes > self.bytes => *bytes -= self.bytes,
            _ => drop(waiting.remove(&self.caller)),
        }
    }
}
