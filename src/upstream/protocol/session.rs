//! On whose behalf, and in which session, the gateway speaks to an upstream.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::crypto::digest::Digest;
use crate::crypto::random;
use crate::mcp::Revision;
use crate::upstream::ClientProfile;
use crate::upstream::transport::http::legacy::EventStream;

#[derive(Clone)]
pub(crate) struct Peer {
    pub caller: Arc<Caller>,
    pub client: Arc<ClientProfile>,
    /// `None` under the stateless revision.
    pub session: Option<Arc<UpstreamSession>>,
    /// Stands for everything that the server's answers may depend on, apart from the session.
    pub profile: Digest,
}

/// The server's side of one client's MCP session. It is opened when first needed, and again
/// whenever the server has forgotten it.
pub(crate) struct UpstreamSession {
    pub id: String,
    pub(in crate::upstream) opening: tokio::sync::Mutex<()>,
    pub(in crate::upstream) state: Mutex<State>,
}

#[derive(Default)]
pub(in crate::upstream) struct State {
    pub remote: Option<RemoteSession>,
    /// The link that knows the two settings below.
    pub restored_on: Option<u64>,
    pub log_level: Option<String>,
    pub subscriptions: BTreeSet<String>,
}

/// A session as an HTTP server knows it. Any replica that is told this can carry it on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RemoteSession {
    pub(in crate::upstream) epoch: u64,
    pub(in crate::upstream) revision: Revision,
    pub(in crate::upstream) id: Option<String>,
    /// Under HTTP+SSE the session lives and dies with this stream.
    #[serde(skip)]
    pub(in crate::upstream) stream: Option<Arc<EventStream>>,
}

impl Peer {
    /// The session, if the server tells it from others and so may show it tools of its own.
    pub(crate) fn stateful_session(&self) -> Option<&str> {
        let session = self.session.as_deref()?;
        let is_stateful =
            session.state.lock().remote.as_ref().is_some_and(|remote| remote.id.is_some() || remote.stream.is_some());
        is_stateful.then_some(&session.id)
    }
}

impl UpstreamSession {
    const MAX_SUBSCRIPTIONS: usize = 1000;

    pub(crate) fn new() -> Self {
        Self::resume(random::hex::<12>(), None)
    }

    pub(crate) fn resume(id: String, remote: Option<RemoteSession>) -> Self {
        Self { id, opening: tokio::sync::Mutex::default(), state: Mutex::new(State { remote, ..State::default() }) }
    }

    /// What another replica needs to carry the session on, if it can.
    pub(crate) fn remote(&self) -> Option<RemoteSession> {
        self.state.lock().remote.clone().filter(|remote| remote.stream.is_none())
    }

    pub(crate) fn log_level(&self) -> Option<String> {
        self.state.lock().log_level.clone()
    }

    pub(crate) fn set_log_level(&self, level: &str) {
        self.state.lock().log_level = Some(level.to_owned());
    }

    pub(crate) fn has_room_to_subscribe(&self) -> bool {
        let uris = &self.state.lock().subscriptions;
        uris.len() < Self::MAX_SUBSCRIPTIONS && uris.iter().map(String::len).sum::<usize>() < 128 << 10
    }

    pub(crate) fn subscribe(&self, uri: &str) {
        self.state.lock().subscriptions.insert(uri.to_owned());
    }

    pub(crate) fn unsubscribe(&self, uri: &str) {
        self.state.lock().subscriptions.remove(uri);
    }

    /// An update may be about a part of what was subscribed to.
    pub(crate) fn is_subscribed(&self, uri: &str) -> bool {
        self.state.lock().subscriptions.iter().any(|subscribed| uri.starts_with(subscribed))
    }

    pub(in crate::upstream) fn forget(&self, epoch: u64) {
        self.state.lock().remote.take_if(|remote| remote.epoch == epoch);
    }
}
