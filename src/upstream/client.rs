//! One configured upstream, and everything that other modules can ask of it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::breaker::Breakers;
use super::connector::{Connector, Credentials};
use super::event::{EventSink, ServerEvent};
use super::outcome::{Failure, FailureKind};
use super::pagination::{self, Listing};
use super::protocol::client_profile::ClientProfile;
use super::protocol::reply::{self, ServerReply};
use super::protocol::session::{Peer, UpstreamSession};
use super::queue::CallQueue;
use super::request::Exchange;
use super::shared_streams::{Publisher, SharedStreams, StreamEvent};
use super::transport::progress::{OnOpen, StreamPosition};
use super::transport::stdio::{ChildProcesses, Isolation, Purpose};
use crate::buffers::BufferPool;
use crate::caller::Caller;
use crate::clearance::{Cleared, ClearedRequest, Extras};
use crate::config::{self, Config};
use crate::credentials::Secrets;
use crate::crypto::digest;
use crate::json::RawObject;
use crate::mcp::{self, Method, Reply, Revision, RpcError};
use crate::policy::UpstreamAccess;
use crate::text::quoted;
use crate::yaml::Problem;

pub(crate) struct Upstream {
    pub name: String,
    pub settings: config::upstream::Upstream,
    pub breakers: Breakers,
    connector: Connector,
    /// `None` without `concurrency`.
    queue: Option<CallQueue>,
    streams: SharedStreams,
}

impl Upstream {
    /// Opens no connection and starts no process.
    pub(crate) fn new(
        config: &Config,
        name: &str,
        credentials: Credentials,
        children: &ChildProcesses,
    ) -> Result<Self, Problem> {
        let at = config.at("/upstreams").key(name);
        let settings = config.upstreams.get(name).ok_or_else(|| at.error("there is no such upstream"))?.clone();
        let isolation = Isolation::compile(config, name)?;
        let connector = Connector::new(config, name, &settings, isolation, credentials, children);
        Ok(Self {
            name: name.to_owned(),
            breakers: Breakers::new(settings.breaker, settings.is_one_server()),
            connector: connector.map_err(|cause| at.error(cause))?,
            queue: settings.concurrency.map(CallQueue::new),
            streams: SharedStreams::default(),
            settings,
        })
    }

    /// Replaces the secrets after a reload, without closing connections or stopping processes.
    pub(crate) fn use_secrets(&self, secrets: Arc<Secrets>) {
        self.connector.use_secrets(secrets);
    }

    /// How many times the server has reported that its tools changed, has crashed, or has lost a session.
    pub(crate) fn tool_changes(&self) -> u64 {
        self.connector.state.tool_changes()
    }

    /// The memory for this upstream's large answers, live or replayed.
    pub(crate) fn buffers(&self) -> &BufferPool {
        &self.connector.state.buffers
    }

    pub(crate) fn processes(&self) -> usize {
        self.connector.processes()
    }

    /// Whether several client sessions may share one session with the server.
    pub(crate) fn pools_sessions(&self) -> bool {
        self.connector.pools_sessions()
    }

