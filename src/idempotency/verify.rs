//! Settles a write whose outcome is unknown, from what `idempotency.verify` finds at its server.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::existing::{ClaimError, Takeover};
use crate::clock::millis;
use crate::crypto::digest;
use crate::policy::{KeySettings, WriteFinding};
use crate::store::{DocumentChange, DocumentContent, DocumentId, Record, Settlement, StoreClient};

/// Asks a write's server what became of it.
#[async_trait]
pub(crate) trait Verifier: Sync {
    /// `started` is when the write was claimed, in Unix milliseconds.
    async fn examine(&self, started: u64) -> WriteFinding;

    /// Is told that the record has been settled as done, or taken over as not run.
    fn note_settlement(&self, finding: WriteFinding);
}

/// Examines an unknown `record`. `None` means that the record has changed meanwhile, and must be read again.
pub(super) async fn settle(
    store: &StoreClient,
    settings: &KeySettings,
    verifier: Option<&dyn Verifier>,
    record: &Record,
) -> Result<Option<Takeover>, ClaimError> {
    let at = record.started_at();
    let (Some(verify), Some(verifier)) = (&settings.verify, verifier) else {
        return Err(ClaimError::Unknown { at: record.claimed_at, can_be_verified: false });
    };
    // The record was read before the lookups begin, so a wait that is over by its clock is over for all of them.
    let wait =
        Duration::from_millis(last_chance_of_effect(record, verify.not_run_after).saturating_sub(record.seen_at));
    let began = Instant::now();
    match verifier.examine(at).await {
        WriteFinding::Inconclusive => Err(ClaimError::Unknown { at, can_be_verified: true }),
        WriteFinding::NotRun if wait.is_zero() => {
            Ok(Some(Takeover { is_verified: true, ..Takeover::from_the_start(record.owner.clone()) }))
        }
        WriteFinding::NotRun => Err(ClaimError::NotRunSoFar(wait.saturating_sub(began.elapsed()))),
        WriteFinding::Done => {
            mark_as_verified(store, record, settings.ttl).await;
            match store.count_error(store.backend.settle(record, Settlement::DoneFor(settings.ttl)).await) {
                Ok(false) => return Ok(None),
                Ok(true) => verifier.note_settlement(WriteFinding::Done),
                // The finding stands. If the record stays unknown, the next retry finds the same.
                Err(error) => {
                    tracing::warn!(%error, record = %record.id, "a verified write may not be recorded as done")
                }
            }
            Err(ClaimError::VerifiedDone { at })
        }
    }
}

/// What to tell a retry that finds a done record without a result.
pub(super) async fn explain_missing_result(store: &StoreClient, settings: &KeySettings, record: &Record) -> ClaimError {
    let has_mark =
        async { store.count_error(store.backend.document(&mark_id(record)).await).is_ok_and(|it| it.is_some()) };
    if settings.verify.is_some() && has_mark.await {
        ClaimError::VerifiedDone { at: record.started_at() }
    } else {
        ClaimError::AlreadyDone { at: record.claimed_at }
    }
}

/// The time after which no effect of the attempt can still show, on the store's clock.
///
/// It counts from when the attempt's gateway recorded that it had stopped waiting. Where only the lease has lapsed, that
/// gateway may be alive, and may send the write up to `max_duration` after its claim.
fn last_chance_of_effect(record: &Record, not_run_after: Option<Duration>) -> u64 {
    let max_duration = record.origin.max_duration_ms;
    let last_sent = record.ended_at.unwrap_or(record.claimed_at + max_duration);
    last_sent + not_run_after.map_or(max_duration, millis)
}

/// A done record without a result can also be that of a call which reported an error. The mark tells later retries that
/// this one succeeded. Without it they get the plainer message.
async fn mark_as_verified(store: &StoreClient, record: &Record, keep: Duration) {
    let mark = DocumentChange::new(&mark_id(record), None, Some(DocumentContent { text: "done".to_owned(), keep }));
    let _ = store.count_error(store.backend.swap_document(&mark).await);
}

fn mark_id(record: &Record) -> DocumentId {
    DocumentId::new("verified", &digest::of_fields([record.owner.as_str()]))
}
