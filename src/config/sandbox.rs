//! An upstream's `sandbox`: what its command may reach besides the system and its own installation.

use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Confines the command and its children. It needs Linux with Landlock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SandboxSettings {
    /// Files and folders that the server may read and run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
    /// Files and folders that it may also change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<PathBuf>,
    /// false, true, or the TCP ports to which it may connect, on any host. Default: false.
    #[serde(default)]
    pub network: Network,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Network {
    Allowed(bool),
    Ports(#[schemars(length(min = 1))] Vec<NonZeroU16>),
}

impl Default for Network {
    fn default() -> Self {
        Self::Allowed(false)
    }
}
