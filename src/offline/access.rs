//! The table of who may call what. It may list a call that a condition goes on to refuse, but omits none that succeeds.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::decision::one_line;
use super::project::Project;
use crate::caller::Caller;
use crate::policy::spec::{Confirmation, ToolEffect};
use crate::policy::{Effect, Evaluation, Facts, Policy, Rule, TargetKind, Visibility};
use crate::text::Pattern;

/// A tool, a prompt or a resource, or a pattern for several, with the enforced rules that concern it.
struct Entry<'a> {
    kind: TargetKind,
    name: &'a str,
    /// `None` for a single target.
    pattern: Option<Pattern>,
    rules: Vec<&'a Rule>,
}

/// A row for each allow of each entry, and one for an entry that nobody may call. With a `caller`, only the rows that
/// concern that caller.
pub(crate) fn access_rows(project: &Project, upstream: &str, policy: &Policy, caller: Option<&Caller>) -> Vec<Value> {
    let mut rows = Vec::new();
    for mut entry in entries(project, upstream, policy) {
        if let Some(caller) = caller {
            entry.rules.retain(|rule| may_concern(rule, Facts::new(caller, entry.kind, entry.name)));
            if entry.is_hidden_from(caller, policy) {
                continue;
            }
        }
        let effect = match (entry.kind, policy.for_target(entry.kind, entry.name).settings.effect) {
            (TargetKind::Prompt | TargetKind::Resource, _) => entry.kind.as_str(),
            (TargetKind::Tool, Some(ToolEffect::Read)) => "read",
            (TargetKind::Tool, Some(ToolEffect::Write)) => "write",
            (TargetKind::Tool, None) => "unset",
        };
        let row = |allow: Option<&Rule>| {
            json!({
                "upstream": upstream, "kind": entry.kind.as_str(), "name": entry.name, "effect": effect,
                "rule": allow.map(|rule| &rule.id),
                "who": allow.map_or("nobody".to_owned(), |rule| rule.audience.to_string()),
                "conditions": allow.map(|allow| entry.conditions(allow)).unwrap_or_default(),
            })
        };
        let granting: Vec<_> = entry.allows().filter(|allow| !entry.is_always_denied(allow)).collect();
        if granting.is_empty() {
            rows.push(row(None));
        }
        rows.extend(granting.into_iter().map(|allow| row(Some(allow))));
    }
    rows
}

/// The lock file's tools, and otherwise whatever the allows list.
fn entries<'a>(project: &'a Project, upstream: &str, policy: &'a Policy) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    for kind in TargetKind::ALL {
        let is_pinned = kind == TargetKind::Tool && project.is_pinned(upstream);
        let mut names = if kind == TargetKind::Tool { project.tool_names(upstream, policy) } else { BTreeSet::new() };
        if !is_pinned {
            let allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow);
            names.extend(allows.flat_map(|rule| &rule.targets.of_kind(kind).listed).map(Pattern::as_str));
        }
        for name in names {
            let pattern = Some(Pattern::new(name)).filter(|pattern| !is_pinned && !pattern.is_exact());
            let covering = policy.rules_for(kind, name);
            let concerns = |rule: &&Rule| match &pattern {
                Some(pattern) => concerns_pattern(rule, kind, pattern),
                None => covering.iter().any(|covering| covering.id == rule.id),
            };
            let enforced = policy.rules.iter().map(|rule| &**rule).filter(|rule| !rule.monitor);
            let rules = enforced.filter(concerns).collect();
            entries.push(Entry { kind, name, pattern, rules });
        }
    }
    entries
}

/// An allow concerns a pattern if it lists that one or a wider one. Any other rule needs only to overlap with it.
fn concerns_pattern(rule: &Rule, kind: TargetKind, pattern: &Pattern) -> bool {
    let names = rule.targets.of_kind(kind);
    // Only a `*` matches the `*` in a pattern's text, so a pattern that matches the text is at least as wide.
    if rule.effect == Effect::Allow {
        return names.contains(pattern.as_str());
    }
    names.listed.iter().any(|listed| listed.overlaps(pattern))
        && !names.except.iter().any(|except| except.matches(pattern.as_str()))
}

