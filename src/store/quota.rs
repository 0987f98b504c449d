//! How much space each caller's entries take in the store.
//!
//! The total is a counter in the store, in which each amount counts for as long as its entry is kept. A gateway adds up
//! what a caller stores and reports it in batches, so most calls cost no command here.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::budget::RECEIPT_TTL;
use super::token::SPENT_TOKEN_TTL;
use super::{AttemptToken, Counter, RecordOrigin, Reservation, Result, Store};

/// What Redis needs for each kind of entry, beside any text of variable length.
const RECORD_BYTES: usize = 1024;
const COUNTER_BYTES: usize = 512;
const TOKEN_BYTES: usize = 256;

/// A batch is a 64th of the quota, and at most this.
const MAX_BATCH_BYTES: usize = 256 << 10;
/// How long the store is not asked again about a caller that has no room, or after it has failed to answer.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A caller that is forgotten takes less than a batch with it.
const MAX_CALLERS: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");
/// A counter that is forgotten is counted again.
const MAX_COUNTERS: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");

/// Callers are named as records name them.
pub(crate) struct Quotas {
    tallies: Mutex<LruCache<String, Tally>>,
    /// When each budget counter was last counted, by its name.
    counted: Mutex<LruCache<String, Instant>>,
}

#[derive(Default)]
struct Tally {
    /// The caller's total, as the store last gave it.
    reported: usize,
    has_been_read: bool,
    /// The bytes that the store has not been told of, by how long they are kept.
    unreported: BTreeMap<Duration, usize>,
    /// The bytes that are being reported just now.
    reporting: usize,
    ask_again_at: Option<Instant>,
}

impl Quotas {
    pub(super) fn new() -> Self {
        Self { tallies: Mutex::new(LruCache::sparse(MAX_CALLERS)), counted: Mutex::new(LruCache::sparse(MAX_COUNTERS)) }
    }

    /// The size of a record without a result.
    pub(crate) fn record_size(origin: &RecordOrigin) -> usize {
        RECORD_BYTES + origin.upstream.len() + origin.tool.len() + origin.issuer.len() + origin.subject.len()
    }

    pub(crate) fn count(&self, caller: &str, bytes: usize, keep: Duration) {
        self.with_tally(caller, |tally| *tally.unreported.entry(keep).or_default() += bytes);
    }

    pub(crate) fn count_spent_token(&self, caller: &str) {
        self.count(caller, TOKEN_BYTES, SPENT_TOKEN_TTL);
    }

    pub(crate) fn count_receipt(&self, caller: &str) {
        self.count(caller, TOKEN_BYTES, RECEIPT_TTL);
    }

    /// A counter that stays in use is counted ten times in each `per`, which covers its hundred buckets.
    pub(crate) fn count_counter(&self, caller: &str, counter: &Counter, per: Duration) {
        let name = counter.name();
        let mut counted = self.counted.lock();
        if counted.get(&name).is_none_or(|at| at.elapsed() >= per / 10) {
            counted.put(name, Instant::now());
            self.count(caller, COUNTER_BYTES + counter.label.len(), per);
        }
    }

    /// Whether the caller's entries take less than `quota` bytes, as far as this gateway knows.
    pub(super) fn has_room(&self, caller: &str, quota: usize) -> bool {
        self.with_tally(caller, |tally| tally.total() < quota)
    }

    /// Reports the caller's batch and reads its total, if that is due. What cannot be reported still counts here.
    pub(super) async fn refresh(&self, store: &dyn Store, caller: &str, quota: usize) -> Result<()> {
        let Some(amounts) = self.with_tally(caller, |tally| tally.take_batch_if_due(quota)) else { return Ok(()) };
        let mut batch = Batch { quotas: self, caller, amounts };
        let counter = Counter::internal("records", caller.to_owned());
        while let Some((&per, &bytes)) = batch.amounts.first_key_value() {
            let (counter, token) = (counter.clone(), AttemptToken::fresh());
            // The entries exist already, so no maximum applies.
            let _granted =
                store.reserve(&Reservation { counter, token, amount: bytes as f64, max: f64::MAX, per }).await?;
            batch.amounts.remove(&per);
            self.with_tally(caller, |tally| {
                tally.reporting = tally.reporting.saturating_sub(bytes);
                tally.reported += bytes;
            });
        }
        let reported = store.spent(&counter).await? as usize;
        self.with_tally(caller, |tally| {
            tally.reported = reported;
            tally.has_been_read = true;
            if tally.total() < quota {
                tally.ask_again_at = None;
            }
        });
        Ok(())
    }

    fn with_tally<T>(&self, caller: &str, apply: impl FnOnce(&mut Tally) -> T) -> T {
        apply(self.tallies.lock().get_or_insert_mut_ref(caller, Tally::default))
    }
}

impl Tally {
    fn total(&self) -> usize {
        self.reported + self.reporting + self.unreported.values().sum::<usize>()
    }

    fn take_batch_if_due(&mut self, quota: usize) -> Option<BTreeMap<Duration, usize>> {
        let unreported: usize = self.unreported.values().sum();
        let is_due = !self.has_been_read || unreported > MAX_BATCH_BYTES.min(quota / 64) || self.total() >= quota;
        if !is_due || self.ask_again_at.is_some_and(|at| Instant::now() < at) {
            return None;
        }
        self.ask_again_at = Some(Instant::now() + ASK_AGAIN_AFTER);
        self.reporting += unreported;
        Some(std::mem::take(&mut self.unreported))
    }
}

/// Amounts on their way to the store. Those that are left after a failure or a cancellation go back to the tally.
struct Batch<'a> {
    quotas: &'a Quotas,
    caller: &'a str,
    amounts: BTreeMap<Duration, usize>,
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        for (keep, bytes) in &self.amounts {
            self.quotas.with_tally(self.caller, |tally| {
                tally.reporting = tally.reporting.saturating_sub(*bytes);
                *tally.unreported.entry(*keep).or_default() += bytes;
            });
        }
    }
}
