//! The proxies, each as one process.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::identities::Identities;
use crate::scenarios::{Filter, Labels, Store, Work};

/// All but [`Kind::Toolgate`] and [`Kind::OtherBuild`] are pinned to core 0.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nginx,
    Haproxy,
    /// The bare [relay](crate::relay).
    Hyper,
    /// As it ships: it may use both cores, and shares one of them with the load.
    Toolgate,
    PinnedToolgate,
    /// Another binary of toolgate, run like [`Kind::Toolgate`].
    OtherBuild(&'static str),
}

pub struct Proxy {
    pub port: u16,
    pub start_up: Duration,
    process: Process,
    redis: Option<(u16, Process)>,
    runs_writes: bool,
    folder: tempfile::TempDir,
}

pub struct Process(Child);

pub fn toolgate() -> String {
    std::env::var("TOOLGATE_BINARY").expect("benches/run names the binary")
}

/// Spins at the lowest priority. A virtual core that has gone to sleep can take milliseconds to wake.
pub fn keep_awake(core: &str) -> Process {
    let spin = ["chrt", "--idle", "0", "sh", "-c", "while kill -0 $PPID; do :; done"];
    Process(Command::new("taskset").args(["-c", core]).args(spin).spawn().unwrap())
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Haproxy => "haproxy",
            Self::Hyper => "hyper",
            Self::Toolgate => "toolgate",
            Self::PinnedToolgate => "toolgate, pinned",
            Self::OtherBuild(path) => path,
        }
    }
}

impl Proxy {
    pub fn start(kind: Kind, work: &Work, upstream: u16, identities: &Identities) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        let redis = matches!(work.store, Store::Redis(_)).then(free_port).map(|port| {
            let command = ["1", "redis-server", "--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
            (port, Process::start(&command, folder.path(), port))
        });
        let binary = if let Kind::OtherBuild(path) = kind { path.to_owned() } else { toolgate() };
        let own = std::env::current_exe().unwrap();
        let command: &[&str] = match kind {
            Kind::Nginx => {
                let scheme = work.upstream_scheme();
                write(
                    "nginx.conf",
                    &format!(include_str!("nginx.conf"), port = port, scheme = scheme, upstream = upstream),
                );
                &["0", "nginx", "-p", ".", "-e", "stderr", "-c", "nginx.conf"]
            }
            Kind::Haproxy => {
                write("haproxy.cfg", &format!(include_str!("haproxy.cfg"), port = port, upstream = upstream));
                &["0", "haproxy", "-f", "haproxy.cfg"]
            }
            Kind::Hyper => &["0", own.to_str().unwrap(), "--relay", &port.to_string(), &upstream.to_string()],
            Kind::Toolgate | Kind::PinnedToolgate | Kind::OtherBuild(_) => {
                identities.files.iter().for_each(|(name, text)| write(name, text));
                write("token", "sk-4f9a1c7e2b8d4e6f9a0b1c2d3e4f5a6b");
                write("toolgate.yaml", &config(work, port, upstream, redis.as_ref().map(|(port, _)| *port)));
                write("policy.yaml", &policy(work));
                &[if kind == Kind::PinnedToolgate { "0" } else { "0,1" }, &binary, "run", "--log", "error"]
            }
        };
        let started = Instant::now();
        let process = Process::start(command, folder.path(), port);
        Self { port, start_up: started.elapsed(), process, redis, runs_writes: work.is_write(), folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// User and system time of all its threads.
    pub fn cpu(&self) -> Duration {
        let stat = self.process.read("stat");
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|it| it.parse::<u64>().unwrap());
        Duration::from_millis(10 * ticks.sum::<u64>())
    }

    /// `VmRSS` or `VmHWM`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status = self.process.read("status");
        status
            .lines()
            .find(|line| line.starts_with(field))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }

    /// The length of the embedded store's file, in MiB.
    pub fn store_size(&self) -> f64 {
        self.folder().join("toolgate.db").metadata().unwrap().len() as f64 / f64::from(1 << 20)
    }

    /// The scripts that Redis has run, and the documents that have been read from it.
    pub fn round_trips(&self) -> Option<f64> {
        let port = self.redis.as_ref()?.0.to_string();
        let stats = Command::new("redis-cli").args(["-p", &port, "info", "commandstats"]).output().unwrap().stdout;
        let calls = |command| crate::wire::between(&stats, command, b',').map_or(0.0, |calls| calls.parse().unwrap());
        // The scripts of a write read its record with the same command that reads a document.
        Some(calls("evalsha:calls=") + if self.runs_writes { 0.0 } else { calls("hmget:calls=") })
    }
}

