//! What a record that is already there means for a call.

use super::{Vacancy, Write, stored};
use crate::mcp::Reply;
use crate::policy::KeySource;
use crate::policy::spec::OnUnknown;
use crate::store::{AttemptToken, Record, RecordState, StoreError};

pub(super) enum Verdict {
    Answer(Earlier),
    TakeOver(Vacancy),
    Wait,
}

/// An answer from the record.
pub(crate) enum Earlier {
    /// Marked as a replay.
    Result(Reply),
    /// The server's request for input, the round that it opens, and when the call was claimed.
    Question(Reply, AttemptToken, u64),
}

/// Why a write can be neither sent nor answered. Times are those of the first attempt.
#[derive(Debug)]
pub(crate) enum Obstacle {
    InProgress,
    Duplicate,
    Conflict { at: u64 },
    AlreadyDone { at: u64 },
    Unknown { at: u64 },
    Store(StoreError),
}

impl Write<'_> {
    pub(super) fn judge(&self, record: Record) -> Result<Verdict, Obstacle> {
        let at = record.claimed_at;
        if record.origin.caller != self.origin.caller {
            return Err(Obstacle::Duplicate);
        }
        if record.fingerprint != self.key.fingerprint {
            // A new key is safe advice only once the first call is over, and where the caller picks keys.
            let can_fix =
                record.state == RecordState::Done && matches!(self.settings.source, KeySource::Argument { .. });
            return Err(if can_fix { Obstacle::Conflict { at } } else { Obstacle::Duplicate });
        }
        let take_over = |continues| Ok(Verdict::TakeOver(Vacancy { owner: record.owner.clone(), continues }));
        match (record.state, record.result.and_then(stored::decode)) {
            (RecordState::Running, _) => Ok(Verdict::Wait),
            (RecordState::Done, Some(reply)) => Ok(Verdict::Answer(Earlier::Result(stored::replay(reply, at)))),
            (RecordState::Done, None) => Err(Obstacle::AlreadyDone { at }),
            (RecordState::Waiting, _) if self.round.as_ref() == Some(&record.owner) => take_over(true),
            // The server sent the user to a URL, and the protocol has the client repeat its call.
            (RecordState::Waiting, Some(Reply::Error(_))) => take_over(false),
            (RecordState::Waiting, Some(question)) => {
                Ok(Verdict::Answer(Earlier::Question(question, record.owner, at)))
            }
            (RecordState::Unknown, _) if self.settings.on_unknown == OnUnknown::Retry => take_over(false),
            (RecordState::Unknown, _) | (RecordState::Waiting, None) => Err(Obstacle::Unknown { at }),
        }
    }
}
