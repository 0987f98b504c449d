//! Turns each stage's error into a refusal that a model can act on. No address, cause or secret gets into a message:
//! those go to the log.

use super::code::Code;
use super::error::Refusal;
use crate::clearance::Unconfirmed;
use crate::clock::rfc3339;
use crate::idempotency::ClaimError;
use crate::json::schema::violation::Violation;
use crate::labels::{LabelError, MAX_LISTS_PER_CALLER};
use crate::limits::{Breach, Cause};
use crate::policy::spec::OnUnknown;
use crate::policy::{Denial, KeySettings, Rule};
use crate::schema::{CONFIRM, Unsendable};
use crate::store::StoreError;
use crate::text::{duration_in_words, quoted};
use crate::upstream::{Failure, FailureKind};

pub(crate) const NOT_ALLOWED: &str = "The policy does not allow this.";

/// The operator's note is for the audit log, and the caller is not shown it.
pub(crate) fn blocked() -> Box<Refusal> {
    Code::Forbidden.because("An operator has blocked this caller.").with_rule("(blocked)")
}

pub(crate) fn block_list_unread() -> Box<Refusal> {
    Code::StoreUnavailable.because("The gateway has not been able to read its list of blocked callers yet.")
}

pub(crate) fn denial(denial: Denial) -> Box<Refusal> {
    let mut refusal = Code::Forbidden.because(NOT_ALLOWED);
    if let Some(rule) = denial.rule {
        refusal = refusal.with_rule(&rule.id).with_hint(rule.reason.as_ref());
    }
    if let Some(fault) = denial.sql_fault {
        let reason = refusal.hint.take().map(|reason| format!("{reason} ")).unwrap_or_default();
        refusal.hint = Some(format!("{reason}The SQL is refused: {fault}."));
    }
    if !denial.scopes.is_empty() {
        refusal.hint = Some(format!("It needs these scopes: {}.", denial.scopes.join(" ")));
        refusal.scopes = denial.scopes;
    }
    refusal
}

/// For a name that a rule allows, and that the server does not have.
pub(crate) fn unknown_tool(name: &str) -> Box<Refusal> {
    let refusal = Code::ValidationError.because(format!("The server has no tool {}.", quoted(name)));
    refusal.with_hint(Some("Use a name from the list of tools."))
}

pub(crate) fn unpinned_tool() -> Box<Refusal> {
    Code::ToolUnavailable.because("This tool is new or has changed, and waits for a review.")
}

pub(crate) fn all_contents_withheld() -> Box<Refusal> {
    Code::Forbidden.because("The policy allows none of the contents that the server returned for this resource.")
}

pub(crate) fn unusable_tool() -> Box<Refusal> {
    Code::ToolUnavailable.because("The server's definition of this tool is unusable.")
}

pub(crate) fn violations(violations: Vec<Violation>) -> Box<Refusal> {
    let sentence = |found: &Violation| match found.place() {
        place if place.is_empty() => format!("The object of arguments {}.", found.message),
        place => format!("{place} {}.", found.message),
    };
    let sentences: Vec<_> = violations.iter().map(sentence).collect();
    let mut refusal = Code::ValidationError.because("The arguments do not match the schema.");
    refusal.hint = Some(sentences.join(" "));
    refusal.violations = violations;
    refusal
}

pub(crate) fn unsendable(unsendable: Unsendable) -> Box<Refusal> {
    match unsendable {
        Unsendable::UnsafeOmissions(omissions) => violations(omissions),
        Unsendable::InexactNumber(violation) => {
            let mut refusal = violations(vec![violation]);
            refusal.message = "A number in the arguments is too precise.".to_owned();
            refusal
        }
    }
}

pub(crate) fn unfit_injection(found: &Violation) -> Box<Refusal> {
    tracing::warn!(argument = found.path, cause = found.message, "an injected argument does not fit");
    Code::Forbidden.because("A value that the gateway fills in for this caller does not fit the tool.")
}

pub(crate) fn unconfirmed(unconfirmed: Unconfirmed) -> Box<Refusal> {
    let required = |rule: &Rule, how: &str| {
        let hint = rule.reason.as_ref().map_or(how.to_owned(), |reason| format!("{reason} {how}"));
        let refusal = Code::ConfirmationRequired.because("This call needs a person's confirmation.");
        refusal.with_rule(&rule.id).with_hint(Some(hint))
    };
    match unconfirmed {
        Unconfirmed::FlagMissing(rule) => {
            required(rule, &format!("Ask the person you work for, and only on a yes call again with {CONFIRM}: true."))
        }
        Unconfirmed::NotAsked(rule) => {
            required(rule, "The gateway must ask the person itself, and this client cannot show its question.")
        }
        Unconfirmed::Declined(rule) => declined(Some(&rule.id)),
    }
}

