//! How each rule, limit and filter that covers a call comes out, and why.

use serde::Serialize;

use super::call::OfflineCall;
use super::outcome::{CANNOT_TELL, LookupResult, OfflineDecision};
use super::unknowns::Unknowns;
use crate::policy::{
    Audience, Effect, Evaluation, Expression, Facts, Label, Limit, MissingFact, Policy, ResultFilter, Rule,
    TargetPolicy,
};
use crate::text::period;

const READS_SECRET: &str = "it reads an injected secret, whose value is not known offline";

#[derive(Serialize)]
pub(crate) struct RuleExplanation {
    pub rule: String,
    pub kind: &'static str,
    pub takes_effect: bool,
    pub result: String,
    pub why: String,
    pub source: String,
}

#[derive(Serialize)]
pub(crate) struct LimitExplanation {
    pub limit: String,
    /// `rate limit` or `budget`.
    pub kind: &'static str,
    pub applies: bool,
    pub result: String,
    pub why: String,
    pub source: String,
}

#[derive(Serialize)]
pub(crate) struct FilterExplanation {
    pub filter: String,
    pub applies: bool,
    pub result: String,
    pub why: String,
    pub source: String,
}

#[derive(Serialize)]
pub(crate) struct LabelExplanation {
    pub label: String,
    pub applies: bool,
    pub result: &'static str,
    pub why: String,
    pub source: String,
}

pub(crate) fn explain_rules(policy: &Policy, call: &OfflineCall, decision: &OfflineDecision) -> Vec<RuleExplanation> {
    let policy = call.policy_in(policy);
    let mut fetched = call.given.clone();
    for failed in decision.lookups.iter().filter(|needed| needed.result == LookupResult::NoValue) {
        fetched.lookups.insert(0, (failed.lookup.clone(), None));
    }
    let facts = call.facts(decision.arguments.as_ref()).knowing(&fetched);
    let secrets = injected_secrets(&policy);
    let explain = |rule: &Rule| {
        if let Some(MissingFact::Lookup(name)) = rule.missing_fact(facts) {
            return RuleExplanation {
                rule: rule.id.clone(),
                kind: rule.effect.key(),
                takes_effect: false,
                result: with_mode(CANNOT_TELL, rule.monitor),
                why: format!("it reads the lookup `{name}`, whose value is not given"),
                source: rule.source.at().origin(),
            };
        }
        let mut evaluation = rule.evaluate(facts);
        let mut read = rule.when.iter().flat_map(|when| &when.lookups);
        if let Evaluation::Error(cause) = &mut evaluation
            && let Some(name) = read.find(|name| fetched.lookup(name).is_some_and(Option::is_none))
        {
            *cause = format!("the lookup `{name}` has no value");
        }
        let is_uncertain = secrets.affect_rule(rule, facts);
        RuleExplanation {
            rule: rule.id.clone(),
            kind: rule.effect.key(),
            takes_effect: rule.takes_effect(&evaluation),
            result: with_mode(if is_uncertain { CANNOT_TELL } else { rule_result(rule, &evaluation) }, rule.monitor),
            why: if is_uncertain { READS_SECRET.to_owned() } else { rule_reason(rule, &evaluation) },
            source: rule.source.at().origin(),
        }
    };
    policy.rules.iter().map(|rule| explain(rule)).collect()
}

pub(crate) fn explain_limits(policy: &Policy, call: &OfflineCall, decision: &OfflineDecision) -> Vec<LimitExplanation> {
    let policy = call.policy_in(policy);
    let facts = call.facts(decision.arguments.as_ref());
    let secrets = injected_secrets(&policy);
    let explain = |kind, limit: &Limit, sum: Option<&Expression>, allowance: String| {
        let applies = limit.applies(facts);
        let (result, why) = if secrets.affect_limit(limit, sum) {
            (CANNOT_TELL, READS_SECRET.to_owned())
        } else if applies {
            let across = limit.shared.as_ref().map(|shared| format!(", across {}", shared.upstreams.join(", ")));
            ("applies", format!("{allowance} per {}{}", period(limit.per), across.unwrap_or_default()))
        } else {
            ("no match", why_skipped(limit.when.as_ref(), limit.audience(), facts))
        };
        let result = with_mode(result, limit.monitor);
        LimitExplanation { limit: limit.id.clone(), kind, applies, result, why, source: limit.source.at().origin() }
    };
    let mut explanations = Vec::new();
    for rate in &policy.rate_limits {
        explanations.push(explain("rate limit", &rate.limit, None, format!("it counts 1 of {} calls", rate.calls)));
    }
    for budget in &policy.budgets {
        let allowance = match budget.amount(facts) {
            Ok(amount) => format!("it counts {amount} of {}", budget.max),
            Err(cause) => format!("`sum` cannot be evaluated ({cause}); the budget is {}", budget.max),
        };
        explanations.push(explain("budget", &budget.limit, Some(&budget.sum), allowance));
    }
    explanations
}

