//! What is kept of one call. It has no arguments, and each name is cut so that a line is at most about 1 KiB.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::ToolName;
use crate::telemetry::AuditEntry;
use crate::text::truncate;

const MAX_SUBJECT_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 256;
/// For the names that come from the config or a policy.
const MAX_CONFIGURED_BYTES: usize = 100;

/// The members have short names in the store, where they are repeated for every call.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call<'a> {
    /// When the call ended, in Unix milliseconds.
    #[serde(rename = "t")]
    pub time_ms: u64,
    #[serde(rename = "id")]
    pub request_id: Cow<'a, str>,
    #[serde(rename = "i")]
    pub issuer: Cow<'a, str>,
    #[serde(rename = "s")]
    pub subject: Cow<'a, str>,
    #[serde(rename = "u")]
    pub upstream: Cow<'a, str>,
    #[serde(rename = "m")]
    pub method: Cow<'a, str>,
    /// Of the tool, the prompt or the resource. An operation is written as `TOOL#OPERATION`.
    #[serde(rename = "n")]
    pub name: Cow<'a, str>,
    #[serde(rename = "o")]
    pub outcome: Cow<'a, str>,
    #[serde(rename = "r")]
    pub rule: Option<Cow<'a, str>>,
    #[serde(rename = "d")]
    pub duration_ms: u64,
    /// This is how a write ended that went on after its request was answered. The request has a line of its own.
    #[serde(rename = "l", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
    #[serde(rename = "f", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_filtered: bool,
}

/// The outcomes in three groups.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    /// The call was answered by its server, or from its record.
    Served,
    /// The gateway did not let the call run, or not yet.
    Refused,
    /// The call was allowed, and ended with the server's error or without its answer.
    Failed,
}

impl<'a> Call<'a> {
    /// `None` unless the line is for a tool call, a prompt or a resource read by a known caller. Anyone can send
    /// requests without a credential, and could otherwise push all calls out.
    pub(super) fn of(entry: &AuditEntry<'a>, time_ms: u64) -> Option<Self> {
        let method =
            entry.method.filter(|method| matches!(*method, "tools/call" | "prompts/get" | "resources/read"))?;
        Some(Self {
            time_ms,
            request_id: entry.request_id.into(),
            issuer: cut(entry.issuer?, MAX_CONFIGURED_BYTES),
            subject: cut_subject(entry.subject?),
            upstream: cut(entry.upstream, MAX_CONFIGURED_BYTES),
            method: method.into(),
            name: match (entry.name.unwrap_or_default(), entry.operation) {
                (name, None) => cut_name(name),
                (tool, operation) => cut_name(&ToolName { tool, operation }.to_string()).into_owned().into(),
            },
            outcome: entry.outcome.into(),
            rule: entry.rule.map(|rule| cut(rule, MAX_CONFIGURED_BYTES)),
            duration_ms: entry.duration_ms.round() as u64,
            is_late: entry.late,
            is_filtered: !entry.filtered.is_empty(),
        })
    }

    pub(crate) fn verdict(&self) -> Verdict {
        match &*self.outcome {
            "ok" | "replayed" => Verdict::Served,
            "tool_error" | "cancelled" | "OUTCOME_UNKNOWN" | "CIRCUIT_OPEN" => Verdict::Failed,
            outcome if outcome.starts_with("UPSTREAM_") => Verdict::Failed,
            _ => Verdict::Refused,
        }
    }

    pub(super) fn to_line(&self) -> String {
        let mut line = Vec::with_capacity(256);
        serde_json::to_writer(&mut line, self).expect("a call can be written to memory");
        String::from_utf8(line).expect("JSON is UTF-8")
    }
}

impl Verdict {
    pub(crate) const ALL: [Self; 3] = [Self::Served, Self::Refused, Self::Failed];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Refused => "refused",
            Self::Failed => "failed",
        }
    }
}

pub(super) fn cut_subject(subject: &str) -> Cow<'_, str> {
    cut(subject, MAX_SUBJECT_BYTES)
}

pub(super) fn cut_name(name: &str) -> Cow<'_, str> {
    cut(name, MAX_NAME_BYTES)
}

/// As much of `text` as takes `limit` bytes in JSON, which writes some characters as escapes.
fn cut(text: &str, limit: usize) -> Cow<'_, str> {
    let mut size = 0;
    let too_many = text.bytes().position(|byte| {
        size += match byte {
            0..0x20 => 6,
            b'"' | b'\\' => 2,
            _ => 1,
        };
        size > limit
    });
    truncate(text, too_many.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_names_make_a_line_long() {
        for character in ["x", "\0", "\"", "€", "\n"] {
            let long = character.repeat(5000);
            let name = Some(long.as_str());
            let named = AuditEntry { issuer: name, subject: name, upstream: &long, name, ..AuditEntry::default() };
            let entry = AuditEntry { method: Some("tools/call"), rule: name, ..named };
            let line = Call::of(&entry, u64::MAX).unwrap().to_line();
            assert!(line.len() < 1000 && !line.contains('\n'), "{line}");
            assert!(serde_json::from_str::<Call>(&line).unwrap().subject.ends_with('…'));
        }
    }
}