/// A caller who lacks only scopes can still get them.
fn may_concern(rule: &Rule, facts: Facts) -> bool {
    !matches!(rule.evaluate(facts), Evaluation::NotInAudience(key) if key != "scopes")
}

impl<'a> Entry<'a> {
    fn allows(&self) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().copied().filter(|rule| rule.effect == Effect::Allow)
    }

    fn is_wholly_covered_by(&self, rule: &Rule) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| rule.targets.of_kind(self.kind).contains_all(pattern))
    }

    fn is_always_denied(&self, allow: &Rule) -> bool {
        self.rules.iter().any(|deny| deny.always_overrides(allow) && self.is_wholly_covered_by(deny))
    }

    /// Whether no call by this caller could be allowed.
    fn is_hidden_from(&self, caller: &Caller, policy: &Policy) -> bool {
        let facts = Facts::new(caller, self.kind, self.name);
        if self.pattern.is_none() {
            return matches!(policy.rules_for(self.kind, self.name).visibility(facts), Visibility::Hidden(_));
        }
        // A pattern's text is not a name, so a condition on `tool` cannot be evaluated with it.
        let may_grant = |allow: &Rule| match allow.evaluate(facts) {
            Evaluation::Holds => true,
            Evaluation::NotInAudience(_) => allow.step_up,
            Evaluation::Fails | Evaluation::Error(_) => !allow.depends_only_on_caller(),
        };
        let refuses_all = |rule: &&Rule| {
            rule.is_restriction()
                && rule.depends_only_on_caller()
                && self.is_wholly_covered_by(rule)
                && rule.applies(facts)
        };
        !self.allows().any(may_grant) || self.rules.iter().any(refuses_all)
    }

    /// A clause for each thing that narrows what `allow` grants.
    fn conditions(&self, allow: &Rule) -> Vec<String> {
        let mut clauses = Vec::from_iter(allow.when.as_ref().map(|when| format!("only if {}", one_line(when))));
        if let Some(pattern) = &self.pattern {
            let exceptions = allow.targets.of_kind(self.kind).except.iter().filter(|except| except.overlaps(pattern));
            clauses.extend(exceptions.map(|except| format!("not on {except}")));
        }
        for rule in &self.rules {
            let mut clause = match rule.effect {
                Effect::Allow => continue,
                Effect::Require => "only",
                Effect::Deny => "not",
                // Only a tool has a place for the flag.
                Effect::Confirm(Confirmation::Flag) if self.kind == TargetKind::Tool => "with the confirm flag",
                Effect::Confirm(_) => "with a person's yes",
            }
            .to_owned();
            if let Some(when) = &rule.when {
                clause += &format!(" if {}", one_line(when));
            }
            if !rule.audience.includes(&allow.audience) {
                clause += &format!(" for {}", rule.audience);
            }
            if !self.is_wholly_covered_by(rule) {
                clause += &self.describe_part(rule);
            }
            clauses.push(clause);
        }
        clauses
    }

    /// The part of this entry's pattern that `rule` covers.
    fn describe_part(&self, rule: &Rule) -> String {
        let overlapping = |patterns: &[Pattern]| {
            let found = patterns.iter().filter(|other| self.pattern.as_ref().is_some_and(|own| own.overlaps(other)));
            found.map(Pattern::as_str).collect::<Vec<_>>().join(", ")
        };
        let names = rule.targets.of_kind(self.kind);
        let listed = overlapping(&names.listed);
        let except = overlapping(&names.except);
        if except.is_empty() { format!(" on {listed}") } else { format!(" on {listed} except {except}") }
    }
}
