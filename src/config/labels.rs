//! The `labels` section: how long a label stays in a caller's list, and whose list it is.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::HumanDuration;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Labels {
    /// How long a label lasts after its last use. From 1s to 365d. Default: 8h.
    ttl: Option<HumanDuration>,
    /// `caller` (the default), or a CEL expression over `caller`. Each of its values then has its own list for each caller.
    by: Option<String>,
}

impl Labels {
    pub(crate) fn ttl(&self) -> Duration {
        self.ttl.unwrap_or(HumanDuration::secs(8 * 3600)).0
    }

    /// The expression that divides a caller's list, if there is one.
    pub(crate) fn partition(&self) -> Option<&str> {
        self.by.as_deref().map(str::trim).filter(|by| *by != "caller")
    }
}
