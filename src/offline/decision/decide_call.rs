//! The decision for `explain` and `test`, which know everything about a call but the values of secrets.

use super::call::OfflineCall;
use super::decider::{Decider, Scenario};
use super::outcome::{CANNOT_TELL, OfflineDecision, PossibleOutcome};
use super::unknowns::Unknowns;
use crate::gateway::Code;
use crate::offline::project::Project;
use crate::policy::{Policy, TargetKind};

/// Decides one call, assuming that it has an idempotency key and that no rate limit has been reached.
pub(crate) fn decide_call(project: &Project, policy: &Policy, call: &OfflineCall) -> OfflineDecision {
    let arguments = Decider::new(project, policy, call, Unknowns::default()).complete_arguments();
    let call = OfflineCall { arguments, ..call.clone() };
    let decider = Decider::new(project, policy, &call, Unknowns::default());
    let mut decision = decider.decide(Scenario::Placeholders);
    // How a call of a tool with operations is refused also depends on the server's schema.
    if decider.policy.rules.authorize(call.facts(None)).is_ok() || decider.policy.settings.operations.is_some() {
        decision.assumptions = assumptions(project, &call, &decider, &decision);
    }

    let rules = decider.uncertain_rules().map(|rule| &rule.id);
    let secret_reader = rules.chain(decider.uncertain_limits().map(|limit| &limit.id)).next();
    // Conditions see the secrets only once the arguments are valid.
    let Some(secret_reader) =
        secret_reader.filter(|_| decision.arguments.is_some() && decision.missing_lookup.is_none())
    else {
        return decision;
    };
    let mut possible = Vec::new();
    for found in [decider.decide(Scenario::Best), decision.clone(), decider.decide(Scenario::Worst)] {
        let found = PossibleOutcome { outcome: found.outcome, rule: found.rule };
        if !possible.contains(&found) {
            possible.push(found);
        }
    }
    if possible.iter().all(|found| found.outcome == decision.outcome) {
        if possible.len() > 1 {
            decision
                .assumptions
                .push(format!("the secret that `{secret_reader}` reads does not let another rule decide"));
            decision.possible = possible;
        }
        return decision;
    }
    let mut outcomes = Vec::from_iter(possible.iter().map(|found| found.outcome));
    outcomes.dedup();
    let hint = format!("`{secret_reader}` reads an injected secret, so the outcome may be {}", outcomes.join(" or "));
    decision.assumptions.push(format!("the secret that `{secret_reader}` reads leads to the expected outcome"));
    OfflineDecision { outcome: CANNOT_TELL, rule: None, message: None, hint: Some(hint), possible, ..decision }
}

/// For a call by a caller who may use the target.
fn assumptions(project: &Project, call: &OfflineCall, decider: &Decider, decision: &OfflineDecision) -> Vec<String> {
    let mut assumptions = Vec::new();
    let upstream = &call.upstream;
    for name in project.per_caller_secrets(upstream) {
        assumptions.push(format!("the caller has the secret `{name}`"));
    }
    if project.config.upstreams[upstream].login.is_some() {
        assumptions.push(format!("an account is connected to `{upstream}` for the caller"));
    }
    if call.kind != TargetKind::Tool {
        return assumptions;
    }
    if !project.is_pinned(upstream) {
        assumptions.push(format!("`{upstream}`, which has no lock file, has the tool and accepts its arguments"));
    } else if decider.pinned_tool().is_none() && decision.outcome == Code::ToolUnavailable.as_str() {
        assumptions.push(format!("`{upstream}` lists the tool `{}`, which its lock file lacks", call.name));
    }
    if decision.arguments.is_some() {
        for name in decider.unknowns.arguments.names() {
            assumptions.push(format!("the secret injected as `{name}` exists and fits the schema"));
        }
    }
    assumptions
}
