//! The counts behind rate limits: kept in the store where replicas share one, and always in this process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::breach::Cause;
use super::rates::CountRate;
use super::reservations::counter;
use crate::crypto::digest::Digest;
use crate::names::UpstreamName;
use crate::policy::{Holder, RateLimit};
use crate::store::{RateDecision, StoreClient};

/// For one limit. Where `by` reads an argument, callers choose how many there are. A caller may start another
/// counter only while they have started fewer than are free. One caller thus gets half at most, and leaves room for the
/// next.
const MAX_COUNTERS: usize = 100_000;

/// This process's counts, by their owner and limit id. They live beside the policy, so that they survive a reload.
#[derive(Default)]
pub(crate) struct RateCounters(Mutex<HashMap<Arc<str>, HashMap<String, LimitCounters>>>);

/// The counters of one limit.
#[derive(Default)]
struct LimitCounters {
    by_holder: HashMap<Option<Digest>, StartedBucket>,
    /// How many of them each caller has started.
    started: HashMap<Digest, usize>,
}

struct StartedBucket {
    /// The identity of the caller whose call was counted first.
    by: Digest,
    bucket: Bucket,
}

/// One holder's count. It is kept in calls and not in time, so that it means the same after the limit has changed.
/// `store/redis/rate.lua` counts in the same way.
struct Bucket {
    /// How much of the burst was used at the last admitted call.
    used: f64,
    at: Instant,
    refilled_at: Instant,
}

/// The counts of one upstream's limits in a running gateway.
pub(crate) struct StoreBackedRates<'a> {
    pub local: &'a RateCounters,
    pub store: &'a StoreClient,
    pub upstream: &'a UpstreamName,
    /// The caller's identity.
    pub caller: Digest,
}

impl CountRate for StoreBackedRates<'_> {
    async fn count(&self, rate: &RateLimit, holder: Holder<'_>) -> Result<(), Cause> {
        // Counted locally in any case, so that an outage of the store hands out no fresh burst.
        let local = self.local.count(self.upstream, rate, holder.digest, self.caller);
        // The same share bounds the counters that a caller can make this process start in the store.
        if matches!(local, Err(Cause::TooManyCounters)) {
            return local;
        }
        let Some(shared) = self.store.backend.shared_rates() else { return local };
        let counter = counter(self.upstream, &rate.limit, holder);
        match self.store.count_error(shared.admit(&counter, rate.interval(), rate.burst.get()).await) {
            Ok(RateDecision::Admitted) => Ok(()),
            Ok(RateDecision::Limited { retry_after }) => Err(Cause::Rate { retry_after }),
            Err(_) => local,
        }
    }
}

impl RateCounters {
    /// Forgets the counters that have refilled.
    pub(crate) fn sweep(&self) {
        let now = Instant::now();
        for limits in self.0.lock().values_mut() {
            limits.retain(|_, counters| {
                counters.sweep(now);
                !counters.by_holder.is_empty()
            });
        }
    }

    fn count(
        &self,
        upstream: &UpstreamName,
        rate: &RateLimit,
        holder: Option<Digest>,
        caller: Digest,
    ) -> Result<(), Cause> {
        let owner = rate.limit.counter_owner(upstream);
        let mut all = self.0.lock();
        let counters = match all.get_mut(owner).and_then(|limits| limits.get_mut(&rate.limit.id)) {
            Some(counters) => counters,
            None => all.entry(owner.clone()).or_default().entry(rate.limit.id.clone()).or_default(),
        };
        let callers_choose = rate.limit.by().is_some_and(|by| by.reads_arguments() || by.reads_tool());
        if callers_choose && !counters.has_room(holder, caller) {
            return Err(Cause::TooManyCounters);
        }
        let now = Instant::now();
        let bucket = counters.find_or_start(holder, caller, now);
        bucket.admit(rate.interval(), rate.burst.get().into(), now).map_err(|retry_after| Cause::Rate { retry_after })
    }
}

