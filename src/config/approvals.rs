//! The `approvals` section: how long a call waits for a decision, and who hears of a new request.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;
use crate::yaml::HumanDuration;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Approvals {
    /// How long a call waits for a decision before it gets APPROVAL_PENDING. Default: 45s.
    hold: Option<HumanDuration>,
    /// Where each new request is announced.
    pub notify: Vec<Notify>,
}

/// Takes either `webhook` and `secret`, or `slack`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Notify {
    /// The URL that gets a signed JSON event.
    pub webhook: Option<Template>,
    /// The key that signs the webhook's events: `whsec_` and base64, or any other text as it is.
    pub secret: Option<Template>,
    /// The URL of a Slack incoming webhook.
    pub slack: Option<Template>,
    /// The certificates that the receiver's must come from. Default: the system's.
    pub ca_file: Option<PathBuf>,
}

impl Approvals {
    pub(crate) fn hold(&self) -> Duration {
        self.hold.unwrap_or(HumanDuration::secs(45)).0
    }
}
