//! The metrics of merged endpoints and of translation.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::series::SeriesMap;

/// The counters are by upstream.
pub(crate) struct EndpointMetrics {
    translated: SeriesMap<Arc<str>, Counter>,
    missed_lists: SeriesMap<Arc<str>, Counter>,
}

impl Default for EndpointMetrics {
    fn default() -> Self {
        Self { translated: SeriesMap::new(), missed_lists: SeriesMap::new() }
    }
}

impl EndpointMetrics {
    /// Starts an upstream's series at zero.
    pub(crate) fn add_upstream(&self, upstream: &Arc<str>) {
        for counters in [&self.translated, &self.missed_lists] {
            counters.update(upstream, |_| {});
        }
    }

    pub(crate) fn count_translated(&self, upstream: &Arc<str>) {
        self.translated.update(upstream, |counter| _ = counter.inc());
    }

    pub(crate) fn count_missed_list(&self, upstream: &Arc<str>) {
        self.missed_lists.update(upstream, |counter| _ = counter.inc());
    }

    pub(super) fn register(&self, registry: &mut Registry, held_calls: usize) {
        let by_upstream =
            |upstream: &Arc<str>, counter: &Counter| ([("upstream", upstream.to_string())], counter.clone());
        registry.register(
            "translated_requests",
            "Requests from clients of a generation of MCP that the upstream does not speak",
            self.translated.list(by_upstream),
        );
        registry.register(
            "member_lists_missed",
            "Lists of a merged endpoint for which this member was down or slow",
            self.missed_lists.list(by_upstream),
        );
        let held = ConstGauge::new(held_calls as i64);
        registry.register(
            "held_calls",
            "Translated calls that this gateway holds open for a client's next round",
            held,
        );
    }
}
