//! Why a person cannot see or decide a request.

use crate::store::StoreError;

pub(super) const OWN_REQUEST: &str = "Nobody may decide their own request, or one of a key they own.";

/// Each message is for the person who asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApprovalError {
    #[error("There is no such approval request. It may have expired.")]
    NotFound,
    #[error("{0}")]
    Forbidden(&'static str),
    /// The request's state rules the action out.
    #[error("{0}")]
    Conflict(String),
    /// The cause is for the log. A decision may still have taken effect.
    #[error("The gateway cannot keep its records just now.")]
    Unavailable(String),
}

impl From<StoreError> for ApprovalError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.cause)
    }
}
