//! The errors with which a server of the stateless revision, 2026-07-28, refuses a request unread.

use crate::mcp::RpcError;
use crate::upstream::outcome::{Failure, FailureKind};

/// The failure that `error` stands for, if the revision defines it as a refusal before any handler runs.
pub(crate) fn refusal(error: &RpcError) -> Option<Failure> {
    let kind = match error.code {
        RpcError::HEADER_MISMATCH => FailureKind::HeadersRefused,
        RpcError::UNSUPPORTED_VERSION => FailureKind::GenerationMismatch,
        _ => return None,
    };
    Some(Failure::new(kind, "the server refused the request's headers or revision"))
}
