//! The compiled policy of one upstream, and the part of it that concerns one target.

use std::sync::Arc;

use super::condition::{Expression, Facts};
use super::limit::{Budget, Limit, RateLimit};
use super::matching::{PreparedTarget, Target, TargetKind, UriMatch};
use super::rules::{Rule, Rules};
use super::tools::{ToolEntry, ToolSettings};
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;

/// Callers choose the tool name, so a name is cached only if it is short enough to be a real one.
const MAX_CACHED_NAME_BYTES: usize = 256;
const MAX_CACHED_TOOLS: usize = 16_384;

/// The rules, limits and tool settings of one upstream.
pub(crate) struct Policy {
    /// Sorted by id, so that the rule that a refusal names does not depend on the order in the files.
    pub rules: Vec<Arc<Rule>>,
    pub tool_entries: Vec<Arc<ToolEntry>>,
    pub rate_limits: Vec<Arc<RateLimit>>,
    pub budgets: Vec<Arc<Budget>>,
    /// A digest of the parsed files. Comments, file names and line endings do not affect it.
    pub digest: String,
    /// The denies and requires that name resources. They also apply to contents that are embedded in a result.
    pub(super) resource_restrictions: Vec<Arc<Rule>>,
    tool_cache: BoundedMap<String, Arc<TargetPolicy>>,
}

/// The part of a policy that concerns one tool, prompt or resource. A call never looks at the rest.
pub(crate) struct TargetPolicy {
    pub rules: Rules,
    pub rate_limits: Vec<Arc<RateLimit>>,
    pub budgets: Vec<Arc<Budget>>,
    /// A prompt or a resource has the settings of a plain read.
    pub settings: ToolSettings,
}

/// The decision on a resource's contents that a server embeds in a result.
#[must_use]
pub(crate) enum Embedding<'a> {
    /// Holds the rules in monitor mode that would have withheld the contents.
    Deliver(Vec<&'a Rule>),
    Withhold,
}

impl Policy {
    pub(super) fn empty() -> Self {
        Self {
            rules: Vec::new(),
            tool_entries: Vec::new(),
            rate_limits: Vec::new(),
            budgets: Vec::new(),
            digest: String::new(),
            resource_restrictions: Vec::new(),
            tool_cache: bounded_map(MAX_CACHED_TOOLS),
        }
    }

    pub(crate) fn for_target(&self, kind: TargetKind, name: &str) -> Arc<TargetPolicy> {
        match kind {
            TargetKind::Tool => self.tool(name),
            TargetKind::Prompt | TargetKind::Resource => Arc::new(self.select(kind, name)),
        }
    }

    pub(crate) fn tool(&self, name: &str) -> Arc<TargetPolicy> {
        if let Some(cached) = self.tool_cache.lock().get(name) {
            return cached.clone();
        }
        let tool = Arc::new(self.select(TargetKind::Tool, name));
        if name.len() <= MAX_CACHED_NAME_BYTES {
            self.tool_cache.lock().put(name.to_owned(), tool.clone());
        }
        tool
    }

    pub(crate) fn rules_for(&self, kind: TargetKind, name: &str) -> Rules {
        self.select_rules(Target { kind, name: name.into() }, PreparedTarget::new(kind, name).as_ref())
    }

    pub(crate) fn may_read(&self, caller: &Caller, uri: &str) -> bool {
        self.rules_for(TargetKind::Resource, uri).decide(Facts::new(caller, TargetKind::Resource, uri)).is_ok()
    }

    /// The ids of the rules and limits that are in monitor mode.
    pub(crate) fn monitor_ids(&self) -> impl Iterator<Item = &str> {
        let rules = self.rules.iter().filter(|rule| rule.monitor).map(|rule| rule.id.as_str());
        let limits =
            self.rate_limits.iter().map(|rate| &rate.limit).chain(self.budgets.iter().map(|budget| &budget.limit));
        rules.chain(limits.filter(|limit| limit.monitor).map(|limit| limit.id.as_str()))
    }

    /// Whether any rule could withhold embedded contents.
    pub(crate) fn restricts_resources(&self) -> bool {
        !self.resource_restrictions.is_empty()
    }

    /// Embedded contents need no allow, since the call that returned them had one. A deny or a require still applies.
    pub(crate) fn decide_embedded(&self, caller: &Caller, uri: &str) -> Embedding<'_> {
        let facts = Facts::new(caller, TargetKind::Resource, uri);
        let prepared = PreparedTarget::new(TargetKind::Resource, uri);
        let mut monitors = Vec::new();
        for rule in &self.resource_restrictions {
            let is_covered = match &prepared {
                Some(prepared) => rule.covers(prepared),
                None => rule.targets.may_cover_ambiguous(uri),
            };
            if is_covered && rule.applies(facts) {
                if !rule.monitor {
                    return Embedding::Withhold;
                }
                monitors.push(&**rule);
            }
        }
        Embedding::Deliver(monitors)
    }

    fn select_rules(&self, target: Target, prepared: Option<&PreparedTarget>) -> Rules {
        let covering = self.rules.iter().filter(|rule| prepared.is_some_and(|prepared| rule.covers(prepared)));
        Rules::new(target, covering.cloned().collect())
    }

    fn select(&self, kind: TargetKind, name: &str) -> TargetPolicy {
        let prepared = PreparedTarget::new(kind, name);
        let covers =
            |limit: &Limit| prepared.as_ref().is_some_and(|prepared| limit.targets.covers(prepared, UriMatch::Any));
        let rules = self.select_rules(Target { kind, name: name.into() }, prepared.as_ref());
        let rate_limits: Vec<_> = self.rate_limits.iter().filter(|rate| covers(&rate.limit)).cloned().collect();
        let budgets: Vec<_> = self.budgets.iter().filter(|budget| covers(&budget.limit)).cloned().collect();

        // Reading `args` makes `closed` the default, except in monitor mode, which must not affect any call.
        let reads_arguments =
            rules.iter().any(|rule| !rule.monitor && rule.when.as_ref().is_some_and(Expression::reads_arguments))
                || rate_limits.iter().any(|rate| !rate.limit.monitor && rate.limit.reads_arguments())
                || budgets.iter().any(|budget| !budget.limit.monitor && budget.reads_arguments());
        let settings = match kind {
            TargetKind::Tool => ToolSettings::resolve(&self.tool_entries, name, reads_arguments),
            TargetKind::Prompt | TargetKind::Resource => ToolSettings::plain_read(),
        };
        TargetPolicy { rules, rate_limits, budgets, settings }
    }
}

impl TargetPolicy {
    pub(crate) fn target(&self) -> &Target {
        self.rules.target()
    }

    /// The names of the arguments that a rule or a limit reads.
    pub(crate) fn arguments_read(&self) -> Vec<&str> {
        let of_rules = self.rules.iter().flat_map(|rule| &rule.when);
        let of_rates = self.rate_limits.iter().flat_map(|rate| rate.limit.expressions());
        let of_budgets = self.budgets.iter().flat_map(|budget| budget.limit.expressions().chain([&budget.sum]));
        let uses = of_rules.chain(of_rates).chain(of_budgets).flat_map(|expression| &expression.uses);
        uses.map(|used| used.argument()).collect()
    }
}
