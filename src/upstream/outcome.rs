//! How a request to an upstream ends.

use std::sync::Arc;
use std::time::Duration;

use crate::credentials::MissingSecret;
use crate::mcp::Reply;

/// Whether the server may have acted is told by type, because a write's record depends on it.
#[must_use]
#[derive(Clone, Debug)]
pub(crate) enum SendOutcome {
    Reply(Reply),
    /// The request was never sent, or was turned away before any handler saw it.
    NotRun(Failure),
    Unknown(Failure),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    /// For the operator. It may name internal addresses, so no caller sees it.
    pub cause: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// No connection, a broken one, a dead process, or a proxy's 502 or 503.
    Unreachable,
    /// Any other bare 5xx.
    Faulty,
    Timeout,
    /// It answered with something that is no answer.
    Unusable,
    /// It turned the gateway's request away.
    Rejected,
    RateLimited(Option<Duration>),
    /// It no longer knows the MCP session.
    SessionLost,
    /// It does not speak the client's generation of the protocol.
    GenerationMismatch,
    /// The gateway has no credential with which to stand for this caller.
    NoCredential,
    /// The gateway cannot get at a credential just now.
    CredentialUnavailable,
    Overloaded,
    CircuitOpen(Duration),
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, cause: impl AsRef<str>) -> Self {
        Self { kind, cause: cause.as_ref().into() }
    }

    pub(crate) fn timeout() -> Self {
        Self::new(FailureKind::Timeout, "no answer in time")
    }

    pub(crate) fn unusable(cause: impl AsRef<str>) -> Self {
        Self::new(FailureKind::Unusable, cause)
    }

    pub(crate) fn unreachable(cause: impl AsRef<str>) -> Self {
        Self::new(FailureKind::Unreachable, cause)
    }

    /// Another caller, or another client, might have been served.
    pub(crate) fn is_about_the_caller(&self) -> bool {
        matches!(self.kind, FailureKind::NoCredential | FailureKind::GenerationMismatch)
    }
}

impl From<MissingSecret> for Failure {
    fn from(missing: MissingSecret) -> Self {
        match missing {
            MissingSecret::ForCaller(cause) => Self::new(FailureKind::NoCredential, cause),
            MissingSecret::Unavailable(cause) => Self::new(FailureKind::CredentialUnavailable, cause),
        }
    }
}

impl SendOutcome {
    /// For a request without effects, where it does not matter whether it ran.
    pub(crate) fn into_reply(self) -> Result<Reply, Failure> {
        match self {
            Self::Reply(reply) => Ok(reply),
            Self::NotRun(failure) | Self::Unknown(failure) => Err(failure),
        }
    }
}
