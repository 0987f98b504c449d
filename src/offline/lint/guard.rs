//! A rule, a rate limit, a budget, a filter, a label or an `idempotency.verify`, in the one form that the checks need.

use std::sync::LazyLock;

use serde_json::Value;

use super::pinned::{GovernedTools, PinnedTool};
use crate::policy::spec::Callers;
use crate::policy::syntax::Kinds;
use crate::policy::{Audience, Effect, Expression, Label, Limit, Lookup, ResultFilter, Rule, Targets, Verify};
use crate::yaml::Location;

static ANYONE: LazyLock<Audience> = LazyLock::new(|| Audience::of(Callers::default()));

pub(super) struct Guard<'a> {
    pub at: Location<'a>,
    pub is_allow: bool,
    pub audience: &'a Audience,
    pub targets: &'a Targets,
    /// The mapping that holds `tools`, `prompts`, `resources` and `except`.
    pub targets_at: Location<'a>,
    pub clauses: Vec<Clause<'a>>,
    /// `None` if an upstream that the guard applies to has no lock file.
    pub governed: Option<GovernedTools<'a>>,
    /// The pinned tools that the guard covers.
    pub tools: Vec<&'a PinnedTool<'a>>,
    /// The lookups that its conditions read, each with its tool's output schema if a lock file has one.
    pub lookups: Vec<(&'a Lookup, Option<&'a Value>)>,
}

/// One of a guard's expressions.
pub(super) struct Clause<'a> {
    pub expression: &'a Expression,
    pub at: Location<'a>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The `when` of an allow or a require: a request passes if it is true.
    Admits,
    /// Any other `when`: a request is stopped or counted if it is true.
    Catches,
    /// A `by`.
    Groups,
    /// A budget's `sum`.
    Charges,
    /// A condition of `idempotency.verify`.
    Verifies,
    /// An argument of a lookup.
    LooksUp(Kinds),
}

impl<'a> Guard<'a> {
    pub(super) fn of_rule(rule: &'a Rule, governed: Option<GovernedTools<'a>>) -> Self {
        let at = rule.source.at();
        let purpose = match rule.effect {
            Effect::Allow | Effect::Require => Purpose::Admits,
            Effect::Deny | Effect::Confirm(_) | Effect::Approve => Purpose::Catches,
        };
        Self {
            is_allow: rule.effect == Effect::Allow,
            audience: &rule.audience,
            targets: &rule.targets,
            targets_at: at.key(rule.effect.key()),
            clauses: rule.when.iter().map(|expression| Clause { expression, at: at.key("when"), purpose }).collect(),
            tools: covered_tools(&rule.targets, governed.as_ref()),
            lookups: Vec::new(),
            governed,
            at,
        }
    }

    /// `sum` is a budget's.
    pub(super) fn of_limit(limit: &'a Limit, sum: Option<&'a Expression>, governed: Option<GovernedTools<'a>>) -> Self {
        let at = limit.source.at();
        let expressions = [
            ("when", limit.when.as_ref(), Purpose::Catches),
            ("by", limit.by(), Purpose::Groups),
            ("sum", sum, Purpose::Charges),
        ];
        let clause = |(key, expression, purpose): (&str, Option<&'a Expression>, _)| {
            Some(Clause { expression: expression?, at: at.key(key), purpose })
        };
        Self {
            is_allow: false,
            audience: limit.audience(),
            targets: &limit.targets,
            targets_at: at.clone(),
            clauses: expressions.into_iter().filter_map(clause).collect(),
            tools: covered_tools(&limit.targets, governed.as_ref()),
            lookups: Vec::new(),
            governed,
            at,
        }
    }

    pub(super) fn of_filter(filter: &'a ResultFilter, governed: Option<GovernedTools<'a>>) -> Self {
        let at = filter.source.at();
        let clause = |expression| Clause { expression, at: at.key("when"), purpose: Purpose::Catches };
        let clauses = filter.when.iter().map(clause).collect();
        Self { audience: &filter.audience, clauses, ..Self::for_anyone(&filter.targets, at.clone(), governed) }
    }

    pub(super) fn of_label(label: &'a Label, governed: Option<GovernedTools<'a>>) -> Self {
        let at = label.source.at();
        let clause = |expression| Clause { expression, at: at.key("when"), purpose: Purpose::Catches };
        Self {
            clauses: label.when.iter().map(clause).collect(),
            ..Self::for_anyone(&label.targets, at.clone(), governed)
        }
    }

    /// `at` is the `verify` mapping.
    pub(super) fn of_verify(verify: &'a Verify, at: Location<'a>, governed: Option<GovernedTools<'a>>) -> Self {
        let clause = |(key, expression)| Clause { expression, at: at.key(key), purpose: Purpose::Verifies };
        Self {
            clauses: verify.conditions().map(clause).collect(),
            ..Self::for_anyone(&verify.targets, at.clone(), governed)
        }
    }

    fn for_anyone(targets: &'a Targets, at: Location<'a>, governed: Option<GovernedTools<'a>>) -> Self {
        Self {
            is_allow: false,
            audience: &ANYONE,
            targets,
            targets_at: at.clone(),
            clauses: Vec::new(),
            tools: covered_tools(targets, governed.as_ref()),
            lookups: Vec::new(),
            governed,
            at,
        }
    }

    /// A lookup's arguments are evaluated for the same calls as the condition that reads it, so they are checked as the
    /// guard's own clauses. A condition that reads `tool` may need the lookup for only some of those calls.
    pub(super) fn add_lookup(&mut self, lookup: &'a Lookup, tool: Option<&PinnedTool<'a>>) {
        self.lookups.push((lookup, tool.and_then(|pinned| pinned.tool.definition.get("outputSchema"))));
        let is_reader = |clause: &&Clause| clause.expression.lookups.contains(&lookup.name);
        if self.clauses.iter().filter(is_reader).any(|clause| clause.expression.reads_tool()) {
            return;
        }
        for (name, expression) in &lookup.arguments {
            let at = lookup.source.at().key("arguments").key(name);
            let strict = tool.filter(|tool| !tool.policy.settings.coerce);
            let kinds = strict.map_or(Kinds::JSON, |tool| tool.arguments().member(name).kinds());
            self.clauses.push(Clause { expression, at, purpose: Purpose::LooksUp(kinds) });
        }
    }

    pub(super) fn names_tools(&self) -> bool {
        !self.targets.tools.listed.is_empty()
    }

    pub(super) fn names_prompts(&self) -> bool {
        !self.targets.prompts.listed.is_empty()
    }
}

fn covered_tools<'a>(targets: &Targets, governed: Option<&GovernedTools<'a>>) -> Vec<&'a PinnedTool<'a>> {
    let Some(governed) = governed else { return Vec::new() };
    let listed = targets.tools.listed.iter().flat_map(|pattern| governed.matching(pattern));
    listed.filter(|tool| targets.tools.contains_tool(tool.full_name())).collect()
}
