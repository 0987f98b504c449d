//! Counts calls against the rate limits and budgets of a policy.

mod breach;
mod budgets;
mod rate_counters;
mod rates;
mod reservations;

pub(crate) use self::breach::{Breach, Cause, Monitored};
pub(crate) use self::budgets::{Charges, WithinBudget};
pub(crate) use self::rate_counters::{RateCounters, StoreBackedRates};
pub(crate) use self::rates::{CountRate, RateCheck, WithinRates};
pub(crate) use self::reservations::Reservations;
