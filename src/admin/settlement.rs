//! Decides whether an operator may resolve a record in the way requested.

use std::time::Duration;

use super::Resolution;
use crate::idempotency;
use crate::store::{Record, RecordId, RecordState, Settlement};

/// Why a record cannot be shown or resolved. The messages are those of the command line.
#[derive(thiserror::Error, Debug)]
pub(crate) enum RecordError {
    #[error("there is no record {0}: it was released, settled as not run, or has expired")]
    Missing(RecordId),
    #[error("the record has changed since it was read; check it with `toolgate writes show`")]
    Changed,
    #[error("the record holds no error")]
    HoldsNoError,
    #[error("the write is still running")]
    Running,
    #[error("the write is done; if it holds an error that had no effect, use --clear-error")]
    Done,
    #[error(
        "the write may still run, because `max_duration` has not passed since its claim; try again in {}",
        humantime::format_duration(*.0)
    )]
    MayStillRun(Duration),
    #[error("{0}, so nothing is changed")]
    NotLogged(String),
    #[error("{0}")]
    Store(String),
}

/// The change to make in the store, or why the record's state does not allow `resolution`.
pub(super) fn settlement(record: &Record, resolution: Resolution) -> Result<Settlement, RecordError> {
    match (record.state, resolution) {
        (RecordState::Done, Resolution::ClearError) if record.result.clone().is_some_and(idempotency::is_error) => {
            Ok(Settlement::NotRun)
        }
        (_, Resolution::ClearError) => Err(RecordError::HoldsNoError),
        (RecordState::Running, _) => Err(RecordError::Running),
        (RecordState::Done, _) => Err(RecordError::Done),
        (RecordState::Unknown | RecordState::Waiting, Resolution::Done) => Ok(Settlement::Done),
        (RecordState::Unknown | RecordState::Waiting, Resolution::NotRun) => match may_still_run_for(record) {
            Some(wait) => Err(RecordError::MayStillRun(wait)),
            None => Ok(Settlement::NotRun),
        },
    }
}

/// What is left of the write's `max_duration`, in whole seconds. Until that is over, nobody can say that it did not run.
pub(crate) fn may_still_run_for(record: &Record) -> Option<Duration> {
    let remaining_ms = (record.claimed_at + record.origin.max_duration_ms).saturating_sub(record.seen_at);
    (remaining_ms > 0).then(|| Duration::from_secs(remaining_ms.div_ceil(1000)))
}
