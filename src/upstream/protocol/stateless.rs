//! The stateless revision, 2026-07-28: discovery, and the errors that refuse a request unread.

use std::sync::Arc;
use std::time::Duration;

use super::client_profile::ClientProfile;
use super::encoding::EncodedRequest;
use super::negotiation::ServerInfo;
use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, RpcError};
use crate::upstream::outcome::{Failure, FailureKind};

/// An older server may never respond to `server/discover`.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends `server/discover` through `send`, and checks that the server offers the client's revision.
pub(crate) async fn discover<F>(
    client: &ClientProfile,
    send: impl FnOnce(EncodedRequest) -> F,
) -> Result<ServerInfo, Failure>
where
    F: Future<Output = Result<Reply, Failure>>,
{
    // The result is cached for other clients, so it must not depend on this client's name.
    let anonymous = ClientProfile::new(client.revision, client.capabilities.clone(), None);
    let empty = RawObject::default();
    let request = EncodedRequest::for_client(Method::Discover, &empty, &empty, &anonymous);
    let mismatch =
        |cause: &str| Failure::new(FailureKind::GenerationMismatch, format!("server/discover failed: {cause}"));
    match tokio::time::timeout(DISCOVER_TIMEOUT, send(request)).await {
        Ok(Ok(Reply::Result(info))) if offers(&info, client.revision) => Ok(Arc::new(info)),
        Ok(Ok(_)) => Err(mismatch("the server does not offer the revision")),
        Ok(Err(failure)) if matches!(failure.kind, FailureKind::Unusable | FailureKind::GenerationMismatch) => {
            Err(mismatch(&failure.cause))
        }
        Ok(Err(failure)) => Err(failure),
        Err(_) => Err(mismatch("the server did not respond")),
    }
}

/// The failure that `error` stands for, if the revision defines it as a refusal before any handler runs.
pub(crate) fn refusal(error: &RpcError) -> Option<Failure> {
    let kind = match error.code {
        RpcError::HEADER_MISMATCH => FailureKind::Rejected,
        RpcError::UNSUPPORTED_VERSION => FailureKind::GenerationMismatch,
        _ => return None,
    };
    Some(Failure::new(kind, "the server refused the request's headers or revision"))
}

fn offers(info: &RawObject, revision: Revision) -> bool {
    let versions = info.get("supportedVersions").unwrap_or_default();
    versions.as_array().is_some_and(|versions| versions.iter().any(|version| version == revision.as_str()))
}
