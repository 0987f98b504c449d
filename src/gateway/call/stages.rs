//! The stages after the decision. Each method hands one stage what it needs, which keeps the pipeline to a line for each.

use std::time::Duration;

use tokio::time::Instant;

use super::confirm::{self, ConfirmResult};
use super::decide::Decision;
use super::holds::{Holds, Recorded};
use super::live::LiveEnvironment;
use super::rounds::{self, Progress};
use super::unknown_charge;
use super::verify::Verification;
use crate::clearance::{CallProofs, Cleared};
use crate::clock::now_ms;
use crate::gateway::filter::Origin;
use crate::gateway::held::{Consents, HeldSlot, Holder};
use crate::gateway::refusal::{Refusal, RequestError, messages};
use crate::gateway::request::{AuditRecord, Findings, Operation, Payment, RequestContext};
use crate::gateway::send::{self, Delivery, SendOptions};
use crate::gateway::state::RunningWrite;
use crate::idempotency::{Claim, ClaimResult, Claimant, Takeover};
use crate::limits::{Reservations, WithinBudget};
use crate::policy::{Facts, Permitted};
use crate::store::StoreClient;

/// A decision that is older than this is checked against the clock before it is acted on.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

/// An operation and the decision that allows it.
pub(super) struct DecidedCall<'a> {
    pub context: RequestContext<'a>,
    pub operation: &'a Operation,
    pub decision: &'a Decision,
    pub live: &'a LiveEnvironment<'a>,
}

