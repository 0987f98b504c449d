//! The `upstreams` section: the servers behind the gateway.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;
use super::login::{LoginBy, UpstreamLogin};
use super::proxy::Proxy;
use super::sandbox::SandboxSettings;
use crate::mcp::Revision;
use crate::mcp::capabilities::ClientFeature;
use crate::yaml::HumanDuration;

/// The gateway sets these headers itself, as it does those that start with `mcp-`.
const RESERVED_HEADERS: [&str; 7] =
    ["accept", "accept-encoding", "content-type", "content-length", "transfer-encoding", "connection", "last-event-id"];

/// Takes `url`, `socket` or `command`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Upstream {
    /// A Streamable HTTP or HTTP+SSE endpoint.
    pub url: Option<String>,
    /// A Unix socket that serves HTTP. `url` then gives the path and Host. Default: http://localhost/mcp.
    pub socket: Option<PathBuf>,
    #[serde(default)]
    pub headers: IndexMap<String, Template>,
    /// Query parameters added to the URL, for a server that expects its credential there.
    #[serde(default)]
    pub query: IndexMap<String, Template>,
    /// For a server that has its own OAuth login.
    pub login: Option<UpstreamLogin>,
    pub tls: Option<ClientTls>,
    /// Replaces the config's `proxy`.
    pub proxy: Option<Proxy>,
    /// A program and its arguments, run without a shell.
    #[schemars(length(min = 1))]
    pub command: Option<Vec<Template>>,
    #[serde(default)]
    pub env: IndexMap<String, Template>,
    /// The folder in which the command runs. Default: the config's.
    pub cwd: Option<PathBuf>,
    pub sandbox: Option<SandboxSettings>,
    /// Whether callers share a process. Default: caller, which gives each caller a process of its own.
    pub isolation: Option<Isolation>,
    /// How many processes may run at once. Default: 32.
    max_processes: Option<NonZeroU32>,
    /// How long an idle process, or an idle session that translation has opened, is kept. Default: 10m.
    pub(super) idle_timeout: Option<HumanDuration>,
    /// How many calls each gateway sends at once. The others wait their turn. Default: no limit.
    pub concurrency: Option<NonZeroU32>,
    /// The newest revision that the server speaks. With one before 2026-07-28, it is never sent `server/discover`.
    revision: Option<RevisionName>,
    /// Translates for every 2026-07-28 client of an older server, instead of telling it to fall back to `initialize`.
    #[serde(default)]
    pub translate: bool,
    /// How long to wait for a response. A progress notification restarts the wait. Default: 55s.
    pub(super) timeout: Option<HumanDuration>,
    /// The longest that a call may take. Default: 10m.
    pub(super) max_duration: Option<HumanDuration>,
    #[serde(default)]
    pub breaker: Breaker,
    /// The client features that the server may use. Default: [elicitation].
    pub(super) client_features: Option<Vec<ClientFeature>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientTls {
    /// The CA that the server's certificate must chain to. Default: the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate to present.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum Isolation {
    Named(NamedIsolation),
    Grouped {
        /// A CEL expression over `caller`, such as caller.claims.team. The callers with one value share a process.
        #[schemars(length(min = 1))]
        by: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NamedIsolation {
    Caller,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
enum RevisionName {
    #[serde(rename = "2024-11-05")]
    V2024_11_05,
    #[serde(rename = "2025-03-26")]
    V2025_03_26,
    #[serde(rename = "2025-06-18")]
    V2025_06_18,
    #[serde(rename = "2025-11-25")]
    V2025_11_25,
    #[serde(rename = "2026-07-28")]
    V2026_07_28,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Breaker {
    /// Failures in a row that open the breaker.
    #[schemars(range(min = 1))]
    pub failures: u16,
    /// How long a tool is stopped after timeouts or server errors. Default: 30s while the upstream answers other
    /// requests, and otherwise 1s.
    pub open_for: Option<HumanDuration>,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 5, open_for: None }
    }
}

impl Upstream {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(HumanDuration::secs(55)).0
    }

    pub(crate) fn max_duration(&self) -> Duration {
        self.max_duration.unwrap_or(HumanDuration::secs(600)).0
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(HumanDuration::secs(600)).0
    }

    pub(crate) fn max_processes(&self) -> usize {
        self.max_processes.map_or(32, |count| count.get() as usize)
    }

    pub(crate) fn revision(&self) -> Option<Revision> {
        Some(match self.revision? {
            RevisionName::V2024_11_05 => Revision::V2024_11_05,
            RevisionName::V2025_03_26 => Revision::V2025_03_26,
            RevisionName::V2025_06_18 => Revision::V2025_06_18,
            RevisionName::V2025_11_25 => Revision::V2025_11_25,
            RevisionName::V2026_07_28 => Revision::V2026_07_28,
        })
    }

    /// Whether each caller reaches the server with an account of their own.
    pub(crate) fn has_personal_login(&self) -> bool {
        self.login.as_ref().is_some_and(|login| login.by == LoginBy::Caller)
    }

    /// Whether a process serves more than one caller.
    pub(crate) fn is_shared_process(&self) -> bool {
        matches!(self.isolation, Some(Isolation::Named(NamedIsolation::Shared) | Isolation::Grouped { .. }))
    }

    /// Whether all callers reach the same server, so that what one of them meets is true for the others.
    pub(crate) fn is_one_server(&self) -> bool {
        self.command.is_none() || self.isolation == Some(Isolation::Named(NamedIsolation::Shared))
    }

    /// The expression of `isolation: { by }`.
    pub(crate) fn process_group(&self) -> Option<&str> {
        if let Some(Isolation::Grouped { by }) = &self.isolation { Some(by) } else { None }
    }

    /// A shared process gets no client features, because its requests could not be traced to a caller.
    pub(crate) fn client_features(&self) -> &[ClientFeature] {
        if self.is_shared_process() {
            return &[];
        }
        self.client_features.as_deref().unwrap_or(&[ClientFeature::Elicitation])
    }

    /// The first word of the command, unless it has a secret in it.
    pub(crate) fn program(&self) -> Option<String> {
        self.command.as_ref()?.first()?.literal()
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let maps = [&self.headers, &self.query, &self.env];
        maps.into_iter().flat_map(IndexMap::values).chain(self.command.iter().flatten())
    }
}

pub(crate) fn is_reserved_header(name: &HeaderName) -> bool {
    RESERVED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("mcp-")
}

pub(crate) fn is_valid_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
