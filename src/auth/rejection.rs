//! Why a request was not authenticated.

/// The causes are meant for the operator's log. None contains a part of a token that would help to use it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rejection {
    NoCredential,
    Invalid(String),
    /// The credential may be valid, but its issuer cannot be reached. Logging in again would not help.
    Unverifiable(String),
    /// The check would have to wait for an identity provider, and too many requests are already waiting.
    Overloaded,
}

impl Rejection {
    pub(super) fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}
