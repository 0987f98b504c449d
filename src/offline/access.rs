//! The table of who may call what. It may list a call that a condition goes on to refuse, but omits none that succeeds.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::decision::one_line;
use super::project::Project;
use crate::caller::Caller;
use crate::config::endpoint::MergedEndpoint;
use crate::policy::spec::{Confirmation, ToolEffect};
use crate::policy::{
    Audience, Effect, Evaluation, Expression, Facts, Policy, ResultFilter, Rule, TargetKind, TargetPolicy, Targets,
    ToolName,
};
use crate::text::Pattern;

/// A tool, an operation, a prompt or a resource, or a pattern for several, with the enforced rules and filters
/// that concern it.
struct Entry<'a> {
    kind: TargetKind,
    policy: Arc<TargetPolicy>,
    /// `None` for a single target, and for any operations of a single tool.
    pattern: Option<Pattern>,
    /// The entry is a pattern of tools, in a policy in which some tool has operations.
    may_have_operations: bool,
    rules: Vec<&'a Rule>,
    filters: Vec<&'a ResultFilter>,
}

/// A row for each allow of each entry, and one for an entry that nobody may call. With a `caller`, only the rows that
/// concern that caller.
pub(crate) fn access_rows(project: &Project, upstream: &str, policy: &Policy, caller: Option<&Caller>) -> Vec<Value> {
    let mut rows = Vec::new();
    for mut entry in entries(project, upstream, policy) {
        if let Some(caller) = caller {
            entry.rules.retain(|rule| may_concern(rule, Facts::new(caller, entry.kind, &entry.policy.target().name)));
            entry.filters.retain(|filter| filter.may_apply(Facts::new(caller, entry.kind, "")));
            if entry.is_hidden_from(caller) {
                continue;
            }
        }
        let effect = match (entry.kind, entry.policy.settings.effect) {
            (TargetKind::Prompt | TargetKind::Resource, _) => entry.kind.as_str(),
            (TargetKind::Tool, Some(ToolEffect::Read)) => "read",
            (TargetKind::Tool, Some(ToolEffect::Write)) => "write",
            (TargetKind::Tool, None) => "unset",
        };
        let row = |allow: Option<&Rule>| {
            json!({
                "upstream": upstream, "kind": entry.kind.as_str(), "name": entry.name().to_string(), "effect": effect,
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

/// The rows of an endpoint's upstreams. Each also has the `listed_name` that clients see there.
pub(crate) fn endpoint_access_rows(
    project: &Project,
    endpoint: &MergedEndpoint,
    caller: Option<&Caller>,
) -> Result<Vec<Value>, String> {
    let mut rows = Vec::new();
    for upstream in &endpoint.upstreams {
        let policy = project.policy(upstream)?;
        for mut row in access_rows(project, upstream, policy, caller) {
            let name = row["name"].as_str().unwrap_or_default();
            let listed_name = if row["kind"] == TargetKind::Tool.as_str() {
                let ToolName { tool, operation } = policy.read_tool_name(name);
                ToolName { tool: &endpoint.listed_name(upstream, tool), operation }.to_string()
            } else if row["kind"] == TargetKind::Prompt.as_str() {
                endpoint.listed_name(upstream, name)
            } else {
                name.to_owned()
            };
            row["listed_name"] = listed_name.into();
            rows.push(row);
        }
    }
    Ok(rows)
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
            let read = if kind == TargetKind::Tool && !is_pinned {
                policy.read_tool_name(name)
            } else {
                ToolName::whole(name)
            };
            let is_pattern = !is_pinned && read.tool.contains('*');
            let policies = match (kind, is_pattern, read.operation) {
                // The tool is among the names too, and brings all its operations.
                (TargetKind::Tool, false, Some(_)) => Vec::new(),
                (TargetKind::Tool, false, None) => project.policies_of_tool(upstream, policy, name),
                (_, _, Some(operation)) => vec![policy.operation(&policy.tool(read.tool), operation)],
                (_, _, None) => vec![policy.for_target(kind, name)],
            };
            let pattern = is_pattern.then(|| Pattern::new(name));
            entries.extend(policies.into_iter().map(|own| Entry::new(policy, own, pattern.clone())));
        }
    }
    entries
}

/// An allow concerns a pattern if it lists that one or a wider one. Any other rule needs only to overlap with it.
fn concerns_pattern(rule: &Rule, kind: TargetKind, pattern: ToolName) -> bool {
    // Only a `*` matches the `*` in a pattern's text, so a pattern that matches the text is at least as wide.
    if rule.effect == Effect::Allow {
        return rule.targets.of_kind(kind).contains_tool(pattern);
    }
    overlaps(&rule.targets, kind, pattern)
}

fn overlaps(targets: &Targets, kind: TargetKind, pattern: ToolName) -> bool {
    let names = targets.of_kind(kind);
    let texts = [pattern.to_string(), pattern.tool.to_owned()].map(|text| Pattern::new(&text));
    names.listed.iter().any(|listed| texts.iter().any(|text| listed.overlaps(text)))
        && !names.except.iter().any(|except| pattern.is_matched_by(except))
}

/// A caller who lacks only scopes can still get them.
fn may_concern(rule: &Rule, facts: Facts) -> bool {
    !matches!(rule.evaluate(facts), Evaluation::NotInAudience(key) if key != "scopes")
}

impl<'a> Entry<'a> {
    /// `own` is the part of `policy` that the entry's name or the text of its pattern selects.
    fn new(policy: &'a Policy, own: Arc<TargetPolicy>, pattern: Option<Pattern>) -> Self {
        let kind = own.target().kind;
        let concerns = |rule: &&Rule| match &pattern {
            Some(_) => concerns_pattern(rule, kind, own.target().full_name()),
            None => own.rules.iter().any(|covering| covering.id == rule.id),
        };
        let enforced = policy.rules.iter().map(|rule| &**rule).filter(|rule| !rule.monitor);
        let rules = enforced.filter(concerns).collect();
        let filters_it = |filter: &&ResultFilter| match &pattern {
            Some(_) => overlaps(&filter.targets, kind, own.target().full_name()),
            None => own.filters.iter().any(|covering| covering.id == filter.id),
        };
        let enforced = policy.filters.iter().map(|filter| &**filter).filter(|filter| !filter.monitor);
        let filters = enforced.filter(filters_it).collect();
        let may_have_operations = pattern.is_some() && kind == TargetKind::Tool && policy.has_operations();
        Self { kind, policy: own, pattern, may_have_operations, rules, filters }
    }

    fn name(&self) -> ToolName<'_> {
        self.policy.target().full_name()
    }

    fn allows(&self) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().copied().filter(|rule| rule.effect == Effect::Allow)
    }

    fn is_wholly_covered_by(&self, targets: &Targets) -> bool {
        if self.may_have_operations {
            return targets.tools.contains_all_tools(self.name());
        }
        self.pattern.as_ref().is_none_or(|pattern| targets.of_kind(self.kind).contains_all(pattern))
    }

    fn is_always_denied(&self, allow: &Rule) -> bool {
        self.rules.iter().any(|deny| deny.always_overrides(allow) && self.is_wholly_covered_by(&deny.targets))
    }

    /// Whether no call by this caller could be allowed.
    fn is_hidden_from(&self, caller: &Caller) -> bool {
        if self.pattern.is_none() {
            return !self.policy.is_shown_to(caller);
        }
        let facts = Facts::new(caller, self.kind, self.name().tool);
        // A pattern's text is not a name, so a condition on `tool` cannot be evaluated with it.
        let may_grant = |allow: &Rule| match allow.evaluate(facts) {
            Evaluation::Holds => true,
            Evaluation::NotInAudience(_) => allow.step_up,
            Evaluation::Fails | Evaluation::Error(_) => !allow.depends_only_on_caller(),
        };
        let refuses_all = |rule: &&Rule| {
            rule.is_restriction()
                && rule.depends_only_on_caller()
                && self.is_wholly_covered_by(&rule.targets)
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
                Effect::Approve => "with approval",
            }
            .to_owned();
            if let Some(approvers) = &rule.approvers {
                clause += &format!(" by {approvers}");
            }
            clauses.push(clause + &self.describe_scope(allow, rule.when.as_ref(), &rule.audience, &rule.targets));
        }
        if self.policy.settings.validate_output {
            clauses.push("result held to its output schema, if it has one".to_owned());
        }
        for filter in &self.filters {
            let scope = self.describe_scope(allow, filter.when.as_ref(), &filter.audience, &filter.targets);
            clauses.push(format!("result filtered by {} ({filter}){scope}", filter.id));
        }
        clauses
    }

    /// The part of what `allow` grants to which another rule or a filter applies. It is empty if that is all of it.
    fn describe_scope(
        &self,
        allow: &Rule,
        when: Option<&Expression>,
        audience: &Audience,
        targets: &Targets,
    ) -> String {
        let mut scope = when.map(|when| format!(" if {}", one_line(when))).unwrap_or_default();
        if !audience.includes(&allow.audience) {
            scope += &format!(" for {audience}");
        }
        if !self.is_wholly_covered_by(targets) {
            scope += &self.describe_part(targets);
        }
        scope
    }

    /// The part of this entry's pattern that `targets` cover.
    fn describe_part(&self, targets: &Targets) -> String {
        let overlapping = |patterns: &[Pattern]| {
            let found = patterns.iter().filter(|other| self.pattern.as_ref().is_some_and(|own| own.overlaps(other)));
            found.map(Pattern::as_str).collect::<Vec<_>>().join(", ")
        };
        let names = targets.of_kind(self.kind);
        let listed = overlapping(&names.listed);
        let except = overlapping(&names.except);
        if except.is_empty() { format!(" on {listed}") } else { format!(" on {listed} except {except}") }
    }
}
