//! The gateway as an MCP client. Whatever its transport and revision, an upstream is one interface:
//! [`Upstream::prepare`] fails with nothing sent, or gives an [`Exchange`] that has one [`SendOutcome`].

mod breaker;
mod link;
mod outcome;
mod pagination;
mod protocol;
mod redaction;
mod request;
mod transport;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use crate::caller::Caller;
use crate::config::{
    Config, {self},
};
use crate::credentials::{LiveSecrets, Secrets};
use crate::crypto::digest::Hasher;
use crate::json::RawObject;
pub(crate) use crate::upstream::breaker::Breakers;
use crate::upstream::link::Link;
pub(crate) use crate::upstream::link::{EventSink, ServerEvent, ServerQuestion};
pub(crate) use crate::upstream::outcome::{Failure, FailureKind, SendOutcome};
pub(crate) use crate::upstream::protocol::client_profile::ClientProfile;
pub(crate) use crate::upstream::protocol::session::{Peer, RemoteSession, UpstreamSession};
use crate::upstream::redaction::RedactionScope;
pub(crate) use crate::upstream::request::{Exchange, Outgoing};
use crate::upstream::transport::limits::Allowance;
pub(crate) use crate::upstream::transport::stdio::ChildProcesses;
use crate::upstream::transport::{http, stdio};
use crate::yaml::Problem;

pub(crate) struct Upstream {
    pub name: String,
    pub settings: config::upstream::Upstream,
    pub breakers: Breakers,
    /// A reload brings new secrets without disturbing connections and processes.
    secrets: RwLock<Arc<Secrets>>,
    in_force: LiveSecrets,
    transport: Transport,
    greetings: protocol::negotiation::Greetings,
    shared: Arc<Shared>,
}

enum Transport {
    Http(Box<http::Transport>),
    Stdio(Box<stdio::Pool>),
}

/// What all readers of one upstream share.
struct Shared {
    name: String,
    allowance: Allowance,
    tool_changes: AtomicU64,
}

/// The upstream's templates, filled in for one caller, in the order of `settings.templates()`.
struct Credentials {
    values: Vec<String>,
    censor: RedactionScope,
}

impl Upstream {
    /// Connects to nothing and starts nothing yet.
    pub(crate) fn new(
        config: &Config,
        name: &str,
        secrets: Arc<Secrets>,
        in_force: LiveSecrets,
        children: &ChildProcesses,
    ) -> Result<Self, Problem> {
        let at = config.at("/upstreams").key(name);
        let settings = config.upstreams.get(name).ok_or_else(|| at.error("there is no such upstream"))?.clone();
        let allowance = Allowance::new(config.limits.buffered());
        let shared = Arc::new(Shared { name: name.to_owned(), allowance, tool_changes: AtomicU64::new(0) });
        let transport = match settings.command {
            Some(_) => Transport::Stdio(Box::new(stdio::Pool::new(config, &settings, shared.clone(), children))),
            None => Transport::Http(Box::new(
                http::Transport::new(config, &settings, shared.clone()).map_err(|cause| at.error(cause))?,
            )),
        };
        Ok(Self {
            name: name.to_owned(),
            breakers: Breakers::new(settings.breaker, settings.command.is_none() || settings.is_shared_process()),

            secrets: RwLock::new(secrets),
            in_force,
            greetings: protocol::negotiation::Greetings::default(),
            settings,
            transport,
            shared,
        })
    }

    pub(crate) fn use_secrets(&self, secrets: Arc<Secrets>) {
        *self.secrets.write() = secrets;
    }

    /// How many times the server has said that its tools changed, or has been started anew.
    pub(crate) fn tool_changes(&self) -> u64 {
        self.shared.tool_changes.load(Relaxed)
    }

    pub(crate) fn processes(&self) -> usize {
        match &self.transport {
            Transport::Stdio(pool) => pool.len(),
            Transport::Http(_) => 0,
        }
    }

    /// Whether several MCP sessions may speak to the server as one.
    pub(crate) fn pools_sessions(&self) -> bool {
        matches!(self.transport, Transport::Stdio(_))
    }

    pub(crate) fn peer(
        &self,
        caller: Arc<Caller>,
        terms: Arc<ClientProfile>,
        session: Option<Arc<UpstreamSession>>,
    ) -> Peer {
        let mut profile = Hasher::new();
        terms.distinguish(&mut profile);
        let secrets = self.secrets.read();
        self.settings.templates().for_each(|template| secrets.distinguish(template, &caller, &mut profile));
        if self.pools_sessions() && !self.settings.is_shared_process() {
            profile.field(caller.identity);
        }
        Peer { caller, client: terms, session, profile: profile.finish() }
    }

    /// Ends the server's side of an MCP session.
    pub(crate) async fn close(&self, peer: &Peer) {
        if let (Transport::Http(transport), Ok(credentials)) = (&self.transport, self.credentials(&peer.caller).await) {
            transport.close(peer, credentials).await;
        }
    }

    /// A link that has been greeted, with the server's answer if the greeting was just now or is kept.
    async fn open(&self, peer: &Peer) -> Result<(Link, Option<RawObject>), Failure> {
        let credentials = self.credentials(&peer.caller).await?;
        match &self.transport {
            Transport::Http(transport) => transport.link(peer, credentials).await,
            Transport::Stdio(pool) => pool.link(peer, credentials).await,
        }
    }

    async fn credentials(&self, caller: &Arc<Caller>) -> Result<Credentials, Failure> {
        let secrets = self.secrets.read().clone();
        let (mut values, mut given) = (Vec::new(), secrets.redactor(Some(caller)));
        for template in self.settings.templates() {
            values.push(secrets.render(template, caller, &mut given).await?);
        }
        Ok(Credentials { values, censor: RedactionScope::new(given, caller.clone(), self.in_force.clone()) })
    }
}

impl Shared {
    fn tools_changed(&self) {
        self.tool_changes.fetch_add(1, Relaxed);
    }
}
