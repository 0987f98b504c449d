//! The audit lines that a gateway writes about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::audit_entry::AuditEntry;
use crate::crypto::random;
use crate::json::{self, Object};

/// A client can put any text in a line's `method`, but nothing in its `event`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AuditEvent {
    /// The signed first line of a process. It vouches for no line before it.
    Start,
    /// Vouches for the lines since the signed line before it.
    Checkpoint,
    /// The checkpoint with which a process ends.
    Stop,
    /// Lines found no room in the backlog.
    Dropped,
    Reload,
}

impl AuditEvent {
    pub(super) fn is_signed(self) -> bool {
        matches!(self, Self::Start | Self::Checkpoint | Self::Stop)
    }

    /// The line has the fields of a request's line, so that programs that read those can read it too.
    pub(super) fn to_line(self, outcome: &str, more: Option<&Object>) -> Box<[u8]> {
        let method = match self {
            Self::Start => "audit/start",
            Self::Checkpoint | Self::Stop => "audit/checkpoint",
            Self::Dropped => "audit/dropped",
            Self::Reload => "config/reload",
        };
        let mut fields = json::into_object(json!({ "event": self }));
        fields.extend(more.cloned().unwrap_or_default());
        let request_id = random::unique_hex();
        let entry = AuditEntry::after(Duration::ZERO);
        AuditEntry { request_id: &request_id, method: Some(method), outcome, more: Some(&fields), ..entry }.to_line()
    }
}
