//! Which HTTP status goes with each way in which a request can fail.

use http::StatusCode;

use crate::config::gateway::UnlistedTools;
use crate::gateway::{Refusal, RequestError};
use crate::mcp::RpcError;

pub(in crate::front) struct HttpError {
    /// Anything but 200 makes a refusal a JSON-RPC error, also for a tool call.
    pub status: StatusCode,
    pub error: RequestError,
}

impl HttpError {
    pub(in crate::front) fn new(status: StatusCode, error: impl Into<RequestError>) -> Self {
        Self { status, error: error.into() }
    }

    pub(in crate::front) fn invalid_request(status: StatusCode, message: &str) -> Self {
        Self::new(status, RpcError::new(RpcError::INVALID_REQUEST, message))
    }
}

/// The status of a refusal under the config's `unlisted_tools`. A scope challenge keeps its 403, since a client would
/// not see it under any other status.
pub(super) fn configured_status(status: StatusCode, refusal: &Refusal, unlisted_tools: UnlistedTools) -> StatusCode {
    let is_tool_error =
        unlisted_tools == UnlistedTools::ToolError && refusal.is_unlisted_tool && refusal.scopes.is_empty();
    if is_tool_error { StatusCode::OK } else { status }
}

/// For what the core says of a well-formed request.
impl From<RequestError> for HttpError {
    fn from(error: RequestError) -> Self {
        let status = match &error {
            // A client that sees 403 with a challenge asks its user for more scopes.
            RequestError::Refused(refusal) if refusal.is_unlisted_tool || !refusal.scopes.is_empty() => {
                StatusCode::FORBIDDEN
            }
            RequestError::Protocol(error) if error.code == RpcError::HEADER_MISMATCH => StatusCode::BAD_REQUEST,
            RequestError::GenerationMismatch(_) => StatusCode::BAD_REQUEST,
            RequestError::Refused(_) | RequestError::Protocol(_) | RequestError::Cancelled => StatusCode::OK,
        };
        Self { status, error }
    }
}

impl From<Box<Refusal>> for HttpError {
    fn from(refusal: Box<Refusal>) -> Self {
        RequestError::from(refusal).into()
    }
}

/// For a malformed message.
impl From<RpcError> for HttpError {
    fn from(error: RpcError) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}