pub(crate) fn explain_filters(
    policy: &Policy,
    call: &OfflineCall,
    decision: &OfflineDecision,
) -> Vec<FilterExplanation> {
    let policy = call.policy_in(policy);
    let facts = call.facts(decision.arguments.as_ref());
    let explain = |filter: &ResultFilter| {
        let applies = filter.applies(facts);
        FilterExplanation {
            filter: filter.id.clone(),
            applies,
            result: with_mode(if applies { "applies" } else { "no match" }, filter.monitor),
            why: if applies {
                format!("it {filter}")
            } else {
                why_skipped(filter.when.as_ref(), &filter.audience, facts)
            },
            source: filter.source.at().origin(),
        }
    };
    policy.filters.iter().map(|filter| explain(filter)).collect()
}

pub(crate) fn explain_labels(policy: &Policy, call: &OfflineCall, decision: &OfflineDecision) -> Vec<LabelExplanation> {
    let facts = call.facts(decision.arguments.as_ref());
    let explain = |label: &Label| {
        let applies = label.applies(facts);
        let why = match label.when.as_ref().map(|when| (one_line(when), when.catches(facts))) {
            None => "it has no condition".to_owned(),
            Some((when, Ok(holds))) => format!("`{when}` is {holds}"),
            Some((_, Err(cause))) => format!("it cannot be evaluated ({cause}), and then applies"),
        };
        let result = if applies { "applies" } else { "no match" };
        LabelExplanation { label: label.name.clone(), applies, result, why, source: label.source.at().origin() }
    };
    call.policy_in(policy).labels.iter().map(|label| explain(label)).collect()
}

/// An expression's source without its line breaks and indentation.
pub(in crate::offline) fn one_line(expression: &Expression) -> String {
    expression.source.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn injected_secrets(policy: &TargetPolicy) -> Unknowns {
    let mut unknowns = Unknowns::default();
    for (name, template) in &policy.settings.inject {
        if template.secrets().next().is_some() {
            unknowns.arguments.add(name);
        }
    }
    unknowns
}

fn with_mode(result: &str, monitor: bool) -> String {
    if monitor { format!("{result} (monitor)") } else { result.to_owned() }
}

fn rule_result(rule: &Rule, evaluation: &Evaluation) -> &'static str {
    match (rule.effect, rule.takes_effect(evaluation)) {
        (Effect::Allow, true) => "allows",
        (Effect::Confirm(_), true) => "asks",
        (Effect::Approve, true) => "needs approval",
        (Effect::Deny | Effect::Require, true) => "refuses",
        (Effect::Require, false) if *evaluation == Evaluation::Holds => "holds",
        (_, false) => "no match",
    }
}

fn rule_reason(rule: &Rule, evaluation: &Evaluation) -> String {
    let why = match (evaluation, rule.when.as_ref().map(one_line)) {
        (Evaluation::NotInAudience(key), _) => {
            format!("it is for {}, and the caller's {key} do not fit", rule.audience)
        }
        (Evaluation::Error(cause), _) => format!("it cannot be evaluated ({cause}), which counts against the call"),
        (Evaluation::Holds, Some(when)) => format!("`{when}` is true"),
        (Evaluation::Fails, Some(when)) => format!("`{when}` is false"),
        (_, None) => format!("it is for {}", rule.audience),
    };
    match rule.approvers.as_ref().filter(|_| rule.takes_effect(evaluation)) {
        Some(approvers) => format!("{why}; {approvers} must approve"),
        None => why,
    }
}

/// For a limit or a filter that does not apply.
fn why_skipped(when: Option<&Expression>, audience: &Audience, facts: Facts) -> String {
    match when.filter(|when| when.catches(facts) == Ok(false)) {
        Some(when) => format!("`{}` is false", one_line(when)),
        None => format!("it is for {audience}"),
    }
}
