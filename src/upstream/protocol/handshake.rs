//! The `initialize` handshake, which opens a session under the revisions before 2026-07-28.

use std::sync::Arc;

use serde_json::json;

use super::client_profile::ClientProfile;
use super::encoding::EncodedRequest;
use super::negotiation::Negotiated;
use crate::json::RawObject;
use crate::mcp::{self, Method, Reply, Revision, RpcError};
use crate::text::quoted;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};

/// The whole handshake, on a link that needs no session id: a process or an HTTP+SSE stream.
pub(in crate::upstream) async fn initialize(link: &Link, client: &ClientProfile) -> Result<Negotiated, Failure> {
    let negotiated = parse_reply(link.ask(initialize_request(client)).await)?;
    send_initialized(link).await?;
    Ok(negotiated)
}

pub(crate) fn initialize_request(client: &ClientProfile) -> EncodedRequest {
    let mut params = RawObject::default();
    params.set("protocolVersion", client.revision.as_str());
    params.set("capabilities", client.capabilities.clone());
    params.set("clientInfo", json!(client.client_info.for_server()));
    EncodedRequest::new(Method::Initialize, &params)
}

pub(crate) fn parse_reply(reply: Result<Reply, Failure>) -> Result<Negotiated, Failure> {
    let info = match reply.map_err(Failure::in_handshake)? {
        Reply::Result(info) => info,
        Reply::Error(error) => {
            let kind =
                if is_stateless_only(&error) { FailureKind::GenerationMismatch } else { FailureKind::HandshakeFailed };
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
    link.channel.post(message).await.map_err(Failure::in_handshake)
}

/// Whether an error for `initialize` comes from a server that speaks only the stateless revision. Such a server may use
/// any code, and should then name that revision.
fn is_stateless_only(error: &RpcError) -> bool {
    let names_revision = memchr::memmem::find(&error.to_bytes(), Revision::STATELESS.as_str().as_bytes()).is_some();
    names_revision || matches!(error.code, RpcError::METHOD_NOT_FOUND | RpcError::UNSUPPORTED_VERSION)
}
