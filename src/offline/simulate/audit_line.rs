//! What an audit line says about a request, and what it leaves unknown.

use chrono::{DateTime, FixedOffset};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::config::Config;
use crate::json::Object;
use crate::offline::decision::{
    ALLOW, CallerSpec, ConfirmAnswer, INVALID_PARAMS, OfflineCall, UnknownMembers, Unknowns,
};
use crate::policy::{Fetched, TargetKind};
use crate::redact;
use crate::telemetry::MASKED;
use crate::text::quoted;

/// The refusals that may come before the arguments have been found valid.
const EARLY_REFUSALS: [&str; 4] = ["FORBIDDEN", "VALIDATION_ERROR", "TOOL_UNAVAILABLE", INVALID_PARAMS];
/// The refusals of a valid request.
const LATE_REFUSALS: [&str; 5] =
    ["CONFIRMATION_REQUIRED", "CONFIRMATION_DECLINED", "APPROVAL_PENDING", "APPROVAL_DENIED", "BUDGET_EXCEEDED"];
/// The outcomes that the record of an earlier write can give.
const FROM_RECORD: [&str; 6] =
    ["replayed", "OUTCOME_UNKNOWN", "IN_PROGRESS", "DUPLICATE_REQUEST", "IDEMPOTENCY_CONFLICT", "ALREADY_DONE"];
/// The audit log shortens a longer name, and ends it with an ellipsis.
const MAX_NAME_BYTES: usize = 2000;

#[derive(Deserialize)]
pub(super) struct AuditLine {
    #[serde(deserialize_with = "rfc_3339")]
    time: DateTime<FixedOffset>,
    #[serde(default)]
    duration_ms: f64,
    issuer: Option<String>,
    pub subject: Option<String>,
    pub upstream: String,
    method: Option<String>,
    name: Option<String>,
    pub operation: Option<String>,
    pub outcome: String,
    rule: Option<String>,
    /// The digest of the policy that decided.
    pub policy: Option<String>,
    #[serde(default)]
    late: bool,
    #[serde(default)]
    confirmed: bool,
    approval_id: Option<String>,
    #[serde(default)]
    approved_by: Vec<String>,
    arguments: Option<Object>,
    roles: Option<Vec<String>>,
    scopes: Option<Vec<String>>,
    claims: Option<Object>,
    lookup_for: Option<String>,
    #[serde(default)]
    pub labels: Vec<String>,
    #[serde(default)]
    pub seen: Vec<String>,
    /// Whom an operator's command was about.
    caller: Option<NamedCaller>,
}

#[derive(Deserialize)]
pub(super) struct NamedCaller {
    /// `None` stands for every issuer.
    pub issuer: Option<String>,
    pub subject: String,
}

