//! One configured upstream, and everything that other modules can ask of it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::timeout;

use super::breaker::Breakers;
use super::connector::{Connector, Credentials};
use super::event::EventSink;
use super::link::Link;
use super::outcome::{Failure, FailureKind};
use super::pagination::{self, Listing};
use super::protocol::client_profile::ClientProfile;
use super::protocol::peer::Peer;
use super::protocol::reply::{self, ServerReply};
use super::protocol::session::UpstreamSession;
use super::queue::CallQueue;
use super::request::Exchange;
use super::subscriptions::Subscriptions;
use super::translation;
use super::transport::progress::{OnOpen, StreamPosition};
use super::transport::stdio::{ChildProcesses, Isolation, Purpose};
use crate::buffers::BufferPool;
use crate::caller::Caller;
use crate::clearance::{Cleared, ClearedRequest, Extras};
use crate::config::{self, Config};
use crate::credentials::Secrets;
use crate::json::RawObject;
use crate::mcp::{self, Method, Reply, Revision};
use crate::policy::UpstreamAccess;
use crate::yaml::Problem;

pub(crate) struct Upstream {
    pub name: String,
    pub settings: config::upstream::Upstream,
    pub breakers: Breakers,
    connector: Arc<Connector>,
    /// `None` without `concurrency`.
    queue: Option<CallQueue>,
    subscriptions: Subscriptions,
}

impl Upstream {
    /// Opens no connection and starts no server.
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
        let connector = Arc::new(connector.map_err(|cause| at.error(cause))?);
        Ok(Self {
            name: name.to_owned(),
            breakers: Breakers::new(settings.breaker, settings.is_one_server()),
            queue: settings.concurrency.map(CallQueue::new),
            subscriptions: Subscriptions::new(connector.clone()),
            connector,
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
        Peer::new(caller, client, session, profile)
    }

    /// Whether the server is known to speak only the other generation than this client's.
    pub(crate) fn translates(&self, client: &ClientProfile) -> bool {
        self.connector.state.generations.is_translated(client.revision)
    }

    /// The id of the peer's session, if the server distinguishes it from other sessions and so may list other tools for it.
    pub(crate) fn stateful_session<'a>(&self, peer: &'a Peer) -> Option<&'a str> {
        let session = self.connector.for_server(peer).session.as_deref()?;
        session.is_stateful().then_some(&session.id)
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
        match reply::classify(stored, self.connector.for_server(peer).client.revision, self.settings.client_features())
        {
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
        let sender = self.connector.for_server(peer);
        let mut info = self.connector.negotiations.server_info(&sender.profile, refreshed)?;
        if !std::ptr::eq(sender, peer) {
            return Ok(translation::server_info_for(peer.client.revision, &info, &self.name));
        }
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
        let revision = || self.connector.for_server(peer).client.revision;
        let reading = pagination::read_all(method, key, revision, |params| self.ask(peer, method, params));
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
        match (self.connector.counterpart_on(&link, peer), &peer.session) {
            (Some(counterpart), Some(session)) => {
                drop(link);
                Box::pin(translation::listen_for_session(&self.subscriptions, counterpart, session, on_open, sink))
                    .await
            }
            _ => self.connector.listen(peer, &link, position, on_open, sink).await,
        }
    }

    /// Receives the notifications of a `subscriptions/listen`, on a stream that equal requests share. `Ok` means that the
    /// server has no such stream.
    pub(crate) async fn subscribe(&self, peer: &Peer, cleared: Cleared, sink: EventSink<'_>) -> Result<(), Failure> {
        let request = cleared.into_request();
        let link = Box::new(Box::pin(self.connector.connect_for_stream(peer)).await?);
        if let Some(counterpart) = self.connector.counterpart_on(&link, peer) {
            return Box::pin(translation::listen_in_hidden_session(&self.connector, counterpart, *link, request, sink))
                .await;
        }
        drop(link);
        self.subscriptions.follow(peer, request, sink).await
    }

    /// Whether the peer's process is running. It starts none, and waits for one that is starting.
    pub(crate) async fn has_process(&self, peer: &Peer) -> bool {
        self.connector.connect(&peer.clone().without_starting_process(), Purpose::Stream).await.is_ok()
    }

    /// Ends the sessions that translation has opened, and that nothing has used for `idle_for`.
    pub(crate) fn close_hidden_sessions(&self, idle_for: Duration) -> impl Future<Output = ()> + use<> {
        translation::close_hidden_sessions(self.connector.clone(), self.connector.hidden_sessions.take_idle(idle_for))
    }

    /// Tells the server that the client's roots have changed. A failure is ignored.
    pub(crate) async fn notify_roots_changed(&self, peer: &Peer) {
        if let Ok(Ok(link)) = timeout(self.settings.timeout(), self.connector.connect(peer, Purpose::Request)).await
            && !link.revision.is_stateless()
        {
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
        self.connector.close(&Peer::new(caller, client, Some(session), profile)).await;
    }

    async fn prepare_request<'a>(
        &'a self,
        peer: &'a Peer,
        mut request: ClearedRequest,
        connect_timeout: Duration,
    ) -> Result<Exchange<'a>, Failure> {
        let turn = match &self.queue {
            Some(queue) if request.method.is_call() => {
                Some(Box::pin(queue.wait_for_turn(peer.caller.identity, connect_timeout)).await?)
            }
            _ => None,
        };
        let permit = self.breakers.admit(request.tool.clone(), peer.caller.identity)?;
        let connected = timeout_if_pending(connect_timeout, pin!(self.connect_for(peer, &mut request))).await;
        match connected.unwrap_or_else(|| Err(Failure::unreachable("no MCP session could be opened in time"))) {
            Ok((link, sender)) => Ok(Exchange::new(&self.connector, sender, link, request, Some(permit), turn)),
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

    /// A link for `request`, and the peer that sends it there. For a link of the other generation, the request is translated.
    async fn connect_for<'a>(&self, peer: &'a Peer, request: &mut ClearedRequest) -> Result<(Link, &'a Peer), Failure> {
        let link = self.connector.connect(peer, Purpose::Request).await?;
        // A handshake server would ignore the answers, and run the call from its start.
        if request.continues_call() && !link.revision.is_stateless() {
            let cause = "the server has stopped speaking the revision under which it asked its question";
            return Err(Failure::new(FailureKind::Rejected, cause));
        }
        let Some(counterpart) = self.connector.counterpart_on(&link, peer) else { return Ok((link, peer)) };
        let wants_logs = translation::adapt_meta(&mut request.meta, peer);
        let preparing =
            translation::prepare_hidden_session(&self.connector, counterpart, link, request.method, wants_logs);
        Ok((preparing.await?, counterpart))
    }
}

/// The servers' hidden sessions end with the upstream that a reload has replaced.
impl Drop for Upstream {
    fn drop(&mut self) {
        let sessions = self.connector.hidden_sessions.take_idle(Duration::ZERO);
        // A session's stream holds the connector, which would otherwise never be dropped.
        self.connector.hidden_sessions.clear();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(translation::close_hidden_sessions(self.connector.clone(), sessions));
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
