//! The one path that every call takes, with a key or without.

use super::approve::{self, ApproveResult};
use super::confirm::ConfirmResult;
use super::decide::decide;
use super::holds::Holds;
use super::live::LiveEnvironment;
use super::rounds::Progress;
use super::stages::DecidedCall;
use super::{answer, held_round, labelling, live_facts, login, quota, rounds, url_elicitation};
use crate::clearance::CallProofs;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{AuditRecord, Operation, ReplyKind, RequestContext, Step};
use crate::idempotency::ClaimResult;

pub(in crate::gateway) async fn call(
    context: RequestContext<'_>,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    if context.route.snapshot.config.audit.arguments && operation.method.takes_arguments() {
        record.arguments = Some(operation.params.arguments.clone());
    }
    if login::was_asked(operation) {
        return Box::pin(login::wait(context, operation)).await;
    }
    if url_elicitation::was_asked(operation) {
        Box::pin(url_elicitation::start_afresh(&context.gateway.store, operation)).await?;
    }
    let mut holds = Holds::default();
    let step = pipeline(context, operation, record, &mut holds).await;
    // Whatever the call still holds here, it took for a request that did not run.
    if let Some(approval) = holds.approval.take() {
        Box::pin(approval.give_back(context.gateway)).await;
    }
    holds.give_back(&context.gateway.store).await;
    match step {
        Err(error) if context.backend().login.is_some() => {
            Box::pin(login::ask(context, operation, error, record)).await
        }
        Ok(Step::Done(error, ReplyKind::UrlElicitation)) if context.client.sessions().is_none() => {
            Ok(url_elicitation::ask(context, operation, &error, record))
        }
        step => step,
    }
}

/// Each check returns a proof, and [`CallProofs`] needs them all. Leaving a check out does not compile.
async fn pipeline(
    context: RequestContext<'_>,
    operation: &mut Operation,
    record: &mut AuditRecord,
    holds: &mut Holds,
) -> Result<Step, RequestError> {
    let live = LiveEnvironment::new(context, operation.caller.clone());
    rounds::carry_over_rate_counts(&context.gateway.store, operation).await;
    // Resolve, authorize, rate limit, validate, conditions.
    let mut decision = decide(&live, operation, live.now(), &mut record.findings).await?;
    decision.charges.redact_labels(|| context.route.snapshot.secrets.redactor(Some(&operation.caller)));
    let room = quota::check(context, &operation.caller, &mut decision).await;
    let call = DecidedCall { context, operation, decision: &decision, live: &live };
    record.name_write_record(decision.idempotency.record_id());
    if let Some(id) = call.operation.held_call() {
        return Box::pin(held_round::resume(&call, id, record)).await;
    }
    let arguments = decision.encode_arguments();

    let takeover = match call.look_for_replay(arguments.is_err() || room.is_err(), record).await? {
        ClaimResult::Answered(stored) => return answer::from_record(&call, stored, record).await,
        ClaimResult::Proceed(takeover) => takeover,
    };
    let arguments = arguments?;
    // A write that has begun may go on to its next round.
    if !takeover.as_ref().is_some_and(|takeover| takeover.continues) {
        room?;
    }
    let verdict = live_facts::consult(&live, operation, &mut decision, record).await;
    let call = DecidedCall { context, operation, decision: &decision, live: &live };
    // A copy of this call may have run while the lookups were made, and have changed what they show.
    if verdict.is_err()
        && takeover.is_none()
        && let ClaimResult::Answered(stored) = call.look_for_replay(true, record).await?
    {
        return answer::from_record(&call, stored, record).await;
    }
    let consulted = verdict?;
    let confirmed = match call.confirm(takeover.as_ref(), &mut holds.consent).await? {
        ConfirmResult::Ask(question) => return Ok(answer::with_question(&call, *question, record)),
        ConfirmResult::Confirmed(confirmed) => confirmed,
    };
    record.confirmed = confirmed.by_person();
    let approval = match approve::ask(&call, takeover.as_ref(), record).await? {
        ApproveResult::Answered(stored) => return answer::from_record(&call, stored, record).await,
        ApproveResult::Changed => return Ok(Step::Outdated),
        ApproveResult::Proceed(approval) => approval,
    };
    let claim = match call.claim(takeover, record).await? {
        ClaimResult::Answered(stored) => return answer::from_record(&call, stored, record).await,
        ClaimResult::Proceed(claim) => holds.claim.insert(claim),
    };
    let _running = call.admit_write(claim)?;
    let (within_budget, payment) = call.reserve_budget(claim, &mut holds.spending, &mut record.findings).await?;
    let labelled = labelling::store(&call, record).await?;
    let Some(approved) = approve::use_up(&call, approval, claim, &mut holds.approval, record).await? else {
        return Ok(Step::Outdated);
    };

    let (authorized, within_rates, permitted) = (&decision.authorized, &decision.within_rates, &decision.permitted);
    let proofs = CallProofs {
        authorized,
        within_rates,
        arguments,
        permitted,
        consulted,
        confirmed: &confirmed,
        claim,
        within_budget,
        labelled,
        approved,
    };
    let delivery = call.send(call.clear(proofs), claim, &holds.held, record).await;
    let progress = Progress {
        payment,
        was_confirmed: confirmed.by_person(),
        approval_use: holds.approval.as_ref().map(|approval| approval.token().to_owned()),
        is_later_round: operation.continues_at_server(),
    };
    let recorded = call.record(holds, delivery, &progress).await;
    answer::from_delivery(&call, recorded, progress, record).await
}
