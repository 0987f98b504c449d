//! Decides whether an operator may resolve a record in the way requested.

use std::time::Duration;

use super::Resolution;
use crate::idempotency;
use crate::store::{Record, RecordState, Settlement};

/// The change to make in the store, or why the record's state does not allow `resolution`.
pub(super) fn settlement(record: &Record, resolution: Resolution) -> Result<Settlement, String> {
    let remaining_ms = (record.claimed_at + record.origin.max_duration_ms).saturating_sub(record.seen_at);
    match (record.state, resolution) {
        (RecordState::Done, Resolution::ClearError) if record.result.clone().is_some_and(idempotency::is_error) => {
            Ok(Settlement::NotRun)
        }
        (_, Resolution::ClearError) => Err("the record holds no error".to_owned()),
        (RecordState::Running, _) => Err("the write is still running".to_owned()),
        (RecordState::Done, _) => {
            Err("the write is done; if it holds an error that had no effect, use --clear-error".to_owned())
        }
        (RecordState::Unknown | RecordState::Waiting, Resolution::Done) => Ok(Settlement::Done),
        (RecordState::Unknown | RecordState::Waiting, Resolution::NotRun) if remaining_ms == 0 => {
            Ok(Settlement::NotRun)
        }
        (RecordState::Unknown | RecordState::Waiting, Resolution::NotRun) => {
            let wait = humantime::format_duration(Duration::from_secs(remaining_ms.div_ceil(1000)));
            Err(format!(
                "the write may still run, because `max_duration` has not passed since its claim; try again in {wait}"
            ))
        }
    }
}
