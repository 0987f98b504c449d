//! Prometheus metrics. Every label comes from the config or a policy, from a fixed list or from a server's tool list.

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

use super::approval_metrics::ApprovalMetrics;
use super::block_metrics::BlockGauges;
use super::console_metrics::ConsoleMetrics;
use super::endpoint_metrics::EndpointMetrics;
use super::login_metrics::LoginMetrics;
use super::logs;
use super::lookup_metrics::LookupMetrics;
use super::policy_metrics::PolicyMetrics;
use super::series::SeriesMap;
use crate::clock::now_ms;

/// Bounds the number of series, even if a server keeps listing new tools.
const MAX_TOOL_LABELS: usize = 10_000;
const UPSTREAM_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];
const OVERHEAD_BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];

pub(crate) struct Metrics {
    requests: SeriesMap<RequestLabels, Counter>,
    replays: Family<ToolLabels, Counter>,
    unknown_outcomes: Family<ToolLabels, Counter>,
    /// When each of these last happened, in Unix seconds. Alerts read the times, because a counter shows no increase for
    /// an event that came before its series was first scraped.
    last_unknown_outcome: Family<ToolLabels, Gauge>,
    last_tool_unavailable: Family<ToolLabels, Gauge>,
    withheld_resources: Family<UpstreamLabels, Counter>,
    pub policy: PolicyMetrics,
    pub approvals: ApprovalMetrics,
    pub logins: LoginMetrics,
    pub endpoints: EndpointMetrics,
    pub lookups: LookupMetrics,
    /// By upstream name.
    latencies: SeriesMap<Arc<str>, Latencies>,
    reloads: Family<[(&'static str, &'static str); 1], Counter>,
    config_stale: Gauge,
    pub connections: Gauge,
    pub console: ConsoleMetrics,
    tool_labels: RwLock<HashSet<Arc<str>>>,
    /// The label of all tools that have none of their own.
    other_tools: Arc<str>,
}

/// One upstream's histograms, in seconds.
struct Latencies {
    upstream: Histogram,
    overhead: Histogram,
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
    pub held_calls: usize,
    pub blocks: BlockGauges,
    pub activity_dropped: u64,
    /// Upstream, tool (empty for the upstream's own breaker), and whether it is open.
    pub breakers: Vec<(Arc<str>, String, bool)>,
    /// Upstream, budget id, and its `max`.
    pub budgets: Vec<(Arc<str>, String, f64)>,
    pub processes: Vec<(Arc<str>, usize)>,
    /// Only the upstreams with a command.
    pub sandboxed: Vec<(Arc<str>, usize)>,
    pub tools_withheld: Vec<(Arc<str>, usize)>,
    pub instructions_withheld: Vec<(Arc<str>, usize)>,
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

impl Default for Latencies {
    fn default() -> Self {
        Self { upstream: Histogram::new(UPSTREAM_BUCKETS), overhead: Histogram::new(OVERHEAD_BUCKETS) }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            requests: SeriesMap::new(),
            replays: Family::default(),
            unknown_outcomes: Family::default(),
            last_unknown_outcome: Family::default(),
            last_tool_unavailable: Family::default(),
            withheld_resources: Family::default(),
            policy: PolicyMetrics::default(),
            approvals: ApprovalMetrics::default(),
            logins: LoginMetrics::default(),
            endpoints: EndpointMetrics::default(),
            lookups: LookupMetrics::default(),
            latencies: SeriesMap::new(),
            reloads: Family::default(),
            config_stale: Gauge::default(),
            connections: Gauge::default(),
            console: ConsoleMetrics::default(),
            tool_labels: RwLock::default(),
            other_tools: "(other)".into(),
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
        let is_safe = name.len() <= 128 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:".contains(c));
        if !is_safe {
            return self.other_tools.clone();
        }
        let mut tool_labels = self.tool_labels.write();
        if tool_labels.len() >= MAX_TOOL_LABELS && !tool_labels.contains(name) {
            return self.other_tools.clone();
        }
        let label = Arc::<str>::from(name);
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
        let labels = RequestLabels { upstream: upstream.clone(), method, tool, outcome };
        self.requests.update(&labels, |requests| {
            requests.inc();
        });
    }

