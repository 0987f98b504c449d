//! Counts calls against the rate limits and budgets of a policy.

mod budgets;
mod rates;

use std::time::Duration;

pub(crate) use self::budgets::{Charge, Spending, reserve};
pub(crate) use self::rates::Rates;
use crate::crypto::digest;
use crate::policy::{Holder, Limit};
use crate::store::{Counter, StoreError};

/// A limit that stops a call.
pub(crate) struct Breach<'a> {
    pub limit: &'a Limit,
    pub cause: Cause,
}

pub(crate) enum Cause {
    Rate {
        retry_after: Duration,
    },
    Budget {
        left: f64,
        amount: f64,
    },
    /// Its `by` or its `sum` has no usable value.
    EvalError(String),
    TooManyCounters,
    Store(StoreError),
}

/// The ids of the monitoring rules and limits that would have stopped a call.
pub(crate) type Monitored = Vec<String>;

impl Limit {
    fn counter(&self, upstream: &str, Holder { digest, label }: Holder) -> Counter {
        let holder = digest.as_ref().map_or_else(|| "global".to_owned(), digest::short);
        Counter { upstream: upstream.to_owned(), id: self.id.clone(), holder, label: label.into_owned() }
    }

    /// A limit that only monitors notes what it would have stopped, and lets it pass.
    pub(crate) fn enforce<T>(
        &self,
        checked: Result<T, Cause>,
        monitored: &mut Monitored,
    ) -> Result<Option<T>, Breach<'_>> {
        match checked {
            Ok(value) => Ok(Some(value)),
            Err(cause) if !self.monitor => Err(Breach { limit: self, cause }),
            Err(_) => {
                monitored.push(self.id.clone());
                Ok(None)
            }
        }
    }
}
