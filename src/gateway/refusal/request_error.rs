//! Why a request ends without a reply from its upstream.

use super::error::Refusal;
use super::messages;
use crate::idempotency::ClaimError;
use crate::limits::Breach;
use crate::mcp::RpcError;
use crate::schema::InvalidArguments;
use crate::upstream::{Failure, FailureKind};

#[derive(Debug)]
pub(crate) enum RequestError {
    Refused(Box<Refusal>),
    /// An error that MCP itself defines.
    Protocol(Box<RpcError>),
    /// The server does not speak the client's generation, and the request is not translated.
    /// Only a front can say that in its client's terms.
    GenerationMismatch(Failure),
    Cancelled,
}

impl RequestError {
    /// A well-formed request whose parameters make no sense.
    pub(crate) fn invalid_params(message: impl Into<String>) -> Self {
        RpcError::invalid_params(message).into()
    }

    /// The audit outcome and the metric label.
    pub(crate) fn outcome(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code.as_str(),
            Self::Cancelled => "cancelled",
            Self::GenerationMismatch(_) => "UNSUPPORTED_VERSION",
            Self::Protocol(error) => match error.code {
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

impl From<Box<Refusal>> for RequestError {
    fn from(refusal: Box<Refusal>) -> Self {
        Self::Refused(refusal)
    }
}

impl From<RpcError> for RequestError {
    fn from(error: RpcError) -> Self {
        Self::Protocol(Box::new(error))
    }
}

impl From<Breach<'_>> for RequestError {
    fn from(breach: Breach) -> Self {
        messages::breach(breach).into()
    }
}

impl From<ClaimError> for RequestError {
    fn from(error: ClaimError) -> Self {
        messages::claim_error(error).into()
    }
}

/// For a request that may be repeated: it has no effect, or it was not run.
impl From<Failure> for RequestError {
    fn from(failure: Failure) -> Self {
        match failure.kind {
            FailureKind::GenerationMismatch => Self::GenerationMismatch(failure),
            _ => messages::upstream_failure(failure).into(),
        }
    }
}

impl From<InvalidArguments> for RequestError {
    fn from(invalid: InvalidArguments) -> Self {
        match invalid {
            InvalidArguments::Arguments(found) => messages::violations(found).into(),
            InvalidArguments::Injected(found) => messages::unfit_injection(&found).into(),
            InvalidArguments::Lookalike(meant) => {
                Self::invalid_params(format!("An argument could be mistaken for `{meant}`."))
            }
        }
    }
}