    /// Starts an upstream's series at zero.
    pub(crate) fn add_upstream(&self, upstream: &Arc<str>) {
        self.withheld(upstream, 0);
        self.endpoints.add_upstream(upstream);
        for times in [&self.last_unknown_outcome, &self.last_tool_unavailable] {
            times.get_or_create(&ToolLabels { upstream: upstream.clone(), tool: None }).inc_by(0);
        }
    }

    /// A write with a known outcome starts its tool's count at zero.
    pub(crate) fn write_ended(&self, upstream: &Arc<str>, tool: Option<Arc<str>>, unknown: bool) {
        let labels = ToolLabels { upstream: upstream.clone(), tool };
        self.unknown_outcomes.get_or_create(&labels).inc_by(unknown.into());
        if unknown {
            self.last_unknown_outcome.get_or_create(&labels).set(now_seconds());
        }
    }

    pub(crate) fn tool_unavailable(&self, upstream: &Arc<str>, tool: Option<Arc<str>>) {
        self.last_tool_unavailable.get_or_create(&ToolLabels { upstream: upstream.clone(), tool }).set(now_seconds());
    }

    /// Counts the embedded resources that the policy took out of a result.
    pub(crate) fn withheld(&self, upstream: &Arc<str>, count: usize) {
        self.withheld_resources.get_or_create(&UpstreamLabels { upstream: upstream.clone() }).inc_by(count as u64);
    }

    pub(crate) fn latency(&self, upstream: &Arc<str>, upstream_time: Duration, overhead: Duration) {
        self.latencies.update(upstream, |latencies| {
            latencies.upstream.observe(upstream_time.as_secs_f64());
            latencies.overhead.observe(overhead.as_secs_f64());
        });
    }

    pub(crate) fn reloaded(&self, ok: bool) {
        self.reloads.get_or_create(&[("result", if ok { "ok" } else { "error" })]).inc();
        self.config_stale.set((!ok).into());
    }

    /// Whether the last reload was refused.
    pub(crate) fn is_config_stale(&self) -> bool {
        self.config_stale.get() != 0
    }

