//! Takes each rule, limit and tool entry through the checks.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::pinned::{GovernedTools, PinnedTool, PinnedTools};
use super::{allows, expressions, targets, tool_entries};
use crate::offline::project::Project;
use crate::policy::{Expression, Limit, Policy, Rule};
use crate::yaml::Problems;

impl Project {
    pub(crate) fn lint(&self, problems: &mut Problems) {
        let pinned = self.pinned_tools();
        let rules = self.with_governed_tools(&pinned, |policy| &policy.rules);
        self.lint_callers(rules.iter().map(|(rule, _)| *rule), problems);
        for (rule, tools) in &rules {
            lint_rule(rule, tools.as_ref(), problems);
        }
        for (rate, tools) in self.with_governed_tools(&pinned, |policy| &policy.rate_limits) {
            lint_limit(&rate.limit, None, tools.as_ref(), problems);
        }
        for (budget, tools) in self.with_governed_tools(&pinned, |policy| &policy.budgets) {
            lint_limit(&budget.limit, Some(&budget.sum), tools.as_ref(), problems);
        }
        for (entry, tools) in self.with_governed_tools(&pinned, |policy| &policy.tool_entries) {
            if let Some(tools) = tools {
                tool_entries::check(entry, &tools, problems);
            }
        }
        for (upstream, policy) in &self.policies.by_upstream {
            allows::check(policy, &self.tool_names(upstream, policy), problems);
        }
        self.lint_lock_files(problems);
    }

    /// By upstream.
    fn pinned_tools(&self) -> HashMap<&str, PinnedTools<'_>> {
        let mut by_upstream = HashMap::new();
        for (upstream, policy) in &self.policies.by_upstream {
            let Some(tools) = self.pinned.get(upstream) else { continue };
            let tools =
                tools.iter().map(|(name, tool)| (name.as_str(), PinnedTool { tool, policy: policy.tool(name) }));
            by_upstream.insert(upstream.as_str(), tools.collect());
        }
        by_upstream
    }

    /// Each of the policies' `items` once, however many upstreams share it, with the tools of those upstreams. The tools
    /// are `None` if one of the upstreams has no lock file.
    fn with_governed_tools<'a, T: 'a>(
        &'a self,
        pinned: &'a HashMap<&str, PinnedTools<'a>>,
        items: impl Fn(&'a Policy) -> &'a Vec<Arc<T>>,
    ) -> Vec<(&'a T, Option<GovernedTools<'a>>)> {
        let mut upstreams_by_item = IndexMap::<*const T, (&T, Vec<&str>)>::new();
        for (upstream, policy) in &self.policies.by_upstream {
            for item in items(policy) {
                let (_, upstreams) = upstreams_by_item.entry(Arc::as_ptr(item)).or_insert((item, Vec::new()));
                upstreams.push(upstream);
            }
        }
        let tools_of = |upstreams: Vec<&'a str>| upstreams.iter().map(|name| pinned.get(name)).collect::<Option<_>>();
        upstreams_by_item
            .into_values()
            .map(|(item, upstreams)| (item, tools_of(upstreams).map(GovernedTools)))
            .collect()
    }
}

fn lint_rule(rule: &Rule, tools: Option<&GovernedTools>, problems: &mut Problems) {
    let at = rule.source.at();
    let covered = targets::check(&rule.targets.tools, &at.key(rule.effect.key()), tools, problems);
    let covered = if rule.targets.names_only_tools() { &covered[..] } else { &[] };
    if let Some(when) = &rule.when {
        expressions::check(when, &at.key("when"), covered, problems);
    }
}

/// `sum` is a budget's.
fn lint_limit(limit: &Limit, sum: Option<&Expression>, tools: Option<&GovernedTools>, problems: &mut Problems) {
    let at = limit.source.at();
    let covered = targets::check(&limit.targets.tools, &at, tools, problems);
    let covered = if limit.targets.names_only_tools() { &covered[..] } else { &[] };
    for (key, expression) in [("when", limit.when.as_ref()), ("by", limit.by()), ("sum", sum)] {
        if let Some(expression) = expression {
            expressions::check(expression, &at.key(key), covered, problems);
        }
    }
}
