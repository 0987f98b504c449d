//! Which revisions to name to a client whose own is unknown to the gateway.

use std::sync::Arc;

use super::client::{Declaration, StatelessClient};
use crate::caller::Caller;
use crate::front::http::{HttpError, HttpRequest};
use crate::gateway::{RequestError, check_generation};
use crate::json::RawObject;
use crate::mcp::{Revision, RpcError, headers};

/// The error for an unknown revision advises the stateless one. Where that client would be told to fall back,
/// it gets the earlier ones instead.
pub(in crate::front) async fn correct_advice(
    request: &HttpRequest,
    caller: &Arc<Caller>,
    failed: HttpError,
) -> HttpError {
    let is_unknown =
        matches!(&failed.error, RequestError::Protocol(error) if error.code == RpcError::UNSUPPORTED_VERSION);
    // Only a client of a stateless revision reads the advice, and all of those send this header.
    if !is_unknown || !request.headers().contains_key(headers::METHOD) {
        return failed;
    }
    let declared = Declaration::read(request, &RawObject::default());
    let client = StatelessClient { request, declared: &declared, on_notification: &|_, _| {} };
    let Err(RequestError::GenerationMismatch(_)) = check_generation(request.context(&client), caller).await else {
        return failed;
    };
    let requested = request.headers().get(headers::PROTOCOL_VERSION).and_then(|header| header.to_str().ok());
    let supported = [Revision::V2025_11_25, Revision::V2025_06_18, Revision::V2025_03_26];
    HttpError::new(failed.status, headers::unsupported_version(requested.unwrap_or_default(), &supported))
}
