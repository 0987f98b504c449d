//! How a request to an upstream ends.

use std::sync::Arc;
use std::time::Duration;

use crate::buffers::NoRoom;
use crate::credentials::MissingSecret;
use crate::login::LoginError;
use crate::mcp::Reply;

/// The variant says whether the server may have acted, because a write's record depends on that.
#[must_use]
#[derive(Clone, Debug)]
pub(crate) enum SendOutcome {
    Reply(Reply),
    /// The server replied, but the reply was too large or found no room.
    Dropped(DroppedReply, Failure),
    /// The request was never sent, or was refused before any handler saw it.
    NotRun(Failure),
    /// The request may have run.
    Unknown(Failure),
}

/// What is known of a reply that was dropped.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DroppedReply {
    Complete { is_error: bool },
    InputRequired,
}

/// A [`SendOutcome`] other than a reply.
pub(super) enum SendFailure {
    NotRun(Failure),
    Unknown(Failure),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    /// For the operator. It may name internal addresses, so no caller sees it.
    pub cause: Arc<str>,
    /// Set if the server rejected the request because of its credential.
    pub(super) denial: Option<AccessDenial>,
    /// The server's status says that it turned the request away, but its body may come from a handler that has acted.
    pub(super) may_have_run: bool,
    /// Set if the server says that the token lacks scopes. It has those that the server names, separated by spaces.
    pub(super) missing_scopes: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AccessDenial {
    /// A 401.
    Unauthorized,
    /// A 403.
    Forbidden,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// No connection could be opened, or no process started.
    NoConnection,
    /// A broken connection, a dead process, or a proxy's 502 or 503.
    Unreachable,
    /// `initialize` or `server/discover` failed in a way that says nothing about the server's revisions.
    HandshakeFailed,
    /// Any other 5xx status.
    ServerError,
    Timeout,
    /// The server sent something that is not a valid response.
    Unusable,
    /// The server refused the gateway's request.
    Rejected,
    /// The server says that the headers do not match the arguments, so the tool's definition may have changed.
    HeadersRefused,
    /// The server answered 429, with this `Retry-After`.
    RateLimited(Option<Duration>),
    /// The server does not know the MCP session.
    SessionLost,
    /// The server does not speak the client's generation of the protocol (handshake or stateless).
    GenerationMismatch,
    /// The server has refused both generations.
    NoCommonRevision,
    /// The gateway has no upstream credential for this caller.
    NoCredential,
    /// A person must connect an account, or connect it again. The failure's cause says why, and may be shown.
    LoginRequired,
    /// The store, which has the upstream's logins, cannot be reached.
    StoreUnavailable,
    /// The gateway cannot read or obtain a credential at the moment.
    CredentialUnavailable,
    /// The upstream has reached its limit of processes or of buffered bytes.
    Overloaded,
    /// The call did not get its turn under the upstream's `concurrency`.
    Busy,
    /// The gateway's own machine has run out of something, such as file descriptors.
    OutOfResources,
    /// A circuit breaker is open for this much longer.
    CircuitOpen(Duration),
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, cause: impl AsRef<str>) -> Self {
        Self { kind, cause: cause.as_ref().into(), denial: None, may_have_run: false, missing_scopes: None }
    }

    pub(crate) fn timeout() -> Self {
        Self::new(FailureKind::Timeout, "the server did not respond before the timeout")
    }

    pub(crate) fn unusable(cause: impl AsRef<str>) -> Self {
        Self::new(FailureKind::Unusable, cause)
    }

    pub(crate) fn unreachable(cause: impl AsRef<str>) -> Self {
        Self::new(FailureKind::Unreachable, cause)
    }

    /// For a failure of `initialize` or `server/discover`. No handler has run, so it is worth another try, unless the
    /// server refused the credential.
    pub(super) fn in_handshake(self) -> Self {
        match self.kind {
            FailureKind::ServerError
            | FailureKind::Unusable
            | FailureKind::SessionLost
            | FailureKind::Rejected
            | FailureKind::HeadersRefused
                if !self.is_access_denied() =>
            {
                Self { kind: FailureKind::HandshakeFailed, ..self }
            }
            _ => self,
        }
    }

    /// Whether the server refused the credential. That is its decision, and not an outage.
    pub(crate) fn is_access_denied(&self) -> bool {
        self.denial.is_some() || self.needs_login()
    }

    pub(crate) fn needs_login(&self) -> bool {
        self.kind == FailureKind::LoginRequired
    }

    pub(super) fn is_unauthorized(&self) -> bool {
        self.denial == Some(AccessDenial::Unauthorized)
    }

    /// Whether the same request could have succeeded for another caller or another client.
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

impl From<LoginError> for Failure {
    fn from(error: LoginError) -> Self {
        let kind = match error {
            LoginError::Required(_) => FailureKind::LoginRequired,
            LoginError::Store(_) => FailureKind::StoreUnavailable,
            LoginError::Unreachable(_) | LoginError::Unusable(_) | LoginError::BadCallback(_) => {
                FailureKind::CredentialUnavailable
            }
        };
        Self::new(kind, error.to_string())
    }
}

impl From<NoRoom> for Failure {
    fn from(_: NoRoom) -> Self {
        Self::new(FailureKind::Overloaded, "a large answer found no room within `limits.buffered`")
    }
}

impl SendOutcome {
    /// For a request without side effects, where it does not matter whether it ran.
    pub(crate) fn into_reply(self) -> Result<Reply, Failure> {
        match self {
            Self::Reply(reply) => Ok(reply),
            Self::Dropped(_, failure) | Self::NotRun(failure) | Self::Unknown(failure) => Err(failure),
        }
    }
}

impl SendFailure {
    /// For a message without side effects, where it does not matter whether it arrived.
    pub(super) fn into_failure(self) -> Failure {
        match self {
            Self::NotRun(failure) | Self::Unknown(failure) => failure,
        }
    }
}
