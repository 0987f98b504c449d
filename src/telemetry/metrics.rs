//! Prometheus metrics. Every label comes from the config, from a fixed list or from a server's tool list.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::RwLock;
use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// Bounds the number of series, even if a server keeps listing new tools.
const MAX_TOOL_LABELS: usize = 10_000;
const UPSTREAM_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];
const OVERHEAD_BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];

type Histograms = Family<UpstreamLabels, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    requests: Family<RequestLabels, Counter>,
    replays: Family<ToolLabels, Counter>,
    unknown_outcomes: Family<ToolLabels, Counter>,
    upstream_seconds: Histograms,
    overhead_seconds: Histograms,
    reloads: Family<[(&'static str, &'static str); 1], Counter>,
    config_stale: Gauge,
    pub connections: Gauge,
    tool_labels: RwLock<HashSet<Arc<str>>>,
}

/// The values that are read from the gateway at each scrape.
#[derive(Default)]
pub(crate) struct Gauges {
    pub store_up: bool,
    pub store_errors: u64,
    pub store_retrying: usize,
    pub audit_failing: bool,
    pub audit_dropped: u64,
    pub calls: usize,
    pub streams: usize,
    /// Upstream, tool (empty for the upstream's own breaker), and whether it is open.
    pub breakers: Vec<(Arc<str>, String, bool)>,
    pub processes: Vec<(Arc<str>, usize)>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct RequestLabels {
    upstream: Arc<str>,
    method: &'static str,
    tool: Option<Arc<str>>,
    outcome: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ToolLabels {
    upstream: Arc<str>,
    tool: Option<Arc<str>>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct UpstreamLabels {
    upstream: Arc<str>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            requests: Family::default(),
            replays: Family::default(),
            unknown_outcomes: Family::default(),
            upstream_seconds: Family::new_with_constructor(|| Histogram::new(UPSTREAM_BUCKETS)),
            overhead_seconds: Family::new_with_constructor(|| Histogram::new(OVERHEAD_BUCKETS)),
            reloads: Family::default(),
            config_stale: Gauge::default(),
            connections: Gauge::default(),
            tool_labels: RwLock::default(),
        };
        // Both series start at zero, so that the first reload shows as an increase.
        for result in ["ok", "error"] {
            metrics.reloads.get_or_create(&[("result", result)]).inc_by(0);
        }
        metrics
    }
}

impl Metrics {
    /// The label for a tool that its server lists. It is `(other)` for an unusual name, or past the limit.
    pub(crate) fn tool_label(&self, name: &str) -> Arc<str> {
        if let Some(known) = self.tool_labels.read().get(name) {
            return known.clone();
        }
        let mut tool_labels = self.tool_labels.write();
        let is_safe = name.len() <= 128 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c));
        let label: Arc<str> =
            if is_safe && tool_labels.len() < MAX_TOOL_LABELS { name.into() } else { "(other)".into() };
        tool_labels.insert(label.clone());
        label
    }

    pub(crate) fn request(
        &self,
        upstream: &Arc<str>,
        method: &'static str,
        tool: Option<Arc<str>>,
        outcome: &'static str,
    ) {
        if outcome == "replayed" {
            self.replays.get_or_create(&ToolLabels { upstream: upstream.clone(), tool: tool.clone() }).inc();
        }
        self.requests.get_or_create(&RequestLabels { upstream: upstream.clone(), method, tool, outcome }).inc();
    }

    /// Starts a write's series at zero, so that its first unknown outcome shows as an increase.
    pub(crate) fn write_ended(&self, upstream: &Arc<str>, tool: Option<Arc<str>>, unknown: bool) {
        self.unknown_outcomes.get_or_create(&ToolLabels { upstream: upstream.clone(), tool }).inc_by(unknown.into());
    }

    pub(crate) fn latency(&self, upstream: &Arc<str>, upstream_time: Duration, overhead: Duration) {
        let labels = UpstreamLabels { upstream: upstream.clone() };
        self.upstream_seconds.get_or_create(&labels).observe(upstream_time.as_secs_f64());
        self.overhead_seconds.get_or_create(&labels).observe(overhead.as_secs_f64());
    }

    pub(crate) fn reloaded(&self, ok: bool) {
        self.reloads.get_or_create(&[("result", if ok { "ok" } else { "error" })]).inc();
        self.config_stale.set((!ok).into());
    }

    pub(crate) fn render(&self, gauges: Gauges) -> Result<String, std::fmt::Error> {
        let breakers = Family::<ToolLabels, Gauge>::default();
        let processes = Family::<UpstreamLabels, Gauge>::default();
        for (upstream, tool, open) in gauges.breakers {
            let tool = (!tool.is_empty()).then(|| self.tool_label(&tool));
            breakers.get_or_create(&ToolLabels { upstream, tool }).set(open.into());
        }
        for (upstream, count) in gauges.processes {
            processes.get_or_create(&UpstreamLabels { upstream }).set(count as i64);
        }
        let gauge = |value: usize| ConstGauge::new(value as i64);
        let mut registry = Registry::with_prefix("toolgate");
        registry.register("requests", "Requests by upstream, method, tool and outcome", self.requests.clone());
        registry.register("replays", "Writes answered from their record", self.replays.clone());
        registry.register(
            "unknown_outcomes",
            "Writes that were sent and got no usable answer",
            self.unknown_outcomes.clone(),
        );
        registry.register(
            "upstream_duration_seconds",
            "Time spent waiting for the upstream",
            self.upstream_seconds.clone(),
        );
        registry.register(
            "overhead_seconds",
            "Time that the gateway added to a request",
            self.overhead_seconds.clone(),
        );
        registry.register("breaker_open", "Whether the breaker of an upstream, or of one tool, is open", breakers);
        registry.register("child_processes", "Running processes of a stdio upstream", processes);
        registry.register("store_up", "Whether the store is reachable", gauge(gauges.store_up.into()));
        registry.register("store_errors", "Store commands that failed", ConstCounter::new(gauges.store_errors));
        registry.register(
            "store_retrying",
            "Results and releases that wait for the store",
            gauge(gauges.store_retrying),
        );
        registry.register("reloads", "Reloads by result", self.reloads.clone());
        registry.register(
            "config_stale",
            "Whether the files on disk were refused by the last reload",
            self.config_stale.clone(),
        );
        registry.register(
            "audit_failing",
            "Whether the audit log cannot be written",
            gauge(gauges.audit_failing.into()),
        );
        registry.register("audit_dropped_lines", "Audit lines that were lost", ConstCounter::new(gauges.audit_dropped));
        registry.register("calls_in_flight", "Requests being served", gauge(gauges.calls));
        registry.register("open_streams", "Open notification streams", gauge(gauges.streams));
        registry.register("open_connections", "Open client connections", self.connections.clone());
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
