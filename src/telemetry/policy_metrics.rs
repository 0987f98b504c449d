//! Metrics about a policy's monitors, budgets and filters. They are labelled by id, and never by a budget's holder, which
//! a caller may have chosen.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(crate) struct PolicyMetrics {
    monitor_hits: Family<RuleLabels, Counter>,
    budget_spent: Family<BudgetLabels, Counter<f64, AtomicU64>>,
    budget_refusals: Family<BudgetLabels, Counter>,
    filtered: Family<FilterLabels, Counter>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct FilterLabels {
    upstream: Arc<str>,
    filter: String,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct RuleLabels {
    upstream: Arc<str>,
    rule: String,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct BudgetLabels {
    /// The owner of the budget's counters, which is a file if upstreams share them.
    upstream: Arc<str>,
    budget: String,
}

impl RuleLabels {
    fn new(upstream: &Arc<str>, id: &str) -> Self {
        Self { upstream: upstream.clone(), rule: id.to_owned() }
    }
}

impl FilterLabels {
    fn new(upstream: &Arc<str>, id: &str) -> Self {
        Self { upstream: upstream.clone(), filter: id.to_owned() }
    }
}

impl BudgetLabels {
    fn new(upstream: &Arc<str>, id: &str) -> Self {
        Self { upstream: upstream.clone(), budget: id.to_owned() }
    }
}

impl PolicyMetrics {
    /// Starts the series of a policy's monitors and budgets at zero. Each budget is given by its owner and its id.
    pub(crate) fn add<'a>(
        &self,
        upstream: &Arc<str>,
        monitors: impl Iterator<Item = &'a str>,
        budgets: impl Iterator<Item = (&'a Arc<str>, &'a str)>,
    ) {
        for id in monitors {
            self.monitor_hits.get_or_create(&RuleLabels::new(upstream, id)).inc_by(0);
        }
        for labels in budgets.map(|(owner, id)| BudgetLabels::new(owner, id)) {
            self.budget_spent.get_or_create(&labels).inc_by(0.0);
            self.budget_refusals.get_or_create(&labels).inc_by(0);
        }
    }

    /// Starts the series of a filter at zero.
    pub(crate) fn add_filter(&self, upstream: &Arc<str>, id: &str) {
        self.filtered.get_or_create(&FilterLabels::new(upstream, id)).inc_by(0);
    }

    pub(crate) fn filtered(&self, upstream: &Arc<str>, ids: &[String]) {
        for id in ids {
            self.filtered.get_or_create(&FilterLabels::new(upstream, id)).inc();
        }
    }

    pub(crate) fn monitor_hits(&self, upstream: &Arc<str>, ids: &[String]) {
        for id in ids {
            self.monitor_hits.get_or_create(&RuleLabels::new(upstream, id)).inc();
        }
    }

    /// `amounts` has each budget's owner and id, and what one call has used of it.
    pub(crate) fn budgets_spent(&self, amounts: &[(Arc<str>, String, f64)]) {
        for (owner, id, amount) in amounts {
            self.budget_spent.get_or_create(&BudgetLabels::new(owner, id)).inc_by(*amount);
        }
    }

    pub(crate) fn budget_refused(&self, owner: &Arc<str>, id: &str) {
        self.budget_refusals.get_or_create(&BudgetLabels::new(owner, id)).inc();
    }

    /// `budgets` has the upstream, the id and the `max` of each budget in force.
    pub(super) fn register(&self, registry: &mut Registry, budgets: &[(Arc<str>, String, f64)]) {
        let maximums = Family::<BudgetLabels, Gauge<f64, AtomicU64>>::default();
        for (upstream, id, max) in budgets {
            maximums.get_or_create(&BudgetLabels::new(upstream, id)).set(*max);
        }
        registry.register(
            "monitor_hits",
            "What a rule, a limit or a filter in monitor mode would have stopped or changed",
            self.monitor_hits.clone(),
        );
        registry.register(
            "budget_spent",
            "What calls that may have run have used of a budget",
            self.budget_spent.clone(),
        );
        registry.register(
            "filtered",
            "Requests, and notifications outside a request, of which a filter changed or withheld something",
            self.filtered.clone(),
        );
        registry.register("budget_refusals", "Calls for which a budget had no room", self.budget_refusals.clone());
        registry.register("budget_max", "What a budget allows each holder in its period", maximums);
    }
}
