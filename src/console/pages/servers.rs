//! Servers: each upstream's breakers, and the tools that its pin withholds. These are one replica's own observations.

use askama::Template;
use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::config::http_url;
use crate::config::upstream::Upstream as Settings;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::site::Site;
use crate::console::view::{Frame, filters};
use crate::gateway::Backend;
use crate::names::UpstreamName;
use crate::offline::tool_changes;

/// A server chooses how many tools it has, and how long their definitions are.
const MAX_LISTED_TOOLS: usize = 50;
const MAX_DIFFERENCE_BYTES: usize = 16 << 10;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/servers", Role::Auditor, page),
        Route::get("/upstreams", Role::Auditor, "Show what the answering replica has seen of each upstream", list),
    ]
}

#[derive(Serialize, JsonSchema)]
struct UpstreamList {
    replica: Replica,
    upstreams: Vec<Upstream>,
}

/// The gateway that answered.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Replica {
    version: &'static str,
    /// There may be other replicas, since the store is shared.
    shared_store: bool,
    store_up: bool,
    audit_failing: bool,
    /// The last reload was refused, so the files are not what is in force.
    config_stale: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Upstream {
    name: String,
    /// The server's host and port, or the kind of a local server. The rest of its address may hold a credential.
    location: String,
    /// The upstream's own breaker is open, because connections to it fail.
    unreachable: bool,
    /// This replica has tried to reach the server since it started, or since the upstream's settings changed.
    contacted: bool,
    /// The server has answered in that time.
    answered: bool,
    /// How many processes run. It is null unless the upstream is a command.
    processes: Option<usize>,
    /// The digest of its policy, as audit lines have it.
    policy: String,
    /// How many tools its lock file has. It is null without a lock file.
    pinned_tools: Option<usize>,
    /// The tools whose last call failed.
    failing_tools: Vec<FailingTool>,
    /// How many tools are new or differ from the lock file.
    withheld_count: usize,
    /// The first 50 of them.
    withheld_tools: Vec<WithheldTool>,
    /// The server's instructions or its description of itself differ from the lock file.
    instructions_withheld: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct FailingTool {
    name: String,
    /// Calls are stopped, for one caller or for all.
    breaker_open: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WithheldTool {
    name: String,
    /// `new` or `changed`.
    change: &'static str,
    /// The lines of a unified diff against the lock file, with invisible characters escaped.
    diff: Vec<String>,
    /// The diff is longer than what is given.
    diff_cut: bool,
}

#[derive(Template)]
#[template(path = "servers.html")]
struct Page {
    frame: Frame,
    list: UpstreamList,
}

async fn page(request: ConsoleRequest, input: NoInput) -> Result<Response> {
    html(&Page { frame: request.frame("Servers"), list: list(request, input).await? })
}

/// Comparing large definitions can take long, so it gets a thread.
async fn list(request: ConsoleRequest, _: NoInput) -> Result<UpstreamList> {
    tokio::task::spawn_blocking(move || observe(&request.site)).await.map_err(ConsoleError::internal)
}

fn observe(Site { gateway, snapshot, .. }: &Site) -> UpstreamList {
    let replica = Replica {
        version: env!("CARGO_PKG_VERSION"),
        shared_store: gateway.store.backend.is_shared(),
        store_up: gateway.store.backend.is_up(),
        audit_failing: gateway.audit.is_failing(),
        config_stale: gateway.metrics.is_config_stale(),
    };
    let backends = snapshot.config.upstreams.keys().filter_map(|name| snapshot.backend(&UpstreamName::new(name)));
    UpstreamList { replica, upstreams: backends.map(|backend| Upstream::of(backend)).collect() }
}

impl Upstream {
    fn of(backend: &Backend) -> Self {
        let health = backend.health();
        let failing = health.failing_tools.into_iter().map(|(name, breaker_open)| FailingTool { name, breaker_open });
        let withheld = health.withheld_tools.iter().take(MAX_LISTED_TOOLS);
        Self {
            name: backend.name.as_str().to_owned(),
            location: location(backend.settings()),
            unreachable: health.is_unreachable,
            contacted: health.was_tried,
            answered: health.has_answered,
            processes: backend.settings().command.is_some().then_some(health.processes),
            policy: backend.policy.digest.clone(),
            pinned_tools: backend.lock.as_ref().map(|lock| lock.definitions().count()),
            failing_tools: failing.collect(),
            withheld_count: health.withheld_tools.len(),
            withheld_tools: withheld.filter_map(|tool| WithheldTool::of(tool, backend.lock.as_ref()?)).collect(),
            instructions_withheld: health.is_description_withheld,
        }
    }

    fn needs_attention(&self) -> bool {
        !self.failing_tools.is_empty() || self.withheld_count > 0 || self.instructions_withheld
    }
}

impl WithheldTool {
    fn of(tool: &Tool, lock: &LockFile) -> Option<Self> {
        let pinned = LockFile::of(lock.server().cloned(), lock.get(&tool.name));
        let seen = LockFile::of(lock.server().cloned(), [&tool.definition]);
        let change = tool_changes(Some(&pinned), &seen).pop()?;
        let whole = change.diff.join("\n");
        let shown = &whole[..whole.floor_char_boundary(MAX_DIFFERENCE_BYTES)];
        let diff = shown.lines().map(str::to_owned).collect();
        Some(Self { name: change.tool, change: change.change, diff, diff_cut: shown.len() < whole.len() })
    }
}

fn location(settings: &Settings) -> String {
    match settings.url.as_deref().map(http_url) {
        _ if settings.socket.is_some() => "Unix socket".to_owned(),
        Some(Ok(url)) => url.authority().to_owned(),
        _ => "Local command".to_owned(),
    }
}
