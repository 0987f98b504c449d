//! One line of the audit log.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::crypto::digest;
use crate::json;
use crate::text::{Pattern, escape_invisible};

/// Replaces each value that `audit.mask` matches.
pub(crate) const MASKED: &str = "[masked]";
/// Arguments that would take more of a line than this are cut.
const MAX_ARGUMENTS_BYTES: usize = 64 << 10;
/// How much of them is kept. Escapes can make it six times as long, which is still within the bound above.
const PREFIX_BYTES: usize = 8 << 10;

/// The fields up to `duration_ms` are on every line, null where they do not apply.
#[derive(Default, Serialize)]
pub(crate) struct AuditEntry<'a> {
    pub time: AuditTime,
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
    /// The merged endpoint that the request came to. `upstream` is empty unless the request was for one of its members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<&'a str>,
    /// The upstream speaks only the other generation of MCP than the client.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub translated: bool,
    /// Of a tool that has the `operation` setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<DeclaredClient<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// Marks the second line of a write that kept running after its request was answered or abandoned.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    /// The user accepted the gateway's confirmation prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub confirmed: bool,
    /// The rules, limits and filters in monitor mode that would have stopped the request or changed its result.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub monitored: &'a [String],
    /// How many embedded resources the policy took out of the result.
    #[serde(skip_serializing_if = "is_zero")]
    pub withheld: usize,
    /// The filters that changed or withheld the result, or a notification or a question of the request.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub filtered: &'a [String],
    /// The labels that the request has put in its caller's list, or has renewed there.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub labels: &'a [String],
    /// The labels on the caller's earlier calls, if a rule has read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<&'a [String]>,
    #[serde(flatten)]
    pub lookup: Option<&'a LookupAudit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(flatten)]
    pub approval: Option<&'a ApprovalAudit>,
    /// Further fields that only some lines have, such as `arguments` and `claims`.
    #[serde(flatten)]
    pub more: Option<&'a json::Object>,
}

/// The fields of a line that concerns an approval request.
#[derive(Serialize)]
pub(crate) struct ApprovalAudit {
    pub approval_id: String,
    /// The same on the lines of a call and of the decisions on it.
    pub call_digest: String,
    /// The subjects whose approvals let the call run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
}

/// The fields of a lookup's line.
#[derive(Serialize)]
pub(crate) struct LookupAudit {
    /// Its name in the policy.
    pub lookup: String,
    /// The id of the request that needed it.
    pub lookup_for: String,
}

/// What the client program says that it is.
#[derive(Serialize)]
pub(crate) struct DeclaredClient<'a> {
    pub name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Cow<'a, str>>,
}

/// The time since the Unix epoch. It is written as RFC 3339 with milliseconds, straight into the line.
#[derive(Default)]
pub(crate) struct AuditTime(Duration);

impl AuditTime {
    fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Duration> for AuditTime {
    fn from(since_epoch: Duration) -> Self {
        Self(since_epoch)
    }
}

impl Serialize for AuditTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(UNIX_EPOCH + self.0))
    }
}

impl AuditEntry<'_> {
    /// An entry for a request that took `duration` and has just ended.
    pub(crate) fn after(duration: Duration) -> Self {
        Self { time: AuditTime::now(), duration_ms: duration.as_micros() as f64 / 1000.0, ..Self::default() }
    }

    /// The entry as one line of JSON.
    ///
    /// The control and invisible characters that JSON allows in a string are escaped too. A terminal would obey some of
    /// them, and others reorder or hide text. The parsed value is the same.
    pub(super) fn to_line(&self) -> Box<[u8]> {
        let mut json = Vec::with_capacity(512);
        serde_json::to_writer(&mut json, self).expect("an entry can be written to memory");
        let json = simdutf8::basic::from_utf8(&json).expect("JSON is text");
        [escape_invisible(json).as_bytes(), b"\n"].concat().into()
    }
}

/// The name and the value of the field that records arguments. `json` must be masked and redacted as a whole first: a
/// secret that has been cut is no longer found, and a digest would confirm a guess at a hidden value.
///
/// Long arguments get a field of another name, so that no reader takes their beginning for all of them.
pub(crate) fn arguments_field(json: &[u8]) -> Option<(&'static str, Value)> {
    let text = std::str::from_utf8(json).ok()?;
    if text.len() <= MAX_ARGUMENTS_BYTES && escape_invisible(text).len() <= MAX_ARGUMENTS_BYTES {
        return Some(("arguments", json::parse_rounding(json).ok()?));
    }
    let prefix = &text[..text.floor_char_boundary(PREFIX_BYTES)];
    let sha256 = const_hex::encode(digest::sha256(json));
    Some(("arguments_cut", json!({ "prefix": prefix, "bytes": json.len(), "sha256": sha256 })))
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Masks the members whose names match, at any depth. Names are lowercased first, because callers choose their case.
pub(crate) fn mask(value: &mut Value, patterns: &[Pattern]) {
    match value {
        Value::Array(items) => {
            for item in items {
                mask(item, patterns);
            }
        }
        Value::Object(members) if !patterns.is_empty() => {
            for (name, member) in members {
                let name = name.to_lowercase();
                if patterns.iter().any(|pattern| pattern.matches(&name)) {
                    *member = MASKED.into();
                } else {
                    mask(member, patterns);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn withheld_is_left_out_when_zero() {
        assert_eq!(json!(AuditEntry::default()).get("withheld"), None);
        assert_eq!(json!(AuditEntry { withheld: 2, ..AuditEntry::default() })["withheld"], 2);
    }

    #[test]
    fn arguments_are_cut_by_the_size_that_they_would_have_in_the_line() {
        let field = |text: String| arguments_field(json!({ "a": text }).to_string().as_bytes()).unwrap();
        assert_eq!(field("x".repeat(MAX_ARGUMENTS_BYTES - 8)).0, "arguments");
        for long in ["x".repeat(MAX_ARGUMENTS_BYTES - 7), "\u{7f}".repeat(20_000), "€".repeat(30_000)] {
            let (name, value) = field(long);
            let more = json::into_object(json!({ name: value }));
            let line = AuditEntry { more: Some(&more), ..AuditEntry::default() }.to_line();
            assert!(name == "arguments_cut" && line.len() < MAX_ARGUMENTS_BYTES);
        }
    }

    #[test]
    fn the_time_is_rfc_3339_cut_to_milliseconds() {
        assert_eq!(json!(AuditTime(Duration::from_micros(86_400_007_999))), "1970-01-02T00:00:00.007Z");
    }
}
