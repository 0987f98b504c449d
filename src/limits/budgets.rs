//! Budgets: reserved before a call is sent, and given back only if it did not run.

use std::sync::Arc;
use std::time::Duration;

use super::breach::{Breach, Cause, Monitored};
use super::reservations::{Reservations, counter};
use crate::caller::Caller;
use crate::crypto::digest;
use crate::names::UpstreamName;
use crate::policy::{Budget, Facts, TargetPolicy};
use crate::redact::Redactor;
use crate::store::{Counter, ReserveResponse, StoreClient};

/// What one call costs each budget that applies to it.
pub(crate) struct Charges(Vec<Charge>);

struct Charge {
    budget: Arc<Budget>,
    counter: Counter,
    amount: f64,
}

/// Proof that every budget has room for a call. Only [`Charges::reserve`] makes one.
#[must_use]
pub(crate) struct WithinBudget(());

impl Charges {
    /// Fails where a budget's `by` or `sum` cannot be evaluated.
    pub(crate) fn of<'a>(
        policy: &'a TargetPolicy,
        upstream: &UpstreamName,
        facts: Facts,
        monitored: &mut Monitored,
    ) -> Result<Self, Breach<'a>> {
        let mut charges = Vec::new();
        for budget in policy.budgets.iter().filter(|budget| budget.limit.applies(facts)) {
            match Charge::new(budget, upstream, facts) {
                Ok(charge) => charges.push(charge),
                Err(cause) => Breach::enforce(&budget.limit, Cause::EvalError(cause), monitored)?,
            }
        }
        Ok(Self(charges))
    }

    /// A label is stored and shown to operators, and `by` may have read it from an argument.
    pub(crate) fn redact_labels(&mut self, redactor: impl Fn() -> Redactor) {
        for charge in self.0.iter_mut().filter(|charge| charge.budget.limit.by().is_some()) {
            charge.counter.label = redactor().truncated_text(&charge.counter.label);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn remove_monitored(&mut self) {
        self.0.retain(|charge| !charge.budget.limit.monitor);
    }

    /// Counts against the caller's quota what reserving leaves in the store: a receipt for each budget, and each counter
    /// that the caller has chosen.
    pub(crate) fn count_space(&self, store: &StoreClient, caller: &Caller) {
        for Charge { budget, counter, .. } in &self.0 {
            let caller = digest::short(&caller.identity);
            store.quotas.count_receipt(&caller);
            if budget.limit.by().is_some_and(|by| by.reads_arguments() || by.reads_tool()) {
                store.quotas.count_counter(&caller, counter, budget.limit.per);
            }
        }
    }

    pub(crate) fn budget_ids(&self) -> Vec<String> {
        self.0.iter().map(|charge| charge.budget.limit.id.clone()).collect()
    }

    /// The shortest `per` among the budgets.
    pub(crate) fn shortest_period(&self) -> Option<Duration> {
        self.0.iter().map(|charge| charge.budget.limit.per).min()
    }

    /// Charges each budget, except those whose id `is_prepaid` by an earlier round of the same call. What was
    /// reserved is added to `reservations`, also when a later budget has no room.
    pub(crate) async fn reserve(
        &self,
        store: &StoreClient,
        is_prepaid: impl Fn(&str) -> bool,
        reservations: &mut Reservations,
        monitored: &mut Monitored,
    ) -> Result<WithinBudget, Breach<'_>> {
        for charge in self.0.iter().filter(|charge| !is_prepaid(&charge.budget.limit.id)) {
            let Budget { limit, max, .. } = &*charge.budget;
            let reserving = reservations.reserve(store, charge.counter.clone(), charge.amount, *max, limit.per);
            let cause = match Box::pin(reserving).await {
                Ok(ReserveResponse::Granted) => continue,
                Ok(ReserveResponse::Exceeded { spent }) => charge.exceeding(spent),
                // Only a repeat of a reservation that did not fit finds its own token spent.
                Ok(ReserveResponse::Spent) => charge.exceeding(*max),
                Err(_) if limit.monitor => continue,
                Err(error) => Cause::Store(error),
            };
            Breach::enforce(limit, cause, monitored)?;
        }
        Ok(WithinBudget(()))
    }

    /// Fails if an enforced budget has no room just now, other than those whose id `is_prepaid`. Nothing is reserved, so
    /// a call that waits for a person keeps no other call out.
    pub(crate) async fn check_room(
        &self,
        store: &StoreClient,
        is_prepaid: impl Fn(&str) -> bool,
    ) -> Result<(), Breach<'_>> {
        for charge in &self.0 {
            let Budget { limit, max, .. } = &*charge.budget;
            if limit.monitor || is_prepaid(&limit.id) {
                continue;
            }
            match store.count_error(store.backend.spent(&charge.counter).await) {
                Ok(spent) if spent + charge.amount <= *max => {}
                Ok(spent) => return Err(Breach { limit, cause: charge.exceeding(spent) }),
                Err(error) => return Err(Breach { limit, cause: Cause::Store(error) }),
            }
        }
        Ok(())
    }

    /// What [`Self::reserve`] would find if each budget had counted what `spent` gives for its id. Nothing is reserved.
    pub(crate) fn would_fit(&self, spent: impl Fn(&str) -> f64, monitored: &mut Monitored) -> Result<(), Breach<'_>> {
        for charge in &self.0 {
            let spent = spent(&charge.budget.limit.id);
            if spent + charge.amount > charge.budget.max {
                Breach::enforce(&charge.budget.limit, charge.exceeding(spent), monitored)?;
            }
        }
        Ok(())
    }
}

impl Charge {
    fn new(budget: &Arc<Budget>, upstream: &UpstreamName, facts: Facts) -> Result<Self, String> {
        let counter = counter(upstream, &budget.limit, budget.limit.holder(facts)?);
        Ok(Self { budget: budget.clone(), counter, amount: budget.amount(facts)? })
    }

    /// Why the charge does not fit on top of `spent`.
    fn exceeding(&self, spent: f64) -> Cause {
        Cause::Budget { left: (self.budget.max - spent).max(0.0), amount: self.amount }
    }
}
