//! Makes a link for a peer: renders the credentials, picks a connection or a process, and negotiates the revision.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::event::EventSink;
use super::link::Link;
use super::outcome::{Failure, FailureKind};
use super::protocol::client_profile::{ClientProfile, ProfileKey};
use super::protocol::discovery;
use super::protocol::encoding::EncodedRequest;
use super::protocol::negotiation::{NegotiationStatus, Negotiations, ServerInfo};
use super::protocol::peer::Peer;
use super::redaction::RedactionScope;
use super::translation::HiddenSessions;
use super::transport::http::HttpTransport;
use super::transport::progress::{OnOpen, SendProgress, StreamPosition};
use super::transport::state::UpstreamState;
use super::transport::stdio::{ChildProcesses, Isolation, ProcessPool, Purpose};
use crate::caller::Caller;
use crate::config::{self, Config, Template};
use crate::credentials::{LiveSecrets, Secrets, SentTokens};
use crate::crypto::digest::Hasher;
use crate::json::RawObject;
use crate::login::{LoginError, LoginTokens};
use crate::mcp::{Method, Revision};
use crate::redact::Redactor;

/// How often a stream that has no process looks for room to start one.
const ROOM_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Connector {
    pub negotiations: Negotiations,
    pub state: Arc<UpstreamState>,
    pub hidden_sessions: HiddenSessions,
    transport: Transport,
    /// The upstream's headers, query, environment and command, in that order.
    templates: Vec<Template>,
    login: Option<LoginTokens>,
    has_personal_login: bool,
    isolation: Isolation,
    /// The newest revision that the server speaks, if the config says so.
    revision: Option<Revision>,
    pub timeout: Duration,
    secrets: RwLock<Arc<Secrets>>,
    live_secrets: LiveSecrets,
}

enum Transport {
    Http(Box<HttpTransport>),
    Stdio(Box<ProcessPool>),
}

/// What an upstream's requests are authenticated with.
pub(crate) struct Credentials {
    pub secrets: Arc<Secrets>,
    pub live_secrets: LiveSecrets,
    /// An upstream with `login` must have it.
    pub login: Option<LoginTokens>,
}

/// The header of the upstream's login and then its templates, rendered for one caller.
struct RenderedCredentials {
    values: Vec<String>,
    redaction: RedactionScope,
    tokens: SentTokens,
    /// The id of the login.
    connection: Option<String>,
}

impl Connector {
    pub(super) fn new(
        config: &Config,
        name: &str,
        settings: &config::upstream::Upstream,
        isolation: Isolation,
        credentials: Credentials,
        children: &ChildProcesses,
    ) -> Result<Self, String> {
        let Credentials { secrets, live_secrets, login } = credentials;
        let state = Arc::new(UpstreamState::new(name, config.limits.buffered()));
        let transport = match settings.command {
            Some(_) => Transport::Stdio(Box::new(ProcessPool::new(config, settings, state.clone(), children)?)),
            None => Transport::Http(Box::new(HttpTransport::new(config, settings, state.clone())?)),
        };
        if let Some(revision) = settings.revision() {
            state.generations.record_success(revision);
        }
        Ok(Self {
            negotiations: Negotiations::default(),
            state,
            hidden_sessions: HiddenSessions::default(),
            transport,
            templates: settings.templates().cloned().collect(),
            login,
            has_personal_login: settings.has_personal_login(),
            isolation,
            revision: settings.revision(),
            timeout: settings.timeout(),
            secrets: RwLock::new(secrets),
            live_secrets,
        })
    }

    pub(super) fn use_secrets(&self, secrets: Arc<Secrets>) {
        *self.secrets.write() = secrets;
    }

    pub(super) fn processes(&self) -> usize {
        match &self.transport {
            Transport::Stdio(pool) => pool.len(),
            Transport::Http(_) => 0,
        }
    }

    pub(super) fn pools_sessions(&self) -> bool {
        matches!(self.transport, Transport::Stdio(_))
    }