    pub(crate) fn render(&self, gauges: Gauges) -> Result<String, std::fmt::Error> {
        let breakers = Family::<ToolLabels, Gauge>::default();
        for (upstream, tool, open) in gauges.breakers {
            let tool = (!tool.is_empty()).then(|| self.tool_label(&tool));
            // Several tools can have one label, which is open if any of them is.
            let gauge = breakers.get_or_create(&ToolLabels { upstream, tool });
            gauge.set(gauge.get().max(open.into()));
        }
        let requests = self.requests.list(|labels, counter| (labels.clone(), counter.clone()));
        let histograms = |select: fn(&Latencies) -> &Histogram| {
            self.latencies
                .list(|name, latencies| (UpstreamLabels { upstream: name.clone() }, select(latencies).clone()))
        };
        let upstream_seconds = histograms(|latencies| &latencies.upstream);
        let overhead_seconds = histograms(|latencies| &latencies.overhead);
        let gauge = |value: usize| ConstGauge::new(value as i64);
        let mut registry = Registry::with_prefix("toolgate");
        registry.register("requests", "Requests by upstream, method, tool and outcome", requests);
        registry.register("replays", "Writes answered from their record", self.replays.clone());
        registry.register(
            "unknown_outcomes",
            "Writes that were sent and got no usable answer",
            self.unknown_outcomes.clone(),
        );
        registry.register(
            "last_unknown_outcome_timestamp_seconds",
            "When a write last got no usable answer",
            self.last_unknown_outcome.clone(),
        );
        registry.register(
            "last_tool_unavailable_timestamp_seconds",
            "When a call was last refused because its tool has changed or is broken",
            self.last_tool_unavailable.clone(),
        );
        self.policy.register(&mut registry, &gauges.budgets);
        self.approvals.register(&mut registry);
        self.logins.register(&mut registry);
        self.lookups.register(&mut registry);
        self.endpoints.register(&mut registry, gauges.held_calls);
        registry.register(
            "withheld_resources",
            "Embedded resources that the policy took out of results",
            self.withheld_resources.clone(),
        );
        registry.register("upstream_duration_seconds", "Time spent waiting for the upstream", upstream_seconds);
        registry.register("overhead_seconds", "Time that the gateway added to a request", overhead_seconds);
        registry.register("breaker_open", "Whether the breaker of an upstream, or of one tool, is open", breakers);
        registry.register("child_processes", "Running processes of a stdio upstream", by_upstream(gauges.processes));
        registry.register("sandboxed", "Whether a stdio upstream has a sandbox", by_upstream(gauges.sandboxed));
        registry.register(
            "tools_withheld",
            "Tools that are withheld because they are not as the lock file has them",
            by_upstream(gauges.tools_withheld),
        );
        registry.register(
            "instructions_withheld",
            "Whether a server's instructions or its description of itself are not as the lock file has them",
            by_upstream(gauges.instructions_withheld),
        );
        registry.register("store_up", "Whether the store is reachable", gauge(gauges.store_up.into()));
        registry.register("store_errors", "Store commands that failed", ConstCounter::new(gauges.store_errors));
        registry.register(
            "store_retrying",
            "Results and releases that wait for the store",
            gauge(gauges.store_retrying),
        );
        gauges.blocks.register(&mut registry);
        registry.register(
            "activity_dropped_calls",
            "Calls that are missing from the console because the store did not take them",
            ConstCounter::new(gauges.activity_dropped),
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
        registry.register("log_dropped_lines", "Log lines that were lost", ConstCounter::new(logs::dropped_lines()));
        registry.register("calls_in_flight", "Requests being served", gauge(gauges.calls));
        registry.register("open_streams", "Open notification streams", gauge(gauges.streams));
        registry.register("open_connections", "Open client connections", self.connections.clone());
        self.console.register(&mut registry);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

fn now_seconds() -> i64 {
    (now_ms() / 1000) as i64
}

fn by_upstream(values: Vec<(Arc<str>, usize)>) -> Family<UpstreamLabels, Gauge> {
    let family = Family::<UpstreamLabels, Gauge>::default();
    for (upstream, value) in values {
        family.get_or_create(&UpstreamLabels { upstream }).set(value as i64);
    }
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_has_line(metrics: &Metrics, expected: &str) {
        let text = metrics.render(Gauges::default()).unwrap();
        assert!(text.lines().any(|line| line == expected), "{expected} is not in:\n{text}");
    }

    #[test]
    fn requests_and_latencies_add_up_under_their_labels() {
        let metrics = Metrics::default();
        for upstream in ["a", "a", "b"].map(Arc::from) {
            metrics.request(&upstream, "tools/call", Some(metrics.tool_label("read")), "ok");
            metrics.latency(&upstream, Duration::from_millis(250), Duration::from_micros(62_500));
        }
        assert_has_line(
            &metrics,
            r#"toolgate_requests_total{upstream="a",method="tools/call",tool="read",outcome="ok"} 2"#,
        );
        assert_has_line(&metrics, r#"toolgate_upstream_duration_seconds_sum{upstream="a"} 0.5"#);
        assert_has_line(&metrics, r#"toolgate_overhead_seconds_sum{upstream="a"} 0.125"#);
        assert_has_line(&metrics, r#"toolgate_overhead_seconds_count{upstream="b"} 1"#);
    }

    #[test]
    fn withheld_resources_add_up_for_each_upstream() {
        let metrics = Metrics::default();
        metrics.withheld(&"a".into(), 2);
        metrics.withheld(&"a".into(), 3);
        assert_has_line(&metrics, r#"toolgate_withheld_resources_total{upstream="a"} 5"#);
    }

    #[test]
    fn tool_labels_are_safe_and_bounded() {
        let metrics = Metrics::default();
        assert_eq!(&*metrics.tool_label("a \"quoted\" name"), "(other)");
        for number in 0..MAX_TOOL_LABELS {
            assert_eq!(*metrics.tool_label(&number.to_string()), number.to_string());
        }
        assert_eq!(&*metrics.tool_label("one_more"), "(other)");
        assert_eq!(&*metrics.tool_label("0"), "0");
    }
}
