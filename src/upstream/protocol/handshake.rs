//! The `initialize` handshake, which opens a session under the revisions before 2026-07-28.

use std::sync::Arc;

use serde_json::json;

use super::client_profile::ClientProfile;
use super::encoding::EncodedRequest;
use super::negotiation::Negotiated;
use crate::json::RawObject;
use crate::mcp::{self, Method, Reply, Revision, RpcError};
use crate::net::http_client::SentFlag;
use crate::text::quoted;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};

/// The errors with which a server that speaks only the stateless revision answers `initialize`.
const STATELESS_ONLY_ERRORS: [i64; 3] =
    [RpcError::METHOD_NOT_FOUND, RpcError::INVALID_PARAMS, RpcError::UNSUPPORTED_VERSION];

/// The whole handshake, on a link that needs no session id: a process or an HTTP+SSE stream.
pub(in crate::upstream) async fn initialize(link: &Link, client: &ClientProfile) -> Result<Negotiated, Failure> {
    let negotiated = parse_reply(link.ask(initialize_request(client)).await?)?;
    send_initialized(link).await?;
    Ok(negotiated)
}

pub(crate) fn initialize_request(client: &ClientProfile) -> EncodedRequest {
    let mut params = RawObject::default();
    params.set("protocolVersion", client.revision.as_str());
    params.set("capabilities", client.capabilities.clone());
    params.set("clientInfo", json!(client.client_info));
    EncodedRequest::new(Method::Initialize, &params)
}

pub(crate) fn parse_reply(reply: Reply) -> Result<Negotiated, Failure> {
    let info = match reply {
        Reply::Result(info) => info,
        Reply::Error(error) => {
            let is_stateless_only = STATELESS_ONLY_ERRORS.contains(&error.code);
            let kind = if is_stateless_only { FailureKind::GenerationMismatch } else { FailureKind::Rejected };
            return Err(Failure::new(kind, format!("initialize failed: {}", quoted(&error.message))));
        }
    };
    let Some(revision) = info.text("protocolVersion").and_then(|name| Revision::parse_handshake(&name)) else {
        let cause = "the server chose a revision that the gateway does not speak";
        return Err(Failure::new(FailureKind::GenerationMismatch, cause));
    };
    Ok(Negotiated { info: Arc::new(info), revision })
}

pub(in crate::upstream) async fn send_initialized(link: &Link) -> Result<(), Failure> {
    let message = mcp::encode_notification("notifications/initialized", &RawObject::default());
    link.channel.post(message, &SentFlag::default()).await.map_err(SendFailure::into_failure)
}