impl AuditLine {
    /// `allow` or the refusal. `None` if the policy did not decide the request, or if its rate limits did.
    pub(super) fn recorded_decision(&self) -> Option<&'static str> {
        let is_allowed = match self.outcome.as_str() {
            _ if self.late || self.lookup_for.is_some() => return None,
            // An endpoint has answered or refused the request without choosing one of its upstreams.
            _ if self.upstream.is_empty() => return None,
            "ok" | "tool_error" => true,
            // The client left while the call waited for its approvers.
            "cancelled" if self.approval_id.is_some() && self.approved_by.is_empty() => {
                return Some("APPROVAL_PENDING");
            }
            // Without a rule, the request ended while the gateway was waiting for the tool list.
            "cancelled" | "UPSTREAM_TIMEOUT" => self.rule.is_some(),
            // A policy gives this only for a prompt's arguments.
            INVALID_PARAMS if self.method.as_deref() != Some("prompts/get") => return None,
            _ => self.may_be_replay(),
        };
        let refusal = EARLY_REFUSALS.into_iter().chain(LATE_REFUSALS).find(|code| *code == self.outcome);
        refusal.or(is_allowed.then_some(ALLOW))
    }

    /// The caller whose labels an operator has cleared, if the line says so.
    pub(super) fn cleared_caller(&self) -> Option<&NamedCaller> {
        self.caller.as_ref().filter(|_| self.method.as_deref() == Some("callers/clear") && self.outcome == "ok")
    }

    /// When the request began, in Unix milliseconds. The line's own time is when it ended.
    pub(super) fn started_ms(&self) -> i64 {
        self.time.timestamp_millis().saturating_sub(self.duration_ms as i64)
    }

    /// Whether the line could only have been written for a call that was sent or replayed.
    pub(super) fn has_delivered(&self) -> bool {
        !self.labels.is_empty() || self.was_allowed() && (!self.may_be_replay() || self.outcome == "replayed")
    }

    pub(super) fn was_allowed(&self) -> bool {
        self.recorded_decision() == Some(ALLOW)
    }

    /// Whether the gateway had a credential for the caller, and the server's schema accepted the arguments.
    pub(super) fn was_valid(&self) -> bool {
        !EARLY_REFUSALS.contains(&self.outcome.as_str())
    }

    pub(super) fn may_be_replay(&self) -> bool {
        FROM_RECORD.contains(&self.outcome.as_str())
    }

    pub(super) fn has_shortened_name(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.len() >= MAX_NAME_BYTES && name.ends_with('…'))
    }

    pub(super) fn has_redacted_name(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.contains(redact::MASK))
    }

    /// `None` if the request was not about a tool, a prompt or a resource.
    pub(super) fn call(&self, config: &Config) -> Option<OfflineCall> {
        let method = self.method.as_deref()?;
        let kind = match method {
            "tools/call" => TargetKind::Tool,
            "prompts/get" => TargetKind::Prompt,
            "resources/read" | "resources/subscribe" => TargetKind::Resource,
            _ => return None,
        };
        let caller = CallerSpec {
            issuer: self.issuer.clone(),
            subject: Some(self.subject.clone()?),
            roles: self.roles.clone().unwrap_or_default(),
            scopes: self.scopes.clone().unwrap_or_default(),
            claims: self.claims.clone().unwrap_or_default(),
        };
        let answer = match self.outcome.as_str() {
            "CONFIRMATION_DECLINED" => Some(ConfirmAnswer::Decline),
            // The client may have left while the person was being asked.
            "cancelled" => Some(ConfirmAnswer::Accept),
            _ => self.confirmed.then_some(ConfirmAnswer::Accept),
        };
        let approval = match self.outcome.as_str() {
            "APPROVAL_DENIED" => Some(ConfirmAnswer::Decline),
            _ => (!self.approved_by.is_empty()).then_some(ConfirmAnswer::Accept),
        };
        Some(OfflineCall {
            upstream: self.upstream.clone(),
            caller: caller.into_caller(config).into(),
            kind,
            is_subscription: method == "resources/subscribe",
            name: self.name.clone()?,
            arguments: self.arguments.clone().unwrap_or_default().into(),
            now: self.time,
            spent: Default::default(),
            answer,
            approval,
            given: Fetched::default(),
        })
    }

    pub(super) fn unknowns(&self, kind: TargetKind) -> Unknowns {
        let mut roles_and_scopes = self.roles.iter().chain(&self.scopes).flatten();
        let has_redacted_role = roles_and_scopes.any(|name| name.contains(redact::MASK));
        let claims = hidden_members(self.claims.as_ref().filter(|_| !has_redacted_role));
        if kind == TargetKind::Resource {
            return Unknowns { claims, lookups: true, ..Unknowns::default() };
        }
        Unknowns { claims, arguments: hidden_members(self.arguments.as_ref()), lookups: true, seen: false }
    }
}

fn rfc_3339<'de, D: Deserializer<'de>>(reader: D) -> Result<DateTime<FixedOffset>, D::Error> {
    let text = String::deserialize(reader)?;
    text.parse().map_err(|_| D::Error::custom(format!("{} is not an RFC 3339 time", quoted(&text))))
}

/// The members that hold a masked or a redacted value.
fn hidden_members(object: Option<&Object>) -> UnknownMembers {
    let is_hidden = |value: &Value| value.as_str().is_some_and(|text| text == MASKED || text.contains(redact::MASK));
    match object {
        Some(object) if !object.keys().any(|name| name.contains(redact::MASK)) => {
            let hidden = object.iter().filter(|(_, value)| any_scalar(value, &is_hidden));
            UnknownMembers::Named(hidden.map(|(name, _)| name.clone()).collect())
        }
        _ => UnknownMembers::All,
    }
}

/// Whether `test` holds for a value at any depth that is neither a list nor an object.
pub(super) fn any_scalar(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| any_scalar(item, test)),
        Value::Object(members) => members.values().any(|member| any_scalar(member, test)),
        scalar => test(scalar),
    }
}
