//! One configured upstream, and everything that other modules can ask of it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::breaker::Breakers;
use super::connector::Connector;
use super::event::EventSink;
use super::link::Link;
use super::outcome::{Failure, FailureKind};
use super::pagination;
use super::protocol::client_profile::ClientProfile;
use super::protocol::reply::{self, ServerReply};
use super::protocol::session::{Peer, UpstreamSession};
use super::request::Exchange;
use super::transport::stdio::ChildProcesses;
use crate::caller::Caller;
use crate::clearance::{Cleared, ClearedRequest, Extras};
use crate::config::{self, Config};
use crate::credentials::{LiveSecrets, Secrets};
use crate::json::RawObject;
use crate::mcp::{self, Method, Reply};
use crate::policy::UpstreamAccess;
use crate::yaml::Problem;

pub(crate) struct Upstream {
    pub name: String,
    pub settings: config::upstream::Upstream,
    pub breakers: Breakers,
    connector: Connector,
}

impl Upstream {
    /// Opens no connection and starts no process.
    pub(crate) fn new(
        config: &Config,
        name: &str,
        secrets: Arc<Secrets>,
        live_secrets: LiveSecrets,
        children: &ChildProcesses,
    ) -> Result<Self, Problem> {
        let at = config.at("/upstreams").key(name);
        let settings = config.upstreams.get(name).ok_or_else(|| at.error("there is no such upstream"))?.clone();
        let connector = Connector::new(config, name, &settings, secrets, live_secrets, children);
        let connector = connector.map_err(|cause| at.error(cause))?;
        let is_one_server = settings.command.is_none() || settings.is_shared_process();
        let breakers = Breakers::new(settings.breaker, is_one_server);
        Ok(Self { name: name.to_owned(), settings, breakers, connector })
    }

    /// Replaces the secrets after a reload, without closing connections or stopping processes.
    pub(crate) fn use_secrets(&self, secrets: Arc<Secrets>) {
        self.connector.use_secrets(secrets);
    }

    /// How many times the server has reported that its tools changed, has crashed, or has lost a session.
    pub(crate) fn tool_changes(&self) -> u64 {
        self.connector.state.tool_changes()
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

    /// Passes the circuit breakers and connects. On an error the request has not been sent.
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
            let permit = self.breakers.admit(None)?;
            let refreshed = self.connector.refresh_server_info(peer).await;
            permit.record(refreshed.as_ref().err().map(|failure| failure.kind));
            refreshed
        };
        let refreshed = timeout(self.settings.timeout(), refreshing).await.unwrap_or_else(|_| Err(Failure::timeout()));
        self.connector.negotiations.server_info(&peer.profile, refreshed)
    }

    /// The items under `key` on all pages of a list. A server without the method has no items.
    pub(crate) async fn list(&self, peer: &Peer, method: Method, key: &str) -> Result<Vec<Bytes>, Failure> {
        if !method.is_list() {
            return Err(Failure::new(FailureKind::Rejected, format!("{} is not a list method", method.as_str())));
        }
        let reading = pagination::read_all(method, key, |params| self.ask(peer, method, params));
        timeout(self.settings.timeout(), reading).await.unwrap_or_else(|_| Err(Failure::timeout()))
    }

    /// Receives what the server sends to a session outside its calls. `Ok` means that it has no such stream.
    pub(crate) async fn listen(&self, peer: &Peer, sink: EventSink<'_>) -> Result<(), Failure> {
        let link = self.connect(peer).await?;
        let ended = link.listen(sink).await;
        if let Err(failure) = &ended {
            link.reject_tokens_after(failure);
            if failure.kind == FailureKind::SessionLost {
                peer.forget_remote_session(link.epoch);
            }
        }
        ended
    }

    /// Tells the server that the client's roots have changed. A failure is ignored.
    pub(crate) async fn notify_roots_changed(&self, peer: &Peer) {
        if let Ok(link) = self.connect(peer).await {
            let notification = mcp::encode_notification("notifications/roots/list_changed", &RawObject::default());
            link.channel.post_in_background(notification);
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
        let permit = self.breakers.admit(request.tool.as_deref())?;
        let connected = timeout_if_pending(connect_timeout, pin!(self.connector.connect(peer))).await;
        match connected.unwrap_or_else(|| Err(Failure::unreachable("no MCP session could be opened in time"))) {
            Ok(link) => Ok(Exchange::new(&self.connector, peer, link, permit, request)),
            Err(failure) => {
                permit.record(Some(failure.kind));
                Err(failure)
            }
        }
    }

    /// Sends one of the gateway's own requests, which has no side effects.
    async fn ask(&self, peer: &Peer, method: Method, params: RawObject) -> Result<Reply, Failure> {
        let request = ClearedRequest::new(method, Extras::new(&params, &RawObject::default()));
        let exchange = self.prepare_request(peer, request, self.settings.timeout()).await?;
        let Ok(outcome) = timeout(self.settings.timeout(), exchange.run(&drop)).await else {
            exchange.cancel();
            return Err(Failure::timeout());
        };
        outcome.into_reply()
    }

    async fn connect(&self, peer: &Peer) -> Result<Link, Failure> {
        timeout(self.settings.timeout(), self.connector.connect(peer)).await.unwrap_or_else(|_| Err(Failure::timeout()))
    }
}

/// Like [`timeout`], but reads no clock and creates no timer for a future that is ready at once.
async fn timeout_if_pending<F: Future>(limit: Duration, mut future: Pin<&mut F>) -> Option<F::Output> {
    match std::future::poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => timeout(limit, future).await.ok(),
    }
}
