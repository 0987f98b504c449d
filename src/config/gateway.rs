//! Settings of the gateway process: listeners, the audit log, limits and shutdown.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::{ByteCount, HumanDuration};

/// Serves HTTPS. Both files are read again when they change.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// Serves /healthz, /readyz and /metrics, without authentication.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Admin {
    pub listen: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Audit {
    /// The file that audit lines are appended to. Default: standard output.
    pub file: Option<PathBuf>,
    /// An Ed25519 private key in PKCS#8 PEM, which signs the log's checkpoints. Default: no checkpoints.
    pub signing_key_file: Option<PathBuf>,
    /// Records each call's arguments.
    pub arguments: bool,
    /// Records each caller's roles, scopes and claims.
    pub claims: bool,
    /// Arguments and claims whose values are left out, by name at any depth. `*` is a wildcard.
    pub mask: Vec<String>,
    /// What happens to requests while the log cannot be written. Default: refuse.
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnFailure {
    #[default]
    Refuse,
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Shutdown {
    /// How long to keep serving after /readyz starts to fail. Default: 0s.
    pub delay: HumanDuration,
    /// How long calls in flight then get to finish. Default: 20s.
    pub grace: HumanDuration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: HumanDuration::secs(0), grace: HumanDuration::secs(20) }
    }
}

/// Limits on concurrent work and on buffered bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    /// Open client connections. Default: 10000.
    connections: Option<NonZeroUsize>,
    /// Requests in flight. Default: 2048.
    calls: Option<NonZeroUsize>,
    /// Requests in flight to one upstream. Default: 1024.
    calls_per_upstream: Option<NonZeroUsize>,
    /// Requests in flight from one caller. Default: 256.
    calls_per_caller: Option<NonZeroUsize>,
    /// Open notification streams. Default: 8192.
    streams: Option<NonZeroUsize>,
    /// Open notification streams of one caller. Default: 256.
    streams_per_caller: Option<NonZeroUsize>,
    /// Bytes of request bodies held at once. The same limit applies to each upstream's responses. Default: 128MiB.
    buffered: Option<ByteCount>,
}

impl Limits {
    pub(crate) fn connections(&self) -> usize {
        self.connections.map_or(10_000, usize::from)
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.map_or(2048, usize::from)
    }

    pub(crate) fn calls_per_upstream(&self) -> usize {
        self.calls_per_upstream.map_or(1024, usize::from)
    }

    pub(crate) fn calls_per_caller(&self) -> usize {
        self.calls_per_caller.map_or(256, usize::from)
    }

    pub(crate) fn streams(&self) -> usize {
        self.streams.map_or(8192, usize::from)
    }

    pub(crate) fn streams_per_caller(&self) -> usize {
        self.streams_per_caller.map_or(256, usize::from)
    }

    pub(crate) fn buffered(&self) -> usize {
        self.buffered.map_or(128 << 20, |size| size.0)
    }

    pub(crate) fn buffered_per_caller(&self) -> usize {
        self.buffered() / 2
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) enum UnlistedTools {
    /// HTTP 403 with a JSON-RPC error. Some clients end their session over it.
    #[default]
    #[serde(rename = "http_403")]
    Http403,
    /// HTTP 200 with a tool result that the model reads. A caller who lacks only scopes still gets 403.
    #[serde(rename = "tool_error")]
    ToolError,
}
