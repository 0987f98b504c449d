//! The error codes that a caller can get, each with the action that it calls for.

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
    ApprovalPending "APPROVAL_PENDING" Retry,
    ValidationError "VALIDATION_ERROR" Fix,
    IdempotencyConflict "IDEMPOTENCY_CONFLICT" Fix,
    Unauthenticated "UNAUTHENTICATED" Escalate,
    Forbidden "FORBIDDEN" Escalate,
    LoginRequired "LOGIN_REQUIRED" Escalate,
    ConfirmationRequired "CONFIRMATION_REQUIRED" Escalate,
    ConfirmationDeclined "CONFIRMATION_DECLINED" Escalate,
    ApprovalDenied "APPROVAL_DENIED" Escalate,
    BudgetExceeded "BUDGET_EXCEEDED" Escalate,
    QuotaExceeded "QUOTA_EXCEEDED" Escalate,
    DuplicateRequest "DUPLICATE_REQUEST" Escalate,
    AlreadyDone "ALREADY_DONE" Escalate,
    OutcomeUnknown "OUTCOME_UNKNOWN" Escalate,
    UpstreamError "UPSTREAM_ERROR" Escalate,
    ResultWithheld "RESULT_WITHHELD" Escalate,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_skill_and_the_reference_give_each_code_its_action() {
        let skill = include_str!("../../../skills/toolgate/SKILL.md");
        for action in [Action::Retry, Action::Fix, Action::Escalate] {
            let codes = Code::ALL.iter().filter(|code| code.action() == action);
            let names = Vec::from_iter(codes.map(|code| format!("`{}`", code.as_str())));
            assert!(skill.contains(&format!("| `{}` | {} |", action.as_str(), names.join(", "))), "{names:?}");
            for name in names {
                assert!(
                    include_str!("../../../docs/reference/errors.md")
                        .contains(&format!("| {name} | {} |", action.as_str())),
                    "{name}"
                );
            }
        }
    }
}
