//! The paths of one audience.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::audiences::Profile;
use super::judge::{Judge, Judgement};
use super::targets::Callable;
use crate::offline::decision::one_line;
use crate::policy::{Effect, Label, Rule};

#[derive(Serialize, JsonSchema)]
pub(crate) struct AudienceFlows {
    /// Such as `role support`, `anyone`, `every role` or `role support + subject alice`.
    pub audience: String,
    /// What they can call that has this label.
    pub untrusted: Vec<FlowTarget>,
    /// What they can call that has this label.
    pub private: Vec<FlowTarget>,
    /// It is empty unless they can also reach something untrusted and something private.
    pub outbound: Vec<Exit>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub(crate) struct FlowTarget {
    pub upstream: String,
    /// `tool`, `prompt` or `resource`.
    pub kind: &'static str,
    /// A name, a URI or a pattern. An operation is written as TOOL#OPERATION.
    pub name: String,
}

/// A way for data to leave.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Exit {
    #[serde(flatten)]
    pub target: FlowTarget,
    pub verdict: FlowVerdict,
    /// The labels with which it is judged. One that only the target itself supplies is not among them.
    pub seen: Vec<String>,
    /// The ids of the rules that close it, or on whose conditions it depends.
    pub rules: Vec<String>,
    pub why: String,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FlowVerdict {
    /// The call is denied, or needs a person.
    Closed,
    /// That depends on arguments, lookups, the time, claims of the caller, or further labels.
    Conditional,
    /// Nothing stops it.
    Open,
}

/// What the profile's callers can call that may get the label.
pub(super) fn reachable<'a>(profile: &Profile, callables: &'a [Callable], label: &str) -> Vec<&'a Callable<'a>> {
    let has_label = |callable: &&Callable| {
        let judge = Judge::new(callable, profile);
        judge.may_get(label) && judge.is_reachable()
    };
    callables.iter().filter(has_label).collect()
}

pub(super) fn flows_of(profile: &Profile, callables: &[Callable]) -> AudienceFlows {
    let untrusted = reachable(profile, callables, Label::UNTRUSTED);
    let private = reachable(profile, callables, Label::PRIVATE);
    let has_both = !untrusted.is_empty() && !private.is_empty();
    let outbound = if has_both { reachable(profile, callables, Label::OUTBOUND) } else { Vec::new() };
    let further = if outbound.is_empty() { Vec::new() } else { further_labels(profile, callables) };
    let exit = |callable: &Callable| {
        let sources = [(Label::UNTRUSTED, &untrusted), (Label::PRIVATE, &private)];
        let from_others = sources.iter().filter(|(_, sources)| sources.iter().any(|source| !source.overlaps(callable)));
        Exit::new(callable, profile, from_others.map(|(label, _)| (*label).to_owned()).collect(), &further)
    };
    AudienceFlows {
        audience: profile.name.clone(),
        outbound: outbound.into_iter().map(exit).collect(),
        untrusted: untrusted.iter().copied().map(FlowTarget::of).collect(),
        private: private.iter().copied().map(FlowTarget::of).collect(),
    }
}

/// The labels besides `untrusted` and `private` that the profile's callers can come to have.
fn further_labels<'a>(profile: &Profile, callables: &'a [Callable]) -> Vec<&'a str> {
    let names = BTreeSet::from_iter(callables.iter().flat_map(|callable| &callable.labels).map(|it| it.name.as_str()));
    let others = names.into_iter().filter(|name| ![Label::UNTRUSTED, Label::PRIVATE].contains(name));
    others.filter(|name| !reachable(profile, callables, name).is_empty()).collect()
}

impl AudienceFlows {
    /// Why there is no path, for an audience without any.
    pub(crate) fn why_no_path(&self) -> &'static str {
        match (self.untrusted.is_empty(), self.private.is_empty()) {
            (true, true) => "reaches nothing untrusted and nothing private",
            (true, false) => "reaches nothing untrusted",
            (false, true) => "reaches nothing private",
            (false, false) => "reaches nothing outbound",
        }
    }
}

impl FlowTarget {
    pub(super) fn of(callable: &Callable) -> Self {
        Self { upstream: callable.upstream.to_owned(), kind: callable.kind.as_str(), name: callable.name.clone() }
    }
}

impl Exit {
    /// `further` are the other labels that the caller can come to have.
    fn new(callable: &Callable, profile: &Profile, seen: Vec<String>, further: &[&str]) -> Self {
        let judge = Judge::new(callable, profile);
        let (verdict, rules) = match judge.judge(&seen) {
            Judgement::Closed(rules) if !judge.stays_closed(&seen, further) => (FlowVerdict::Conditional, rules),
            Judgement::Closed(rules) => (FlowVerdict::Closed, rules),
            Judgement::Conditional(rules) => (FlowVerdict::Conditional, rules),
            Judgement::Open => (FlowVerdict::Open, Vec::new()),
        };
        let mut reasons = Vec::from_iter(rules.iter().map(|rule| describe(rule, verdict)));
        if verdict == FlowVerdict::Open {
            reasons.push("nothing stops it".to_owned());
        }
        let own = [Label::UNTRUSTED, Label::PRIVATE].into_iter().filter(|label| !seen.iter().any(|it| it == label));
        for label in own.filter(|_| verdict != FlowVerdict::Closed) {
            reasons.push(format!(
                "`{label}` comes only from this {}, so its first call has not seen it",
                callable.kind.as_str()
            ));
        }
        let rules = rules.iter().map(|rule| rule.id.clone()).collect();
        Self { target: FlowTarget::of(callable), verdict, seen, rules, why: reasons.join("; ") }
    }
}

fn describe(rule: &Rule, verdict: FlowVerdict) -> String {
    let id = &rule.id;
    let when = rule.when.as_ref().map(one_line).unwrap_or_default();
    let action = match rule.effect {
        Effect::Allow if verdict == FlowVerdict::Closed => return format!("`{id}` does not allow it"),
        Effect::Allow => return format!("`{id}` allows it only if `{when}`"),
        Effect::Require if verdict == FlowVerdict::Conditional => return format!("`{id}` denies it unless `{when}`"),
        Effect::Deny | Effect::Require => "denies it",
        Effect::Confirm(_) => "asks the person",
        Effect::Approve => "asks for an approval",
    };
    if verdict == FlowVerdict::Closed { format!("`{id}` {action}") } else { format!("`{id}` {action} if `{when}`") }
}
