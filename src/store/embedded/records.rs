//! The operations on a write record. `redis/records.lua` implements the same ones.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entries::Entries;
use super::results::MAX_BYTES_IN_RECORD;
use crate::store::record::{MAX_INLINE_RESULT, SMALL_RESULT};
use crate::store::{
    AttemptToken, ClaimRequest, ClaimResponse, Record, RecordId, RecordOutcome, RecordState, Result, Settlement,
};

pub(crate) const PREFIX: &str = "write:";

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRecord {
    record: Record,
    lease_until: u64,
    /// The record that a takeover replaced. A release restores it.
    prior: Option<Box<StoredRecord>>,
    /// The size of the result, if that is [kept apart](super::results) and not in `record`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    result_bytes: Option<usize>,
}

impl StoredRecord {
    fn finished(record: Record) -> Self {
        Self { record, lease_until: 0, prior: None, result_bytes: None }
    }

    /// The record as it reads at `now`, when its lease may have expired.
    pub(crate) fn view(self, now: u64) -> Record {
        Record { state: self.state(now), seen_at: now, ..self.record }
    }

    fn state(&self, now: u64) -> RecordState {
        match self.record.state {
            RecordState::Running if self.lease_until <= now => RecordState::Unknown,
            state => state,
        }
    }
}

pub(crate) fn lookup(entries: &Entries, id: &RecordId) -> Result<Option<Record>> {
    let found = entries.get(&key(id))?;
    found.map(|(stored, expires)| without_large_result(entries, stored, expires)).transpose()
}

pub(crate) fn lookup_with_result(entries: &Entries, id: &RecordId) -> Result<Option<Record>> {
    let found = entries.get(&key(id))?;
    found.map(|(stored, expires)| with_result(entries, stored, expires)).transpose()
}

pub(crate) fn claim(entries: &mut Entries, claim: ClaimRequest) -> Result<ClaimResponse> {
    if entries.is_spent(&claim.token) {
        return Ok(ClaimResponse::Spent);
    }
    let key = key(&claim.id);
    let prior = match entries.get::<StoredRecord>(&key)? {
        None => {
            entries.check_room()?;
            None
        }
        Some((found, _)) if found.record.owner == claim.token => return Ok(ClaimResponse::Won),
        Some((found, _))
            if claim.takeover.as_ref() == Some(&found.record.owner)
                && matches!(found.state(entries.now), RecordState::Waiting | RecordState::Unknown) =>
        {
            Some(Box::new(StoredRecord { prior: None, ..found }))
        }
        Some((found, expires)) => {
            entries.mark_spent(&claim.token);
            return Ok(ClaimResponse::Found(Box::new(without_large_result(entries, found, expires)?)));
        }
    };
    let record = Record {
        id: claim.id,
        state: RecordState::Running,
        owner: claim.token,
        fingerprint: claim.fingerprint,
        origin: claim.origin,
        claimed_at: entries.now,
        ended_at: None,
        result: None,
        omitted_result: None,
        seen_at: entries.now,
    };
    let stored = StoredRecord { record, lease_until: entries.after(claim.lease), prior, result_bytes: None };
    entries.put(&key, &stored, entries.after(claim.keep))?;
    Ok(ClaimResponse::Won)
}

pub(crate) fn renew(entries: &mut Entries, id: &RecordId, owner: &AttemptToken, lease: Duration) -> Result<bool> {
    // A renewal that holds nothing is how a retry asks whether the holder could have renewed.
    entries.check_writable()?;
    let Some((stored, expires)) = held_record(entries, id, owner)? else { return Ok(false) };
    entries.put(&key(id), &StoredRecord { lease_until: entries.after(lease), ..stored }, expires)?;
    Ok(true)
}

/// Returns whether the result was left out, because it is large and the file is full.
pub(crate) fn finish(
    entries: &mut Entries,
    id: &RecordId,
    owner: &AttemptToken,
    finish: RecordOutcome,
) -> Result<bool> {
    let Some((stored, _)) = held_record(entries, id, owner)? else { return Ok(false) };
    let is_large = finish.result.as_ref().is_some_and(|result| result.len() > SMALL_RESULT);
    let is_left_out = is_large && entries.check_room().is_err();
    let result = finish.result.filter(|_| !is_left_out);
    let mut record = Record { state: finish.state, result, ended_at: Some(entries.now), ..stored.record };
    let expires = entries.after(finish.keep);
    // A record in any other state can be taken over and restored, so it must hold all that belongs to it.
    let is_done = record.state == RecordState::Done;
    match record.result.take_if(|result| is_done && result.len() > MAX_BYTES_IN_RECORD) {
        Some(result) => {
            let stored = StoredRecord { result_bytes: Some(result.len()), ..StoredRecord::finished(record) };
            entries.put_with_result(&key(id), &stored, &result, expires)?;
        }
        None => entries.put(&key(id), &StoredRecord::finished(record), expires)?,
    }
    Ok(is_left_out)
}

pub(crate) fn release(entries: &mut Entries, id: &RecordId, owner: &AttemptToken) -> Result<()> {
    entries.mark_spent(owner);
    match held_record(entries, id, owner)? {
        Some((StoredRecord { prior: Some(prior), .. }, expires)) => entries.put(&key(id), &prior, expires),
        Some(_) => entries.remove(&key(id)),
        None => Ok(()),
    }
}

pub(crate) fn settle(entries: &mut Entries, seen: &Record, settlement: Settlement) -> Result<bool> {
    let key = key(&seen.id);
    let unchanged = |found: &StoredRecord| found.record.owner == seen.owner && found.state(entries.now) == seen.state;
    let Some((stored, expires)) = entries.get(&key)?.filter(|(found, _)| unchanged(found)) else { return Ok(false) };
    entries.mark_spent(&seen.owner);
    match settlement {
        Settlement::NotRun => entries.remove(&key)?,
        Settlement::Done | Settlement::DoneFor(_) => {
            let expires = if let Settlement::DoneFor(keep) = settlement { entries.after(keep) } else { expires };
            let record =
                Record { state: RecordState::Done, result: None, ended_at: Some(entries.now), ..stored.record };
            entries.put(&key, &StoredRecord::finished(record), expires)?;
        }
    }
    Ok(true)
}

fn with_result(entries: &Entries, mut stored: StoredRecord, expires: u64) -> Result<Record> {
    if stored.result_bytes.is_some() {
        stored.record.result = entries.result(&key(&stored.record.id), expires)?;
    }
    Ok(stored.view(entries.now))
}

/// A large result that is kept apart is not even read.
fn without_large_result(entries: &Entries, stored: StoredRecord, expires: u64) -> Result<Record> {
    match stored.result_bytes.filter(|bytes| *bytes > MAX_INLINE_RESULT) {
        Some(bytes) => Ok(Record { omitted_result: Some(bytes), ..stored.view(entries.now) }),
        None => with_result(entries, stored, expires).map(Record::without_large_result),
    }
}

/// The record and its expiry time, if it is running and `owner` holds it. The lease may have expired.
fn held_record(entries: &Entries, id: &RecordId, owner: &AttemptToken) -> Result<Option<(StoredRecord, u64)>> {
    let found = entries.get::<StoredRecord>(&key(id))?;
    Ok(found.filter(|(stored, _)| stored.record.state == RecordState::Running && stored.record.owner == *owner))
}

fn key(id: &RecordId) -> String {
    format!("{PREFIX}{id}")
}
