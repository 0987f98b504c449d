//! Budgets: reserved before a call is sent, and given back only if it did not run.

use std::sync::Arc;

use super::{Breach, Cause, Monitored};
use crate::policy::{Budget, Facts};
use crate::store::{AttemptToken, Counter, Ledger, Reservation, ReserveResponse};

/// What one call costs one budget.
pub(crate) struct Charge<'a> {
    pub budget: &'a Budget,
    pub counter: Counter,
    pub amount: f64,
}

/// Proof that every budget has room for a call. Dropped, the amounts stay spent.
#[must_use]
#[derive(Default)]
pub(crate) struct Spending(Vec<(Counter, AttemptToken)>);

impl<'a> Charge<'a> {
    pub(crate) fn all(
        budgets: &'a [Arc<Budget>],
        upstream: &str,
        facts: Facts,
        monitored: &mut Monitored,
    ) -> Result<Vec<Self>, Breach<'a>> {
        let applying = budgets.iter().filter(|budget| budget.limit.applies_to(facts.caller));
        let charges = applying.map(|budget| {
            let counter = budget.limit.holder(facts).map(|holder| budget.limit.counter(upstream, holder));
            let charge = counter.and_then(|counter| Ok(Self { budget, counter, amount: budget.amount(facts)? }));
            budget.limit.enforce(charge.map_err(Cause::EvalError), monitored)
        });
        charges.filter_map(Result::transpose).collect()
    }

    /// Why the charge does not fit on top of `spent`.
    pub(crate) fn exceeding(&self, spent: f64) -> Cause {
        Cause::Budget { left: (self.budget.max - spent).max(0.0), amount: self.amount }
    }
}

/// All or nothing.
pub(crate) async fn reserve<'a>(
    ledger: &Ledger,
    charges: &[Charge<'a>],
    monitored: &mut Monitored,
) -> Result<Spending, Breach<'a>> {
    let mut spending = Spending::default();
    for charge in charges {
        let Charge { budget, ref counter, amount } = *charge;
        let (counter, token) = (counter.clone(), AttemptToken::fresh());
        let reservation = Reservation { counter, token, amount, max: budget.max, per: budget.limit.per };
        let (held, verdict) = match ledger.counted(ledger.store.reserve(&reservation).await) {
            Ok(ReserveResponse::Granted) => (true, Ok(())),
            Ok(ReserveResponse::Exceeded { spent }) => (false, Err(charge.exceeding(spent))),
            // Only a repeat of a reservation that did not fit finds its own token spent.
            Ok(ReserveResponse::Spent) => (false, Err(charge.exceeding(budget.max))),
            Err(error) if budget.limit.monitor => (error.sent, Ok(())),
            Err(error) => (error.sent, Err(Cause::Store(error))),
        };
        if held {
            spending.0.push((reservation.counter, reservation.token));
        }
        if let Err(breach) = budget.limit.enforce(verdict, monitored) {
            spending.give_back(ledger).await;
            return Err(breach);
        }
    }
    Ok(spending)
}

impl Spending {
    pub(crate) async fn give_back(self, ledger: &Ledger) {
        for (counter, token) in self.0 {
            ledger.give_back(counter, token).await;
        }
    }
}
