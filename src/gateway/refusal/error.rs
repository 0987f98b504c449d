//! The typed error that a model can act on.

use std::time::Duration;

use serde_json::{Value, json};

use super::code::{Action, Code};
use crate::json::schema::violation::Violation;
use crate::upstream::Failure;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub code: Code,
    pub message: String,
    pub hint: Option<String>,
    pub violations: Vec<Violation>,
    pub retry_after: Duration,
    /// The rule or limit that decided. It goes to the audit log, not to the caller.
    pub rule: Option<String>,
    /// The upstream's failure behind the refusal. It goes to the log, not to the caller.
    pub failure: Option<Failure>,
    /// The request names a tool that is not listed for this caller, so no arguments would help.
    pub is_unlisted_tool: bool,
    /// The scopes that would help.
    pub scopes: Vec<String>,
    /// The approval request that the refusal is about.
    pub approval_id: Option<String>,
    /// The page at which a person can do what is needed.
    pub url: Option<String>,
}

impl Code {
    pub(crate) fn because(self, message: impl Into<String>) -> Box<Refusal> {
        Box::new(Refusal {
            code: self,
            message: message.into(),
            hint: None,
            violations: Vec::new(),
            retry_after: Duration::from_secs(1),
            rule: None,
            failure: None,
            is_unlisted_tool: false,
            scopes: Vec::new(),
            approval_id: None,
            url: None,
        })
    }
}

impl Refusal {
    /// `None` keeps the hint that there is.
    pub(crate) fn with_hint(mut self: Box<Self>, hint: Option<impl Into<String>>) -> Box<Self> {
        self.hint = hint.map(Into::into).or(self.hint.take());
        self
    }

    pub(crate) fn with_retry_after(mut self: Box<Self>, retry_after: Duration) -> Box<Self> {
        self.retry_after = retry_after;
        self
    }

    pub(crate) fn with_rule(mut self: Box<Self>, rule: &str) -> Box<Self> {
        self.rule = Some(rule.to_owned());
        self
    }

    pub(crate) fn with_failure(mut self: Box<Self>, failure: Failure) -> Box<Self> {
        self.failure = Some(failure);
        self
    }

    /// The error object that the caller gets.
    pub(crate) fn to_json(&self, request_id: &str) -> Value {
        let action = self.code.action();
        let mut error = json!({ "error": self.code.as_str(), "action": action.as_str(), "message": self.message });
        if let Some(hint) = &self.hint {
            error["hint"] = json!(hint);
        }
        if !self.violations.is_empty() {
            error["violations"] = json!(self.violations);
        }
        if action == Action::Retry {
            error["retryAfterMs"] = json!(self.retry_after.as_micros().div_ceil(1000).max(1));
        }
        if let Some(id) = &self.approval_id {
            error["approvalId"] = json!(id);
        }
        if let Some(url) = &self.url {
            error["url"] = json!(url);
        }
        error["requestId"] = json!(request_id);
        error
    }
}