    /// The log level to request from the server when a client asks for `level`.
    pub(crate) fn level_to_ask<'a>(&self, level: &'a str) -> &'a str {
        self.connector.level_to_ask(level)
    }

    /// On whose behalf the gateway speaks to the server.
    pub(crate) fn peer(
        &self,
        _: &UpstreamAccess,
        caller: Arc<Caller>,
        client: Arc<ClientProfile>,
        session: Option<Arc<UpstreamSession>>,
    ) -> Peer {
        let profile = self.connector.profile_key(&caller, client.clone());
        Peer { caller, client, session, profile }
    }

    /// Waits for its turn, passes the circuit breakers and connects. On an error the request has not been sent.
    pub(crate) fn prepare<'a>(
        &'a self,
        peer: &'a Peer,
        cleared: Cleared,
        connect_timeout: Duration,
    ) -> impl Future<Output = Result<Exchange<'a>, Failure>> {
        self.prepare_request(peer, cleared.into_request(), connect_timeout)
    }

    /// A stored request for input, if this peer's client could be asked it by the server itself.
    pub(crate) fn stored_input_request(&self, peer: &Peer, stored: Reply) -> Option<RawObject> {
        match reply::classify(stored, peer.client.revision, self.settings.client_features()) {
            Ok(ServerReply::InputRequired(result)) => Some(result),
            _ => None,
        }
    }

    /// The server's result for `initialize` or `server/discover`. During an outage, the last good one.
    pub(crate) async fn server_info(&self, peer: &Peer) -> Result<RawObject, Failure> {
        let refreshing = async {
            let permit = self.breakers.admit(None, peer.caller.identity)?;
            let refreshed = self.connector.refresh_server_info(peer).await;
            permit.record(refreshed.as_ref().err().map(|failure| failure.kind));
            refreshed
        };
        let refreshed = timeout(self.settings.timeout(), refreshing).await.unwrap_or_else(|_| Err(Failure::timeout()));
        let mut info = self.connector.negotiations.server_info(&peer.profile, refreshed)?;
        // A shared process was offered the newest revision, which this client may not speak.
        let chosen = info.text("protocolVersion").and_then(|name| Revision::parse_handshake(&name));
        if self.settings.is_shared_process() && chosen > Some(peer.client.revision) {
            info.set("protocolVersion", peer.client.revision.as_str());
        }
        Ok(info)
    }

    /// The items under `key` on all pages of a list. A server without the method has no items.
    pub(crate) async fn list(&self, peer: &Peer, method: Method, key: &str) -> Result<Listing, Failure> {
        if !method.is_list() {
            return Err(Failure::new(FailureKind::Rejected, format!("{} is not a list method", method.as_str())));
        }
        let reading = pagination::read_all(method, key, peer.client.revision, |params| self.ask(peer, method, params));
        timeout(self.settings.timeout(), reading).await.unwrap_or_else(|_| Err(Failure::timeout()))
    }

    /// Receives what the server sends to a session outside its calls. `Ok` means that it has no such stream.
    pub(crate) async fn listen(
        &self,
        peer: &Peer,
        position: &mut StreamPosition,
        on_open: OnOpen<'_>,
        sink: EventSink<'_>,
    ) -> Result<(), Failure> {
        let link = Box::pin(self.connector.connect_for_stream(peer)).await?;
        let ended = tokio::select! {
            ended = link.listen(position, on_open, sink) => ended,
            failure = self.connector.until_disconnected(peer, link.connection.as_deref()) => Err(failure),
        };
        if let Err(failure) = &ended {
            link.reject_tokens_after(failure);
            if failure.kind == FailureKind::SessionLost {
                peer.forget_remote_session(link.epoch);
            }
        }
        ended
    }

    /// Receives the notifications of a `subscriptions/listen`, on a stream that equal requests share. `Ok` means that the
    /// server has no such stream.
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        peer: &Peer,
        cleared: Cleared,
        sink: EventSink<'_>,
    ) -> Result<(), Failure> {
        let request = cleared.into_request();
        let key = (peer.profile.clone(), digest::of_fields([request.params.to_bytes()]));
        let mut membership = self.streams.join(key, |publisher| {
            let (upstream, peer) = (self.clone(), peer.clone());
            async move {
                let ended = upstream.read_stream(&peer, request, &publisher).await;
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

    /// Tells the server that the client's roots have changed. A failure is ignored.
    pub(crate) async fn notify_roots_changed(&self, peer: &Peer) {
        if let Ok(Ok(link)) = timeout(self.settings.timeout(), self.connector.connect(peer, Purpose::Request)).await {
            let notification = mcp::encode_notification("notifications/roots/list_changed", &RawObject::default());
            link.channel.post_in_background(notification);
        }
    }

    /// Tells the session's process or HTTP+SSE connection its settings again. A failure is left to the next request.
    pub(crate) async fn restore(&self, peer: &Peer) {
        if peer.session.as_ref().is_some_and(|session| session.require_restore()) {
            let _ = timeout(self.settings.timeout(), self.connector.connect(peer, Purpose::Stream)).await;
        }
    }

    /// Ends the server's side of an MCP session, if one was opened. It opens nothing, and so needs no access: a caller
    /// who has lost theirs can still clean up.
    pub(crate) async fn close(&self, caller: Arc<Caller>, client: Arc<ClientProfile>, session: Arc<UpstreamSession>) {
        let profile = self.connector.profile_key(&caller, client.clone());
        self.connector.close(&Peer { caller, client, session: Some(session), profile }).await;
    }

    async fn prepare_request<'a>(
        &'a self,
        peer: &'a Peer,
        request: ClearedRequest,
        connect_timeout: Duration,
    ) -> Result<Exchange<'a>, Failure> {
        let turn = match &self.queue {
            Some(queue) if request.method.is_call() => {
                Some(Box::pin(queue.wait_for_turn(peer.caller.identity, connect_timeout)).await?)
            }
            _ => None,
        };
        let permit = self.breakers.admit(request.tool.clone(), peer.caller.identity)?;
        let connected = timeout_if_pending(connect_timeout, pin!(self.connector.connect(peer, Purpose::Request))).await;
        match connected.unwrap_or_else(|| Err(Failure::unreachable("no MCP session could be opened in time"))) {
            Ok(link) => Ok(Exchange::new(&self.connector, peer, link, request, Some(permit), turn)),
            Err(failure) => {
                permit.record(Some(failure.kind));
                Err(failure)
            }
        }
    }

    /// Sends one of the gateway's own requests, which has no side effects. Dropping the future cancels it.
    async fn ask(&self, peer: &Peer, method: Method, params: RawObject) -> Result<Reply, Failure> {
        let request = ClearedRequest::new(method, Extras::new(&params, &RawObject::default()));
        let exchange = self.prepare_request(peer, request, self.settings.timeout()).await?;
        exchange.run_or_cancel(&drop).await.into_reply()
    }

    /// Sends a `subscriptions/listen`, and publishes its notifications until it ends.
    async fn read_stream(&self, peer: &Peer, request: ClearedRequest, publisher: &Publisher) -> Result<(), Failure> {
        let link = Box::pin(self.connector.connect_for_stream(peer)).await?;
        let connection = link.connection.clone();
        let exchange = Exchange::new(&self.connector, peer, link, request, None, None);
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
            failure = self.connector.until_disconnected(peer, connection.as_deref()) => return Err(failure),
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
}

/// Like [`timeout`], but reads no clock and creates no timer for a future that is ready at once.
async fn timeout_if_pending<F: Future>(limit: Duration, mut future: Pin<&mut F>) -> Option<F::Output> {
    match std::future::poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => timeout(limit, future).await.ok(),
    }
}
