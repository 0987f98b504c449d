//! The compiled policy of one upstream, and the part of it that concerns one target.

use std::sync::Arc;

use super::condition::{Expression, Facts};
use super::filter::ResultFilter;
use super::label::Label;
use super::limit::{Budget, Limit, RateLimit};
use super::lookup::Lookup;
use super::matching::{PreparedTarget, Target, TargetKind, Targets, ToolName, UriMatch, operations_named};
use super::rules::{Rule, Rules, Visibility};
use super::tools::{Operations, ToolEntry, ToolSettings};
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::json::Object;
use crate::names::UpstreamName;
use crate::text::Pattern;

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
    /// Sorted by id.
    pub filters: Vec<Arc<ResultFilter>>,
    pub lookups: Vec<Arc<Lookup>>,
    pub labels: Vec<Arc<Label>>,
    /// The config's `labels.by`. It is `None` where each caller has one list of labels.
    pub labels_by: Option<Arc<Expression>>,
    /// A digest of the parsed files. Comments, file names and line endings do not affect it.
    pub digest: String,
    /// The denies and requires that name resources. They also apply to contents that are embedded in a result.
    pub(super) resource_restrictions: Vec<Arc<Rule>>,
    /// The entries that set `operation`.
    pub(super) operation_entries: Vec<Arc<ToolEntry>>,
    tool_cache: BoundedMap<String, Arc<TargetPolicy>>,
    /// By tool and operation.
    operation_cache: BoundedMap<(Arc<str>, Arc<str>), Arc<TargetPolicy>>,
}

