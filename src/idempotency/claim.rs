//! Claims a write's record, or waits for the attempt that holds it.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, keep_unknown_for};
use super::existing::{self, ClaimError, Existing, StoredAnswer, Takeover};
use super::key::{Idempotency, WriteKey};
use super::verify::{self, Verifier};
use crate::buffers::{BufferPool, NoRoom, Room};
use crate::caller::Caller;
use crate::clock::{Backoff, millis};
use crate::crypto::digest;
use crate::json::RawObject;
use crate::names::UpstreamName;
use crate::policy::{KeySource, WriteFinding};
use crate::store::{
    AttemptToken, ClaimRequest, ClaimResponse, LEASE, Record, RecordId, RecordOrigin, RecordState, StoreClient,
};

/// A lapsed lease is watched for five seconds, which is time enough for its gateway to reconnect and renew it.
const LAPSE_CHECKS: usize = 20;
const LAPSE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The request that wants to make a write.
pub(crate) struct Claimant<'a> {
    pub store: &'a StoreClient,
    /// Where a large stored result gets room.
    pub buffers: &'a BufferPool,
    pub upstream: &'a UpstreamName,
    pub tool: &'a str,
    pub caller: &'a Caller,
    /// The attempt whose question this request answers.
    pub answering: Option<&'a AttemptToken>,
    /// How long it waits for an attempt that is running.
    pub timeout: Duration,
    pub max_duration: Duration,
    /// Either of them ends that wait.
    pub interruptions: [&'a CancellationToken; 2],
    pub held_attempts: Option<&'a dyn HeldAttempts>,
    /// `None` unless the tool has `idempotency.verify`.
    pub verifier: Option<&'a dyn Verifier>,
}

/// Knows which running attempts are held open at their servers, for a client's answer.
#[async_trait]
pub(crate) trait HeldAttempts: Sync {
    /// A result with the attempt's open questions, if it has any.
    async fn input_request(&self, attempt: &AttemptToken) -> Option<RawObject>;
}

/// Whether a write may go on towards being sent.
#[must_use]
pub(crate) enum ClaimResult<T> {
    Proceed(T),
    Answered(StoredAnswer),
}

/// Proof that this request may send its call: it has no key, or it alone holds the key's record. Only
/// [`Idempotency::claim`] makes one.
#[must_use]
pub(crate) struct Claim(Option<Attempt>);

impl Claim {
    /// `None` for a call without a key.
    pub(crate) fn attempt(&self) -> Option<&Attempt> {
        self.0.as_ref()
    }

    pub(crate) fn into_attempt(self) -> Option<Attempt> {
        self.0
    }
}

impl Idempotency {
    /// Looks for an answer without claiming, for a call that must pass a further check unless it is a replay.
    pub(crate) async fn look_up(&self, claimant: &Claimant<'_>) -> Result<ClaimResult<Option<Takeover>>, ClaimError> {
        let Some(key) = &self.0 else { return Ok(ClaimResult::Proceed(None)) };
        claimant.check_former_record(key).await?;
        if let Some(answer) = claimant.answer_without_operation(key).await? {
            return Ok(ClaimResult::Answered(answer));
        }
        let record = claimant.read(&key.id).await?;
        claimant.wait_while_running(key, record, Instant::now() + claimant.timeout).await
    }

    /// For a write that has just ended unknown: what its caller is to be told, if `idempotency.verify` finds out anything.
    pub(crate) async fn verify(&self, claimant: &Claimant<'_>) -> Option<ClaimError> {
        let key = self.0.as_ref()?;
        let record = claimant.read(&key.id).await.ok()??;
        match claimant.interpret(record, key, None).ok()? {
            Existing::IsUnknown(record) => {
                match verify::settle(claimant.store, &key.settings, claimant.verifier, &record).await {
                    Ok(Some(_)) => Some(ClaimError::NotRunSoFar(Duration::ZERO)),
                    Ok(None) => Some(ClaimError::InProgress),
                    Err(ClaimError::Unknown { .. }) => None,
                    Err(finding) => Some(finding),
                }
            }
            Existing::HasNoResult(record) => {
                Some(verify::explain_missing_result(claimant.store, &key.settings, &record).await)
            }
            Existing::Answers(_) | Existing::CanBeTakenOver(_) | Existing::IsRunning(_) => None,
        }
    }

