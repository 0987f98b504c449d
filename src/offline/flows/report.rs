//! The paths of each audience, as `toolgate flows` prints them and the console draws them.

use schemars::JsonSchema;
use serde::Serialize;

use super::audiences::{self, Profile};
use super::judge::{Judge, Judgement};
use super::targets::{self, Callable};
use crate::offline::decision::one_line;
use crate::offline::project::Project;
use crate::policy::{Effect, Label, Rule};

#[derive(Serialize, JsonSchema)]
pub(crate) struct FlowReport {
    pub audiences: Vec<AudienceFlows>,
    /// How many of all the audiences' paths are open.
    pub open: usize,
    /// Those of `untrusted`, `private` and `outbound` that nothing which is allowed has. While one is missing, there is no
    /// path to judge.
    pub missing: Vec<&'static str>,
    /// What some rule allows, and no label covers.
    pub unlabelled: Vec<FlowTarget>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct AudienceFlows {
    /// Such as `role support`, `anyone` or `every role`.
    pub audience: String,
    /// What they can call that has this label.
    pub untrusted: Vec<FlowTarget>,
    /// What they can call that has this label.
    pub private: Vec<FlowTarget>,
    /// It is empty unless they can also reach something untrusted and something private.
    pub outbound: Vec<Exit>,
}

#[derive(Serialize, JsonSchema)]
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

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FlowVerdict {
    /// The call is denied, or needs a person.
    Closed,
    /// That depends on arguments, lookups, the time, or claims of the caller.
    Conditional,
    /// Nothing stops it.
    Open,
}

/// With `roles`, the only audience is a caller who holds them all. The error names a role that no rule knows.
pub(crate) fn find_flows(project: &Project, roles: &[String]) -> Result<FlowReport, String> {
    let callables = targets::all(project);
    let profiles = if roles.is_empty() { audiences::all(project) } else { audiences::holding(project, roles)? };
    let audiences = Vec::from_iter(profiles.iter().map(|profile| flows_of(profile, &callables)));
    let exits = audiences.iter().flat_map(|audience| &audience.outbound);
    let is_given = |name: &str| callables.iter().flat_map(|callable| &callable.labels).any(|label| label.name == name);
    Ok(FlowReport {
        open: exits.filter(|exit| exit.verdict == FlowVerdict::Open).count(),
        missing: Label::STANDARD.into_iter().filter(|name| !is_given(name)).collect(),
        unlabelled: callables.iter().filter(|callable| callable.labels.is_empty()).map(FlowTarget::of).collect(),
        audiences,
    })
}

fn flows_of(profile: &Profile, callables: &[Callable]) -> AudienceFlows {
    let reachable = |label: &str| {
        let has_label = |callable: &&Callable| {
            let judge = Judge::new(callable, profile);
            judge.may_get(label) && judge.is_reachable()
        };
        Vec::from_iter(callables.iter().filter(has_label))
    };
    let untrusted = reachable(Label::UNTRUSTED);
    let private = reachable(Label::PRIVATE);
    let exit = |callable: &Callable| {
        let sources = [(Label::UNTRUSTED, &untrusted), (Label::PRIVATE, &private)];
        let from_others = sources.iter().filter(|(_, sources)| sources.iter().any(|source| !source.overlaps(callable)));
        Exit::new(callable, profile, from_others.map(|(label, _)| (*label).to_owned()).collect())
    };
    let has_both = !untrusted.is_empty() && !private.is_empty();
    AudienceFlows {
        audience: profile.name.clone(),
        outbound: if has_both { reachable(Label::OUTBOUND).into_iter().map(exit).collect() } else { Vec::new() },
        untrusted: untrusted.iter().copied().map(FlowTarget::of).collect(),
        private: private.iter().copied().map(FlowTarget::of).collect(),
    }
}

impl FlowReport {
    /// Whether no policy gives any of the three labels, so that the report shows nothing.
    pub(crate) fn is_unlabelled(&self) -> bool {
        self.missing.len() == Label::STANDARD.len()
    }
}

impl AudienceFlows {
    /// Why there is no path, for an audience without any.
    pub(crate) fn lack(&self) -> &'static str {
        match (self.untrusted.is_empty(), self.private.is_empty()) {
            (true, true) => "reaches nothing untrusted and nothing private",
            (true, false) => "reaches nothing untrusted",
            (false, true) => "reaches nothing private",
            (false, false) => "reaches nothing outbound",
        }
    }
}

impl FlowTarget {
    fn of(callable: &Callable) -> Self {
        Self { upstream: callable.upstream.to_owned(), kind: callable.kind.as_str(), name: callable.name.clone() }
    }
}

impl Exit {
    fn new(callable: &Callable, profile: &Profile, seen: Vec<String>) -> Self {
        let (verdict, rules) = match Judge::new(callable, profile).judge(&seen) {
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
