//! Decides one recorded request under the current policy.

use super::audit_line::AuditLine;
use super::risks::{coercible_arguments, find_risk};
use crate::offline::decision::{Decider, OfflineCall, Scenario, Unknowns};
use crate::offline::project::Project;
use crate::policy::{MissingFact, Policy, TargetKind};
use crate::redact;
use crate::text::Pattern;

pub(super) enum ReplayResult {
    /// The text names the outcome and its rule.
    Allowed(String),
    /// The text names the outcome and its rule.
    Refused(String),
    /// The text says what the log would need for an answer.
    Uncertain(String),
}

pub(super) fn replay(project: &Project, policy: &Policy, line: &AuditLine, call: &OfflineCall) -> ReplayResult {
    if line.has_shortened_name() {
        return ReplayResult::Uncertain("the log shortens the name".to_owned());
    }
    if line.has_redacted_name() {
        return ReplayResult::Uncertain("the log redacts the name".to_owned());
    }
    let tool = policy.for_target(call.kind, &call.name);
    let unknowns = Unknowns { seen: call.given.seen.is_none(), ..line.unknowns(call.kind) };
    let Some(operations) = tool.settings.operations.as_ref().filter(|it| unknowns.arguments.contains(&it.argument))
    else {
        return replay_known(project, policy, line, call, unknowns);
    };
    let replay_as = |operation: &str| {
        let mut call = call.clone();
        call.arguments.edit().insert(operations.argument.clone(), operation.into());
        replay_known(project, policy, line, &call, unknowns.clone())
    };
    if let Some(operation) = line.operation.as_ref().filter(|operation| !operation.contains(redact::MASK)) {
        return replay_as(operation);
    }
    let may_be_open = |sample: &Pattern| {
        let rules = &policy.operation(&tool, sample.as_str()).rules;
        rules.iter().any(|rule| unknowns.affect_rule(rule, call.facts(None)))
            || rules.authorize(call.facts(None)).is_ok()
    };
    if operations.samples.iter().any(may_be_open) {
        return ReplayResult::Uncertain("the decision needs the operation".to_owned());
    }
    ReplayResult::Refused("FORBIDDEN, since no operation is allowed".to_owned())
}

/// For a call whose arguments say which operation it is, if its tool has any.
fn replay_known(
    project: &Project,
    policy: &Policy,
    line: &AuditLine,
    call: &OfflineCall,
    unknowns: Unknowns,
) -> ReplayResult {
    let mut decider = Decider::new(project, policy, call, unknowns);
    decider.may_be_replay = line.may_be_replay();
    if call.kind == TargetKind::Tool && !project.is_pinned(&call.upstream) && decider.policy.settings.coerce {
        // What becomes of these depends on the types in the server's schema.
        for name in coercible_arguments(call) {
            decider.unknowns.arguments.add(name);
        }
    }

    let best = decider.decide(Scenario::Best);
    // Defaults and coercion can make a rule need a lookup that it does not need for the arguments in the log.
    if best.missing_lookup.is_some() {
        return ReplayResult::Uncertain(best.hint.unwrap_or_default());
    }
    if !best.is_allowed() {
        return ReplayResult::Refused(best.to_string());
    }
    let worst = decider.decide(Scenario::Worst);
    if !worst.is_allowed() {
        return ReplayResult::Uncertain(why_cases_differ(&decider, call, worst.rule.as_deref()));
    }
    if let Some(risk) = find_risk(project, line, call, &decider) {
        return ReplayResult::Uncertain(format!("{best}, unless {risk}"));
    }
    // The best and the worst case drop conditions, which turns off the check for lookalike arguments. A prompt is
    // therefore decided again with the real rules.
    let decision = if call.kind == TargetKind::Prompt { decider.decide(Scenario::Placeholders) } else { worst };
    if decision.missing_lookup.is_some() {
        ReplayResult::Uncertain(decision.hint.unwrap_or_default())
    } else if decision.is_allowed() {
        ReplayResult::Allowed(decision.to_string())
    } else {
        ReplayResult::Refused(decision.to_string())
    }
}

/// `refusing` is the rule or the limit that refuses the request in the worst case.
fn why_cases_differ(decider: &Decider, call: &OfflineCall, refusing: Option<&str>) -> String {
    let unknowns = &decider.unknowns;
    let uncertain_rules = decider.uncertain_rules().map(|rule| &rule.id);
    let mut uncertain = uncertain_rules.chain(decider.uncertain_limits().map(|limit| &limit.id));
    let is_refusal_uncertain = uncertain.any(|id| refusing.is_none_or(|refusing| refusing == id));
    let deciding = decider.uncertain_rules().find(|rule| refusing.is_none_or(|refusing| refusing == rule.id));
    if let Some(rule) = deciding {
        match unknowns.needed_by(rule, call.facts(None).knowing(&call.given)) {
            Some(MissingFact::Lookup(name)) => {
                return format!("`{}` needs the lookup `{name}`, which no log has", rule.id);
            }
            Some(MissingFact::Seen) => return format!("`{}` needs labels that depend on what the log lacks", rule.id),
            None => {}
        }
    }
    let missing = match (unknowns.arguments.is_all(), unknowns.claims.is_all()) {
        _ if decider.may_be_replay && !is_refusal_uncertain => "to know whether a stored result would have answered",
        (true, true) => "the arguments or the claims",
        (true, false) => "the arguments",
        (false, true) => "the claims",
        (false, false) => "a value that is masked, redacted, secret or coerced by the server's schema",
    };
    match refusing.or(decider.uncertain_rules().next().map(|rule| rule.id.as_str())) {
        Some(id) => format!("`{id}` needs {missing}"),
        None => format!("the decision needs {missing}"),
    }
}
