//! Turns what became of a call into the step that its front gets. Whatever a client is shown passes the filter here.

use tokio::time::Instant;

use super::confirm::Question;
use super::holds::Recorded;
use super::labelling;
use super::rounds::{self, Progress};
use super::stages::DecidedCall;
use crate::crypto::random;
use crate::gateway::held;
use crate::gateway::refusal::{Code, RequestError, messages};
use crate::gateway::request::{Asker, AuditRecord, Consent, InputRequest, ReplyKind, Step};
use crate::gateway::send::{Delivery, NotRun};
use crate::idempotency::{ClaimError, StoredAnswer};
use crate::json::RawObject;
use crate::policy::TargetKind;
use crate::store::AttemptToken;
use crate::upstream::{Failure, ServerReply};

pub(super) async fn from_delivery(
    call: &DecidedCall<'_>,
    recorded: Recorded,
    progress: Progress,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let record_owner = recorded.record_owner();
    let delivery = recorded.into_delivery();
    let is_unknown = matches!(delivery, Delivery::Unknown(_));
    let step = match delivery {
        Delivery::Answered(ServerReply::InputRequired(result)) => {
            with_servers_questions(call, result, record_owner, progress, Asker::Server, record)
        }
        delivery => from_final_delivery(call, delivery, record).await,
    };
    if !call.decision.policy.settings.is_read() {
        // A write that `idempotency.verify` has explained needs no person.
        let is_explained =
            matches!(&step, Err(RequestError::Refused(it)) if [Code::AlreadyDone, Code::InProgress].contains(&it.code));
        let metrics = &call.context.gateway.metrics;
        metrics.write_ended(
            call.context.backend().name.label(),
            record.tool_label(metrics),
            is_unknown && !is_explained,
        );
    }
    step
}

/// For a delivery after which the server expects no further round.
pub(super) async fn from_final_delivery(
    call: &DecidedCall<'_>,
    delivery: Delivery,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let is_read = call.decision.policy.settings.is_read();
    let delivery = match delivery {
        Delivery::Unknown(failure) if !is_read => {
            let refusal = match call.verify(record).await {
                Some(finding) => finding.with_failure(failure),
                None => messages::unanswered_write(failure, call.decision.idempotency.settings()),
            };
            return Err(refusal.into());
        }
        delivery => delivery,
    };
    let filter = call.context.filter(&call.operation.caller);
    let origin = call.origin();
    let mut unfinished = |reply, kind| Ok(Step::Done(filter.unfinished(reply, origin, &mut record.findings)?, kind));
    let (reply, kind) = match delivery {
        Delivery::Answered(ServerReply::Complete(reply)) if is_read => (reply, ReplyKind::Read),
        Delivery::Answered(ServerReply::Complete(reply)) => (reply, ReplyKind::Write),
        Delivery::Answered(ServerReply::MissingCapability(reply)) => return unfinished(reply, ReplyKind::Read),
        Delivery::Answered(ServerReply::UrlElicitation(reply)) => return unfinished(reply, ReplyKind::UrlElicitation),
        Delivery::Answered(ServerReply::InputRequired(_)) => return Err(Failure::unusable("it asks for input").into()),
        Delivery::ReplyDropped { cause, .. } if is_read => return Err(cause.into()),
        Delivery::ReplyDropped { is_error, cause } => return Err(messages::result_dropped(is_error, cause).into()),
        Delivery::Unknown(failure) | Delivery::NotRun(NotRun::Failed(failure)) => return Err(failure.into()),
        Delivery::Abandoned | Delivery::NotRun(NotRun::Cancelled) => return Err(RequestError::Cancelled),
        Delivery::NotRun(NotRun::Outdated) => return Ok(Step::Outdated),
    };
    let filtered = match call.decision.authorized.target().kind {
        TargetKind::Resource => filter.resource(reply, origin, &call.decision.permitted, &mut record.findings)?,
        TargetKind::Tool | TargetKind::Prompt => filter.result(reply, origin, &mut record.findings)?,
    };
    Ok(Step::Done(filtered, kind))
}

pub(super) async fn from_record(
    call: &DecidedCall<'_>,
    stored: StoredAnswer,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    // The call may have waited for the attempt that it replays.
    if !call.still_holds(Instant::now()) {
        return Ok(Step::Outdated);
    }
    let _ = Box::pin(labelling::store(call, record)).await?;
    match stored {
        StoredAnswer::Result { reply, first_ran, room } => {
            if let Some(room) = room {
                call.context.client.keep_until_sent(room.into());
            }
            let filter = call.context.filter(&call.operation.caller);
            Ok(Step::Done(filter.replay(reply, first_ran, call.origin(), &mut record.findings)?, ReplyKind::Replay))
        }
        StoredAnswer::Held { owner, result } => {
            with_held_questions(call, owner.as_str(), result, Asker::Record, record)
        }
        StoredAnswer::Question { reply, owner, claimed_at, progress } => {
            let upstream = &call.context.backend().upstream;
            // A client that cannot answer the question cannot continue the write that another request began.
            let result = upstream.stored_input_request(call.live.peer(&call.decision.authorized), reply);
            let result = result.ok_or(ClaimError::Duplicate)?;
            // A record of an earlier version has no progress. Its call paid when it claimed the record.
            let progress =
                progress.and_then(|stored| serde_json::from_value(stored).ok()).unwrap_or_else(|| Progress {
                    payment: rounds::payment_at(|| claimed_at, &call.decision.charges, call.max_duration()),
                    was_confirmed: false,
                    approval_use: None,
                    is_later_round: true,
                });
            with_servers_questions(call, result, Some(owner), progress, Asker::Record, record)
        }
    }
}

pub(super) fn with_question(call: &DecidedCall, question: Question, record: &mut AuditRecord) -> Step {
    if !call.still_holds(Instant::now()) {
        return Step::Outdated;
    }
    record.findings.rule = Some(question.rule);
    let result = call.context.filter(&call.operation.caller).own_questions(question.result, &mut record.findings);
    Step::NeedsInput(Box::new(InputRequest { result, continuation: question.continuation, asker: Asker::Gateway }))
}

/// `id` is that of the call that waits at its server for the answers.
pub(super) fn with_held_questions(
    call: &DecidedCall,
    id: &str,
    result: RawObject,
    asker: Asker,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let input = held::next_round(call.context, call.operation, call.origin(), id, result, &mut record.findings)?;
    Ok(Step::NeedsInput(Box::new(InputRequest { asker, ..input })))
}

fn with_servers_questions(
    call: &DecidedCall,
    result: RawObject,
    record_owner: Option<AttemptToken>,
    progress: Progress,
    asker: Asker,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let mut continuation = rounds::next_round(call.operation, progress.payment);
    continuation.server_state = result.get("requestState").filter(|state| !state.is_null());
    continuation.open_questions = rounds::question_keys(&result);
    continuation.record_owner = record_owner;
    continuation.approval_use = progress.approval_use;
    continuation.consent = progress.was_confirmed.then(|| Consent::Given(random::hex::<16>()));
    let result = call.context.filter(&call.operation.caller).questions(result, call.origin(), &mut record.findings)?;
    Ok(Step::NeedsInput(Box::new(InputRequest { result, continuation, asker })))
}
