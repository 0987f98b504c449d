//! Rate limits: counted in the store where replicas share one, and always in this process.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use governor::clock::{Clock, DefaultClock};
use governor::state::keyed::HashMapStateStore;
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;

use super::{Breach, Cause, Monitored};
use crate::crypto::digest::Digest;
use crate::policy::{Facts, RateLimit};
use crate::store::{Ledger, Rate};

/// For one limit. Where `by` reads an argument, callers choose how many there are.
const MAX_COUNTERS: usize = 100_000;

/// By upstream and id. It lives beside the policy, so that counts survive a reload.
#[derive(Default)]
pub(crate) struct Rates(Mutex<HashMap<String, HashMap<String, Local>>>);

struct Local {
    quota: Quota,
    limiter: RateLimiter<Option<Digest>, HashMapStateStore<Option<Digest>, RandomState>, DefaultClock>,
}

impl Rates {
    /// Every limit counts the attempt, also when another one stops it. The longest wait is reported.
    pub(crate) async fn count<'a>(
        &self,
        ledger: &Ledger,
        upstream: &str,
        limits: impl Iterator<Item = &'a RateLimit>,
        facts: Facts<'_>,
        monitored: &mut Monitored,
    ) -> Result<(), Breach<'a>> {
        let mut breaches = Vec::new();
        for rate in limits.filter(|rate| rate.limit.applies_to(facts.caller)) {
            let counted = self.count_one(ledger, upstream, rate, facts).await;
            breaches.extend(rate.limit.enforce(counted, monitored).err());
        }
        let wait = |breach: &Breach| match breach.cause {
            Cause::Rate { retry_after } => retry_after,
            _ => std::time::Duration::MAX,
        };
        breaches.into_iter().max_by_key(wait).map_or(Ok(()), Err)
    }

    /// Forgets the counters that have refilled.
    pub(crate) fn sweep(&self) {
        for limits in self.0.lock().values_mut() {
            limits.retain(|_, local| {
                local.limiter.retain_recent();
                local.limiter.shrink_to_fit();
                !local.limiter.is_empty()
            });
        }
    }

    async fn count_one(
        &self,
        ledger: &Ledger,
        upstream: &str,
        rate: &RateLimit,
        facts: Facts<'_>,
    ) -> Result<(), Cause> {
        let holder = rate.limit.holder(facts).map_err(Cause::EvalError)?;
        // Counted here in any case, so that an outage of the store hands out no fresh burst.
        let here = self.count_here(upstream, rate, holder.digest);
        let Some(shared) = ledger.store.shared_rates() else { return here };
        let counter = rate.limit.counter(upstream, holder);
        match ledger.counted(shared.admit(&counter, rate.interval(), rate.burst.get()).await) {
            Ok(Rate::Admitted) => Ok(()),
            Ok(Rate::Limited { retry_after }) => Err(Cause::Rate { retry_after }),
            Err(_) => here,
        }
    }

    fn count_here(&self, upstream: &str, rate: &RateLimit, holder: Option<Digest>) -> Result<(), Cause> {
        let quota = Quota::with_period(rate.interval()).expect("an interval is never zero").allow_burst(rate.burst);
        let mut all = self.0.lock();
        let local = match all.get(upstream).and_then(|limits| limits.get(&rate.limit.id)) {
            Some(local) if local.quota == quota => local,
            _ => {
                let fresh = Local { quota, limiter: RateLimiter::hashmap_with_hasher(quota, RandomState::default()) };
                all.entry(upstream.to_owned()).or_default().entry(rate.limit.id.clone()).insert_entry(fresh).into_mut()
            }
        };
        if rate.limit.reads_arguments() && local.limiter.len() >= MAX_COUNTERS {
            return Err(Cause::TooManyCounters);
        }
        let counted = local.limiter.check_key(&holder);
        counted.map_err(|until| Cause::Rate { retry_after: until.wait_time_from(DefaultClock::default().now()) })
    }
}