    /// A process that several sessions use logs everything, and the gateway filters for each session.
    pub(super) fn level_to_ask<'a>(&self, level: &'a str) -> &'a str {
        if self.pools_sessions() { "debug" } else { level }
    }

    pub(super) fn profile_key(&self, caller: &Caller, client: Arc<ClientProfile>) -> ProfileKey {
        let mut credentials = None;
        if self.has_personal_login || !self.templates.is_empty() {
            let mut personal = Hasher::new();
            if self.has_personal_login {
                personal.field(caller.identity);
            }
            let secrets = self.secrets.read();
            for template in &self.templates {
                secrets.hash_caller_inputs(template, caller, &mut personal);
            }
            credentials = (personal.size() > 0).then(|| personal.finish());
        }
        // A caller without a group shares nothing, and is refused when a link is made.
        ProfileKey::new(client, credentials, self.isolation.owner(caller).unwrap_or(Some(caller.identity)))
    }

    /// The secrets to remove from what this caller is shown.
    pub(super) fn redactor(&self, caller: &Caller) -> Redactor {
        self.live_secrets.redactor(caller)
    }

    /// The peer as the server is known to need it: itself, or its counterpart in the other generation.
    pub(super) fn for_server<'a>(&self, peer: &'a Peer) -> &'a Peer {
        let is_translated = peer.may_translate && self.state.generations.is_translated(peer.client.revision);
        if is_translated { self.counterpart(peer) } else { peer }
    }

    /// The counterpart that speaks for `peer` on a link of the other generation, or `None` on one of its own.
    pub(super) fn counterpart_on<'a>(&self, link: &Link, peer: &'a Peer) -> Option<&'a Peer> {
        (link.revision.is_stateless() != peer.client.revision.is_stateless()).then(|| self.counterpart(peer))
    }

    fn counterpart<'a>(&self, peer: &'a Peer) -> &'a Peer {
        peer.counterpart.get_or_init(|| {
            let caller = peer.caller.clone();
            let counterpart = if peer.client.revision.is_stateless() {
                Peer::in_hidden_session(
                    caller,
                    self.hidden_sessions.find_or_add(&peer.caller, &peer.client, &peer.profile),
                )
            } else {
                let client = peer.client.in_other_generation();
                Peer::new(caller, client.clone(), None, peer.profile.with_client(client.clone())).without_translation()
            };
            Arc::new(Peer { may_start_process: peer.may_start_process, ..counterpart })
        })
    }

    /// A link on which the peer's requests can be sent. It is of the other generation if the server speaks only that.
    pub(super) async fn connect(&self, peer: &Peer, purpose: Purpose) -> Result<Link, Failure> {
        self.in_either_generation(peer, |peer| self.connect_as(peer, purpose)).await
    }

    /// Tries the generation that the server is known to need and, if the server refuses that, the other.
    async fn in_either_generation<'a, F>(
        &self,
        peer: &'a Peer,
        connect: impl Fn(&'a Peer) -> F,
    ) -> Result<Link, Failure>
    where
        F: Future<Output = Result<Link, Failure>>,
    {
        let first = self.for_server(peer);
        match connect(first).await {
            Err(failure) if failure.kind == FailureKind::GenerationMismatch && peer.may_translate => {}
            connected => return connected,
        }
        let was_translated = !std::ptr::eq(first, peer);
        let second = if was_translated { peer } else { self.counterpart(peer) };
        let link = Box::pin(connect(second)).await.map_err(|failure| match failure.kind {
            FailureKind::GenerationMismatch => Failure { kind: FailureKind::NoCommonRevision, ..failure },
            _ => failure,
        })?;
        self.state.generations.set_translated(peer.client.revision, !was_translated);
        Ok(link)
    }

    /// A link of the peer's own generation.
    pub(super) async fn connect_as(&self, peer: &Peer, purpose: Purpose) -> Result<Link, Failure> {
        let is_known_to_be_stateless = self.revision == Some(Revision::STATELESS) && peer.session.is_none();
        let status =
            if is_known_to_be_stateless { NegotiationStatus::Done } else { self.negotiations.status(&peer.profile) };
        // The server may have lost the session that is being restored. The second try then opens a new one.
        let mut is_first_try = true;
        loop {
            let link = self.negotiate(peer, status, purpose).await?;
            let Err(failure) = self.restore_session(peer, &link).await else { return Ok(link) };
            link.reject_tokens_after(&failure);
            if !is_first_try || matches!(failure.kind, FailureKind::RateLimited(_)) {
                return Err(failure);
            }
            is_first_try = false;
        }
    }

    /// A link for a stream of notifications. If the peer's process has given way to others, this waits until it runs again.
    pub(super) async fn connect_for_stream(&self, peer: &Peer) -> Result<Link, Failure> {
        loop {
            let started = self.state.process_started.notified();
            let connecting = tokio::time::timeout(self.timeout, self.connect(peer, Purpose::Stream));
            match connecting.await.unwrap_or_else(|_| Err(Failure::timeout())) {
                Err(failure) if failure.kind == FailureKind::Overloaded => {
                    let _ = tokio::time::timeout(ROOM_CHECK_INTERVAL, started).await;
                }
                connected => return connected,
            }
        }
    }

    /// Receives what a handshake server sends to the peer's session outside its calls. `Ok` means that it has no such stream.
    pub(super) async fn listen(
        &self,
        peer: &Peer,
        link: &Link,
        position: &mut StreamPosition,
        on_open: OnOpen<'_>,
        sink: EventSink<'_>,
    ) -> Result<(), Failure> {
        let ended = tokio::select! {
            ended = link.listen(position, on_open, sink) => ended,
            failure = self.until_disconnected(peer, link.connection.as_deref()) => Err(failure),
        };
        if let Err(failure) = &ended {
            link.reject_tokens_after(failure);
            if failure.kind == FailureKind::SessionLost {
                peer.forget_remote_session(link.epoch);
            }
        }
        ended
    }

    /// Returns when the login with the id `connection` has been disconnected, and never without a login. A server may check a
    /// token only when a stream opens, so the stream must be ended here.
    pub(super) async fn until_disconnected(&self, peer: &Peer, connection: Option<&str>) -> Failure {
        let (Some(LoginTokens::Stored(connections)), Some(id)) = (&self.login, connection) else {
            return std::future::pending().await;
        };
        Box::pin(connections.until_disconnected(&peer.caller, id)).await;
        LoginError::Required("the account has been disconnected").into()
    }

    /// Asks a stateless server for its info again. A session or a process keeps the info from its handshake.
    pub(super) async fn refresh_server_info(&self, peer: &Peer) -> Result<(), Failure> {
        self.in_either_generation(peer, |peer| self.negotiate(peer, NegotiationStatus::Needed, Purpose::Request))
            .await
            .map(drop)
    }

    pub(super) async fn close(&self, peer: &Peer) {
        if let Transport::Http(transport) = &self.transport
            && peer.session.as_ref().is_some_and(|session| session.live_remote().is_some())
            && let Ok(credentials) = self.render_credentials(&peer.caller).await
        {
            transport.close(peer, credentials.values, credentials.connection.as_deref()).await;
        }
    }

    async fn negotiate(&self, peer: &Peer, status: NegotiationStatus, purpose: Purpose) -> Result<Link, Failure> {
        let revision = peer.client.revision;
        if revision.is_stateless() && self.revision.is_some_and(|newest| newest < revision) {
            return Err(Failure::new(FailureKind::GenerationMismatch, "the upstream's `revision` is an earlier one"));
        }
        self.isolation.owner(&peer.caller)?;
        match self.open(peer, status, purpose).await {
            Ok((link, info)) => {
                if let (Some(info), NegotiationStatus::Needed) = (info, status) {
                    self.state.generations.record_success(revision);
                    self.negotiations.record_success(&peer.profile, info);
                }
                Ok(link)
            }
            Err(failure) => {
                let failure = self.state.generations.judge(revision, failure);
                if failure.kind == FailureKind::GenerationMismatch {
                    self.negotiations.forget(&peer.profile);
                }
                Err(failure)
            }
        }
    }

    /// A link, with the server's info if that was just received or the process has kept it.
    /// After a 401 it tries once more, with new OAuth tokens.
    async fn open(
        &self,
        peer: &Peer,
        status: NegotiationStatus,
        purpose: Purpose,
    ) -> Result<(Link, Option<ServerInfo>), Failure> {
        let mut is_first_try = true;
        loop {
            let RenderedCredentials { values, redaction, tokens, connection } =
                self.render_credentials(&peer.caller).await?;
            match self.open_with(peer, status, purpose, values, connection.as_deref(), redaction).await {
                Ok((link, info)) => return Ok((Link { tokens, connection, ..link }, info)),
                Err(failure) if failure.is_unauthorized() && is_first_try && tokens.reject() => is_first_try = false,
                Err(failure) => return Err(Box::pin(self.explain_denial(&peer.caller, failure)).await),
            }
        }
    }

    /// Turns a server's last word on a login's token into the advice to log in again.
    pub(super) async fn explain_denial(&self, caller: &Caller, failure: Failure) -> Failure {
        let Some(LoginTokens::Stored(connections)) = &self.login else { return failure };
        let error = match &failure.missing_scopes {
            Some(scopes) => match connections.want_scopes(caller, scopes).await {
                Ok(()) => LoginError::Required("the server wants permissions that the login did not ask for"),
                Err(error) => error,
            },
            None if failure.is_unauthorized() => connections.explain_rejection(caller).await,
            None => return failure,
        };
        error.into()
    }

    async fn open_with(
        &self,
        peer: &Peer,
        status: NegotiationStatus,
        purpose: Purpose,
        values: Vec<String>,
        connection: Option<&str>,
        redaction: RedactionScope,
    ) -> Result<(Link, Option<ServerInfo>), Failure> {
        let (link, info) = match &self.transport {
            Transport::Http(transport) => transport.link(peer, values, connection, redaction).await?,
            Transport::Stdio(pool) => pool.link(peer, &values, redaction, purpose).await?,
        };
        // Only a successful discovery proves the stateless revision: an older server may answer
        // other requests without a handshake, and misread them.
        if info.is_none() && peer.session.is_none() && status == NegotiationStatus::Needed {
            let info = Box::pin(discovery::discover(&link, &peer.client)).await?;
            return Ok((link, Some(info)));
        }
        Ok((link, info))
    }

    /// Gives a new session or process the log level and subscriptions that the client had set on the old one.
    async fn restore_session(&self, peer: &Peer, link: &Link) -> Result<(), Failure> {
        let Some(session) = &peer.session else { return Ok(()) };
        let Some(settings) = session.settings_to_restore(link.epoch) else { return Ok(()) };
        let request = |method, key, value: &str| {
            let mut params = RawObject::default();
            params.set(key, value);
            EncodedRequest::new(method, &params)
        };
        if let Some(level) = &settings.log_level {
            let request = request(Method::SetLogLevel, "level", self.level_to_ask(level));
            Box::pin(self.send_setting(peer, link, request)).await?;
        }
        for uri in &settings.subscriptions {
            Box::pin(self.send_setting(peer, link, request(Method::Subscribe, "uri", uri))).await?;
        }
        session.mark_restored(link.epoch);
        Ok(())
    }

    /// A server may refuse a setting. If it has lost the session, the next link opens a new one.
    async fn send_setting(&self, peer: &Peer, link: &Link, request: EncodedRequest) -> Result<(), Failure> {
        let result = link.call(&request, &SendProgress::default(), &drop).await;
        let reply = result.outcome.into_reply();
        if result.session_lost || reply.as_ref().is_err_and(|failure| failure.kind == FailureKind::SessionLost) {
            peer.forget_remote_session(link.epoch);
            self.state.record_tool_change();
            return Err(Failure::new(FailureKind::SessionLost, "the server has lost the session"));
        }
        reply.map(drop)
    }

    async fn render_credentials(&self, caller: &Arc<Caller>) -> Result<RenderedCredentials, Failure> {
        let secrets = self.secrets.read().clone();
        let mut redactor = secrets.redactor(Some(caller));
        let mut values = Vec::with_capacity(self.templates.len());
        let mut tokens = SentTokens::default();
        let mut connection = None;
        if let Some(login) = &self.login {
            let header = Box::pin(login.header(caller, &secrets, &mut redactor, &mut tokens)).await?;
            values.push(header.value);
            connection = header.connection;
        }
        for template in &self.templates {
            values.push(secrets.render(template, caller, &mut redactor, &mut tokens).await?);
        }
        let redaction = RedactionScope::new(redactor, caller.clone(), self.live_secrets.clone(), self.login.clone());
        Ok(RenderedCredentials { values, redaction, tokens, connection })
    }
}
