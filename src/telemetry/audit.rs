//! One line of the audit log.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::clock::{now_ms, rfc3339};
use crate::text::Pattern;

/// Stands in for a value that `audit.mask` leaves out.
pub(crate) const MASKED: &str = "[masked]";

/// The fields up to `duration_ms` are on every line, null where they do not apply.
#[derive(Default, Serialize)]
pub(crate) struct AuditEntry<'a> {
    pub time: String,
    pub request_id: &'a str,
    pub issuer: Option<&'a str>,
    pub subject: Option<&'a str>,
    pub upstream: &'a str,
    pub method: Option<&'a str>,
    pub name: Option<&'a str>,
    pub outcome: &'a str,
    pub rule: Option<&'a str>,
    pub policy: Option<&'a str>,
    pub duration_ms: f64,
    /// A second line for a write that went on after its request had been answered or given up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    /// The person at the client said yes to the gateway's question.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub confirmed: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub monitored: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// What only some lines have, such as `arguments` and `claims`.
    #[serde(flatten)]
    pub more: Option<&'a crate::json::Object>,
}

impl AuditEntry<'_> {
    /// An entry that ends now.
    pub(crate) fn after(duration: Duration) -> Self {
        Self { time: rfc3339(now_ms()), duration_ms: duration.as_micros() as f64 / 1000.0, ..Self::default() }
    }
}

/// Patterns are matched in lower case, since a caller chooses how to spell a key.
pub(crate) fn mask(value: &mut Value, patterns: &[Pattern]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, patterns)),
        Value::Object(members) if !patterns.is_empty() => {
            for (name, member) in members {
                let name = name.to_lowercase();
                match patterns.iter().any(|pattern| pattern.matches(&name)) {
                    true => *member = MASKED.into(),
                    false => mask(member, patterns),
                }
            }
        }
        _ => {}
    }
}
