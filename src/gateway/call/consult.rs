//! Finishes a decision whose rules read `seen` or lookups. Each is fetched only once a rule's result depends on it, and
//! only while no rule refuses the request without it.
//!
//! The running gateway and the offline commands both do this with [`consult`]. They differ only in their [`FactSource`].

use chrono::{DateTime, FixedOffset};

use crate::gateway::refusal::{RequestError, messages};
use crate::limits::WithinRates;
use crate::policy::{Facts, Fetched, Lookup, LookupValue, MissingFact, Permitted, TargetPolicy, Verify, WriteFinding};

/// Where the inputs that are not in a request come from. An error refuses the request.
pub(crate) trait FactSource {
    /// The labels on the caller's earlier calls.
    async fn seen(&self, policy: &TargetPolicy, facts: Facts<'_>) -> Result<Vec<String>, RequestError>;

    async fn look_up(
        &self,
        lookup: &Lookup,
        facts: Facts<'_>,
        rates: &WithinRates,
    ) -> Result<LookupValue, RequestError>;
}

/// What is fetched is added to `fetched`, also if the request is then refused.
pub(super) async fn consult(
    source: &impl FactSource,
    policy: &TargetPolicy,
    facts: Facts<'_>,
    rates: &WithinRates,
    fetched: &mut Fetched,
) -> Result<Permitted, RequestError> {
    while let Some(need) = policy.rules.next_need(facts.knowing(fetched)) {
        match need.fact {
            MissingFact::Seen => match source.seen(policy, facts).await {
                Ok(seen) => fetched.seen = Some(seen),
                // Monitors come last, so no enforced rule is still waiting for anything.
                Err(_) if need.is_for_monitor => break,
                Err(error) => return Err(error),
            },
            MissingFact::Lookup(name) => {
                let value = match look_up(source, policy, &name, facts.knowing(fetched), rates).await {
                    Err(_) if need.is_for_monitor => None,
                    value => value?,
                };
                fetched.lookups.push((name, value));
            }
        }
        let _ = policy.rules.decide(facts.knowing(fetched).postponing()).map_err(messages::denial)?;
    }
    Ok(policy.rules.decide(facts.knowing(fetched)).map_err(messages::denial)?)
}

/// A lookup has no value if the call has made as many as it may.
async fn look_up(
    source: &impl FactSource,
    policy: &TargetPolicy,
    name: &str,
    facts: Facts<'_>,
    rates: &WithinRates,
) -> Result<LookupValue, RequestError> {
    match policy.lookup(name).filter(|_| facts.fetched.lookups.len() < Lookup::MAX_PER_CALL) {
        Some(lookup) => source.look_up(lookup, facts, rates).await,
        None => {
            tracing::warn!(
                lookup = name,
                "a call needs more than {} lookups, so this one has no value",
                Lookup::MAX_PER_CALL
            );
            Ok(None)
        }
    }
}

/// Evaluates `idempotency.verify` for a write that was claimed at `started`. The inner error says which condition cannot be
/// evaluated.
pub(crate) async fn examine_write(
    source: &impl FactSource,
    verify: &Verify,
    policy: &TargetPolicy,
    facts: Facts<'_>,
    rates: &WithinRates,
    started: DateTime<FixedOffset>,
) -> Result<Result<WriteFinding, String>, RequestError> {
    let mut fetched = Fetched { write_started: Some(started), ..Fetched::default() };
    while let Some(name) = verify.missing_lookup(facts.knowing(&fetched)) {
        let Some(value) = look_up(source, policy, &name, facts.knowing(&fetched), rates).await? else {
            return Ok(Err(format!("the lookup `{name}` has no value")));
        };
        fetched.lookups.push((name, Some(value)));
    }
    Ok(verify.find(facts.knowing(&fetched)))
}
