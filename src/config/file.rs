//! The top level of `toolgate.yaml`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::address::{address, http_url};
use super::endpoint::MergedEndpoint;
use super::proxy::Proxy;
use super::{Template, approvals, auth, console, gateway, labels, secret, store, upstream};
use crate::net::address::is_loopback;
use crate::yaml::{HumanDuration, Location, Problem, Version};

/// The configuration of a toolgate gateway.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "toolgate config")]
pub(crate) struct ConfigFile {
    #[expect(dead_code, reason = "there is one version so far")]
    version: Version,
    /// The address to serve on. Default: 127.0.0.1:8080.
    pub listen: Option<String>,
    /// The gateway's URL as clients reach it. Required unless `listen` is on loopback.
    pub public_url: Option<String>,
    /// Browser origins that may call the gateway, besides that of `public_url`.
    #[serde(default)]
    pub allowed_origins: Vec<String>,
    /// The addresses or ranges of the proxies whose `X-Forwarded-For` gives the `address` in the audit log.
    #[serde(default)]
    pub trusted_proxies: Vec<String>,
    pub tls: Option<gateway::Tls>,
    pub admin: Option<gateway::Admin>,
    /// A folder of policy files, or one file. Default: policies.
    pub policies: Option<PathBuf>,
    /// Refuses to start or reload with any error that `toolgate check` finds, or with an upstream that has no lock file.
    #[serde(default)]
    pub strict: bool,
    /// How a call to a tool that is not listed for its caller is refused. Default: http_403.
    #[serde(default)]
    pub unlisted_tools: gateway::UnlistedTools,
    /// The proxy through which upstreams and identity providers are reached, except on loopback. Default: none.
    pub proxy: Option<Proxy>,
    #[serde(default)]
    pub store: store::StoreSettings,
    #[serde(default)]
    pub audit: gateway::Audit,
    /// The key that protects MCP session ids and request state. Default: a key kept in the store.
    pub seal_key: Option<Template>,
    /// An MCP session that is not used for this long expires. Default: 24h.
    session_timeout: Option<HumanDuration>,
    #[serde(default)]
    pub shutdown: gateway::Shutdown,
    #[serde(default)]
    pub limits: gateway::Limits,
    #[serde(default)]
    pub approvals: approvals::Approvals,
    #[serde(default)]
    pub labels: labels::Labels,
    pub auth: auth::Auth,
    /// Who may use the web console and its API. Default: there is no console.
    pub console: Option<console::Console>,
    #[serde(default)]
    pub secrets: BTreeMap<String, secret::Secret>,
    /// The MCP servers behind the gateway. Each is served at /mcp/NAME.
    pub upstreams: IndexMap<String, upstream::Upstream>,
    /// Endpoints that serve several upstreams at one /mcp/NAME.
    #[serde(default)]
    pub endpoints: IndexMap<String, MergedEndpoint>,
}

impl ConfigFile {
    pub(crate) fn listen_address(&self) -> Result<SocketAddr, String> {
        address(self.listen.as_deref().unwrap_or("127.0.0.1:8080"))
    }

    /// The `proxy` setting that applies to an upstream. None applies to a process, a socket or a server on loopback.
    pub(crate) fn proxy_for<'a>(&'a self, upstream: &'a upstream::Upstream) -> Option<&'a Proxy> {
        let url = http_url(upstream.url.as_ref()?).ok()?.as_str().parse().ok()?;
        if upstream.socket.is_some() || is_loopback(&url) {
            return None;
        }
        upstream.proxy.as_ref().or(self.proxy.as_ref())
    }

    /// Each NAME that is served at /mcp/NAME.
    pub(crate) fn endpoint_names(&self) -> impl Iterator<Item = &String> {
        self.upstreams.keys().chain(self.endpoints.keys())
    }

    pub(crate) fn session_timeout(&self) -> Duration {
        self.session_timeout.unwrap_or(HumanDuration::secs(24 * 3600)).0
    }

    /// Whether a template's value differs from caller to caller.
    pub(crate) fn is_per_caller(&self, template: &Template) -> bool {
        template.reads_caller()
            || template.secrets().filter_map(|name| self.secrets.get(name)).any(secret::Secret::is_per_caller)
    }

    /// The error for the first secret in `template` that the config does not define.
    pub(crate) fn unknown_secret(&self, at: &Location, template: &Template) -> Option<Problem> {
        let name = template.secrets().find(|name| !self.secrets.contains_key(*name))?;
        Some(at.error(format!("no secret is named `{name}`")).suggest(name, self.secrets.keys().map(String::as_str)))
    }
}
