//! Puts what each stage objects to into words that a model can act on. No address, cause or secret
//! gets into them: those go to the log.

use super::refusal::{Code, Refusal};
use crate::clock::rfc3339;
use crate::idempotency::Obstacle;
use crate::json::schema::violation::Violation;
use crate::limits::{Breach, Cause};
use crate::policy::Denial;
use crate::schema::InvalidArguments;
use crate::store::StoreError;
use crate::upstream::{Failure, FailureKind};

pub(crate) fn denial(denial: Denial) -> Box<Refusal> {
    let mut refusal = Code::Forbidden.because("The policy does not allow this.");
    if let Some(rule) = denial.rule {
        refusal = refusal.by(&rule.id).hint(rule.reason.clone());
    }
    if !denial.scopes.is_empty() {
        refusal = refusal.hint(format!("It needs these scopes: {}.", denial.scopes.join(" ")));
        refusal.scopes = denial.scopes;
    }
    refusal
}

pub(crate) fn violations(violations: Vec<Violation>) -> Box<Refusal> {
    let sentences: Vec<_> = violations.iter().map(|found| format!("{} {}.", found.place(), found.message)).collect();
    let mut refusal = Code::ValidationError.because("The arguments do not match the schema.").hint(sentences.join(" "));
    refusal.violations = violations;
    refusal
}

pub(crate) fn invalid(invalid: InvalidArguments) -> Box<Refusal> {
    match invalid {
        InvalidArguments::Arguments(found) => violations(found),
        InvalidArguments::Injected(found) => {
            tracing::warn!(argument = found.path, cause = found.message, "an injected argument does not fit");
            Code::Forbidden.because("A value that the gateway fills in for this caller does not fit the tool.")
        }
    }
}

pub(crate) fn breach(Breach { limit, cause }: Breach) -> Box<Refusal> {
    let per = humantime::format_duration(limit.per);
    let refusal = match cause {
        Cause::Rate { retry_after } => Code::RateLimited.because("Too many calls.").after(retry_after),
        Cause::Budget { left, amount } => Code::BudgetExceeded
            .because(format!("The call needs {amount} of a budget that has {left} left within {per}.")),
        Cause::EvalError(cause) => {
            tracing::debug!(limit = limit.id, cause, "a limit cannot be evaluated");
            Code::Forbidden.because("A limit that applies to this call cannot be worked out for it.")
        }
        Cause::TooManyCounters => return overloaded().by(&limit.id),
        Cause::Store(error) => return store(&error).by(&limit.id),
    };
    refusal.by(&limit.id).hint(limit.reason.clone())
}

pub(crate) fn obstacle(obstacle: Obstacle) -> Box<Refusal> {
    match obstacle {
        Obstacle::InProgress => Code::InProgress
            .because("The same call is still running.")
            .hint("Send it again unchanged to get its result.".to_owned()),
        Obstacle::Duplicate => Code::DuplicateRequest
            .because("Another request for the same action has been made, and this one was not run.")
            .hint("Find out what became of the first before anything is repeated.".to_owned()),
        Obstacle::Conflict { at } => Code::IdempotencyConflict
            .because(format!(
                "This idempotency key was used with other arguments, in a call that ran at {}.",
                rfc3339(at)
            ))
            .hint(
                "Use a new idempotency key if this is a new action, or the first arguments to get its result."
                    .to_owned(),
            ),
        Obstacle::AlreadyDone { at } => {
            Code::AlreadyDone.because(format!("This call ran at {} and its result was not kept.", rfc3339(at)))
        }
        Obstacle::Unknown { at } => unknown(&format!("This call was first made at {}", rfc3339(at))),
        Obstacle::Store(error) => store(&error),
    }
}

pub(crate) fn unknown(what: &str) -> Box<Refusal> {
    Code::OutcomeUnknown
        .because(format!("{what}, and whether it took effect is not known."))
        .hint("Do not repeat it. Have a person check, and give them the requestId.".to_owned())
}

/// For a request that may be repeated: it has no effect, it was not run, or it is deduplicated.
pub(crate) fn failure(failure: &Failure) -> Box<Refusal> {
    match failure.kind {
        FailureKind::Unreachable | FailureKind::SessionLost | FailureKind::CredentialUnavailable => {
            Code::UpstreamUnavailable.because("The server cannot be reached.")
        }
        FailureKind::Timeout => Code::UpstreamTimeout.because("The server did not answer in time."),
        FailureKind::CircuitOpen(wait) => {
            Code::CircuitOpen.because("The server keeps failing and is given a rest.").after(wait)
        }
        FailureKind::RateLimited(wait) => {
            let refusal = Code::RateLimited.because("The server asks for fewer calls.");
            let wait = wait.unwrap_or(refusal.retry_after);
            refusal.after(wait)
        }
        FailureKind::Overloaded => overloaded(),
        FailureKind::Faulty => Code::UpstreamError.because("The server failed."),
        FailureKind::Unusable => Code::UpstreamError.because("The server's answer cannot be used."),
        FailureKind::Rejected => Code::UpstreamError.because("The server turned the gateway's request away."),
        FailureKind::GenerationMismatch => {
            Code::UpstreamError.because("The server and this client share no protocol revision.")
        }
        FailureKind::NoCredential => {
            Code::Forbidden.because("The gateway has no credential for this caller at the server.")
        }
    }
}

pub(crate) fn store(error: &StoreError) -> Box<Refusal> {
    tracing::debug!(%error, "the store failed a call");
    Code::StoreUnavailable.because("The gateway cannot keep its records just now, so this request was not sent.")
}

pub(crate) fn overloaded() -> Box<Refusal> {
    Code::Overloaded.because("The gateway has too much to do.")
}
