//! Why a limit stops a call, and what monitor mode makes of that.

use std::time::Duration;

use crate::policy::Limit;
use crate::store::StoreError;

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
    /// The limit's `by` or `sum` has no usable value.
    EvalError(String),
    TooManyCounters,
    Store(StoreError),
}

/// The ids of the monitoring rules and limits that would have stopped a call.
pub(crate) type Monitored = Vec<String>;

impl<'a> Breach<'a> {
    /// Fails, unless the limit only monitors. Then it notes what it would have stopped, and lets the call pass.
    pub(super) fn enforce(limit: &'a Limit, cause: Cause, monitored: &mut Monitored) -> Result<(), Self> {
        if !limit.monitor {
            return Err(Self { limit, cause });
        }
        monitored.push(limit.id.clone());
        Ok(())
    }
}
