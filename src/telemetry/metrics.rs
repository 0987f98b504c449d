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

/// A server that keeps inventing tools must not grow the metrics without end.
const MAX_TOOLS: usize = 10_000;
const UPSTREAM_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];
const OVERHEAD_BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];

type Histograms = Family<OfUpstream, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    requests: Family<OfRequest, Counter>,
    replays: Family<OfTool, Counter>,
    unknown: Family<OfTool, Counter>,
    upstream_seconds: Histograms,
    overhead_seconds: Histograms,
    reloads: Family<[(&'static str, &'static str); 1], Counter>,
    stale: Gauge,
    pub connections: Gauge,
    tools: RwLock<HashSet<Arc<str>>>,
}

/// What is read off the gateway at each scrape.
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
struct OfRequest {
    upstream: Arc<str>,
    method: &'static str,
    tool: Option<Arc<str>>,
    outcome: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct OfTool {
    upstream: Arc<str>,
    tool: Option<Arc<str>>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct OfUpstream {
    upstream: Arc<str>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            requests: Family::default(),
            replays: Family::default(),
            unknown: Family::default(),
            upstream_seconds: Family::new_with_constructor(|| Histogram::new(UPSTREAM_BUCKETS)),
            overhead_seconds: Family::new_with_constructor(|| Histogram::new(OVERHEAD_BUCKETS)),
            reloads: Family::default(),
            stale: Gauge::default(),
            connections: Gauge::default(),
            tools: RwLock::default(),
        };
        ["ok", "error"].into_iter().for_each(|result| drop(metrics.reloads.get_or_create(&[("result", result)])));
        metrics
    }
}

impl Metrics {
    /// The label for a tool that its server lists.
    pub(crate) fn tool_label(&self, name: &str) -> Arc<str> {
        if let Some(known) = self.tools.read().get(name) {
            return known.clone();
        }
        let mut tools = self.tools.write();
        let plain = name.len() <= 128 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c));
        let label: Arc<str> = if plain && tools.len() < MAX_TOOLS { name.into() } else { "(other)".into() };
        tools.insert(label.clone());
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
            self.replays.get_or_create(&OfTool { upstream: upstream.clone(), tool: tool.clone() }).inc();
        }
        self.requests.get_or_create(&OfRequest { upstream: upstream.clone(), method, tool, outcome }).inc();
    }

    /// Starts a write's series at zero, so that its first unknown outcome shows as an increase.
    pub(crate) fn write_ended(&self, upstream: &Arc<str>, tool: Option<Arc<str>>, unknown: bool) {
        self.unknown.get_or_create(&OfTool { upstream: upstream.clone(), tool }).inc_by(unknown.into());
    }

    pub(crate) fn latency(&self, upstream: &Arc<str>, of_upstream: Duration, overhead: Duration) {
        let labels = OfUpstream { upstream: upstream.clone() };
        self.upstream_seconds.get_or_create(&labels).observe(of_upstream.as_secs_f64());
        self.overhead_seconds.get_or_create(&labels).observe(overhead.as_secs_f64());
    }

    pub(crate) fn reloaded(&self, ok: bool) {
        self.reloads.get_or_create(&[("result", if ok { "ok" } else { "error" })]).inc();
        self.stale.set((!ok).into());
    }

    pub(crate) fn render(&self, now: Gauges) -> Result<String, std::fmt::Error> {
        let (breakers, processes) = (Family::<OfTool, Gauge>::default(), Family::<OfUpstream, Gauge>::default());
        for (upstream, tool, open) in now.breakers {
            let tool = (!tool.is_empty()).then(|| self.tool_label(&tool));
            breakers.get_or_create(&OfTool { upstream, tool }).set(open.into());
        }
        for (upstream, count) in now.processes {
            processes.get_or_create(&OfUpstream { upstream }).set(count as i64);
        }
        let gauge = |value: usize| ConstGauge::new(value as i64);
        let mut all = Registry::with_prefix("toolgate");
        all.register("requests", "Requests by upstream, method, tool and outcome", self.requests.clone());
        all.register("replays", "Writes answered from their record", self.replays.clone());
        all.register("unknown_outcomes", "Writes that were sent and got no usable answer", self.unknown.clone());
        all.register("upstream_duration_seconds", "Time spent waiting for the upstream", self.upstream_seconds.clone());
        all.register("overhead_seconds", "Time that the gateway added to a request", self.overhead_seconds.clone());
        all.register("breaker_open", "Whether the breaker of an upstream, or of one tool, is open", breakers);
        all.register("child_processes", "Running processes of a stdio upstream", processes);
        all.register("store_up", "Whether the store is reachable", gauge(now.store_up.into()));
        all.register("store_errors", "Store commands that failed", ConstCounter::new(now.store_errors));
        all.register("store_retrying", "Results and releases that wait for the store", gauge(now.store_retrying));
        all.register("reloads", "Reloads by result", self.reloads.clone());
        all.register("config_stale", "Whether the files on disk were refused by the last reload", self.stale.clone());
        all.register("audit_failing", "Whether the audit log cannot be written", gauge(now.audit_failing.into()));
        all.register("audit_dropped_lines", "Audit lines that were lost", ConstCounter::new(now.audit_dropped));
        all.register("calls_in_flight", "Requests being served", gauge(now.calls));
        all.register("open_streams", "Open notification streams", gauge(now.streams));
        all.register("open_connections", "Open client connections", self.connections.clone());
        let mut text = String::new();
        prometheus_text::encode(&mut text, &all).map(|()| text)
    }
}
