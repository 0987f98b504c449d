//! The rest of the path for a write with a key: replay, confirm, claim, reserve, send, record.

use tokio::time::Instant;

use super::call::Call;
use super::confirm::Confirmed;
use super::context::Context;
use super::continuation::State;
use super::forward::Interest;
use super::refusal::Outcome;
use super::{checks, explain};
use crate::clock::{millis, now_ms};
use crate::crypto::digest;
use crate::idempotency::{Attempt, Earlier, Key, Obstacle, Turn, Write};
use crate::limits::Spending;
use crate::mcp::{Reply, result};
use crate::policy::KeySettings;
use crate::policy::spec::OnUnknown;
use crate::store::RecordOrigin;
use crate::upstream::SendOutcome;

impl Context<'_> {
    pub(super) async fn write_once(&self, call: Call<'_>, key: Key, settings: &KeySettings) -> Outcome {
        let write = Write {
            ledger: &self.gateway.ledger,
            origin: self.origin(&call, &key),
            round: call.round.state.round.clone(),
            patience: self.patience(call.policy).min(self.endpoint.upstream.settings.max_duration()),
            interruptions: [self.cancellation(), &self.gateway.draining],
            revision: self.revision,
            settings,
            key,
        };
        let mut vacancy = None;
        if let Some((rule, with)) = checks::confirmation_due(&call.permitted, &call.checked) {
            vacancy = match write.look().await.map_err(explain::obstacle)? {
                Turn::Answered(earlier) => return self.answer_from_record(earlier, &call),
                Turn::Go(vacancy) => vacancy,
            };
            if !vacancy.as_ref().is_some_and(|vacancy| vacancy.continues)
                && let Confirmed::Ask(question) = self.confirm(&call, rule, with).await?
            {
                return Ok(question);
            }
        }
        match write.claim(vacancy).await.map_err(explain::obstacle)? {
            Turn::Answered(earlier) => self.answer_from_record(earlier, &call),
            Turn::Go(attempt) => self.run(call, attempt, settings).await,
        }
    }

    async fn run(&self, mut call: Call<'_>, attempt: Attempt<'_>, settings: &KeySettings) -> Outcome {
        let max_duration = self.endpoint.upstream.settings.max_duration();
        let (round, patience) = (std::mem::take(&mut call.round), self.patience(call.policy));
        let is_paid = attempt.continues && round.state.paid_until > now_ms();
        let paid_until = if is_paid { round.state.paid_until } else { self.paid_until(&call, now_ms()) };
        let spending = match self.reserve(if is_paid { &[] } else { &call.charges }).await {
            Ok(spending) => spending,
            Err(stop) => {
                attempt.release(Spending::default()).await;
                return Err(stop);
            }
        };
        let deadline: Instant = attempt.started + max_duration;
        let ending = tokio::select! {
            ending = self.send(self.outgoing(call, &round), patience, deadline, Interest::Detached) => ending?,
            never = attempt.hold() => match never {},
        };
        // The record keeps the server's own state. Each delivery gets a seal of its own.
        let next = State::new(Some(attempt.token.clone()), paid_until, None);
        let (answer, quota) = (self.vet(ending.clone(), &round, || next), self.snapshot.config.store.result_quota());
        attempt.end(if matches!(answer, SendOutcome::Reply(_)) { &ending } else { &answer }, spending, quota).await;
        self.answer_to_write(answer, settings.on_unknown == OnUnknown::Retry)
    }

    /// A charge covers later rounds only briefly. Else calls could be charged apart and take effect together.
    fn paid_until(&self, call: &Call, charged_at: u64) -> u64 {
        let slices = call.charges.iter().map(|charge| charge.budget.limit.per / 100);
        charged_at + millis(slices.fold(self.endpoint.upstream.settings.max_duration(), Ord::min))
    }

    fn answer_from_record(&self, earlier: Earlier, call: &Call) -> Outcome {
        let reply = match earlier {
            Earlier::Result(Reply::Result(mut replayed)) => {
                result::restrict(&mut replayed, self.revision);
                Reply::Result(replayed)
            }
            Earlier::Result(reply) => reply,
            Earlier::Question(question, owner, claimed_at) => {
                let asked = self.hand_on(question, &call.round, || {
                    State::new(Some(owner), self.paid_until(call, claimed_at), None)
                });
                asked.map_err(|_| explain::obstacle(Obstacle::Duplicate))?
            }
        };
        self.trail.lock().replayed = true;
        Ok(reply)
    }

    /// From here on the request's id names its record, so that any refusal leads an operator to it.
    fn origin(&self, call: &Call, key: &Key) -> RecordOrigin {
        let mut trail = self.trail.lock();
        trail.request_id = format!("{}.{}", trail.request_id, key.id);
        RecordOrigin {
            upstream: self.endpoint.name.to_string(),
            tool: call.name.to_owned(),
            issuer: self.caller().issuer.clone(),
            subject: self.caller().subject.clone(),
            caller: digest::short(&self.caller().identity),
            request_id: trail.request_id.clone(),
            max_duration_ms: millis(self.endpoint.upstream.settings.max_duration()),
        }
    }
}
