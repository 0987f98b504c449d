//! The counts behind rate limits: kept in the store where replicas share one, and always in this process.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use governor::clock::{Clock, DefaultClock};
use governor::state::keyed::HashMapStateStore;
use governor::{Quota, RateLimiter};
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
pub(crate) struct RateCounters(Mutex<HashMap<UpstreamName, HashMap<String, LocalLimiter>>>);

struct LocalLimiter {
    quota: Quota,
    by_holder: RateLimiter<Option<Digest>, HashMapStateStore<Option<Digest>, RandomState>, DefaultClock>,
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
        for limiters in self.0.lock().values_mut() {
            limiters.retain(|_, limiter| {
                limiter.by_holder.retain_recent();
                limiter.by_holder.shrink_to_fit();
                !limiter.by_holder.is_empty()
            });
        }
    }

    fn count(&self, upstream: &UpstreamName, rate: &RateLimit, holder: Option<Digest>) -> Result<(), Cause> {
        let quota = Quota::with_period(rate.interval()).expect("an interval is never zero").allow_burst(rate.burst);
        let mut all = self.0.lock();
        let limiter = match all.get(upstream).and_then(|limiters| limiters.get(&rate.limit.id)) {
            Some(limiter) if limiter.quota == quota => limiter,
            _ => {
                let by_holder = RateLimiter::hashmap_with_hasher(quota, RandomState::default());
                let entry = all.entry(upstream.clone()).or_default().entry(rate.limit.id.clone());
                entry.insert_entry(LocalLimiter { quota, by_holder }).into_mut()
            }
        };
        let callers_choose = rate.limit.by().is_some_and(|by| by.reads_arguments() || by.reads_tool());
        if callers_choose && limiter.by_holder.len() >= MAX_COUNTERS {
            return Err(Cause::TooManyCounters);
        }
        let counted = limiter.by_holder.check_key(&holder);
        counted.map_err(|until| Cause::Rate { retry_after: until.wait_time_from(DefaultClock::default().now()) })
    }
}
