//! Sends `subscriptions/listen` to a stateless server, and hands its notifications to everyone who asked for the same.

use std::sync::Arc;

use tokio::sync::Notify;

use super::connector::Connector;
use super::event::{EventSink, ServerEvent};
use super::outcome::{Failure, FailureKind};
use super::protocol::peer::Peer;
use super::request::Exchange;
use super::shared_streams::{Publisher, SharedStreams, StreamEvent};
use crate::clearance::ClearedRequest;
use crate::crypto::digest;
use crate::json::RawObject;
use crate::mcp::{Reply, RpcError};
use crate::text::quoted;

pub(super) struct Subscriptions {
    connector: Arc<Connector>,
    streams: SharedStreams,
}

impl Subscriptions {
    pub(super) fn new(connector: Arc<Connector>) -> Self {
        Self { connector, streams: SharedStreams::default() }
    }

    /// `peer` is of the stateless generation. `Ok` means that the server has no such stream.
    pub(super) async fn follow(
        &self,
        peer: &Peer,
        request: ClearedRequest,
        sink: EventSink<'_>,
    ) -> Result<(), Failure> {
        let key = (peer.profile.clone(), digest::of_fields([request.params.to_bytes()]));
        let mut membership = self.streams.join(key, |publisher| {
            let (connector, peer) = (self.connector.clone(), peer.clone().without_translation());
            async move {
                let ended = read_stream(&connector, &peer, request, &publisher).await;
                publisher.publish(StreamEvent::Ended(ended));
            }
        });
        while let Some(event) = membership.next().await {
            match &*event {
                // The stream has removed the secrets of the caller who opened it, which this caller's may differ from.
                StreamEvent::Notification { method, params } => {
                    if let Ok(params) = RawObject::parse(&self.connector.redactor(&peer.caller).json(params.clone())) {
                        sink(ServerEvent::Notification { method: method.clone(), params });
                    }
                }
                StreamEvent::Ended(ended) => return ended.clone(),
            }
        }
        Err(Failure::unreachable("notifications came faster than they could be delivered"))
    }
}

/// Sends the request, and publishes its notifications until it ends.
async fn read_stream(
    connector: &Connector,
    peer: &Peer,
    request: ClearedRequest,
    publisher: &Publisher,
) -> Result<(), Failure> {
    let link = Box::pin(connector.connect_for_stream(peer)).await?;
    let connection = link.connection.clone();
    let exchange = Exchange::new(connector, peer, link, request, None, None);
    let torn_down = Notify::new();
    let sink = |event| match event {
        ServerEvent::Notification { method, .. } if method == "notifications/cancelled" => torn_down.notify_one(),
        ServerEvent::Notification { method, params } => {
            publisher.publish(StreamEvent::Notification { method, params: params.to_bytes() });
        }
        ServerEvent::Question(_) => {}
    };
    let reply = tokio::select! {
        outcome = exchange.run_or_cancel(&sink) => outcome.into_reply()?,
        () = torn_down.notified() => Reply::empty(),
        failure = connector.until_disconnected(peer, connection.as_deref()) => return Err(failure),
    };
    match reply {
        Reply::Error(error) if error.code == RpcError::METHOD_NOT_FOUND => Ok(()),
        Reply::Error(error) => {
            let cause = format!("subscriptions/listen failed: {}", quoted(&error.message));
            Err(Failure::new(FailureKind::Rejected, cause))
        }
        Reply::Result(_) => Err(Failure::unreachable("the server ended its stream")),
    }
}
