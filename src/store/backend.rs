//! The operations that the embedded store and the Redis store both provide.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use super::{
    AttemptToken, ClaimRequest, ClaimResponse, Counter, Document, DocumentChange, DocumentId, Record, RecordFilter,
    RecordId, RecordOutcome, Reservation, ReserveResponse, Result, Settlement, SwapResponse, Usage,
};

#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// The record, without its result if that is large. So is the record that a claim finds.
    async fn lookup(&self, id: &RecordId) -> Result<Option<Record>>;

    async fn lookup_with_result(&self, id: &RecordId) -> Result<Option<Record>>;

    /// Creates the record as running, unless it exists. After an error, the claim may still have succeeded.
    async fn claim(&self, claim: &ClaimRequest) -> Result<ClaimResponse>;

    /// Extends the lease of a running record. Returns false if `owner` does not hold the record.
    async fn renew(&self, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool>;

    /// Ends a running record, even if its lease has expired. Does nothing unless `owner` holds the record. A store
    /// that is full may leave out a large result.
    async fn finish(&self, id: &RecordId, owner: &AttemptToken, finish: &RecordOutcome) -> Result<()>;

    /// Undoes `owner`'s claim, whether or not it has reached the store.
    async fn release(&self, id: &RecordId, owner: &AttemptToken) -> Result<()>;

    /// Applies an operator's decision, or the finding of `idempotency.verify`.
    /// Returns false if the record's owner or state differs from that of `seen`.
    async fn settle(&self, seen: &Record, settlement: Settlement) -> Result<bool>;

    /// The matching records without their results, in no particular order. One may come twice.
    fn records<'a>(&'a self, filter: &'a RecordFilter) -> BoxStream<'a, Result<Record>>;

    /// Adds an amount to a budget counter, unless that would exceed the budget.
    async fn reserve(&self, reservation: &Reservation) -> Result<ReserveResponse>;

    /// Undoes a reservation, whether or not it has reached the store.
    async fn give_back(&self, counter: &Counter, token: &AttemptToken) -> Result<()>;

    /// What one counter has counted. It adds nothing to the store.
    async fn spent(&self, counter: &Counter) -> Result<f64>;

    /// All counters, in no particular order. One may come twice.
    fn budgets(&self) -> BoxStream<'_, Result<Usage>>;

    async fn reset(&self, counter: &Counter) -> Result<()>;

    async fn document(&self, id: &DocumentId) -> Result<Option<Document>>;

    /// Replaces or removes a document, if it still has the version that the change names.
    async fn swap_document(&self, change: &DocumentChange) -> Result<SwapResponse>;

    /// Whether other gateways may be using this store.
    fn is_shared(&self) -> bool {
        false
    }

    /// Rate limit counters that replicas share. `None` if this store serves a single gateway.
    fn shared_rates(&self) -> Option<&dyn SharedRates> {
        None
    }

    /// The seal key of all gateways that use this store. The first key to be proposed is kept.
    async fn seal_key(&self, proposal: &str) -> Result<String>;

    fn is_up(&self) -> bool;

    /// Closes the store once the pending commands have completed.
    async fn close(&self) {}
}

#[async_trait]
pub(crate) trait SharedRates: Sync {
    /// Counts one call against a rate limit that all replicas share.
    async fn admit(&self, counter: &Counter, interval: Duration, burst: u32) -> Result<RateDecision>;
}

#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) enum RateDecision {
    Admitted,
    Limited { retry_after: Duration },
}
