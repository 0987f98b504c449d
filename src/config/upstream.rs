//! The servers behind the gateway.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Checker, Template, http_url};
use crate::mcp::capabilities::ClientFeature;
use crate::yaml::{HumanDuration, Location};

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
    /// Added to the URL, for a server that wants its credential there.
    #[serde(default)]
    pub query: IndexMap<String, Template>,
    pub tls: Option<ClientTls>,
    /// A program and its arguments, run without a shell in the config's folder.
    #[schemars(length(min = 1))]
    pub command: Option<Vec<Template>>,
    #[serde(default)]
    pub env: IndexMap<String, Template>,
    /// Default: caller, under which no process serves two callers.
    pub isolation: Option<Isolation>,
    /// Default: 32.
    max_processes: Option<NonZeroU32>,
    /// How long an unused process stays. Default: 10m.
    idle_timeout: Option<HumanDuration>,
    /// How long to wait for an answer. Progress restarts it. Default: 55s.
    timeout: Option<HumanDuration>,
    /// The longest that a call may take. Default: 10m.
    max_duration: Option<HumanDuration>,
    #[serde(default)]
    pub breaker: Breaker,
    /// What the server may ask of clients. Default: [elicitation].
    client_features: Option<Vec<ClientFeature>>,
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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Isolation {
    Caller,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Breaker {
    /// Failures in a row that open the breaker.
    #[schemars(range(min = 1))]
    pub failures: u16,
    /// Default: 30s.
    pub open_for: HumanDuration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 5, open_for: HumanDuration::secs(30) }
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

    pub(crate) fn is_shared_process(&self) -> bool {
        self.isolation == Some(Isolation::Shared)
    }

    /// A shared process is offered none: its questions could not be traced to a caller.
    pub(crate) fn client_features(&self) -> &[ClientFeature] {
        match &self.client_features {
            _ if self.is_shared_process() => &[],
            Some(features) => features,
            None => &[ClientFeature::Elicitation],
        }
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let maps = [&self.headers, &self.query, &self.env];
        maps.into_iter().flat_map(IndexMap::values).chain(self.command.iter().flatten())
    }
}

impl ClientTls {
    pub(super) fn check(tls: Option<&Self>, parent: &Location, checker: &mut Checker) {
        if tls.is_some_and(|tls| tls.cert_file.is_some() != tls.key_file.is_some()) {
            checker.error(&parent.key("tls"), "`cert_file` and `key_file` go together");
        }
    }
}

pub(crate) fn is_valid_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    if config.upstreams.is_empty() {
        checker.error(&config.at("/upstreams"), "`upstreams` must not be empty");
    }
    for (name, upstream) in &config.upstreams {
        let at = config.at("/upstreams").key(name);
        if !is_valid_name(name) {
            checker.problems.push(at.key_error("an upstream's name may hold only letters, digits and - _ ."));
        }
        let (foreign_keys, kind): (&[&str], _) = match &upstream.command {
            Some(command) => {
                check_process(checker, &at, upstream, command);
                (&["url", "socket", "headers", "query", "tls"], "a `command`")
            }
            None => {
                check_http(checker, &at, upstream);
                (&["env", "isolation", "max_processes", "idle_timeout"], "a `url` or a `socket`")
            }
        };
        for key in foreign_keys.iter().filter(|key| config.source().value["upstreams"][name].get(key).is_some()) {
            checker.problems.push(at.key(key).key_error(format!("`{key}` does not go with {kind}")));
        }
        for (key, map) in [("headers", &upstream.headers), ("query", &upstream.query), ("env", &upstream.env)] {
            map.iter().for_each(|(name, template)| checker.template(&at.key(key).key(name), template));
        }
        checker.positive(&at.key("timeout"), upstream.timeout);
        checker.positive(&at.key("max_duration"), upstream.max_duration);
        checker.positive(&at.key("idle_timeout"), upstream.idle_timeout);
    }
}

fn check_http(checker: &mut Checker, at: &Location, upstream: &Upstream) {
    match &upstream.url {
        None if upstream.socket.is_none() => checker.error(at, "an upstream needs `url`, `socket` or `command`"),
        None => {}
        Some(url) => {
            let https = checker.value(&at.key("url"), http_url(url)).map(|url| url.scheme() == "https");
            if https == Some(true) && upstream.socket.is_some() {
                checker.error(&at.key("url"), "a `socket` speaks plain HTTP");
            } else if https == Some(false) && upstream.tls.is_some() {
                checker.error(&at.key("url"), "with `tls`, the URL must start with https://");
            }
        }
    }
    const OWN: [&str; 7] = [
        "accept",
        "accept-encoding",
        "content-type",
        "content-length",
        "transfer-encoding",
        "connection",
        "last-event-id",
    ];
    for name in upstream.headers.keys() {
        let fault = match name.parse::<HeaderName>() {
            Err(_) => "is not a valid header name",
            Ok(name) if OWN.contains(&name.as_str()) || name.as_str().starts_with("mcp-") => "is set by the gateway",
            Ok(_) => continue,
        };
        checker.problems.push(at.key("headers").key(name).key_error(format!("`{name}` {fault}")));
    }
    ClientTls::check(upstream.tls.as_ref(), at, checker);
}

fn check_process(checker: &mut Checker, at: &Location, upstream: &Upstream, command: &[Template]) {
    for (index, word) in command.iter().enumerate() {
        checker.template(&at.key("command").key(index), word);
        if word.reads_caller() {
            checker.error(
                &at.key("command").key(index),
                "a caller's value could become an option or a path here; pass it in `env`",
            );
        }
    }
    if upstream.is_shared_process() {
        if upstream.templates().any(|template| checker.config.is_personal(template)) {
            checker.error(&at.key("isolation"), "a shared process cannot be given one caller's values or secrets");
        }
        if upstream.client_features.as_ref().is_some_and(|features| !features.is_empty()) {
            checker.error(&at.key("client_features"), "a shared process is offered no client features");
        }
    }
}