/// The part of a policy that concerns one tool, operation, prompt or resource. A call never looks at the rest.
pub(crate) struct TargetPolicy {
    pub rules: Rules,
    pub rate_limits: Vec<Arc<RateLimit>>,
    pub budgets: Vec<Arc<Budget>>,
    pub filters: Vec<Arc<ResultFilter>>,
    /// Those that the rules and `idempotency.verify` read.
    pub lookups: Vec<Arc<Lookup>>,
    pub labels: Vec<Arc<Label>>,
    /// As [`Policy::labels_by`].
    pub labels_by: Option<Arc<Expression>>,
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
            filters: Vec::new(),
            lookups: Vec::new(),
            labels: Vec::new(),
            labels_by: None,
            digest: String::new(),
            resource_restrictions: Vec::new(),
            operation_entries: Vec::new(),
            tool_cache: bounded_map(MAX_CACHED_TOOLS),
            operation_cache: bounded_map(MAX_CACHED_TOOLS),
        }
    }

    pub(crate) fn for_target(&self, kind: TargetKind, name: &str) -> Arc<TargetPolicy> {
        match kind {
            TargetKind::Tool => self.tool(name),
            TargetKind::Prompt | TargetKind::Resource => Arc::new(self.select(Target::new(kind, name))),
        }
    }

    /// For a tool with operations, this has only what concerns the tool as a whole. It decides no call.
    pub(crate) fn tool(&self, name: &str) -> Arc<TargetPolicy> {
        if let Some(cached) = self.tool_cache.lock().get(name) {
            return cached.clone();
        }
        let mut tool = self.select(Target::new(TargetKind::Tool, name));
        tool.settings.operations = self.operations_of(tool.target()).map(Arc::new);
        let tool = Arc::new(tool);
        if name.len() <= MAX_CACHED_NAME_BYTES {
            self.tool_cache.lock().put(name.to_owned(), tool.clone());
        }
        tool
    }

    /// `tool` is the policy of a tool that has operations, or of another of its operations.
    pub(crate) fn operation(&self, tool: &TargetPolicy, operation: &str) -> Arc<TargetPolicy> {
        let key = (tool.target().name.clone(), Arc::<str>::from(operation));
        if let Some(cached) = self.operation_cache.lock().get(&key) {
            return cached.clone();
        }
        let mut selected = self.select(Target { operation: Some(key.1.clone()), ..tool.target().clone() });
        selected.settings.operations = tool.settings.operations.clone();
        let selected = Arc::new(selected);
        if key.0.len() <= MAX_CACHED_NAME_BYTES && operation.len() <= MAX_CACHED_NAME_BYTES {
            self.operation_cache.lock().put(key, selected.clone());
        }
        selected
    }

    /// The policy of the operation that `arguments` name, if they name one, and otherwise of the target.
    pub(crate) fn for_call(&self, kind: TargetKind, name: &str, arguments: &Object) -> Arc<TargetPolicy> {
        let target = self.for_target(kind, name);
        target.operation_in(arguments).map(|operation| self.operation(&target, operation)).unwrap_or(target)
    }

    pub(crate) fn has_operations(&self) -> bool {
        !self.operation_entries.is_empty()
    }

    /// Reads a name or a pattern as `TOOL#OPERATION` if such a tool has operations, and otherwise as a tool's alone.
    pub(crate) fn read_tool_name<'a>(&self, text: &'a str) -> ToolName<'a> {
        let has_operations = |reading: &ToolName| {
            self.operation_entries.iter().any(|entry| entry.pattern.overlaps(&Pattern::new(reading.tool)))
        };
        ToolName::readings(text).find(has_operations).unwrap_or(ToolName::whole(text))
    }

    /// The targets of everything but the entries under `tools`.
    pub(crate) fn all_targets(&self) -> impl Iterator<Item = &Targets> {
        let of_rules = self.rules.iter().map(|rule| &rule.targets);
        let of_rates = self.rate_limits.iter().map(|rate| &rate.limit.targets);
        let of_budgets = self.budgets.iter().map(|budget| &budget.limit.targets);
        let of_filters = self.filters.iter().map(|filter| &filter.targets);
        let of_labels = self.labels.iter().map(|label| &label.targets);
        of_rules.chain(of_rates).chain(of_budgets).chain(of_filters).chain(of_labels)
    }

    pub(crate) fn rules_for(&self, kind: TargetKind, name: &str) -> Rules {
        let target = Target::new(kind, name);
        self.select_rules(target.clone(), self.prepare(&target).as_ref())
    }

    /// Whether the caller may be told of a resource. As in lists, conditions on `seen` and on lookups hide nothing.
    pub(crate) fn may_read(&self, caller: &Caller, uri: &str) -> bool {
        self.rules_for(TargetKind::Resource, uri).authorize(Facts::new(caller, TargetKind::Resource, uri)).is_ok()
    }

    /// The rate limits and the budgets.
    pub(crate) fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.rate_limits.iter().map(|rate| &rate.limit).chain(self.budgets.iter().map(|budget| &budget.limit))
    }

    /// As [`Limit::counter_owner`], for the limit with this id. `upstream` is the one whose policy this is.
    pub(crate) fn counter_owner<'a>(&'a self, upstream: &'a UpstreamName, id: &str) -> &'a Arc<str> {
        self.limits().find(|limit| limit.id == id).map_or(upstream.label(), |limit| limit.counter_owner(upstream))
    }

    /// The budget that charges the counters of `owner` and `id`. `upstream` is the one whose policy this is.
    pub(crate) fn budget_charging(&self, upstream: &UpstreamName, owner: &str, id: &str) -> Option<&Arc<Budget>> {
        self.budgets.iter().find(|budget| budget.limit.id == id && **budget.limit.counter_owner(upstream) == *owner)
    }

    /// The owner and the id of each budget that has `across_upstreams`.
    pub(crate) fn shared_budgets(&self) -> Vec<(String, String)> {
        let key = |limit: &Limit| Some((limit.shared.as_ref()?.owner.to_string(), limit.id.clone()));
        self.budgets.iter().filter_map(|budget| key(&budget.limit)).collect()
    }

    /// The ids of the rules, limits and filters that are in monitor mode.
    pub(crate) fn monitor_ids(&self) -> impl Iterator<Item = &str> {
        let rules = self.rules.iter().filter(|rule| rule.monitor).map(|rule| rule.id.as_str());
        let filters = self.filters.iter().filter(|filter| filter.monitor).map(|filter| filter.id.as_str());
        rules.chain(self.limits().filter(|limit| limit.monitor).map(|limit| limit.id.as_str())).chain(filters)
    }

    /// The filters that name a resource whose contents a server embeds in a result, and that apply to the caller.
    pub(crate) fn filters_for_embedded(&self, caller: &Caller, uri: &str) -> Vec<Arc<ResultFilter>> {
        let prepared = PreparedTarget::new(TargetKind::Resource, uri);
        let covers = |filter: &ResultFilter| match &prepared {
            Some(prepared) => filter.targets.covers(prepared, UriMatch::Any),
            None => filter.targets.may_cover_ambiguous(uri),
        };
        let facts = Facts::new(caller, TargetKind::Resource, uri);
        self.filters.iter().filter(|filter| covers(filter) && filter.applies(facts)).cloned().collect()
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

    /// `None` for a target that nothing covers: an ambiguous URI, or a tool whose own name reads as another tool's operation.
    fn prepare<'a>(&self, target: &'a Target) -> Option<PreparedTarget<'a>> {
        if target.kind != TargetKind::Tool {
            return PreparedTarget::new(target.kind, &target.name);
        }
        self.read_tool_name(&target.name).operation.is_none().then(|| PreparedTarget::Tool(target.full_name()))
    }

    /// `None` unless the tool has the `operation` setting.
    fn operations_of(&self, tool: &Target) -> Option<Operations> {
        let matching = self.operation_entries.iter().filter(|entry| entry.pattern.matches(&tool.name));
        let argument = matching.max_by_key(|entry| entry.specificity())?.spec.operation.as_ref()?;
        let of_targets =
            self.all_targets().flat_map(|targets| targets.tools.listed.iter().chain(&targets.tools.except));
        let patterns = of_targets.chain(self.tool_entries.iter().map(|entry| &entry.pattern));
        let named = patterns.flat_map(|pattern| operations_named(pattern, &tool.name)).collect();
        let exceptions =
            self.rules.iter().filter(|rule| rule.is_restriction()).flat_map(|rule| &rule.targets.tools.except);
        let exempted = Vec::from_iter(exceptions.flat_map(|pattern| operations_named(pattern, &tool.name)));

        let mut operations = Operations::new(argument, named, &exempted);
        for sample in &operations.samples {
            let policy = self.select(Target { operation: Some(sample.as_str().into()), ..tool.clone() });
            operations.key_arguments.extend(policy.settings.key_argument().map(str::to_owned));
            operations.uses_confirm_flag |= policy.rules.uses_confirm_flag();
        }
        Some(operations)
    }

    fn select_rules(&self, target: Target, prepared: Option<&PreparedTarget>) -> Rules {
        let covering = self.rules.iter().filter(|rule| prepared.is_some_and(|prepared| rule.covers(prepared)));
        Rules::new(target, covering.cloned().collect())
    }

    fn select(&self, target: Target) -> TargetPolicy {
        let prepared = self.prepare(&target);
        let covers =
            |targets: &Targets| prepared.as_ref().is_some_and(|prepared| targets.covers(prepared, UriMatch::Any));
        let rules = self.select_rules(target.clone(), prepared.as_ref());
        let rate_limits: Vec<_> = self.rate_limits.iter().filter(|rate| covers(&rate.limit.targets)).cloned().collect();
        let budgets: Vec<_> = self.budgets.iter().filter(|budget| covers(&budget.limit.targets)).cloned().collect();
        let filters: Vec<_> = self.filters.iter().filter(|filter| covers(&filter.targets)).cloned().collect();

        let labels: Vec<_> = self.labels.iter().filter(|label| covers(&label.targets)).cloned().collect();
        // Reading `args` makes `closed` the default, except in monitor mode, which must not affect any call.
        let reads_arguments = |when: &Expression| {
            let mut of_lookups = self.lookups_read_by([when]).flat_map(|lookup| lookup.arguments.values());
            when.reads_arguments() || of_lookups.any(Expression::reads_arguments)
        };
        let is_closed = rules.iter().filter(|rule| !rule.monitor).flat_map(|rule| &rule.when).any(reads_arguments)
            || rate_limits.iter().any(|rate| !rate.limit.monitor && rate.limit.reads_arguments())
            || budgets.iter().any(|budget| !budget.limit.monitor && budget.reads_arguments())
            || filters.iter().filter(|filter| !filter.monitor).flat_map(|filter| &filter.when).any(reads_arguments)
            || labels.iter().flat_map(|label| &label.when).any(reads_arguments);
        let settings = match target.kind {
            TargetKind::Tool => ToolSettings::resolve(&self.tool_entries, target.full_name(), is_closed),
            TargetKind::Prompt | TargetKind::Resource => ToolSettings::plain_read(),
        };
        let of_verify = settings.verify().into_iter().flat_map(|verify| verify.conditions().map(|(_, it)| it));
        let lookups =
            self.lookups_read_by(rules.iter().flat_map(|rule| &rule.when).chain(of_verify)).cloned().collect();
        let labels_by = self.labels_by.clone();
        TargetPolicy { rules, rate_limits, budgets, filters, lookups, labels, labels_by, settings }
    }

    pub(crate) fn lookups_read_by<'a>(
        &'a self,
        conditions: impl IntoIterator<Item = &'a Expression>,
    ) -> impl Iterator<Item = &'a Arc<Lookup>> {
        let names = Vec::from_iter(conditions.into_iter().flat_map(|condition| &condition.lookups));
        self.lookups.iter().filter(move |lookup| names.contains(&&lookup.name))
    }
}

