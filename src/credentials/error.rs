//! Why a secret or a template has no value.

use crate::cache::FetchAborted;

/// The text is meant for the operator's log and contains no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum MissingSecret {
    /// This caller lacks a claim, a file or a grant. A retry fails until someone provides it.
    #[error("{0}")]
    ForCaller(String),
    /// The secret cannot be read or obtained at present, whoever the caller is.
    #[error("{0}")]
    Unavailable(String),
}

impl MissingSecret {
    /// The caller has no value at `path`, such as `claims.tenant`.
    pub(super) fn no_caller_value(path: &str) -> Self {
        Self::ForCaller(format!("caller.{path} has no value"))
    }
}

impl From<FetchAborted> for MissingSecret {
    fn from(aborted: FetchAborted) -> Self {
        Self::Unavailable(aborted.to_string())
    }
}
