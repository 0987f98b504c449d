//! `server/discover`, whose answer shows whether a server speaks the stateless revision.

use std::sync::Arc;

use http::StatusCode;

use super::client_profile::ClientProfile;
use super::encoding::EncodedRequest;
use super::negotiation::ServerInfo;
use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, RpcError};
use crate::text::quoted;
use crate::upstream::link::{Link, LinkOutcome};
use crate::upstream::outcome::{Failure, FailureKind, SendOutcome};
use crate::upstream::transport::progress::SendProgress;

/// The statuses with which servers of the earlier revisions refuse a request that comes before `initialize`.
const OLDER_SERVER_STATUSES: [u16; 4] = [400, 406, 415, 422];
/// The errors with which they do so under a status of success.
const OLDER_SERVER_ERRORS: [i64; 3] = [RpcError::METHOD_NOT_FOUND, RpcError::INVALID_REQUEST, RpcError::INVALID_PARAMS];

/// Sends `server/discover`, and checks that the server offers the client's revision. It has no timeout.
pub(in crate::upstream) async fn discover(link: &Link, client: &ClientProfile) -> Result<ServerInfo, Failure> {
    let request = own_request(Method::Discover, client);
    let LinkOutcome { outcome, status, .. } = link.call(&request, &SendProgress::default(), &drop).await;
    let mut failure = match read_discovery(outcome, status) {
        Ok(info) => return Ok(Arc::new(info)),
        Err(failure) => failure,
    };
    // A proxy answers so during a deployment, and so does a server of the HTTP+SSE transport. Only a GET tells them apart.
    if failure.kind == FailureKind::HandshakeFailed
        && matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED))
        && link.channel.offers_http_and_sse().await
    {
        failure.kind = FailureKind::GenerationMismatch;
    }
    Err(Failure { cause: format!("server/discover failed: {}", failure.cause).into(), ..failure })
}

/// A request of the gateway's own. Its result may be cached for other clients, so it does not carry this client's name.
pub(in crate::upstream) fn own_request(method: Method, client: &ClientProfile) -> EncodedRequest {
    let anonymous = ClientProfile::new(client.revision, client.capabilities.clone(), None);
    EncodedRequest::for_client(method, &RawObject::default(), &RawObject::default(), &anonymous)
}

/// `status` is `None` for a process. The failure is a generation mismatch only where an older server explains it.
fn read_discovery(outcome: SendOutcome, status: Option<StatusCode>) -> Result<RawObject, Failure> {
    let has_older_status = status.is_some_and(|status| OLDER_SERVER_STATUSES.contains(&status.as_u16()));
    let (is_mismatch, failure) = match outcome {
        SendOutcome::Reply(Reply::Result(info)) if offers(&info, Revision::STATELESS) => return Ok(info),
        SendOutcome::Reply(Reply::Result(_)) => (true, Failure::unusable("the server does not offer the revision")),
        SendOutcome::Reply(Reply::Error(error)) => {
            let is_mismatch = match status {
                _ if matches!(error.code, RpcError::INTERNAL | RpcError::MISSING_CAPABILITY) => false,
                None => true,
                Some(StatusCode::NOT_FOUND) => error.code == RpcError::METHOD_NOT_FOUND,
                Some(status) => has_older_status || status.is_success() && OLDER_SERVER_ERRORS.contains(&error.code),
            };
            (is_mismatch, Failure::unusable(format!("error {}, {}", error.code, quoted(&error.message))))
        }
        SendOutcome::NotRun(failure) if status == Some(StatusCode::METHOD_NOT_ALLOWED) => {
            (false, Failure { kind: FailureKind::Rejected, ..failure })
        }
        SendOutcome::NotRun(failure) | SendOutcome::Dropped(_, failure) => (false, failure),
        SendOutcome::Unknown(failure) => (has_older_status, failure),
    };
    Err(if is_mismatch { Failure { kind: FailureKind::GenerationMismatch, ..failure } } else { failure.in_handshake() })
}

fn offers(info: &RawObject, revision: Revision) -> bool {
    let versions = info.get("supportedVersions").unwrap_or_default();
    versions.as_array().is_some_and(|versions| versions.iter().any(|version| version == revision.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_older_server_answers_is_a_mismatch() {
        use FailureKind::{GenerationMismatch, HandshakeFailed};
        for (status, code, expected) in [
            (Some(400), None, GenerationMismatch),
            (Some(400), Some(-32000), GenerationMismatch),
            (Some(200), Some(-32601), GenerationMismatch),
            (Some(404), Some(-32601), GenerationMismatch),
            (None, Some(-32002), GenerationMismatch),
            (Some(404), None, HandshakeFailed),
            (Some(200), None, HandshakeFailed),
            (Some(200), Some(-32000), HandshakeFailed),
            (Some(500), Some(-32601), HandshakeFailed),
            (Some(400), Some(-32603), HandshakeFailed),
            (Some(400), Some(-32021), HandshakeFailed),
            (None, Some(-32603), HandshakeFailed),
        ] {
            let outcome = match code {
                Some(code) => SendOutcome::Reply(Reply::Error(RpcError::new(code, ""))),
                None => SendOutcome::Unknown(Failure::unusable("no JSON-RPC response")),
            };
            let status = status.map(|status: u16| status.try_into().unwrap());
            assert_eq!(read_discovery(outcome, status).unwrap_err().kind, expected, "{status:?} {code:?}");
        }
    }
}
