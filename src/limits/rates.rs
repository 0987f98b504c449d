//! Which rate limits a request counts against, and when.

use std::sync::Arc;
use std::time::Duration;

use super::breach::{Breach, Cause, Monitored};
use crate::policy::{Facts, Holder, RateLimit, TargetPolicy};

/// Something that keeps the counts.
pub(crate) trait CountRate {
    /// Counts one attempt by `holder`, and fails if it is one too many.
    async fn count(&self, rate: &RateLimit, holder: Holder<'_>) -> Result<(), Cause>;
}

/// One request's way through its rate limits. Those that read arguments are counted once the arguments are valid,
/// and all others before any work is done for the request.
#[must_use]
pub(crate) struct RateCheck<'a> {
    limits: &'a [Arc<RateLimit>],
    /// The ids of the limits that have counted this call. A call that is resumed brings them along.
    counted: &'a mut Vec<String>,
}

/// Proof that a request is within every rate limit. Only [`RateCheck::finish`] makes one.
#[must_use]
pub(crate) struct WithinRates(());

impl<'a> RateCheck<'a> {
    /// Counts the limits that read no arguments.
    pub(crate) async fn start(
        counters: &impl CountRate,
        policy: &'a TargetPolicy,
        facts: Facts<'_>,
        counted: &'a mut Vec<String>,
        monitored: &mut Monitored,
    ) -> Result<Self, Breach<'a>> {
        let mut check = Self { limits: &policy.rate_limits, counted };
        check.count(counters, |rate| !rate.limit.reads_arguments(), facts, monitored).await?;
        Ok(check)
    }

    /// Counts the limits that read arguments.
    pub(crate) async fn finish(
        mut self,
        counters: &impl CountRate,
        facts: Facts<'_>,
        monitored: &mut Monitored,
    ) -> Result<WithinRates, Breach<'a>> {
        self.count(counters, |rate| rate.limit.reads_arguments(), facts, monitored).await?;
        Ok(WithinRates(()))
    }

    /// Every limit counts the attempt, also when another one stops it. The longest wait is reported.
    async fn count(
        &mut self,
        counters: &impl CountRate,
        is_due: impl Fn(&RateLimit) -> bool,
        facts: Facts<'_>,
        monitored: &mut Monitored,
    ) -> Result<(), Breach<'a>> {
        let mut breaches = Vec::new();
        for rate in self.limits {
            if !is_due(rate) || !rate.limit.applies(facts) {
                continue;
            }
            let counted = match rate.limit.holder(facts) {
                Ok(_) if self.counted.contains(&rate.limit.id) => continue,
                Ok(holder) => counters.count(rate, holder).await,
                Err(cause) => Err(Cause::EvalError(cause)),
            };
            self.counted.push(rate.limit.id.clone());
            if let Err(cause) = counted {
                breaches.extend(Breach::enforce(&rate.limit, cause, monitored).err());
            }
        }
        let wait = |breach: &Breach| match breach.cause {
            Cause::Rate { retry_after } => retry_after,
            _ => Duration::MAX,
        };
        breaches.into_iter().max_by_key(wait).map_or(Ok(()), Err)
    }
}
