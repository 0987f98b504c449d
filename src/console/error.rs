//! Why the console refuses a request. The API sends this as JSON, and the pages show it.

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use crate::admin::ChangeError;
use crate::login::LoginError;
use crate::store::StoreError;

pub(super) type Result<T> = std::result::Result<T, ConsoleError>;

/// The body of every response that is not a success.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub(super) struct ConsoleError {
    #[serde(skip)]
    pub status: StatusCode,
    /// A code for programs, such as `FORBIDDEN`.
    #[serde(rename = "error")]
    pub code: &'static str,
    /// What is wrong, for a person.
    pub message: String,
    /// What to add to the message if the request was for a change.
    #[serde(skip)]
    advice_after_change: Option<&'static str>,
}

impl ConsoleError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), advice_after_change: None }
    }

    pub(super) fn with_advice_after_change(self, advice: &'static str) -> Self {
        Self { advice_after_change: Some(advice), ..self }
    }

    /// The error as it is told to someone whose change has failed with it.
    pub(super) fn after_change(mut self) -> Self {
        if let Some(advice) = self.advice_after_change.take() {
            self.message = format!("{} {advice}", self.message);
        }
        self
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID_REQUEST", message)
    }

    pub(super) fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "UNAUTHENTICATED", message)
    }

    pub(super) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "FORBIDDEN", message)
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NOT_FOUND", message)
    }

    /// The thing exists, but its state does not allow the change.
    pub(super) fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "CONFLICT", message)
    }

    pub(super) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE", message)
    }

    /// The cause goes to the log only, since it may name the store's address.
    pub(super) fn store_unavailable(cause: &str) -> Self {
        tracing::warn!(cause, "the console cannot reach the store");
        Self::unavailable("The store cannot be reached.")
            .with_advice_after_change("Check later whether your change took effect.")
    }

    pub(super) fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "the console failed");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "INTERNAL_ERROR",
            "The console failed. The gateway's log says why.",
        )
    }
}

impl From<StoreError> for ConsoleError {
    fn from(error: StoreError) -> Self {
        Self::store_unavailable(&error.cause)
    }
}

impl From<LoginError> for ConsoleError {
    fn from(error: LoginError) -> Self {
        let message = format!("The account cannot be connected, because {error}.");
        match error {
            LoginError::Required(_) | LoginError::BadCallback(_) => Self::invalid(message),
            LoginError::Unusable(_) | LoginError::Unreachable(_) => {
                Self::new(StatusCode::BAD_GATEWAY, "LOGIN_FAILED", message)
            }
            LoginError::Store(cause) => Self::store_unavailable(&cause),
        }
    }
}

impl From<ChangeError> for ConsoleError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Invalid(cause) => Self::invalid(format!("Nothing is changed: {cause}.")),
            ChangeError::Refused(cause) => Self::conflict(format!("Nothing is changed: {cause}.")),
            ChangeError::NotLogged(_) => Self::unavailable("The audit log cannot be written, so nothing is changed."),
            ChangeError::Store(cause) => Self::store_unavailable(&cause),
        }
    }
}
