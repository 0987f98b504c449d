//! Gets the approvals that the policy asks for.
//!
//! It takes two steps. [`ask`] waits until an approval is there, and holds nothing meanwhile. [`use_up`] takes that
//! approval just before the send, when the call has its key and its budget. A retry that finds an approval used by its
//! own key can therefore be sure that the write's record has been claimed.

use std::time::Duration;

use tokio::time::Instant;

use super::approval_subject::{call_key, draft};
use super::stages::DecidedCall;
use crate::clearance::Approved;
use crate::clock::{Backoff, now_ms};
use crate::gateway::approvals::{
    ApprovalRequest, ApprovalState, Approvals, AskError, CallKey, Needs, Standing, UsedApproval,
};
use crate::gateway::refusal::{Code, Refusal, RequestError, messages};
use crate::gateway::request::AuditRecord;
use crate::idempotency::{Claim, ClaimResult, StoredAnswer, Takeover};
use crate::policy::Rule;
use crate::store::{AttemptToken, StoreError};
use crate::telemetry::ApprovalAudit;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How often a waiting call looks for the decision, which any replica may have taken.
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_millis(500);

#[must_use]
pub(super) enum ApproveResult {
    /// `None` if the call needs no approval.
    Proceed(Option<Available>),
    /// Another attempt under the same key has used the approval.
    Answered(StoredAnswer),
    /// The request changed while the call waited, so the call must be decided again.
    Changed,
}

/// An approval that was there for the call when it looked.
pub(super) struct Available {
    key: CallKey,
    /// The attempt whose record the call takes over.
    earlier_attempt: Option<AttemptToken>,
}

/// A `takeover` says that the call goes on with a write that has been sent before.
pub(super) async fn ask(
    call: &DecidedCall<'_>,
    takeover: Option<&Takeover>,
    record: &mut AuditRecord,
) -> Result<ApproveResult, RequestError> {
    if !call.decision.needs_approval() {
        return Ok(ApproveResult::Proceed(None));
    }
    // Boxed, to keep this rare case out of the size of every call's future.
    Box::pin(find_or_request(call, takeover, record)).await
}

async fn find_or_request(
    call: &DecidedCall<'_>,
    takeover: Option<&Takeover>,
    record: &mut AuditRecord,
) -> Result<ApproveResult, RequestError> {
    let earlier_attempt = takeover.map(|takeover| takeover.owner.clone());
    let approvals = Approvals::of(call.context.gateway);
    approvals.require_shared_key().await.map_err(|_| messages::store_unavailable())?;
    let key = call_key(call);
    let needs = needs(call, &key, earlier_attempt.as_ref());
    let found = approvals.look_up(needs).await.map_err(refuse_for_store)?;
    let pending = match found.standing {
        Some(Standing::Approved) => return Ok(ApproveResult::Proceed(Some(Available { key, earlier_attempt }))),
        Some(Standing::Denied(request)) => return Err(refuse(call, &request, record).into()),
        Some(Standing::Pending(request)) => Some(request),
        None => None,
    };
    // That attempt may have claimed the record since this call looked for a replay.
    if found.is_used_by_record
        && takeover.is_none_or(|takeover| !takeover.is_verified)
        && let ClaimResult::Answered(stored) = call.look_for_replay(true, record).await?
    {
        return Ok(ApproveResult::Answered(stored));
    }
    // Nobody is asked about a call that a budget would then refuse.
    call.check_budget_room(takeover).await?;
    let draft = draft(call)?;
    let request = match pending {
        Some(request) => request,
        None => match approvals.open(needs, &draft).await.map_err(refuse_to_ask)? {
            Standing::Pending(request) => request,
            Standing::Approved | Standing::Denied(_) => return Ok(ApproveResult::Changed),
        },
    };
    approvals.publish(&request, &draft).await.map_err(refuse_to_ask)?;
    drop(draft);
    record.findings.approval = Some(request.audit_fields());

    let started = Instant::now();
    let waited = hold(call, *request).await;
    record.time_with_person += started.elapsed();
    match waited? {
        Some(request) if request.state != ApprovalState::Approved && request.state != ApprovalState::Used => {
            Err(refuse(call, &request, record).into())
        }
        _ => Ok(ApproveResult::Changed),
    }
}

