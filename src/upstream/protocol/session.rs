//! The server's side of a client's MCP session, and what the client has set on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::crypto::random;
use crate::mcp::{self, Revision};
use crate::upstream::transport::http::{CookieJar, LegacyStream, SessionHealth};
use crate::upstream::transport::state::new_epoch;

const MAX_SUBSCRIPTIONS: usize = 1000;
const MAX_SUBSCRIPTION_BYTES: usize = 128 << 10;

/// The server's side of one client's MCP session. It is opened when first needed, and again
/// whenever the server has lost it.
pub(crate) struct UpstreamSession {
    pub id: String,
    /// Held during the handshake, so that concurrent requests open only one session.
    pub(in crate::upstream) opening: tokio::sync::Mutex<()>,
    state: Mutex<UpstreamSessionState>,
    /// Fires when the subscriptions change, and when their follower has caught up.
    subscriptions_changed: Notify,
}

#[derive(Default)]
struct UpstreamSessionState {
    remote: Option<Arc<RemoteSession>>,
    settings: SessionSettings,
    /// The epoch of the link whose server has been told `settings`.
    restored_on: Option<u64>,
    /// Counts the changes of the subscriptions.
    subscriptions_version: u64,
    /// The version that a `subscriptions/listen` to the server is following, while translation holds one open.
    followed_version: Option<u64>,
}

/// What the client has set on its session.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionSettings {
    pub log_level: Option<String>,
    pub subscriptions: BTreeSet<String>,
}

/// A session as an HTTP server knows it. Any replica can continue the session from this value. Its serialized
/// form is part of the session ids that clients hold.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RemoteSession {
    pub(in crate::upstream) epoch: u64,
    pub(in crate::upstream) revision: Revision,
    pub(in crate::upstream) id: Option<String>,
    /// The id of the login that opened it. A server may keep its user in the session, so no other login continues it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::upstream) connection: Option<String>,
    #[serde(default, skip_serializing_if = "CookieJar::is_left_behind")]
    pub(in crate::upstream) cookies: CookieJar,
    #[serde(skip)]
    pub(in crate::upstream) health: SessionHealth,
    /// Under HTTP+SSE, the session lasts as long as this stream.
    #[serde(skip)]
    pub(in crate::upstream) stream: Option<Arc<LegacyStream>>,
}

impl SessionSettings {
    /// Makes the changes that lead from `before` to `after`, and leaves the rest as it is.
    pub(crate) fn apply_difference(&mut self, before: &Self, after: &Self) {
        if after.log_level != before.log_level {
            self.log_level = after.log_level.clone();
        }
        for uri in before.subscriptions.difference(&after.subscriptions) {
            self.subscriptions.remove(uri);
        }
        self.subscriptions.extend(after.subscriptions.difference(&before.subscriptions).cloned());
    }
}

impl RemoteSession {
    /// `None` if the server does not tell its sessions apart.
    pub(crate) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }
}

impl RemoteSession {
    /// A session whose handshake is still to come.
    pub(in crate::upstream) fn new(revision: Revision, connection: Option<String>) -> Self {
        let (cookies, health) = (CookieJar::default(), SessionHealth::default());
        Self { epoch: new_epoch(), revision, id: None, connection, cookies, health, stream: None }
    }
}

impl UpstreamSession {
    pub(crate) fn new() -> Self {
        Self::resume(random::hex::<12>(), None)
    }

    pub(crate) fn resume(id: String, remote: Option<RemoteSession>) -> Self {
        let state = UpstreamSessionState { remote: remote.map(Arc::new), ..UpstreamSessionState::default() };
        Self {
            id,
            opening: tokio::sync::Mutex::default(),
            state: Mutex::new(state),
            subscriptions_changed: Notify::new(),
        }
    }

    /// What another replica needs to continue the session. An HTTP+SSE session cannot be continued elsewhere.
    pub(crate) fn remote(&self) -> Option<RemoteSession> {
        self.state.lock().remote.as_deref().filter(|remote| remote.stream.is_none()).cloned()
    }

    /// Whether [`Self::remote`] is a session that the server has given an id, and that is not `known`.
    pub(crate) fn has_remote_id_other_than(&self, known: Option<&str>) -> bool {
        let state = self.state.lock();
        state
            .remote
            .as_ref()
            .is_some_and(|remote| remote.stream.is_none() && remote.id.is_some() && remote.id() != known)
    }

    /// Continues the server's session that another replica has opened. With `None`, the next request opens one.
    pub(crate) fn replace_remote(&self, remote: Option<RemoteSession>) {
        let mut state = self.state.lock();
        state.remote = remote.map(Arc::new);
        state.restored_on = None;
    }

    pub(crate) fn settings(&self) -> SessionSettings {
        self.state.lock().settings.clone()
    }

    pub(crate) fn has_settings(&self, settings: &SessionSettings) -> bool {
        self.state.lock().settings == *settings
    }

