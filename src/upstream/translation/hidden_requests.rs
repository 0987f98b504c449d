//! What the gateway itself sends in a hidden session: before a client's request, and at the session's end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{timeout, timeout_at};

use super::hidden_session::{StreamStatus, UsedSession};
use super::hidden_stream;
use crate::mcp::Method;
use crate::upstream::connector::Connector;
use crate::upstream::link::Link;
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::peer::Peer;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::stdio::Purpose;

/// How long calls wait for a new notification stream. Some servers send its headers only with the first event.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_CONCURRENT_CLOSES: usize = 16;

/// Gives the link on which `peer` can send a request with `method`. Outside a hidden session there is nothing to do.
pub(in crate::upstream) async fn prepare_hidden_session(
    connector: &Arc<Connector>,
    peer: &Peer,
    mut link: Link,
    method: Method,
    wants_logs: bool,
) -> Result<Link, Failure> {
    let Some(hidden) = &peer.hidden else { return Ok(link) };
    // Requests with different levels share the session, so the server logs everything and each request is filtered.
    if wants_logs && hidden.session.log_level().is_none() {
        hidden.session.set_log_level_lazily("debug");
        link = Box::pin(connector.connect_as(peer, Purpose::Request)).await?;
    }
    // Many servers ask about a call on the notification stream, and drop the question if that is not open.
    let may_ask = method.is_call() && !peer.client.capabilities.is_empty();
    if may_ask && matches!(link.channel, Channel::Streamable(_)) && hidden.session.is_stateful() {
        let stream = hidden_stream::find_or_open(connector, peer, hidden, link.epoch);
        hidden.stream.lock().kept.get_or_insert_with(|| stream.clone());
        if matches!(*stream.status.borrow(), StreamStatus::Opening) {
            let _ = Box::pin(timeout_at(stream.started + STREAM_OPEN_TIMEOUT, stream.settled())).await;
        }
    }
    Ok(link)
}

/// If that takes too long, the server is left to expire a session.
pub(in crate::upstream) async fn close_hidden_sessions(connector: Arc<Connector>, sessions: Vec<UsedSession>) {
    let connector = &connector;
    let close = |used: UsedSession| async move {
        let peer = Peer::in_hidden_session(used.caller, used.hidden);
        let _ = timeout(connector.timeout, connector.close(&peer)).await;
    };
    stream::iter(sessions).for_each_concurrent(MAX_CONCURRENT_CLOSES, close).await;
}
