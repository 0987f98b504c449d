//! The counts behind rate limits: kept in the store where replicas share one, and always in this process.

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

/// For one limit. Where `by` reads an argument, callers choose how many there are.
const MAX_COUNTERS: usize = 100_000;

/// This process's counts, by upstream and limit id. They live beside the policy, so that they survive a reload.
#[derive(Default)]
pub(crate) struct RateCounters(Mutex<HashMap<UpstreamName, HashMap<String, BucketsByHolder>>>);

type BucketsByHolder = HashMap<Option<Digest>, Bucket>;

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
}

impl CountRate for StoreBackedRates<'_> {
    async fn count(&self, rate: &RateLimit, holder: Holder<'_>) -> Result<(), Cause> {
        // Counted locally in any case, so that an outage of the store hands out no fresh burst.
        let local = self.local.count(self.upstream, rate, holder.digest);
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
            limits.retain(|_, buckets| {
                buckets.retain(|_, bucket| bucket.refilled_at > now);
                buckets.shrink_to_fit();
                !buckets.is_empty()
            });
        }
    }

    fn count(&self, upstream: &UpstreamName, rate: &RateLimit, holder: Option<Digest>) -> Result<(), Cause> {
        let mut all = self.0.lock();
        let buckets = match all.get_mut(upstream).and_then(|limits| limits.get_mut(&rate.limit.id)) {
            Some(buckets) => buckets,
            None => all.entry(upstream.clone()).or_default().entry(rate.limit.id.clone()).or_default(),
        };
        let callers_choose = rate.limit.by().is_some_and(|by| by.reads_arguments() || by.reads_tool());
        if callers_choose && buckets.len() >= MAX_COUNTERS {
            return Err(Cause::TooManyCounters);
        }
        let now = Instant::now();
        let bucket = buckets.entry(holder).or_insert(Bucket { used: 0.0, at: now, refilled_at: now });
        bucket.admit(rate.interval(), rate.burst.get().into(), now).map_err(|retry_after| Cause::Rate { retry_after })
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

    const MINUTE: Duration = Duration::from_secs(60);

    fn admitted(bucket: &mut Bucket, calls_an_hour: u32, now: Instant) -> usize {
        (0..100).filter(|_| bucket.admit(60 * MINUTE / calls_an_hour, calls_an_hour.into(), now).is_ok()).count()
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
