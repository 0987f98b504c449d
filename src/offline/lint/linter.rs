//! Takes each rule, limit, filter and tool entry through the checks.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::callers::KnownCallers;
use super::guard::Guard;
use super::pinned::{GovernedTools, PinnedTool, ToolsByName};
use super::{
    allows, approvers, argument_names, comments, endpoints, filters, injections, labels, logins, lookups, omissions,
    operations, patterns, sandboxes, schemas, shared_limits, targets, tool_entries, types, uri_overlaps,
};
use crate::offline::project::Project;
use crate::policy::Policy;
use crate::yaml::Problems;

impl Project {
    /// Reports all that `toolgate check` does.
    pub(crate) fn lint(&self, problems: &mut Problems) {
        self.check_names(problems);
        let pinned = self.pinned_tools();
        let mut guards = self.guards(&pinned);
        guards.extend(self.verify_guards(&pinned));
        let callers = KnownCallers::new(&self.config, &guards);
        for guard in &guards {
            callers.check_audience(guard, problems);
            patterns::check_resources(guard, problems);
            for clause in &guard.clauses {
                comments::check(clause, problems);
                let paths_read = types::check(guard, clause, &callers, problems);
                omissions::check(guard, clause, &paths_read, problems);
            }
        }
        labels::check(self, &guards, &callers, problems);
        for (entry, governed) in self.with_governed_tools(&pinned, |policy| &policy.tool_entries) {
            let tools = governed.map(|governed| governed.matching(&entry.pattern)).unwrap_or_default();
            schemas::check(entry, &tools, problems);
            injections::check(entry, &tools, problems);
            tool_entries::check_settings(entry, &tools, problems);
            types::check_records_by(entry, &callers, problems);
            filters::check_validate_output(entry, &tools, problems);
        }
        for (filter, governed) in self.with_governed_tools(&pinned, |policy| &policy.filters) {
            filters::check_fields(filter, &Guard::of_filter(filter, governed), problems);
        }
        for (upstream, policy) in &self.policies.by_upstream {
            allows::check(self, upstream, policy, problems);
            logins::check(self, upstream, policy, problems);
            lookups::check(self, upstream, policy, problems);
            approvers::check(&self.config, policy, problems);
            shared_limits::check(self, upstream, policy, problems);
            self.suggest_records_by(upstream, policy, problems);
        }
        for (name, endpoint) in &self.config.endpoints {
            endpoints::check(self, name, endpoint, problems);
            uri_overlaps::check(self, name, endpoint, problems);
        }
        sandboxes::check(&self.config, problems);
        self.report_unused_files(problems);
    }

    /// Reports the tools and the arguments that a lock file lacks, and operations of a tool that has none. No other
    /// check finds an error, so a gateway runs only this one.
    pub(crate) fn check_names(&self, problems: &mut Problems) {
        let pinned = self.pinned_tools();
        let guards = self.guards(&pinned);
        for (upstream, policy) in &self.policies.by_upstream {
            operations::check(self, upstream, policy, &guards, problems);
            lookups::check_names(upstream, policy, &pinned, problems);
        }
        for guard in &guards {
            targets::check(guard, problems);
        }
        for guard in guards.iter().chain(&self.verify_guards(&pinned)) {
            for clause in &guard.clauses {
                targets::check_comparisons(guard, clause, problems);
                argument_names::check(guard, clause, problems);
            }
        }
        for (entry, governed) in self.with_governed_tools(&pinned, |policy| &policy.tool_entries) {
            if let Some(governed) = governed {
                tool_entries::check_names(entry, &governed, problems);
            }
        }
    }

    fn guards<'a>(&'a self, pinned: &'a HashMap<&str, ToolsByName<'a>>) -> Vec<Guard<'a>> {
        let mut guards = Vec::new();
        for (rule, tools) in self.with_governed_tools(pinned, |policy| &policy.rules) {
            let is_own = |policy: &Policy| policy.rules.iter().any(|own| std::ptr::eq(&**own, rule));
            guards.push(self.with_lookups(Guard::of_rule(rule, tools), is_own));
        }
        for (rate, tools) in self.with_governed_tools(pinned, |policy| &policy.rate_limits) {
            guards.push(Guard::of_limit(&rate.limit, None, tools));
        }
        for (budget, tools) in self.with_governed_tools(pinned, |policy| &policy.budgets) {
            guards.push(Guard::of_limit(&budget.limit, Some(&budget.sum), tools));
        }
        for (filter, tools) in self.with_governed_tools(pinned, |policy| &policy.filters) {
            guards.push(Guard::of_filter(filter, tools));
        }
        for (label, tools) in self.with_governed_tools(pinned, |policy| &policy.labels) {
            guards.push(Guard::of_label(label, tools));
        }
        guards
    }

    /// These are apart from the other guards, since the name of their tools is checked with its entry.
    fn verify_guards<'a>(&'a self, pinned: &'a HashMap<&str, ToolsByName<'a>>) -> Vec<Guard<'a>> {
        let mut guards = Vec::new();
        for (entry, tools) in self.with_governed_tools(pinned, |policy| &policy.tool_entries) {
            let Some(verify) = &entry.verify else { continue };
            let guard = Guard::of_verify(verify, entry.source.at().key("idempotency").key("verify"), tools);
            let is_own = |policy: &Policy| policy.tool_entries.iter().any(|own| std::ptr::eq(&**own, entry));
            guards.push(self.with_lookups(guard, is_own));
        }
        guards
    }

    /// Adds the lookups that the guard reads, as the first policy that `is_own` defines them.
    fn with_lookups<'a>(&'a self, mut guard: Guard<'a>, is_own: impl Fn(&Policy) -> bool) -> Guard<'a> {
        let conditions = Vec::from_iter(guard.clauses.iter().map(|clause| clause.expression));
        if conditions.iter().all(|condition| condition.lookups.is_empty()) {
            return guard;
        }
        let Some((upstream, policy)) = self.policies.by_upstream.iter().find(|(_, policy)| is_own(policy)) else {
            return guard;
        };
        for lookup in policy.lookups_read_by(conditions) {
            let asked = lookup.upstream_for(upstream);
            let name = self.policies.by_upstream[asked].read_tool_name(&lookup.tool).tool;
            let tool = self.pinned.get(asked).and_then(|tools| tools.get(name));
            guard
                .add_lookup(lookup, tool.map(|tool| PinnedTool::new(tool, &self.policies.by_upstream[asked])).as_ref());
        }
        guard
    }

    /// By upstream.
    fn pinned_tools(&self) -> HashMap<&str, ToolsByName<'_>> {
        let mut by_upstream = HashMap::new();
        for (upstream, policy) in &self.policies.by_upstream {
            let Some(tools) = self.pinned.get(upstream) else { continue };
            let tools = tools.iter().map(|(name, tool)| (name.as_str(), PinnedTool::new(tool, policy)));
            by_upstream.insert(upstream.as_str(), tools.collect());
        }
        by_upstream
    }

    /// Each of the policies' `items` once, however many upstreams share it, with the tools of those upstreams. The tools
    /// are `None` if one of the upstreams has no lock file.
    fn with_governed_tools<'a, T: 'a>(
        &'a self,
        pinned: &'a HashMap<&str, ToolsByName<'a>>,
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
