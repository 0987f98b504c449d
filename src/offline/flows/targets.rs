//! Everything that a policy lets someone call, with the rules and labels that bear on it.
//!
//! Without a lock file, and for prompts and resources, a pattern stands for the names that nothing narrower describes. An
//! allow then counts if it grants any of those names, and another rule only if it stops them all.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::offline::project::Project;
use crate::policy::{Effect, Label, Policy, Rule, TargetKind, TargetPolicy, Targets, ToolName};
use crate::text::Pattern;

pub(super) struct Callable<'a> {
    pub upstream: &'a str,
    pub kind: TargetKind,
    /// A name, a URI or a pattern. An operation is written as TOOL#OPERATION.
    pub name: String,
    /// What conditions read as `tool`. It is `None` for a pattern.
    pub exact_name: Option<Arc<str>>,
    /// Only enforced rules are listed, since a monitor closes nothing.
    pub rules: Vec<Arc<Rule>>,
    pub labels: Vec<Arc<Label>>,
}

pub(super) fn all(project: &Project) -> Vec<Callable<'_>> {
    let mut all = Vec::new();
    for (upstream, policy) in &project.policies.by_upstream {
        for kind in TargetKind::ALL {
            if kind == TargetKind::Tool && project.is_pinned(upstream) {
                let tools = project.tool_policies(upstream, policy);
                all.extend(tools.iter().map(|tool| Callable::named(upstream, policy, tool)));
            } else {
                all.extend(unlisted(project, upstream, policy, kind));
            }
        }
    }
    all.retain(|callable| callable.rules.iter().any(|rule| rule.effect == Effect::Allow));
    all
}

/// The names and patterns of one kind that the allows and the labels write.
fn unlisted<'a>(project: &Project, upstream: &'a str, policy: &Policy, kind: TargetKind) -> Vec<Callable<'a>> {
    let of_allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow).map(|rule| &rule.targets);
    let targets = of_allows.chain(policy.labels.iter().map(|label| &label.targets));
    let mut names = BTreeSet::new();
    let mut patterns = BTreeSet::new();
    for written in targets.flat_map(|targets| &targets.of_kind(kind).listed).map(Pattern::as_str) {
        let name = read_name(policy, kind, written).tool;
        if name.contains('*') {
            patterns.insert(written)
        } else {
            names.insert(name)
        };
    }
    let policies = names.into_iter().flat_map(|name| match kind {
        TargetKind::Tool => project.policies_of_tool(upstream, policy, name),
        TargetKind::Prompt | TargetKind::Resource => vec![policy.for_target(kind, name)],
    });
    let exact = policies.map(|target| Callable::named(upstream, policy, &target));
    exact.chain(patterns.into_iter().map(|pattern| Callable::pattern(upstream, policy, kind, pattern))).collect()
}

fn read_name<'a>(policy: &Policy, kind: TargetKind, written: &'a str) -> ToolName<'a> {
    if kind == TargetKind::Tool { policy.read_tool_name(written) } else { ToolName::whole(written) }
}

impl<'a> Callable<'a> {
    fn named(upstream: &'a str, whole: &Policy, policy: &TargetPolicy) -> Self {
        let target = policy.target();
        // A tool whose schema does not list its operations has the policy's patterns in their place.
        if target.operation.as_ref().is_some_and(|operation| operation.contains('*')) {
            let operations = Self::pattern(upstream, whole, target.kind, &target.full_name().to_string());
            return Self { exact_name: Some(target.name.clone()), ..operations };
        }
        Self {
            upstream,
            kind: target.kind,
            name: target.full_name().to_string(),
            exact_name: Some(target.name.clone()),
            rules: policy.rules.iter().filter(|rule| !rule.monitor).cloned().collect(),
            labels: policy.labels.clone(),
        }
    }

    fn pattern(upstream: &'a str, policy: &Policy, kind: TargetKind, written: &str) -> Self {
        let (name, pattern) = (read_name(policy, kind, written), Pattern::new(written));
        // Only a `*` matches the `*` in a pattern's text, so a pattern that matches the text is at least as wide.
        let grants_some = |targets: &Targets| {
            let names = targets.of_kind(kind);
            // A narrower pattern is judged by itself.
            let only_overlaps = |listed: &Pattern| {
                let listed = read_name(policy, kind, listed.as_str());
                let overlap = |one, other| Pattern::new(one).overlaps(&Pattern::new(other));
                overlap(listed.tool, name.tool)
                    && overlap(listed.operation.unwrap_or("*"), name.operation.unwrap_or("*"))
                    && !listed.is_matched_by(&pattern)
            };
            names.listed.iter().any(|listed| name.is_matched_by(listed) || only_overlaps(listed))
                && !names.except.iter().any(|except| name.is_matched_by(except))
        };
        let stops_all = |targets: &Targets| match kind {
            TargetKind::Tool if policy.has_operations() => targets.tools.contains_all_tools(name),
            _ => targets.of_kind(kind).contains_all(&pattern),
        };
        let bears_on_it = |rule: &&Arc<Rule>| match rule.effect {
            _ if rule.monitor => false,
            Effect::Allow => grants_some(&rule.targets),
            _ => stops_all(&rule.targets),
        };
        let labels = policy.labels.iter().filter(|label| label.targets.of_kind(kind).contains_tool(name));
        Self {
            upstream,
            kind,
            name: written.to_owned(),
            exact_name: None,
            rules: policy.rules.iter().filter(bears_on_it).cloned().collect(),
            labels: labels.cloned().collect(),
        }
    }

    /// Whether one call could be a call of both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        (self.upstream, self.kind) == (other.upstream, other.kind)
            && Pattern::new(&self.name).overlaps(&Pattern::new(&other.name))
    }
}
