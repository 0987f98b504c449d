//! The ways in which the gateway says no, and how each looks on the wire.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use crate::json;
use crate::json::schema::violation::Violation;
use crate::mcp::{Reply, RpcError};

/// The JSON-RPC code of a refusal that is not a tool result.
const REFUSED: i64 = -31000;

/// How a request ends.
pub(crate) type Outcome = Result<Reply, Stop>;

pub(crate) enum Stop {
    Refused(Box<Refusal>),
    /// What MCP itself defines.
    Protocol(StatusCode, Box<RpcError>),
    Cancelled,
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub code: Code,
    pub message: String,
    pub hint: Option<String>,
    pub violations: Vec<Violation>,
    pub retry_after: Duration,
    /// The rule or limit that decided. It goes to the audit log, not to the caller.
    pub rule: Option<String>,
    /// Anything but 200 makes it a JSON-RPC error, also for a tool call.
    pub status: StatusCode,
    /// The scopes that would help.
    pub scopes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Retry,
    Fix,
    Escalate,
}

macro_rules! codes {
    ($($code:ident $name:literal $action:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Code { $($code,)* }

        impl Code {
            pub(crate) const ALL: &[Self] = &[$(Self::$code,)*];

            /// Also the audit outcome and the metric label.
            pub(crate) fn as_str(self) -> &'static str {
                match self { $(Self::$code => $name,)* }
            }

            pub(crate) fn action(self) -> Action {
                match self { $(Self::$code => Action::$action,)* }
            }
        }
    };
}

codes! {
    RateLimited "RATE_LIMITED" Retry,
    InProgress "IN_PROGRESS" Retry,
    UpstreamTimeout "UPSTREAM_TIMEOUT" Retry,
    UpstreamUnavailable "UPSTREAM_UNAVAILABLE" Retry,
    CircuitOpen "CIRCUIT_OPEN" Retry,
    StoreUnavailable "STORE_UNAVAILABLE" Retry,
    Overloaded "OVERLOADED" Retry,
    ValidationError "VALIDATION_ERROR" Fix,
    IdempotencyConflict "IDEMPOTENCY_CONFLICT" Fix,
    Unauthenticated "UNAUTHENTICATED" Escalate,
    Forbidden "FORBIDDEN" Escalate,
    ConfirmationRequired "CONFIRMATION_REQUIRED" Escalate,
    ConfirmationDeclined "CONFIRMATION_DECLINED" Escalate,
    BudgetExceeded "BUDGET_EXCEEDED" Escalate,
    DuplicateRequest "DUPLICATE_REQUEST" Escalate,
    AlreadyDone "ALREADY_DONE" Escalate,
    OutcomeUnknown "OUTCOME_UNKNOWN" Escalate,
    UpstreamError "UPSTREAM_ERROR" Escalate,
    ToolUnavailable "TOOL_UNAVAILABLE" Escalate,
}

impl Action {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Fix => "fix",
            Self::Escalate => "escalate",
        }
    }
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
            status: StatusCode::OK,
            scopes: Vec::new(),
        })
    }
}

impl Refusal {
    pub(crate) fn hint(mut self: Box<Self>, hint: impl Into<Option<String>>) -> Box<Self> {
        self.hint = hint.into().or(self.hint.take());
        self
    }

    pub(crate) fn after(mut self: Box<Self>, retry_after: Duration) -> Box<Self> {
        self.retry_after = retry_after;
        self
    }

    pub(crate) fn by(mut self: Box<Self>, rule: &str) -> Box<Self> {
        self.rule = Some(rule.to_owned());
        self
    }

    pub(crate) fn status(mut self: Box<Self>, status: StatusCode) -> Box<Self> {
        self.status = status;
        self
    }

    /// A tool result has no `structuredContent`: some clients would hold it to the output schema.
    pub(super) fn to_reply(&self, request_id: &str, is_tool_call: bool) -> Reply {
        let error = self.to_json(request_id);
        if !is_tool_call || self.status != StatusCode::OK {
            let message = self.hint.as_ref().map_or(self.message.clone(), |hint| format!("{} {hint}", self.message));
            return Reply::Error(RpcError { code: REFUSED, message, data: Some(error.to_string().into()) });
        }
        let content = [json!({ "type": "text", "text": error.to_string() })];
        let result = json!({ "content": content, "isError": true, "_meta": { "toolgate/error": error } });
        Reply::Result(json::into_object(result).into())
    }

    fn to_json(&self, request_id: &str) -> Value {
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
        error["requestId"] = json!(request_id);
        error
    }
}

impl Stop {
    pub(crate) fn protocol(status: StatusCode, code: i64, message: impl Into<String>) -> Self {
        Self::Protocol(status, Box::new(RpcError::new(code, message)))
    }

    pub(crate) fn invalid_request(status: StatusCode, message: &str) -> Self {
        Self::protocol(status, RpcError::INVALID_REQUEST, message)
    }

    /// A well-formed request whose parameters make no sense.
    pub(crate) fn invalid_params(message: impl Into<String>) -> Self {
        Self::protocol(StatusCode::OK, RpcError::INVALID_PARAMS, message)
    }

    /// The audit outcome and the metric label.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code.as_str(),
            Self::Cancelled => "cancelled",
            Self::Protocol(_, error) => match error.code {
                RpcError::PARSE => "PARSE_ERROR",
                RpcError::METHOD_NOT_FOUND => "METHOD_NOT_FOUND",
                RpcError::INVALID_PARAMS => "INVALID_PARAMS",
                RpcError::HEADER_MISMATCH => "HEADER_MISMATCH",
                RpcError::UNSUPPORTED_VERSION => "UNSUPPORTED_VERSION",
                _ => "INVALID_REQUEST",
            },
        }
    }
}

impl From<Box<Refusal>> for Stop {
    fn from(refusal: Box<Refusal>) -> Self {
        Self::Refused(refusal)
    }
}

/// A malformed message.
impl From<RpcError> for Stop {
    fn from(error: RpcError) -> Self {
        Self::Protocol(StatusCode::BAD_REQUEST, Box::new(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_skill_and_the_reference_give_each_code_its_action() {
        let skill = include_str!("../../skills/toolgate/SKILL.md");
        for action in [Action::Retry, Action::Fix, Action::Escalate] {
            let codes = Code::ALL.iter().filter(|code| code.action() == action);
            let names = Vec::from_iter(codes.map(|code| format!("`{}`", code.as_str())));
            assert!(skill.contains(&format!("| `{}` | {} |", action.as_str(), names.join(", "))), "{names:?}");
            for name in names {
                assert!(
                    include_str!("../../docs/reference.md").contains(&format!("| {name} | {} |", action.as_str())),
                    "{name}"
                );
            }
        }
    }
}