    /// Takes up what the client has changed at another replica.
    pub(crate) fn change_settings(&self, before: &SessionSettings, after: &SessionSettings) {
        self.state.lock().settings.apply_difference(before, after);
        self.require_restore();
        self.note_subscriptions_change();
    }

    /// Has the next link tell the server the settings again. Returns false, and does nothing, if the replicas share one
    /// session with the server, which then has the settings already.
    pub(in crate::upstream) fn require_restore(&self) -> bool {
        let mut state = self.state.lock();
        let is_shared = state.remote.as_ref().is_some_and(|remote| remote.stream.is_none());
        if !is_shared {
            state.restored_on = None;
        }
        !is_shared
    }

    pub(crate) fn log_level(&self) -> Option<String> {
        self.state.lock().settings.log_level.clone()
    }

    pub(crate) fn set_log_level(&self, level: &str) {
        self.state.lock().settings.log_level = Some(level.to_owned());
    }

    /// Sets the level without a request of its own. The server is told before the session's next request.
    pub(crate) fn set_log_level_lazily(&self, level: &str) {
        let mut state = self.state.lock();
        state.settings.log_level = Some(level.to_owned());
        state.restored_on = None;
    }

    pub(crate) fn has_room_to_subscribe(&self) -> bool {
        let uris = &self.state.lock().settings.subscriptions;
        uris.len() < MAX_SUBSCRIPTIONS && uris.iter().map(String::len).sum::<usize>() < MAX_SUBSCRIPTION_BYTES
    }

    pub(crate) fn subscribe(&self, uri: &str) {
        self.state.lock().settings.subscriptions.insert(uri.to_owned());
        self.note_subscriptions_change();
    }

    pub(crate) fn unsubscribe(&self, uri: &str) {
        self.state.lock().settings.subscriptions.remove(uri);
        self.note_subscriptions_change();
    }

    /// Whether the session has subscribed to exactly this URI.
    pub(crate) fn has_subscription(&self, uri: &str) -> bool {
        self.state.lock().settings.subscriptions.contains(uri)
    }

    pub(crate) fn has_subscriptions(&self) -> bool {
        !self.state.lock().settings.subscriptions.is_empty()
    }

    /// Returns once updates of the present subscriptions reach the session, or at once if nothing follows them.
    pub(crate) async fn until_subscriptions_are_followed(&self) {
        let wanted = self.state.lock().subscriptions_version;
        self.until(|state| state.followed_version.is_none_or(|followed| followed >= wanted)).await;
    }

    /// The subscriptions and their version.
    pub(in crate::upstream) fn subscriptions(&self) -> (BTreeSet<String>, u64) {
        let state = self.state.lock();
        (state.settings.subscriptions.clone(), state.subscriptions_version)
    }

    pub(in crate::upstream) async fn until_subscriptions_differ(&self, version: u64) {
        self.until(|state| state.subscriptions_version != version).await;
    }

    pub(in crate::upstream) fn set_followed_version(&self, version: Option<u64>) {
        self.state.lock().followed_version = version;
        self.subscriptions_changed.notify_waiters();
    }

    fn note_subscriptions_change(&self) {
        self.state.lock().subscriptions_version += 1;
        self.subscriptions_changed.notify_waiters();
    }

    async fn until(&self, holds: impl Fn(&UpstreamSessionState) -> bool) {
        loop {
            let changed = self.subscriptions_changed.notified();
            if holds(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    pub(crate) fn is_subscribed(&self, uri: &str) -> bool {
        self.state.lock().settings.subscriptions.iter().any(|subscribed| mcp::is_part_of(uri, subscribed))
    }

    /// The remote session, unless none has been opened or its stream has closed.
    pub(in crate::upstream) fn live_remote(&self) -> Option<Arc<RemoteSession>> {
        let remote = self.state.lock().remote.clone()?;
        remote.stream.as_ref().is_none_or(|stream| !stream.demux.is_closed()).then_some(remote)
    }

    /// Whether the server tells this session from others.
    pub(in crate::upstream) fn is_stateful(&self) -> bool {
        self.state.lock().remote.as_ref().is_some_and(|remote| remote.id.is_some() || remote.stream.is_some())
    }

    /// Makes the next request open a new session, unless the one with this epoch has already been replaced.
    pub(in crate::upstream) fn forget_remote(&self, epoch: u64) {
        self.state.lock().remote.take_if(|remote| remote.epoch == epoch);
    }

    pub(in crate::upstream) fn set_remote(&self, remote: RemoteSession) {
        self.state.lock().remote = Some(Arc::new(remote));
    }

    pub(in crate::upstream) fn take_remote(&self) -> Option<Arc<RemoteSession>> {
        self.state.lock().remote.take()
    }

    /// `None` if the server behind the link with this epoch already has the settings.
    pub(in crate::upstream) fn settings_to_restore(&self, epoch: u64) -> Option<SessionSettings> {
        let state = self.state.lock();
        (state.restored_on != Some(epoch)).then(|| state.settings.clone())
    }

    pub(in crate::upstream) fn mark_restored(&self, epoch: u64) {
        self.state.lock().restored_on = Some(epoch);
    }
}
