//! What a record that already exists means for a call.

use std::time::Duration;

use serde_json::Value;

use super::key::WriteKey;
use super::stored;
use crate::buffers::Room;
use crate::clock::millis;
use crate::json::RawObject;
use crate::mcp::Reply;
use crate::policy::KeySource;
use crate::policy::spec::OnUnknown;
use crate::store::{AttemptToken, Record, RecordId, RecordState, StoreError};

/// How long a retry is given a stored question. The server's state that goes with the question may not last longer.
const OFFER_QUESTION_FOR: Duration = Duration::from_secs(5 * 60);

pub(super) enum Existing {
    Answers(StoredAnswer),
    CanBeTakenOver(Takeover),
    IsRunning(AttemptToken),
    /// The write may or may not have run.
    IsUnknown(Box<Record>),
    /// The write has run, and its result was not kept.
    HasNoResult(Box<Record>),
}

/// An answer from the record.
pub(crate) enum StoredAnswer {
    /// The reply that the first attempt got, when that attempt ran, and the memory that a large reply holds.
    Result { reply: Reply, first_ran: u64, room: Option<Room> },
    /// The server's request for input.
    Question {
        reply: Reply,
        /// The attempt that was asked. An answer must name it.
        owner: AttemptToken,
        claimed_at: u64,
        /// What that attempt stored with the question.
        progress: Option<Value>,
    },
    /// The attempt that is running waits at its server for the answers to the questions in `result`.
    Held { owner: AttemptToken, result: RawObject },
}

/// A record that a new attempt may take over.
pub(crate) struct Takeover {
    /// The attempt that had the record.
    pub owner: AttemptToken,
    /// The request answers the server's question, and so is the next round of the call that made the record.
    pub continues: bool,
    /// When that call began, if the request continues it.
    pub(super) first_claimed_at: Option<u64>,
    /// `idempotency.verify` has found that the earlier attempt did not run.
    pub is_verified: bool,
}

impl Takeover {
    pub(super) fn from_the_start(owner: AttemptToken) -> Self {
        Self { owner, continues: false, first_claimed_at: None, is_verified: false }
    }

    pub(crate) fn of_next_round(owner: AttemptToken, started_at: u64) -> Self {
        Self { continues: true, first_claimed_at: Some(started_at), ..Self::from_the_start(owner) }
    }
}

/// Why a write can be neither sent nor answered. Times are those of the first attempt.
#[derive(Debug)]
pub(crate) enum ClaimError {
    InProgress,
    Duplicate,
    /// This record, of the OAuth client that the caller uses, may be of the same write.
    MadeByClient(RecordId),
    Conflict {
        at: u64,
    },
    AlreadyDone {
        at: u64,
    },
    Unknown {
        at: u64,
        /// `idempotency.verify` examines the write again at each retry.
        can_be_verified: bool,
    },
    /// `idempotency.verify` has found the write's effect.
    VerifiedDone {
        at: u64,
    },
    /// `idempotency.verify` has found no effect, but one could still show within this time.
    NotRunSoFar(Duration),
    /// The stored result found no room in memory.
    NoRoom,
    Store(StoreError),
}

/// `caller` is as records name callers. `answering` is the attempt whose question the request answers.
pub(super) fn interpret(
    mut record: Record,
    key: &WriteKey,
    caller: &str,
    answering: Option<&AttemptToken>,
    room: Option<Room>,
) -> Result<Existing, ClaimError> {
    let at = record.claimed_at;
    let is_for_other_claims = record.origin.claims.is_some() && record.origin.claims != key.claims;
    if record.origin.caller != caller || is_for_other_claims {
        return Err(ClaimError::Duplicate);
    }
    if record.fingerprint != key.fingerprint {
        // A new key is safe advice only once the first call is over, and where the caller picks keys.
        let can_fix = record.state == RecordState::Done && matches!(key.settings.source, KeySource::Argument { .. });
        return Err(if can_fix { ClaimError::Conflict { at } } else { ClaimError::Duplicate });
    }
    let result = record.result.take().and_then(stored::decode);
    let start_again = || Ok(Existing::CanBeTakenOver(Takeover::from_the_start(record.owner.clone())));
    let is_stale = record.seen_at.saturating_sub(record.ended_at.unwrap_or(at)) >= millis(OFFER_QUESTION_FOR);
    match (record.state, result) {
        (RecordState::Running, _) => Ok(Existing::IsRunning(record.owner)),
        (RecordState::Done, Some(reply)) => Ok(Existing::Answers(StoredAnswer::Result { reply, first_ran: at, room })),
        (RecordState::Done, None) => Ok(Existing::HasNoResult(record.into())),
        (RecordState::Waiting, _) if answering == Some(&record.owner) => {
            Ok(Existing::CanBeTakenOver(Takeover::of_next_round(record.owner.clone(), record.started_at())))
        }
        // The server sent the user to a URL, and the protocol has the client repeat its call.
        (RecordState::Waiting, Some(Reply::Error(_))) => start_again(),
        (RecordState::Waiting, Some(Reply::Result(mut question)))
            if !is_stale && question.raw(stored::IS_OMITTED).is_none() =>
        {
            let progress = question.get(stored::PROGRESS);
            question.remove(stored::PROGRESS);
            question.remove(stored::IS_FIRST);
            let reply = Reply::Result(question);
            Ok(Existing::Answers(StoredAnswer::Question { reply, owner: record.owner, claimed_at: at, progress }))
        }
        // A server asks before it acts, so a write whose first question was never answered has had no effect.
        (RecordState::Waiting, Some(Reply::Result(question)))
            if question.get(stored::IS_FIRST) == Some(true.into()) =>
        {
            start_again()
        }
        (RecordState::Unknown | RecordState::Waiting, _) if key.settings.on_unknown == OnUnknown::Retry => {
            start_again()
        }
        (RecordState::Unknown | RecordState::Waiting, _) => Ok(Existing::IsUnknown(record.into())),
    }
}