impl LimitCounters {
    /// Whether the holder has a counter, or the caller may start one.
    fn has_room(&self, holder: Option<Digest>, caller: Digest) -> bool {
        let free = MAX_COUNTERS.saturating_sub(self.by_holder.len());
        self.by_holder.contains_key(&holder) || self.started.get(&caller).copied().unwrap_or(0) < free
    }

    fn find_or_start(&mut self, holder: Option<Digest>, caller: Digest, now: Instant) -> &mut Bucket {
        let started = self.by_holder.entry(holder).or_insert_with(|| {
            *self.started.entry(caller).or_default() += 1;
            StartedBucket { by: caller, bucket: Bucket { used: 0.0, at: now, refilled_at: now } }
        });
        &mut started.bucket
    }

    fn sweep(&mut self, now: Instant) {
        for (_, refilled) in self.by_holder.extract_if(|_, started| started.bucket.refilled_at <= now) {
            self.started.entry(refilled.by).and_modify(|count| *count -= 1);
        }
        self.started.retain(|_, count| *count > 0);
        self.by_holder.shrink_to_fit();
        self.started.shrink_to_fit();
    }
}

impl Bucket {
    /// Counts one call, or says how long it must wait. The settings apply as if they had been in force since the last
    /// admitted call. A refusal leaves the count alone, so lowering a limit and raising it again frees nothing.
    fn admit(&mut self, interval: Duration, burst: f64, now: Instant) -> Result<(), Duration> {
        let refilled = (now - self.at).div_duration_f64(interval);
        let used = if now < self.refilled_at { (self.used.min(burst) - refilled).max(0.0) } else { 0.0 };
        if used + 1.0 > burst {
            self.refilled_at = self.refilled_at.max(now + interval.mul_f64(used));
            return Err(interval.mul_f64(used + 1.0 - burst));
        }
        *self = Self { used: used + 1.0, at: now, refilled_at: now + interval.mul_f64(used + 1.0) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::digest;

    const MINUTE: Duration = Duration::from_secs(60);

    fn admitted(bucket: &mut Bucket, calls_an_hour: u32, now: Instant) -> usize {
        (0..100).filter(|_| bucket.admit(60 * MINUTE / calls_an_hour, calls_an_hour.into(), now).is_ok()).count()
    }

    #[test]
    fn each_greedy_caller_leaves_counters_for_the_next_and_gets_their_share_back_when_they_refill() {
        let (mut counters, now) = (LimitCounters::default(), Instant::now());
        let holder = |caller: u8, number: usize| Some(digest::sha256(format!("{caller} {number}").as_bytes()));
        for (caller, share) in [(1, MAX_COUNTERS / 2), (2, MAX_COUNTERS / 4), (3, MAX_COUNTERS / 8)] {
            for number in 0..share {
                assert!(counters.has_room(holder(caller, number), [caller; 32]));
                counters.find_or_start(holder(caller, number), [caller; 32], now).admit(MINUTE, 1.0, now).unwrap();
            }
            assert!(!counters.has_room(holder(caller, share), [caller; 32]));
            assert!(counters.has_room(holder(1, 0), [caller; 32]));
        }
        counters.sweep(now);
        assert!(!counters.has_room(holder(0, 0), [1; 32]));
        counters.sweep(now + MINUTE);
        assert!(counters.has_room(holder(0, 0), [1; 32]) && counters.started.is_empty());
    }

    #[test]
    fn a_changed_limit_keeps_the_count_and_refills_at_its_own_rate() {
        let start = Instant::now();
        let mut bucket = Bucket { used: 0.0, at: start, refilled_at: start };
        assert_eq!([10, 5, 10, 12].map(|calls| admitted(&mut bucket, calls, start)), [10, 0, 0, 2]);
        assert_eq!(bucket.admit(12 * MINUTE, 5.0, start), Err(12 * MINUTE));
        assert_eq!([11, 25, 600].map(|minutes| admitted(&mut bucket, 5, start + minutes * MINUTE)), [0, 2, 5]);
    }
}
