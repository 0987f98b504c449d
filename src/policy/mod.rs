//! Policy files into a compiled policy. After loading, every decision is a pure function.

mod audience;
mod conflicts;
mod decide;
mod expression;
mod facts;
mod fragment;
mod functions;
mod limit;
mod load;
mod rule;
mod settings;
pub(crate) mod spec;
mod uri;

use std::sync::Arc;

pub(crate) use self::decide::{Denial, Permitted, Rules, Visibility};
pub(crate) use self::expression::{ArgumentUse, Expression};
pub(crate) use self::facts::Facts;
pub(crate) use self::limit::{Budget, Holder, Limit, RateLimit};
pub(crate) use self::load::{Policies, policy_files};
pub(crate) use self::rule::{Effect, Evaluation, Names, Rule, Subject};
pub(crate) use self::settings::{KeySettings, KeySource, Settings, ToolEntry};
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;

/// Everything that governs one upstream.
pub(crate) struct Policy {
    /// Sorted by id, so that not even the rule named in a refusal depends on the order in the files.
    pub rules: Vec<Arc<Rule>>,
    pub entries: Vec<Arc<ToolEntry>>,
    pub rate_limits: Vec<Arc<RateLimit>>,
    pub budgets: Vec<Arc<Budget>>,
    /// Changes with the meaning of the files, not with their comments, names or line ends.
    pub digest: String,
    by_tool: BoundedMap<String, Arc<TargetPolicy>>,
}

/// The part of a policy that concerns one tool. A call never looks at the rest.
pub(crate) struct TargetPolicy {
    pub rules: Rules,
    pub rate_limits: Vec<Arc<RateLimit>>,
    pub budgets: Vec<Arc<Budget>>,
    pub settings: Settings,
}

impl Policy {
    fn empty() -> Self {
        Self {
            rules: Vec::new(),
            entries: Vec::new(),
            rate_limits: Vec::new(),
            budgets: Vec::new(),
            digest: String::new(),
            by_tool: bounded_map(16_384),
        }
    }

    pub(crate) fn tool(&self, name: &str) -> Arc<TargetPolicy> {
        if let Some(known) = self.by_tool.lock().get(name) {
            return known.clone();
        }
        let tool = Arc::new(self.gather(name));
        // Callers choose the name. Only those that a real tool could have are worth remembering.
        if name.len() <= 256 {
            self.by_tool.lock().put(name.to_owned(), tool.clone());
        }
        tool
    }

    pub(crate) fn rules_for(&self, subject: Subject) -> Rules {
        Rules::select(&self.rules, subject)
    }

    pub(crate) fn may_read(&self, caller: &Caller, uri: &str) -> bool {
        self.rules_for(Subject::Resource(uri)).decide(Facts::new(caller, uri)).is_ok()
    }

    fn gather(&self, name: &str) -> TargetPolicy {
        let rules = self.rules_for(Subject::Tool(name));
        let rate_limits: Vec<_> =
            self.rate_limits.iter().filter(|rate| rate.limit.tools.contains(name)).cloned().collect();
        let budgets: Vec<_> = self.budgets.iter().filter(|budget| budget.limit.tools.contains(name)).cloned().collect();
        // What only monitors must change nothing, and that includes closing the arguments.
        let reads_arguments =
            rules.iter().any(|rule| !rule.monitor && rule.when.as_ref().is_some_and(Expression::reads_arguments))
                || rate_limits.iter().any(|rate| !rate.limit.monitor && rate.limit.reads_arguments())
                || budgets.iter().any(|budget| !budget.limit.monitor && budget.reads_arguments());
        let settings = Settings::resolve(&self.entries, name, reads_arguments);
        TargetPolicy { rules, rate_limits, budgets, settings }
    }
}
