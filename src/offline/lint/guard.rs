//! A rule, a rate limit, a budget or a filter, in the one form that the checks need.

use super::pinned::{GovernedTools, PinnedTool};
use crate::policy::{Audience, Effect, Expression, Limit, ResultFilter, Rule, Targets};
use crate::yaml::Location;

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
            governed,
            at,
        }
    }

    pub(super) fn of_filter(filter: &'a ResultFilter, governed: Option<GovernedTools<'a>>) -> Self {
        let at = filter.source.at();
        let clause = |expression| Clause { expression, at: at.key("when"), purpose: Purpose::Catches };
        Self {
            is_allow: false,
            audience: &filter.audience,
            targets: &filter.targets,
            targets_at: at.clone(),
            clauses: filter.when.iter().map(clause).collect(),
            tools: covered_tools(&filter.targets, governed.as_ref()),
            governed,
            at,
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
