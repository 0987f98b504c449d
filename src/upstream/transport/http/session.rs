//! Opens a session with an HTTP server, and replaces one that the server no longer serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::legacy::LegacyStream;
use super::streamable;
use super::target::{HttpEndpoint, HttpTarget};
use crate::json::RawObject;
use crate::mcp::{Message, Method, Reply, RpcError, headers};
use crate::net::http_client::SentFlag;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};
use crate::upstream::protocol::client_profile::ClientProfile;
use crate::upstream::protocol::encoding::EncodedRequest;
use crate::upstream::protocol::handshake;
use crate::upstream::protocol::negotiation::{Negotiated, ServerInfo};
use crate::upstream::protocol::session::{RemoteSession, UpstreamSession};
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::progress::SendProgress;

/// The statuses with which an HTTP+SSE server refuses a POST of `initialize` to its stream's URL.
const LEGACY_SERVER_STATUSES: [u16; 3] = [400, 404, 405];
/// For each step in checking a session.
const MAX_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn link(endpoint: Arc<HttpEndpoint>, remote: &RemoteSession, redaction: RedactionScope) -> Link {
    let channel = match &remote.stream {
        Some(stream) => {
            let endpoint = HttpEndpoint { uri: stream.post_uri.clone(), ..Arc::unwrap_or_clone(endpoint) };
            Channel::Legacy { target: target_before_handshake(Arc::new(endpoint), remote), stream: stream.clone() }
        }
        None => Channel::Streamable(target(endpoint, remote)),
    };
    Link::new(channel, remote.revision, remote.epoch, redaction)
}

pub(super) fn target(endpoint: Arc<HttpEndpoint>, remote: &RemoteSession) -> HttpTarget {
    HttpTarget {
        revision: Some(remote.revision),
        session_id: remote.id.as_deref().and_then(|id| id.parse().ok()),
        health: remote.id.is_some().then(|| remote.health.clone()),
        ..target_before_handshake(endpoint, remote)
    }
}

/// Opens the server's side of `session`, unless it has one that works or a concurrent request opens one first. It
/// returns the server's info if it made a handshake.
pub(super) async fn open(
    session: &UpstreamSession,
    client: &ClientProfile,
    endpoint: Arc<HttpEndpoint>,
    redaction: RedactionScope,
    request_timeout: Duration,
) -> Result<(Link, Option<ServerInfo>), Failure> {
    let _opening = session.opening.lock().await;
    let (remote, info) = match session.live_remote().filter(|remote| remote.connection == endpoint.connection) {
        None => initialize(client, &endpoint, &redaction).await?,
        Some(old) => match replacement(&old, client, &endpoint, &redaction, request_timeout).await? {
            Some(opened) => opened,
            None => return Ok((link(endpoint, &old, redaction), None)),
        },
    };
    let link = link(endpoint, &remote, redaction);
    session.set_remote(remote);
    Ok((link, Some(info)))
}

/// A new session, if the server fails the old one both before and after it accepts a handshake. Anything less is an
/// outage or a passing fault, which the old session may well outlive. It fails if the server fails the old session and
/// refuses the handshake as one of a generation that it does not speak.
async fn replacement(
    old: &RemoteSession,
    client: &ClientProfile,
    endpoint: &Arc<HttpEndpoint>,
    redaction: &RedactionScope,
    request_timeout: Duration,
) -> Result<Option<(RemoteSession, ServerInfo)>, Failure> {
    // All three steps must fit into the timeout of the request that waits for them.
    let step_timeout = MAX_CHECK_TIMEOUT.min(request_timeout / 4);
    let old_target = target(endpoint.clone(), old);
    let fails = async || timeout(step_timeout, fails_simple_request(&old_target)).await.unwrap_or(true);
    if !old.health.is_failing(fails()).await {
        return Ok(None);
    }
    let (new, info) = match timeout(request_timeout / 4, initialize(client, endpoint, redaction)).await {
        Ok(Ok(opened)) => opened,
        Ok(Err(failure)) if failure.kind == FailureKind::GenerationMismatch => return Err(failure),
        Ok(Err(_)) | Err(_) => return Ok(None),
    };
    // A restarted server may number its sessions from the start again.
    if new.id != old.id {
        if !fails().await {
            close_when_idle(endpoint, &new);
            return Ok(None);
        }
        close_when_idle(endpoint, old);
    }
    tracing::info!(upstream = endpoint.upstream.name, "a session that kept failing has been replaced");
    endpoint.upstream.record_tool_change();
    Ok(Some((new, info)))
}