/// `rule` is the id of the rule that asked.
pub(crate) fn declined(rule: Option<&str>) -> Box<Refusal> {
    let mut refusal = Code::ConfirmationDeclined.because("The person did not confirm this call.");
    refusal.rule = rule.map(str::to_owned);
    refusal
}

pub(crate) fn breach(Breach { limit, cause }: Breach) -> Box<Refusal> {
    let refusal = match cause {
        Cause::Rate { retry_after } => Code::RateLimited.because("Too many calls.").with_retry_after(retry_after),
        Cause::Budget { left, amount } => {
            let per = duration_in_words(limit.per);
            let message = format!("The call needs {amount} of a budget that has {left} left within {per}.");
            Code::BudgetExceeded.because(message)
        }
        Cause::EvalError(cause) => {
            tracing::debug!(limit = limit.id, cause, "a limit cannot be evaluated");
            Code::Forbidden.because("A limit that applies to this call cannot be evaluated for it.")
        }
        Cause::TooManyCounters => {
            let refusal = Code::Overloaded.because("A rate limit on this call has no more counters for this caller.");
            return refusal.with_rule(&limit.id);
        }
        Cause::Store(error) => return store_error(&error).with_rule(&limit.id),
    };
    refusal.with_rule(&limit.id).with_hint(limit.reason.as_ref())
}

pub(crate) fn claim_error(error: ClaimError) -> Box<Refusal> {
    let refuse = |code: Code, message: &str, hint: &str| code.because(message).with_hint(Some(hint));
    match error {
        ClaimError::InProgress => {
            refuse(Code::InProgress, "The same call is still running.", "Send it again unchanged to get its result.")
        }
        ClaimError::Duplicate => refuse(
            Code::DuplicateRequest,
            "Another request for the same action has been made, and this one was not run.",
            "Find out what became of the first before anything is repeated.",
        ),
        ClaimError::MadeByClient(record) => refuse(
            Code::DuplicateRequest,
            "A request for the same action has been made through the same client, and this one was not run.",
            &format!("Have a person look at the record {record} before anything is repeated."),
        ),
        ClaimError::Conflict { at } => refuse(
            Code::IdempotencyConflict,
            &format!("This idempotency key was used with other arguments, in a call that ran at {}.", rfc3339(at)),
            "Use a new idempotency key if this is a new action, or the first arguments to get its result.",
        ),
        ClaimError::AlreadyDone { at } => {
            Code::AlreadyDone.because(format!("This call ran at {} and its result was not kept.", rfc3339(at)))
        }
        ClaimError::Unknown { at, can_be_verified } => {
            outcome_unknown(&format!("This call was first made at {}", rfc3339(at)), can_be_verified)
        }
        ClaimError::VerifiedDone { at } => refuse(
            Code::AlreadyDone,
            &format!(
                "This call ran at {}. Its result was lost, but a check shows that the action succeeded.",
                rfc3339(at)
            ),
            "Treat it as done, and do not repeat it.",
        ),
        ClaimError::NotRunSoFar(wait) => refuse(
            Code::InProgress,
            "This call got no answer. A check shows no effect so far, but one could still appear.",
            "Send it again unchanged after retryAfterMs. It runs then, unless it has taken effect.",
        )
        .with_retry_after(wait),
        ClaimError::NoRoom => refuse(
            Code::Overloaded,
            "This call has been made before, and there is no room for its result just now.",
            "Send it again unchanged to get its result.",
        ),
        ClaimError::Store(error) => store_error(&error),
    }
}

/// For a request that may be repeated: it has no effect, it was not run, or its upstream deduplicates.
pub(crate) fn upstream_failure(failure: Failure) -> Box<Refusal> {
    let refusal = match failure.kind {
        FailureKind::NoConnection
        | FailureKind::Unreachable
        | FailureKind::SessionLost
        | FailureKind::CredentialUnavailable => Code::UpstreamUnavailable.because("The server cannot be reached."),
        FailureKind::HandshakeFailed => Code::UpstreamUnavailable.because("The handshake with the server failed."),
        FailureKind::OutOfResources => {
            Code::UpstreamUnavailable.because("The gateway cannot open another connection or process just now.")
        }
        FailureKind::Busy => Code::Overloaded.because("The server takes few calls at once, and too many are waiting."),
        FailureKind::Timeout => Code::UpstreamTimeout.because("The server did not answer in time."),
        FailureKind::CircuitOpen(wait) => Code::CircuitOpen
            .because("The server keeps failing, so the gateway is not sending it calls for a while.")
            .with_retry_after(wait),
        FailureKind::RateLimited(wait) => {
            let refusal = Code::RateLimited.because("The server asks for fewer calls.");
            let wait = wait.unwrap_or(refusal.retry_after);
            refusal.with_retry_after(wait)
        }
        FailureKind::Overloaded => {
            Code::Overloaded.because("This upstream has reached its limit of processes, or of memory for answers.")
        }
        FailureKind::ServerError => Code::UpstreamError.because("The server failed."),
        FailureKind::Unusable => Code::UpstreamError.because("The server's answer cannot be used."),
        FailureKind::Rejected | FailureKind::HeadersRefused => {
            Code::UpstreamError.because("The server rejected the gateway's request.")
        }
        FailureKind::GenerationMismatch => {
            Code::UpstreamError.because("The server and this client share no protocol revision.")
        }
        FailureKind::NoCommonRevision => {
            Code::UpstreamError.because("The server speaks no revision of MCP that the gateway does.")
        }
        FailureKind::LoginRequired => {
            Code::LoginRequired.because(format!("The server needs a login: {}.", failure.cause))
        }
        FailureKind::StoreUnavailable => store_unavailable(),
        FailureKind::NoCredential => {
            Code::Forbidden.because("The gateway has no credential for this caller at the server.")
        }
    };
    refusal.with_failure(failure)
}