impl DecidedCall<'_> {
    /// Looks at the write's record ahead of the claim, if the call would otherwise be stopped before it: for a
    /// lookup, a confirmation or an approval, or because it `is_unsendable`. A replay needs none of that.
    pub(super) async fn look_for_replay(
        &self,
        is_unsendable: bool,
        record: &AuditRecord,
    ) -> Result<ClaimResult<Option<Takeover>>, RequestError> {
        let idempotency = &self.decision.idempotency;
        let would_stop = || {
            is_unsendable
                || self.decision.permitted.is_provisional()
                || self.decision.needs_confirmation()
                || self.decision.needs_approval()
        };
        if idempotency.record_id().is_none() || !would_stop() {
            return Ok(ClaimResult::Proceed(None));
        }
        let verification = self.verification(record);
        Box::pin(idempotency.look_up(&self.claimant(verification.as_deref()))).await.map_err(RequestError::from)
    }

    pub(super) async fn confirm(
        &self,
        takeover: Option<&Takeover>,
        used: &mut Reservations,
    ) -> Result<ConfirmResult, RequestError> {
        let upstream = &self.context.backend().name;
        confirm::confirm(self.store(), upstream, self.operation, self.decision, takeover, used).await
    }

    pub(super) async fn check_budget_room(&self, takeover: Option<&Takeover>) -> Result<(), RequestError> {
        Ok(rounds::check_budget_room(self.store(), self.operation, takeover, &self.decision.charges).await?)
    }

    pub(super) async fn claim(
        &self,
        takeover: Option<Takeover>,
        record: &AuditRecord,
    ) -> Result<ClaimResult<Claim>, RequestError> {
        let verification = self.verification(record);
        let claimant = self.claimant(verification.as_deref());
        self.decision.idempotency.claim(&claimant, &record.request_id, takeover).await.map_err(RequestError::from)
    }

    /// For a write that has just ended unknown: the refusal that says what `idempotency.verify` has found, if anything.
    pub(super) async fn verify(&self, record: &AuditRecord) -> Option<Box<Refusal>> {
        let verification = self.verification(record)?;
        let finding = Box::pin(self.decision.idempotency.verify(&self.claimant(Some(&verification)))).await?;
        Some(messages::claim_error(finding))
    }

    /// A keyed write can outlast its request, and so has a bound of its own.
    pub(super) fn admit_write(&self, claim: &Claim) -> Result<Option<RunningWrite>, Box<Refusal>> {
        let RequestContext { gateway, route, .. } = self.context;
        let (upstream, caller) = (&self.context.backend().name, self.operation.caller.identity);
        claim
            .attempt()
            .map(|_| gateway.running_writes.admit(route.snapshot.config.limits, upstream, caller))
            .transpose()
    }

    /// Charges the budgets that the call has not paid in an earlier round, or in an attempt that did not run.
    pub(super) async fn reserve_budget(
        &self,
        claim: &Claim,
        spending: &mut Reservations,
        findings: &mut Findings,
    ) -> Result<(WithinBudget, Payment), RequestError> {
        let charges = &self.decision.charges;
        let prepaid = match claim.attempt().and_then(|attempt| attempt.replaces.as_ref()) {
            Some(replaced) => Box::pin(unknown_charge::find(self.store(), Some(replaced))).await,
            None => {
                let resumption = self.operation.resumption.as_ref();
                rounds::use_previous_payment(self.store(), resumption, claim, spending).await.cloned()
            }
        };
        let is_prepaid = |budget: &str| prepaid.as_ref().is_some_and(|payment| payment.includes(budget));
        charges.count_space(self.store(), &self.operation.caller);
        let within_budget = charges.reserve(self.store(), is_prepaid, spending, &mut findings.monitored).await?;
        let payment = match prepaid {
            Some(prepaid) => rounds::payment_until(prepaid.covers_until, charges),
            // A retry that runs the write again comes after `not_run_after`, which is often all of `max_duration`.
            None if self.may_run_again() => rounds::payment_at(now_ms, charges, Duration::MAX),
            None => rounds::payment_at(now_ms, charges, self.max_duration()),
        };
        Ok((within_budget, payment))
    }

    /// What is forwarded, headers included, is made from what was checked.
    pub(super) fn clear(&self, proofs: CallProofs) -> Cleared {
        let schema = self.decision.tool.as_ref().and_then(|tool| tool.schema.as_ref().ok());
        let wanted = schema.into_iter().flat_map(|schema| &schema.headers);
        let param_headers = wanted.filter_map(|param| param.header(self.decision.arguments.members())).collect();
        Cleared::call(proofs, self.operation.extras(), param_headers, self.decision.redactor.clone())
    }

    /// A keyed write holds its lease while it runs, and goes on without its client.
    pub(super) async fn send(
        &self,
        cleared: Cleared,
        claim: &Claim,
        slot: &HeldSlot,
        record: &mut AuditRecord,
    ) -> Delivery {
        let attempt = claim.attempt();
        let consents = || self.consents();
        let options = SendOptions {
            timeout: self.timeout(),
            deadline: attempt.map_or(self.live.started, |attempt| attempt.started) + self.max_duration(),
            outlives_client: attempt.is_some(),
            is_read: self.decision.policy.settings.is_read(),
            is_later_round: self.operation.continues_at_server(),
            still_holds: &|now| self.still_holds(now),
            origin: Some(self.origin()),
            holder: Some(Holder {
                operation: self.operation,
                origin: self.origin(),
                attempt: attempt.map(|it| &it.token),
                consents: &consents,
                slot,
            }),
        };
        let sending = send::send(self.context, self.live.peer(&self.decision.authorized), cleared, options, record);
        let renewing = async {
            match attempt {
                Some(attempt) => Box::pin(attempt.renew_lease(self.store())).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            delivery = sending => delivery,
            never = renewing => match never {},
        }
    }

    pub(super) async fn record(&self, holds: &mut Holds, delivery: Delivery, progress: &Progress) -> Recorded {
        let quota = self.context.route.snapshot.config.store.result_quota();
        let reserved = holds.spending.amounts();
        if let (Delivery::Unknown(_), Some(attempt)) = (&delivery, holds.claim.as_ref().and_then(Claim::attempt))
            && self.may_run_again()
        {
            Box::pin(unknown_charge::note(self.store(), &attempt.token, &progress.payment)).await;
        }
        let recorded =
            holds.settle(self.store(), delivery, self.decision.idempotency.settings(), progress, quota).await;
        // What the call still holds will be given back.
        if holds.spending.is_empty() {
            self.context.gateway.metrics.policy.budgets_spent(&reserved);
        }
        recorded
    }

    /// Whether the decision is still the one that the gateway would make. A reload or a block can change that, and so
    /// can time: the caller's credential expires, or a condition reads `now`.
    pub(super) fn still_holds(&self, now: Instant) -> bool {
        if self.context.is_outdated_for(&self.operation.caller) {
            return false;
        }
        if now - self.live.started < RECHECK_AFTER {
            return true;
        }
        let caller = &self.operation.caller;
        let facts = Facts { now: self.live.now(), ..self.decision.facts(caller) };
        let confirmation = |permitted: &Permitted| permitted.confirmation().map(|(_, with)| with);
        let before = &self.decision.permitted;
        let decided_now = self.decision.policy.rules.decide(facts);
        caller.expires.is_none_or(|expires| expires > now_ms())
            && decided_now
                .is_ok_and(|now| confirmation(&now) <= confirmation(before) && now.needs_no_more_approvals_than(before))
    }

    pub(super) fn consents(&self) -> Consents {
        let approvals = self.decision.permitted.approvals().iter().map(|approval| approval.rule.id.clone());
        Consents { confirmation: self.decision.needs_confirmation(), approvals: approvals.collect() }
    }

    /// What the filter needs to know of the call.
    pub(super) fn origin(&self) -> Origin<'_> {
        let Decision { policy, arguments, tool, .. } = self.decision;
        let has_arguments = self.operation.method.takes_arguments();
        Origin { policy, arguments: has_arguments.then(|| arguments.members()), tool: tool.as_deref(), now: None }
    }

    pub(super) fn max_duration(&self) -> Duration {
        self.context.backend().settings().max_duration()
    }

    pub(super) fn timeout(&self) -> Duration {
        self.decision.policy.settings.timeout.unwrap_or(self.context.backend().settings().timeout())
    }

    fn store(&self) -> &StoreClient {
        &self.context.gateway.store
    }

    /// Whether `idempotency.verify` can let a retry send the write again.
    fn may_run_again(&self) -> bool {
        self.decision.policy.settings.verify().is_some_and(|verify| verify.not_run.is_some())
    }

    fn verification(&self, record: &AuditRecord) -> Option<Box<Verification<'_>>> {
        Verification::of(self.decision, self.live, self.operation, record)
    }

    fn claimant<'a>(&'a self, verification: Option<&'a Verification>) -> Claimant<'a> {
        let resumption = self.operation.resumption.as_ref();
        Claimant {
            store: self.store(),
            buffers: self.context.backend().upstream.buffers(),
            upstream: &self.context.backend().name,
            tool: &self.decision.authorized.target().name,
            caller: &self.operation.caller,
            answering: resumption.and_then(|resumption| resumption.continuation.record_owner.as_ref()),
            timeout: self.timeout().min(self.max_duration()),
            max_duration: self.max_duration(),
            interruptions: [self.context.client.cancellation(), &self.context.gateway.draining],
            held_attempts: Some(&**self.context.gateway),
            verifier: verification.map(|verification| verification as _),
        }
    }
}