/// `None` if the approval has gone since [`ask`]: another call was quicker, or it was revoked.
pub(super) async fn use_up(
    call: &DecidedCall<'_>,
    available: Option<Available>,
    claim: &Claim,
    held: &mut Option<UsedApproval>,
    record: &mut AuditRecord,
) -> Result<Option<Approved>, RequestError> {
    let permitted = &call.decision.permitted;
    let Some(Available { key, earlier_attempt }) = available else {
        return Ok(Approved::check(permitted, |_| false).ok());
    };
    let approvals = Approvals::of(call.context.gateway);
    let attempt = claim.attempt().map(|attempt| &attempt.token);
    let used = Box::pin(approvals.use_up(needs(call, &key, earlier_attempt.as_ref()), attempt, held)).await;
    let Some(request) = used.map_err(refuse_for_store)? else { return Ok(None) };
    let approved_by = request.approved_by(permitted.approvals());
    record.findings.approval = Some(ApprovalAudit { approved_by, ..request.audit_fields() });
    Ok(Approved::check(permitted, |rule| request.satisfies(rule)).ok())
}

/// Waits for a decision until `approvals.hold` is over, and returns the request as it is then. `None` if it is gone, or
/// the gateway has revoked it.
async fn hold(call: &DecidedCall<'_>, mut request: ApprovalRequest) -> Result<Option<ApprovalRequest>, RequestError> {
    let gateway = call.context.gateway;
    let since = *call.operation.held_since.get_or_init(Instant::now);
    let deadline = since + call.context.route.snapshot.config.approvals.hold();
    let mut backoff = Backoff::new(FIRST_POLL, LONGEST_POLL);
    while request.state == ApprovalState::Pending && Instant::now() < deadline {
        tokio::select! {
            () = tokio::time::sleep_until(deadline.min(Instant::now() + backoff.next_delay())) => {}
            () = gateway.draining.cancelled() => break,
            () = call.context.client.cancellation().cancelled() => return Err(RequestError::Cancelled),
        }
        match Approvals::of(gateway).request(&request.id).await {
            Ok(Some(found)) if found.void_because.is_none() => request = found,
            // The call's next try opens a new request.
            Ok(None) if request.expires_at <= now_ms() => break,
            Ok(_) => return Ok(None),
            // The request is stored, and the outage may end before the hold does.
            Err(_) => {}
        }
    }
    Ok(Some(request))
}

fn needs<'a>(call: &DecidedCall<'a>, key: &'a CallKey, earlier_attempt: Option<&'a AttemptToken>) -> Needs<'a> {
    let record = call.decision.idempotency.record_id().map(|id| id.as_str());
    let carried = call.operation.resumption.as_ref().and_then(|it| it.continuation.approval_use.as_deref());
    // A keyed write whose record is gone starts afresh, whatever it carries.
    let earlier = if record.is_some() { earlier_attempt.map(AttemptToken::as_str) } else { carried };
    let owner = call.operation.caller.owner.as_deref();
    Needs { call: key, rules: call.decision.permitted.approvals(), owner, record, earlier }
}

/// For a request that is pending, denied or revoked.
fn refuse(call: &DecidedCall, request: &ApprovalRequest, record: &mut AuditRecord) -> Box<Refusal> {
    record.findings.approval = Some(request.audit_fields());
    let rules = call.decision.permitted.approvals();
    let unsatisfied = rules.iter().find(|rule| !request.satisfies(rule)).or(rules.first());
    let rule: &Rule = unsatisfied.map_or(call.decision.permitted.rule(), |it| &it.rule);
    let url = Approvals::of(call.context.gateway).url(&request.id);
    let mut refusal = match request.state {
        ApprovalState::Denied => messages::approval_denied(rule, request.closing_note()),
        ApprovalState::Revoked => messages::approval_revoked(rule, request.closing_note()),
        _ => messages::approval_pending(rule, Some(&url)).with_retry_after(RETRY_AFTER),
    };
    refusal.approval_id = Some(request.id.clone());
    refusal.url = Some(url);
    refusal
}

fn refuse_to_ask(error: AskError) -> Box<Refusal> {
    match error {
        AskError::CallerHasTooMany => Code::QuotaExceeded
            .because(error.to_string())
            .with_hint(Some("There is room again when one of them is decided, is revoked or expires.")),
        AskError::Full => Code::Overloaded.because(error.to_string()).with_retry_after(RETRY_AFTER),
        AskError::Store(error) => refuse_for_store(error),
    }
}

fn refuse_for_store(error: StoreError) -> Box<Refusal> {
    messages::store_error(&error)
}