/// For a write that was sent and may have run. A retry is advised only if the upstream deduplicates by itself.
/// `settings` is `None` for a call without a key.
pub(crate) fn unanswered_write(failure: Failure, settings: Option<&KeySettings>) -> Box<Refusal> {
    if settings.is_none_or(|settings| settings.on_unknown != OnUnknown::Retry) {
        let can_be_verified = settings.is_some_and(|settings| settings.verify.is_some());
        outcome_unknown("The call was sent but got no usable answer", can_be_verified).with_failure(failure)
    } else if failure.kind == FailureKind::Timeout {
        upstream_failure(failure)
    } else {
        Code::UpstreamUnavailable.because("The server gave no usable answer.").with_failure(failure)
    }
}

/// For a write that has run, and whose reply was too large or found no room.
pub(crate) fn result_dropped(is_error: bool, cause: Failure) -> Box<Refusal> {
    let ending = if is_error { "reported an error" } else { "succeeded" };
    let refusal =
        Code::AlreadyDone.because(format!("This call ran and {ending}, but the gateway had no room for its result."));
    refusal.with_hint(Some("Do not repeat it to get the result.")).with_failure(cause)
}

/// For a keyed write that has timed out, and that the gateway goes on waiting for.
pub(crate) fn still_running() -> Box<Refusal> {
    let refusal = Code::UpstreamTimeout.because("The server has not answered yet.");
    refusal.with_hint(Some("It may still be running. Send it again unchanged to get its result."))
}

pub(crate) fn store_error(error: &StoreError) -> Box<Refusal> {
    tracing::debug!(%error, "the store failed a call");
    store_unavailable()
}

pub(crate) fn store_unavailable() -> Box<Refusal> {
    Code::StoreUnavailable.because("The gateway cannot keep its records just now, so this request was not sent.")
}

/// `url` is the request's page. It is in the hint too, because many clients show only text.
pub(crate) fn approval_pending(rule: &Rule, url: Option<&str>) -> Box<Refusal> {
    let how = url.map(|url| format!("An approver can decide at {url} . Send the same call again to go on."));
    let hint = Vec::from_iter(rule.reason.iter().cloned().chain(how)).join(" ");
    let refusal = Code::ApprovalPending.because("This call waits for another person's approval, and has not run.");
    refusal.with_rule(&rule.id).with_hint(Some(hint).filter(|hint| !hint.is_empty()))
}

pub(crate) fn approval_denied(rule: &Rule, note: Option<&str>) -> Box<Refusal> {
    Code::ApprovalDenied.because("An approver has denied this call.").with_rule(&rule.id).with_hint(note)
}

pub(crate) fn approval_revoked(rule: &Rule, note: Option<&str>) -> Box<Refusal> {
    Code::ApprovalDenied.because("The request to approve this call was revoked.").with_rule(&rule.id).with_hint(note)
}

pub(crate) fn quota_exceeded() -> Box<Refusal> {
    let refusal =
        Code::QuotaExceeded.because("This caller's records fill its share of the store, so this call was not sent.");
    refusal.with_hint(Some("There is room again when older records expire, or when an operator raises the quota."))
}

pub(crate) fn label_error(error: LabelError) -> Box<Refusal> {
    match error {
        LabelError::Store(error) => store_error(&error),
        LabelError::TooManyLists => Code::QuotaExceeded
            .because(format!("This caller has {MAX_LISTS_PER_CALLER} lists of labels, so this call was not sent."))
            .with_hint(Some("There is room again when older lists expire.")),
    }
}

fn outcome_unknown(what_happened: &str, can_be_verified: bool) -> Box<Refusal> {
    let hint = if can_be_verified {
        "Do not repeat it with a new key or other arguments. If you send it again unchanged, the gateway checks again. If it \
         stays unknown, have a person check, and give them the requestId."
    } else {
        "Do not repeat it. Have a person check, and give them the requestId."
    };
    Code::OutcomeUnknown
        .because(format!("{what_happened}, and whether it took effect is not known."))
        .with_hint(Some(hint))
}