    /// `takeover` is what [`Self::look_up`] found, if it was called.
    pub(crate) async fn claim(
        &self,
        claimant: &Claimant<'_>,
        request_id: &str,
        takeover: Option<Takeover>,
    ) -> Result<ClaimResult<Claim>, ClaimError> {
        match &self.0 {
            Some(key) => Box::pin(claimant.claim(key, request_id, takeover)).await,
            None => Ok(ClaimResult::Proceed(Claim(None))),
        }
    }
}

impl Claimant<'_> {
    /// Each pass of the loop follows a change that another attempt made to the record.
    async fn claim(
        &self,
        key: &WriteKey,
        request_id: &str,
        mut takeover: Option<Takeover>,
    ) -> Result<ClaimResult<Claim>, ClaimError> {
        self.check_former_record(key).await?;
        if let Some(answer) = self.answer_without_operation(key).await? {
            return Ok(ClaimResult::Answered(answer));
        }
        let deadline = Instant::now() + self.timeout;
        loop {
            let request = ClaimRequest {
                id: key.id.clone(),
                token: AttemptToken::fresh(),
                fingerprint: key.fingerprint.clone(),
                origin: self.origin(key, request_id, takeover.as_ref()),
                lease: LEASE,
                keep: keep_unknown_for(&key.settings),
                takeover: takeover.as_ref().map(|takeover| takeover.owner.clone()),
            };
            let started = Instant::now();
            let record = match self.store.count_error(self.store.backend.claim(&request).await) {
                Ok(ClaimResponse::Won) => {
                    let attempt = Attempt::new(key.clone(), request, started, takeover);
                    if let Some(verifier) = self.verifier.filter(|_| attempt.replaces.is_some()) {
                        verifier.note_settlement(WriteFinding::NotRun);
                    }
                    return Ok(ClaimResult::Proceed(Claim(Some(attempt))));
                }
                Ok(ClaimResponse::Found(record)) => {
                    if record.state != RecordState::Done {
                        self.store.quotas.count_spent_token(&request.origin.caller);
                    }
                    Some(*record)
                }
                Ok(ClaimResponse::Spent) => self.read(&key.id).await?,
                Err(error) => {
                    if error.sent {
                        self.store.release(request.id, request.token).await;
                    }
                    return Err(ClaimError::Store(error));
                }
            };
            takeover = match self.wait_while_running(key, record, deadline).await? {
                ClaimResult::Answered(answer) => return Ok(ClaimResult::Answered(answer)),
                // Lookups that take longer than the write's own timeout must not keep every retry out.
                ClaimResult::Proceed(Some(takeover)) if takeover.is_verified => Some(takeover),
                ClaimResult::Proceed(_) if Instant::now() >= deadline => return Err(ClaimError::InProgress),
                ClaimResult::Proceed(takeover) => takeover,
            };
        }
    }

    async fn wait_while_running(
        &self,
        key: &WriteKey,
        mut record: Option<Record>,
        deadline: Instant,
    ) -> Result<ClaimResult<Option<Takeover>>, ClaimError> {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
        while let Some(found) = self.confirm_lapse(key, record).await? {
            let Some((found, room)) = self.with_result(found).await? else { break };
            match self.interpret(found, key, room)? {
                Existing::Answers(answer) => return Ok(ClaimResult::Answered(answer)),
                Existing::CanBeTakenOver(takeover) => return Ok(ClaimResult::Proceed(Some(takeover))),
                Existing::HasNoResult(found) => {
                    return Err(verify::explain_missing_result(self.store, &key.settings, &found).await);
                }
                Existing::IsUnknown(found) => {
                    if let Some(takeover) = verify::settle(self.store, &key.settings, self.verifier, &found).await? {
                        return Ok(ClaimResult::Proceed(Some(takeover)));
                    }
                }
                Existing::IsRunning(owner) => {
                    if let Some(held) = self.held_attempts
                        && let Some(result) = held.input_request(&owner).await
                    {
                        return Ok(ClaimResult::Answered(StoredAnswer::Held { owner, result }));
                    }
                    if Instant::now() >= deadline {
                        return Err(ClaimError::InProgress);
                    }
                    tokio::time::sleep_until(deadline.min(Instant::now() + backoff.next_delay())).await;
                }
            }
            self.check_interruptions()?;
            record = self.read(&key.id).await?;
        }
        Ok(ClaimResult::Proceed(None))
    }

    fn interpret(&self, record: Record, key: &WriteKey, room: Option<Room>) -> Result<Existing, ClaimError> {
        existing::interpret(record, key, &digest::short(&self.caller.identity), self.answering, room)
    }

    /// Reads a record again if its result was too large to come with it. `None` if the record is gone by then.
    async fn with_result(&self, record: Record) -> Result<Option<(Record, Option<Room>)>, ClaimError> {
        let Some(size) = record.omitted_result else { return Ok(Some((record, None))) };
        let room = self.buffers.empty_room(Some(self.caller.identity));
        room.grow(size).await.map_err(|NoRoom| ClaimError::NoRoom)?;
        room.complete(size);
        let whole = self.store.count_error(self.store.backend.lookup_with_result(&record.id).await);
        Ok(whole.map_err(ClaimError::Store)?.map(|record| (record, Some(room))))
    }

    /// A lease also lapses when it is the store that was down, and no replica can tell that from the record. So a lapse
    /// is believed only once it has lasted for a while in which the store took changes. Returns the record as it is then.
    async fn confirm_lapse(&self, key: &WriteKey, mut record: Option<Record>) -> Result<Option<Record>, ClaimError> {
        let is_in_doubt = |record: &&Record| {
            record.has_lapsed()
                && record.fingerprint == key.fingerprint
                && !self.store.dead_attempts.lock().contains(&record.owner)
        };
        let Some(owner) = record.as_ref().filter(is_in_doubt).map(|it| it.owner.clone()) else { return Ok(record) };
        // Checks are counted and not timed, so time in which the store hangs does not count.
        for _ in 0..LAPSE_CHECKS {
            tokio::time::sleep(LAPSE_CHECK_INTERVAL).await;
            self.check_interruptions()?;
            // A renewal under a fresh token changes nothing, but fails if the store refuses the owner's too.
            let renewal = self.store.backend.renew(&key.id, &AttemptToken::fresh(), LEASE).await;
            self.store.count_error(renewal).map_err(ClaimError::Store)?;
            record = self.read(&key.id).await?;
            if !record.as_ref().is_some_and(Record::has_lapsed) {
                return Ok(record);
            }
        }
        self.store.dead_attempts.lock().put(owner, ());
        Ok(record)
    }

    fn check_interruptions(&self) -> Result<(), ClaimError> {
        if self.interruptions.iter().any(|token| token.is_cancelled()) { Err(ClaimError::InProgress) } else { Ok(()) }
    }

    /// Refuses a write that was made under the caller's former identity. Its result is not replayed, because other people
    /// shared that identity. A record of the caller's own takes precedence.
    async fn check_former_record(&self, key: &WriteKey) -> Result<(), ClaimError> {
        let Some(former_id) = &key.former_id else { return Ok(()) };
        // A derived key names the action itself. A key that callers choose may well have been another person's.
        let is_derived = matches!(key.settings.source, KeySource::Derived(_));
        let was_made = self.read(former_id).await?.is_some_and(|it| is_derived || it.fingerprint == key.fingerprint);
        if was_made && self.read(&key.id).await?.is_none() {
            return Err(ClaimError::MadeByClient(former_id.clone()));
        }
        Ok(())
    }

    /// A record from before the tool had the `operation` setting does not say which operation made it. Until it expires, it
    /// answers or refuses all of them, as it did then. It is only read, so that all new attempts compete for one record.
    async fn answer_without_operation(&self, key: &WriteKey) -> Result<Option<StoredAnswer>, ClaimError> {
        let Some(id) = &key.id_without_operation else { return Ok(None) };
        let record = self.read(id).await?;
        if record.is_none() || self.read(&key.id).await?.is_some() {
            return Ok(None);
        }
        let key = WriteKey { id: id.clone(), ..key.clone() };
        Ok(match self.wait_while_running(&key, record, Instant::now() + self.timeout).await? {
            ClaimResult::Answered(answer) => Some(answer),
            ClaimResult::Proceed(_) => None,
        })
    }

    async fn read(&self, id: &RecordId) -> Result<Option<Record>, ClaimError> {
        self.store.count_error(self.store.backend.lookup(id).await).map_err(ClaimError::Store)
    }

    fn origin(&self, key: &WriteKey, request_id: &str, takeover: Option<&Takeover>) -> RecordOrigin {
        RecordOrigin {
            upstream: self.upstream.as_str().to_owned(),
            tool: self.tool.to_owned(),
            issuer: self.caller.issuer.clone(),
            subject: self.caller.subject.clone(),
            caller: digest::short(&self.caller.identity),
            claims: key.claims.clone(),
            request_id: request_id.to_owned(),
            max_duration_ms: millis(self.max_duration),
            first_claimed_at: takeover.and_then(|takeover| takeover.first_claimed_at),
        }
    }
}
