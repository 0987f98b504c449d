//! The metrics of lookups, of `idempotency.verify` and of labels. Names come from the policies.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Default)]
pub(crate) struct LookupMetrics {
    lookups: Family<Labels<3>, Counter>,
    verifications: Family<Labels<2>, Counter>,
    labelled: Family<Labels<2>, Counter>,
}

/// In each method, a `count` of zero starts the series.
impl LookupMetrics {
    /// `upstream` is the one that is asked.
    pub(crate) fn count_lookups(&self, upstream: &str, lookup: &str, outcome: &str, count: u64) {
        let labels = [("upstream", upstream), ("lookup", lookup), ("outcome", outcome)];
        self.lookups.get_or_create(&owned(labels)).inc_by(count);
    }

    pub(crate) fn count_verifications(&self, upstream: &Arc<str>, finding: &str, count: u64) {
        self.verifications.get_or_create(&owned([("upstream", upstream), ("finding", finding)])).inc_by(count);
    }

    pub(crate) fn count_labelled(&self, upstream: &Arc<str>, label: &str, count: u64) {
        self.labelled.get_or_create(&owned([("upstream", upstream), ("label", label)])).inc_by(count);
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("lookups", "Lookups that conditions have needed", self.lookups.clone());
        registry.register(
            "verifications",
            "Times that `idempotency.verify` has examined a write whose outcome was unknown",
            self.verifications.clone(),
        );
        registry.register("labelled_calls", "Calls whose label was stored for their caller", self.labelled.clone());
    }
}

fn owned<const N: usize>(labels: [(&'static str, &str); N]) -> Labels<N> {
    labels.map(|(name, value)| (name, value.to_owned()))
}
