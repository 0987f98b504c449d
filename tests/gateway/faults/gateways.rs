//! The gateways of a run. Every process has a number, which the server notes with each write, and its own audit log.

use std::path::PathBuf;
use std::time::SystemTime;

use super::approvals;
use super::history::unix_millis;
use super::paths::{MERGED, UPSTREAMS};
use crate::support::*;

pub(super) const MAX_DURATION_MILLIS: u64 = 12_000;

/// The keys are those of [`super::paths::is_verified`]. A link delays a write by at most 4s, and its effect shows within 1s.
const VERIFY: &str = ", verify: { \
    done: 'args.key % 4 < 2 && lookups.runs.runs.exists(at, timestamp(at) >= write.started)', \
    not_run: 'args.key % 4 < 2 && size(lookups.runs.runs) == 0', \
    not_run_after: 6s }";

pub(super) struct Gateways {
    pub ports: Vec<u16>,
    /// The audit log of each process that has run, by its number.
    pub logs: Vec<AuditLog>,
    running: Vec<Running>,
    policy: String,
    reloads: u64,
}

pub(super) struct AuditLog {
    pub path: PathBuf,
    /// In Unix milliseconds.
    pub killed_at: Option<u64>,
}

struct Running {
    number: usize,
    gateway: Gateway,
}

pub(super) struct Settings {
    pub count: usize,
    pub store: Value,
    pub http_port: u16,
    pub stdio_command: Vec<String>,
    /// The tool's `idempotency.key`.
    pub key: &'static str,
    pub budget: u64,
}

impl Gateways {
    pub(super) async fn start(settings: Settings) -> Self {
        let Settings { key, budget, .. } = settings;
        let verify = if key == "none" { "" } else { VERIFY };
        let policy = format!(
            "lookups: {{ runs: {{ tool: runs, arguments: {{ of: args.key }} }} }}\n\
             tools:\n  write: {{ effect: write, closed: false, idempotency: {{ key: {key}{verify} }} }}\n  \
             runs: {{ effect: read }}\n  \
             refund: {{ effect: write, idempotency: {{ key: optional }} }}\n\
             budgets: [{{ id: b, tools: [write], by: global, sum: args.cost, max: {budget}, per: 1d }}]\n"
        );
        let ports = Vec::from_iter((0..settings.count).map(|_| free_port()));
        let mut gateways = Self { ports: ports.clone(), logs: Vec::new(), running: Vec::new(), policy, reloads: 0 };
        for port in ports {
            let setup =
                approvals::configure(Setup::of(json!({}))).config(config(&settings, port)).policy(&gateways.policy());
            let running = gateways.start_process(setup).await;
            gateways.running.push(running);
        }
        gateways
    }

    pub(super) async fn kill_and_restart(&mut self, index: usize) {
        let Running { number, gateway } = &mut self.running[index];
        gateway.kill();
        self.logs[*number].killed_at = Some(unix_millis(SystemTime::now()));
        let setup = gateway.setup.clone();
        self.running[index] = self.start_process(setup).await;
    }

    /// Changes the policy, and the upstreams' settings so that their connections and processes are replaced.
    pub(super) async fn reload(&mut self, index: usize) {
        self.reloads += 1;
        let (policy, upstream) = (self.policy(), json!({ "timeout": format!("{}ms", 1000 + self.reloads) }));
        let gateway = &mut self.running[index].gateway;
        let patch = json!({ "upstreams": Value::from_iter(UPSTREAMS.map(|name| (name, upstream.clone()))) });
        gateway.setup = gateway.setup.clone().config(patch).policy(&policy);
        gateway.reload().await;
        assert_eq!(gateway.metric(&["toolgate_config_stale"]).await, 0.0, "the reload was refused");
    }

    /// A gateway that is stopped ends its writes and completes its audit log.
    pub(super) async fn stop(&mut self) {
        futures_util::future::join_all(self.running.iter_mut().map(|running| running.gateway.stop())).await;
    }

    fn policy(&self) -> String {
        let allow = format!("{{ id: r{}, allow: {{ tools: [write, refund] }}, to: anyone }}", self.reloads);
        format!("rules: [{allow}, {}]\n{}", approvals::RULE, self.policy)
    }

    async fn start_process(&mut self, setup: Setup) -> Running {
        let number = self.logs.len();
        let (name, file) = (number.to_string(), format!("audit-{number}.jsonl"));
        self.logs.push(AuditLog { path: setup.path(&file), killed_at: None });
        let over_http = json!({ "headers": { "x-gateway": name } });
        let upstreams = json!({ "http": over_http, "old": over_http, "stdio": { "env": { "GATEWAY": name } } });
        let gateway = setup.config(json!({ "audit": { "file": file }, "upstreams": upstreams })).start().await;
        Running { number, gateway }
    }
}

fn config(settings: &Settings, port: u16) -> Value {
    let upstream = |mut own: Value| {
        let max_duration = format!("{MAX_DURATION_MILLIS}ms");
        merge(&mut own, json!({ "timeout": "1s", "max_duration": max_duration, "breaker": { "open_for": "200ms" } }));
        own
    };
    let mut store = settings.store.clone();
    // A long run uses up the quota, and its later large results are not kept.
    store["result_quota"] = "16MiB".into();
    json!({
        "listen": format!("127.0.0.1:{port}"),
        "store": store,
        "audit": { "arguments": true },
        "limits": { "buffered": "3MiB" },
        "upstreams": {
            "up": null,
            "http": upstream(json!({ "url": format!("http://127.0.0.1:{}/mcp", settings.http_port) })),
            "stdio": upstream(json!({ "command": settings.stdio_command })),
            "old": upstream(json!({ "url": format!("http://127.0.0.1:{}/old", settings.http_port) })),
        },
        "endpoints": { MERGED: { "upstreams": UPSTREAMS } },
    })
}
