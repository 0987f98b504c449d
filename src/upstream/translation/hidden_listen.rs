//! Serves a stateless client's `subscriptions/listen` from a handshake server.
//!
//! The caller's listens share one notification stream. A resource stays subscribed for as long as any of them wants it.

use std::sync::Arc;

use serde_json::json;

use super::hidden_session::{HiddenSession, StreamStatus};
use super::hidden_stream;
use crate::clearance::ClearedRequest;
use crate::json::RawObject;
use crate::mcp::{self, Method};
use crate::upstream::connector::Connector;
use crate::upstream::event::{EventSink, ServerEvent};
use crate::upstream::link::Link;
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::encoding::EncodedRequest;
use crate::upstream::protocol::peer::Peer;
use crate::upstream::transport::stdio::Purpose;

/// One listen's share in the session's subscriptions, until it is dropped.
struct Interest<'a> {
    connector: &'a Arc<Connector>,
    peer: &'a Peer,
    hidden: &'a Arc<HiddenSession>,
    uris: Vec<String>,
}

/// Gives `sink` what a stateless server would send, beginning with an acknowledgement. `Ok` means that the server has no
/// notification stream.
pub(in crate::upstream) async fn listen_in_hidden_session(
    connector: &Arc<Connector>,
    peer: &Peer,
    link: Link,
    request: ClearedRequest,
    sink: EventSink<'_>,
) -> Result<(), Failure> {
    let Some(hidden) = &peer.hidden else { return Ok(()) };
    let stream = hidden_stream::find_or_open(connector, peer, hidden, link.epoch);
    let mut notifications = stream.notifications.subscribe();
    if let StreamStatus::Ended(ended) = stream.settled().await {
        return ended;
    }
    let asked = request.params.object("notifications").and_then(|filter| filter.get("resourceSubscriptions"));
    let uris = asked.and_then(|uris| serde_json::from_value(uris).ok()).unwrap_or_default();
    let interest = Interest::add(connector, peer, hidden, uris);
    update_subscriptions(connector, hidden, &link).await?;
    drop(link);
    sink(interest.acknowledgement());
    loop {
        tokio::select! {
            biased;
            notification = notifications.recv() => {
                let too_fast = |_| Failure::unreachable("notifications came faster than they could be delivered");
                let (method, params) = Arc::unwrap_or_clone(notification.map_err(too_fast)?);
                sink(ServerEvent::Notification { method, params });
            }
            ended = stream.ended() => return ended,
        }
    }
}

/// Subscribes to what the listens want and the session lacks, and unsubscribes from the rest. The server may refuse any.
async fn update_subscriptions(connector: &Connector, hidden: &HiddenSession, link: &Link) -> Result<(), Failure> {
    let _subscribing = hidden.subscribing.lock().await;
    let session = &hidden.session;
    let wanted = hidden.wanted_resources.lock().clone();
    let (subscribed, _) = session.subscriptions();
    let send = async |method, uri: &str| {
        let mut params = RawObject::default();
        params.set_text("uri", uri);
        let asking = tokio::time::timeout(connector.timeout, link.ask(EncodedRequest::new(method, &params)));
        asking.await.unwrap_or_else(|_| Err(Failure::timeout()))
    };
    for uri in subscribed.iter().filter(|uri| !wanted.contains_key(*uri)) {
        session.unsubscribe(uri);
        // Another session on the same process may still want the updates.
        if !connector.pools_sessions() {
            send(Method::Unsubscribe, uri).await?;
        }
    }
    for uri in wanted.keys().filter(|uri| !subscribed.contains(*uri)) {
        if session.has_room_to_subscribe() && !send(Method::Subscribe, uri).await?.is_error() {
            session.subscribe(uri);
        }
    }
    Ok(())
}

impl<'a> Interest<'a> {
    fn add(connector: &'a Arc<Connector>, peer: &'a Peer, hidden: &'a Arc<HiddenSession>, uris: Vec<String>) -> Self {
        let mut wanted = hidden.wanted_resources.lock();
        for uri in &uris {
            *wanted.entry(uri.clone()).or_default() += 1;
        }
        Self { connector, peer, hidden, uris }
    }

    /// It names the resources to which the server has agreed.
    fn acknowledgement(&self) -> ServerEvent {
        let (subscribed, _) = self.hidden.session.subscriptions();
        let agreed = Vec::from_iter(self.uris.iter().filter(|uri| subscribed.contains(*uri)));
        let mut params = RawObject::default();
        params.set("notifications", json!({ "resourceSubscriptions": agreed }));
        ServerEvent::Notification { method: mcp::ACKNOWLEDGED.to_owned(), params }
    }
}

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        let mut wanted = self.hidden.wanted_resources.lock();
        let count_before = wanted.len();
        for uri in &self.uris {
            wanted.entry(uri.clone()).and_modify(|listens| *listens -= 1);
        }
        wanted.retain(|_, listens| *listens > 0);
        if wanted.len() == count_before {
            return;
        }
        let connector = self.connector.clone();
        let peer = self.peer.clone().without_starting_process();
        let hidden = self.hidden.clone();
        tokio::spawn(async move {
            let connecting = tokio::time::timeout(connector.timeout, connector.connect_as(&peer, Purpose::Stream));
            if let Ok(Ok(link)) = connecting.await {
                let _ = update_subscriptions(&connector, &hidden, &link).await;
            }
        });
    }
}