impl TargetPolicy {
    pub(crate) fn target(&self) -> &Target {
        self.rules.target()
    }

    /// The operation that a call's arguments name, if the target is a tool that has operations.
    pub(crate) fn operation_in<'a>(&self, arguments: &'a Object) -> Option<&'a str> {
        self.settings.operations.as_ref()?.named_in(arguments)
    }

    /// Whether lists show the target to this caller.
    pub(crate) fn is_shown_to(&self, caller: &Caller) -> bool {
        let target = self.target();
        !matches!(self.rules.visibility(Facts::new(caller, target.kind, &target.name)), Visibility::Hidden(_))
    }

    /// Whether some request for the target gets this label.
    pub(crate) fn has_label(&self, name: &str) -> bool {
        self.labels.iter().any(|label| label.name == name)
    }

    /// The labels of one request, each once.
    pub(crate) fn labels_of(&self, facts: Facts) -> Vec<String> {
        let applying = self.labels.iter().filter(|label| label.applies(facts));
        let mut names = Vec::from_iter(applying.map(|label| label.name.clone()));
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(crate) fn lookup(&self, name: &str) -> Option<&Arc<Lookup>> {
        self.lookups.iter().find(|lookup| lookup.name == name)
    }

    /// The names of the arguments that a rule, a limit, a filter, a label or a lookup reads.
    pub(crate) fn arguments_read(&self) -> Vec<&str> {
        let of_rules = self.rules.iter().flat_map(|rule| &rule.when);
        let of_rates = self.rate_limits.iter().flat_map(|rate| rate.limit.expressions());
        let of_budgets = self.budgets.iter().flat_map(|budget| budget.limit.expressions().chain([&budget.sum]));
        let of_filters = self.filters.iter().flat_map(|filter| &filter.when);
        let of_labels = self.labels.iter().flat_map(|label| &label.when);
        let of_lookups = self.lookups.iter().flat_map(|lookup| lookup.arguments.values());
        let all = of_rules.chain(of_rates).chain(of_budgets).chain(of_filters).chain(of_labels).chain(of_lookups);
        all.flat_map(|expression| &expression.uses).map(|used| used.argument()).collect()
    }
}
