//! The pure stages of a tool call. The live path and the policy workbench both decide with these.

use http::StatusCode;

use super::explain;
pub(crate) use super::explain::breach;
use super::refusal::{Code, Refusal};
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::json::Object;
use crate::limits::{Charge, Monitored};
use crate::policy::spec::Confirmation;
use crate::policy::{Facts, Permitted, Rule, Rules, TargetPolicy, Visibility};
use crate::schema::{CONFIRM, InputSchema, ToolSignature, ValidArguments};

pub(crate) type Verdict<T> = Result<T, Box<Refusal>>;

/// Says nothing of whether the tool exists.
pub(crate) fn authorize(rules: &Rules, facts: Facts) -> Verdict<()> {
    match rules.listing(facts) {
        Visibility::Listed => Ok(()),
        Visibility::StepUp(denial) | Visibility::Hidden(denial) => {
            Err(explain::denial(denial).status(StatusCode::FORBIDDEN))
        }
    }
}

/// The schema of a tool that is sound and, where there is a lock file, as it was reviewed.
pub(crate) fn available<'a>(tool: &'a Tool, lock: Option<&LockFile>) -> Verdict<&'a InputSchema> {
    if lock.is_some_and(|lock| !lock.admits(tool)) {
        return Err(unpinned());
    }
    tool.schema.as_ref().map_err(|_| Code::ToolUnavailable.because("The server's definition of this tool is unusable."))
}

pub(crate) fn unpinned() -> Box<Refusal> {
    Code::ToolUnavailable.because("This tool is new or has changed, and waits for a review.")
}

pub(crate) fn validate(
    signature: ToolSignature,
    arguments: Object,
    injected: Vec<(String, String)>,
) -> Verdict<ValidArguments> {
    signature.check(arguments, injected).map_err(explain::invalid)
}

pub(crate) fn permit(rules: &Rules, facts: Facts, monitored: &mut Monitored) -> Verdict<Permitted> {
    let permitted = rules.decide(facts).map_err(explain::denial)?;
    monitored.extend(rules.monitored(facts).map(|rule| rule.id.clone()));
    Ok(permitted)
}

pub(crate) fn charges<'a>(
    policy: &'a TargetPolicy,
    upstream: &str,
    facts: Facts,
    monitored: &mut Monitored,
) -> Verdict<Vec<Charge<'a>>> {
    Charge::all(&policy.budgets, upstream, facts, monitored).map_err(breach)
}

/// The confirmation that the call still lacks.
pub(crate) fn confirmation_due<'a>(
    permitted: &'a Permitted,
    checked: &ValidArguments,
) -> Option<(&'a Rule, Confirmation)> {
    permitted.confirmation().filter(|(_, with)| *with == Confirmation::User || !checked.confirmed)
}

pub(crate) fn unconfirmed(rule: &Rule, with: Confirmation) -> Box<Refusal> {
    let how = match with {
        Confirmation::Flag => {
            format!("Ask the person you work for, and only on a yes call again with {CONFIRM}: true.")
        }
        Confirmation::User => {
            "The gateway must ask the person itself, and this client cannot show its question.".into()
        }
    };
    let hint = rule.reason.as_ref().map_or(how.clone(), |reason| format!("{reason} {how}"));
    Code::ConfirmationRequired.because("This call needs a person's confirmation.").by(&rule.id).hint(hint)
}

pub(crate) fn declined(rule: &Rule) -> Box<Refusal> {
    Code::ConfirmationDeclined.because("The person did not confirm this call.").by(&rule.id)
}