fn config(work: &Work, port: u16, upstream: u16, redis: Option<u16>) -> String {
    let mut config = json!({
        "version": 1, "listen": format!("127.0.0.1:{port}"), "admin": { "listen": "127.0.0.1:0" }, "policies": "policy.yaml",
        "audit": { "file": "audit.jsonl" }, "secrets": { "token": { "file": "token" } },
        "auth": { "jwt": [{ "issuer": "idp", "audiences": ["bench"], "jwks_file": "jwks.json" }] },
    });
    config["upstreams"]["up"] = match work.stdio {
        true => {
            json!({ "command": ["taskset", "-c", "1", std::env::current_exe().unwrap(), "--serve-stdio"], "isolation": "shared" })
        }
        false => {
            let url = format!("{}://127.0.0.1:{upstream}/mcp", work.upstream_scheme());
            json!({ "url": url, "headers": { "Authorization": "Bearer ${secrets.token}" } })
        }
    };
    if work.upstream_tls {
        config["upstreams"]["up"]["tls"] = json!({ "ca_file": "cert.pem" });
    }
    if work.members > 0 {
        let names = Vec::from_iter((1..work.members).map(|number| format!("up{number}")).chain(["up".to_owned()]));
        for name in &names {
            config["upstreams"][name] = config["upstreams"]["up"].clone();
        }
        config["endpoints"]["all"]["upstreams"] = names.into();
    }
    if work.tls {
        config["tls"] = json!({ "cert_file": "cert.pem", "key_file": "key.pem" });
    }
    if work.console {
        config["console"] = json!({ "api_keys": [{ "subject": "operator", "sha256": "0".repeat(64) }] });
    }
    if let Some(port) = redis {
        config["store"]["redis"]["url"] = format!("redis://127.0.0.1:{port}").into();
    }
    config.to_string()
}

/// The rules are spread evenly over the tools. The one that allows the call is the last by its id.
fn policy(work: &Work) -> String {
    let mut text = "version: 1\nupstream: '*'\nrules:\n".to_owned();
    for number in 0..work.rules {
        let (role, tool) =
            (if number == 0 { "support".to_owned() } else { format!("role-{number}") }, number % work.tools);
        let tool = if work.lists { "'*'".to_owned() } else { format!("tool_{tool}") };
        text += &format!(
            "  - {{ id: {role}, allow: {{ tools: [{tool}] }}, to: {{ roles: [{role}] }}, when: args.limit <= 100 }}\n"
        );
    }
    text += &labels(work.labels);
    let effect =
        if work.is_write() { "effect: write, idempotency: { key: { from: [orderId] } }" } else { "effect: read" };
    text += &format!(
        "tools:\n  '*': {{ {effect}, schema: {{ properties: {{ orderId: {{ pattern: '^ORD-[0-9]+$' }} }} }} }}\n"
    );
    if work.store != Store::Redis(0) {
        text += "rate_limits: [{ id: rate, tools: ['*'], calls: 1000000, per: 1m }]\n";
    }
    if work.store == Store::Redis(2) {
        text += "budgets: [{ id: budget, tools: ['*'], max: 1000000, per: 1h }]\n";
    }
    let kinds = "kinds: [email, card, iban, us_ssn, phone, credential]";
    text + &match work.filter {
        Filter::Unused => String::new(),
        Filter::OnAnotherTool => format!("filters: [{{ id: f, tools: [other], mask: {{ {kinds} }} }}]\n"),
        Filter::SixKinds => format!("filters: [{{ id: f, tools: ['*'], mask: {{ {kinds} }} }}]\n"),
        Filter::Everything => {
            format!(
                "filters: [{{ id: f, tools: ['*'], mask: {{ {kinds}, fields: [account], patterns: ['EMP-\\d+'] }} }}]\n"
            )
        }
    }
}

/// A further rule, and the sections that follow the rules.
fn labels(labels: Labels) -> String {
    let rule = |tool: &str, when: &str| format!("  - {{ id: z, deny: {{ tools: ['{tool}'] }}, when: '{when}' }}\n");
    let label = |tool: &str| format!("labels: [{{ label: private, tools: ['{tool}'] }}]\n");
    let lookup = "lookups: { order: { tool: tool_0, arguments: { orderId: args.orderId, limit: 1 } } }\n";
    let reads_seen = r#""untrusted" in seen"#;
    match labels {
        Labels::Unused => String::new(),
        Labels::OnAnotherTool => {
            rule("other", &format!("{reads_seen} && lookups.order == 1")) + &label("other") + lookup
        }
        Labels::Labelled => label("*"),
        Labels::Seen => rule("*", reads_seen),
        Labels::LabelledAndSeen => rule("*", reads_seen) + &label("*"),
        Labels::Lookup => rule("*", "lookups.order == 1") + lookup,
    }
}

impl Process {
    /// `command` starts with the cores to run on.
    fn start(command: &[&str], folder: &Path, port: u16) -> Self {
        let mut process = Self(
            Command::new("taskset").arg("-c").args(command).current_dir(folder).stdout(Stdio::null()).spawn().unwrap(),
        );
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(1));
        }
        process
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.0.id())).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Drop for Proxy {
    /// An instrumented build writes its counts only if it ends by itself.
    fn drop(&mut self) {
        if std::env::var_os("LLVM_PROFILE_FILE").is_some() {
            Command::new("kill").arg(self.process.0.id().to_string()).status().unwrap();
            self.process.0.wait().unwrap();
        }
    }
}
