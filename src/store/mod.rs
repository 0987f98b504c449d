//! What must outlive a process: write records, budgets and the seal key.
//!
//! Commands get lost, repeated and reordered on their way to a store. So every change carries a
//! [`AttemptToken`], repeating a command changes nothing, and a token that was given up is remembered as
//! spent, so that a claim or a reservation that arrives late does nothing.

mod budget;
mod embedded;
mod ledger;
mod record;
mod redis;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub(crate) use self::budget::{Counter, Reservation, ReserveResponse, Usage};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::record::{
    ClaimRequest, ClaimResponse, Finish, Record, RecordFilter, RecordId, RecordOrigin, RecordState, Settlement,
};
use crate::config::Config;
use crate::credentials::Secrets;
use crate::crypto::random;

/// Far longer than any command can be under way.
const SPENT_FOR: Duration = Duration::from_secs(5 * 60);
/// How long a reservation can be given back. Later it stays spent, which errs on the safe side.
const RETURNABLE_FOR: Duration = Duration::from_secs(15 * 60);

#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>>;

    /// Creates the record as running, unless there is one. After an error the claim may have won.
    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse>;

    /// Extends the lease of a running record. False if `owner` no longer has one.
    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool>;

    /// Ends a running record, also after its lease. Anyone but its owner changes nothing.
    async fn finish(&self, id: &RecordId, owner: &AttemptToken, finish: &Finish) -> Result<()>;

    /// Undoes `owner`'s claim, whether or not it has arrived.
    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()>;

    /// An operator's verdict. False if the record no longer has the owner and the state of `seen`.
    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool>;

    /// The matching records without their results, in no order.
    async fn records(&self, filter: &RecordFilter) -> Result<Vec<Record>>;

    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse>;

    /// Undoes a reservation, whether or not it has arrived.
    async fn give_back(&self, counter: &Counter, token: &AttemptToken) -> Result<()>;

    async fn budgets(&self) -> Result<Vec<Usage>>;

    async fn reset(&self, counter: &Counter) -> Result<()>;

    /// `None` if this store has no replicas to share them with.
    fn shared_rates(&self) -> Option<&dyn SharedRates> {
        None
    }

    /// The key that all gateways on this store seal with. The first proposal wins.
    async fn seal_key(&self, proposal: &str) -> Result<String>;

    fn is_up(&self) -> bool;

    /// Lets go of the store once the commands so far are through.
    async fn close(&self) {}
}

#[async_trait]
pub(crate) trait SharedRates: Sync {
    /// Counts one call.
    async fn admit(&self, counter: &Counter, interval: Duration, burst: u32) -> Result<Rate>;
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct StoreError {
    /// For the operator.
    pub cause: String,
    /// Whether the command may have taken effect, or may yet.
    pub sent: bool,
}

impl StoreError {
    fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), sent: true }
    }

    fn unsent(self) -> Self {
        Self { sent: false, ..self }
    }
}

/// Names one attempt. It is never used for a second one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AttemptToken(String);

impl AttemptToken {
    pub(crate) fn fresh() -> Self {
        Self(random::hex::<16>())
    }
}

#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) enum Rate {
    Admitted,
    Limited { retry_after: Duration },
}

/// A Redis that is down is no error: it is tried until it answers.
pub(crate) fn open(config: &Config, secrets: &Arc<Secrets>) -> std::result::Result<Arc<dyn Store>, String> {
    Ok(match &config.store.redis {
        Some(settings) => Arc::new(redis::Redis::open(redis::Target::new(config, settings, secrets.clone())?)),
        None => Arc::new(embedded::Embedded::open(&file(config))?),
    })
}

/// Where the embedded store is.
pub(crate) fn file(config: &Config) -> PathBuf {
    config.path(config.store.file.clone().unwrap_or_else(|| "toolgate.db".into()))
}