/// A server may end a session's calls along with it, so this waits for them.
fn close_when_idle(endpoint: &Arc<HttpEndpoint>, remote: &RemoteSession) {
    let (target, health) = (target(endpoint.clone(), remote), remote.health.clone());
    tokio::spawn(async move {
        health.until_no_request_is_open().await;
        target.delete().await;
    });
}

/// Performs the handshake over Streamable HTTP or, if the server refuses the POST, over HTTP+SSE.
async fn initialize(
    client: &ClientProfile,
    endpoint: &Arc<HttpEndpoint>,
    redaction: &RedactionScope,
) -> Result<(RemoteSession, ServerInfo), Failure> {
    let mut remote = RemoteSession::new(client.revision, endpoint.connection.clone());
    let target = target_before_handshake(endpoint.clone(), &remote);
    let first_link = Link::new(Channel::Streamable(target.clone()), remote.revision, remote.epoch, redaction.clone());

    let request = handshake::initialize_request(client);
    let response = target.send(&request, &SentFlag::default()).await.map_err(SendFailure::into_failure)?;
    let status = response.status().as_u16();
    let session_id = response.headers().get(headers::SESSION_ID).and_then(|id| id.to_str().ok()).map(str::to_owned);
    let on_message = |inbound| first_link.dispatch(inbound, request.id, &drop);
    let response = streamable::read_response(&target, response, request.id, None, &on_message).await;

    match handshake::parse_reply(first_link.interpret(response.into()).outcome.into_reply()) {
        Ok(Negotiated { info, revision }) => {
            remote.revision = revision;
            remote.id = session_id;
            handshake::send_initialized(&link(endpoint.clone(), &remote, redaction.clone())).await?;
            Ok((remote, info))
        }
        Err(failure) if LEGACY_SERVER_STATUSES.contains(&status) => {
            remote.stream = Some(LegacyStream::open(&target).await?.ok_or(failure)?);
            let link = link(endpoint.clone(), &remote, redaction.clone());
            let Negotiated { info, revision } = handshake::initialize(&link, client).await?;
            remote.revision = revision;
            Ok((remote, info))
        }
        Err(failure) => Err(failure),
    }
}

/// It has the session's cookies, but neither its id nor its revision. HTTP+SSE never has those.
fn target_before_handshake(endpoint: Arc<HttpEndpoint>, remote: &RemoteSession) -> HttpTarget {
    HttpTarget { cookies: Some(remote.cookies.clone()), ..HttpTarget::without_session(endpoint) }
}

/// Sends `ping` or, to a server without it, `tools/list`.
async fn fails_simple_request(target: &HttpTarget) -> bool {
    for method in [Method::Ping, Method::ListTools] {
        let request = EncodedRequest::new(method, &RawObject::default());
        let error = match streamable::call(target, &request, &SendProgress::default(), &drop).await.response {
            Ok(inbound) => match inbound.message {
                Message::Response { reply: Reply::Error(error), .. } => error,
                _ => return false,
            },
            Err(failure) => return !matches!(failure.into_failure().kind, FailureKind::RateLimited(_)),
        };
        if error.code != RpcError::METHOD_NOT_FOUND {
            return true;
        }
    }
    false
}
