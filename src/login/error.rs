//! Why a login fails, or a caller has no token.

use crate::credentials::MissingSecret;
use crate::store::StoreError;

/// Each text is a clause that holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LoginError {
    /// A person must connect an account.
    #[error("{0}")]
    Required(&'static str),
    /// What the browser came back with is not the answer to an open login.
    #[error("{0}")]
    BadCallback(String),
    /// The server or its provider has said something with which no login can work.
    #[error("{0}")]
    Unusable(String),
    /// Another try may succeed.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Store(String),
}

impl LoginError {
    /// For a callback whose `state` belongs to no open login of this browser. It does not say which of the causes holds.
    pub(crate) fn unknown_state() -> Self {
        let cause = "this login was not begun in this browser, has been used already, or is over ten minutes old";
        Self::BadCallback(cause.to_owned())
    }
}

impl From<StoreError> for LoginError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.cause)
    }
}

impl From<MissingSecret> for LoginError {
    fn from(missing: MissingSecret) -> Self {
        Self::Unreachable(missing.to_string())
    }
}
