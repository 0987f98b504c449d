//! The session that a handshake server needs for a stateless client. The client never learns of it.
//!
//! Each replica has one for each caller and set of capabilities, so no two callers ever share a server's session state.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::open_calls::OpenCalls;
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::crypto::digest::Digest;
use crate::json::RawObject;
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::client_profile::{ClientProfile, ProfileKey};
use crate::upstream::protocol::session::UpstreamSession;

/// For one upstream. Past this, the one that was used longest ago is left for its server to expire.
const MAX_SESSIONS: usize = 10_000;

pub(in crate::upstream) struct HiddenSession {
    pub client: Arc<ClientProfile>,
    pub profile: ProfileKey,
    pub session: Arc<UpstreamSession>,
    pub calls: Arc<OpenCalls>,
    pub(super) stream: Mutex<StreamSlot>,
    /// How many listens want each resource.
    pub(super) wanted_resources: Mutex<HashMap<String, usize>>,
    /// Held while the server's subscriptions are changed.
    pub(super) subscribing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct StreamSlot {
    pub current: Weak<HiddenStream>,
    /// Keeps the stream open between calls, once a call has needed it.
    pub kept: Option<Arc<HiddenStream>>,
}

/// The session's notification stream. It is closed when this is dropped.
pub(super) struct HiddenStream {
    /// Of the server's session or process.
    pub epoch: u64,
    pub started: Instant,
    pub status: watch::Receiver<StreamStatus>,
    /// Each notification's method and parameters.
    pub notifications: broadcast::Sender<Arc<(String, RawObject)>>,
    pub _reading: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(super) enum StreamStatus {
    Opening,
    Open,
    /// `Ok` means that the server has no such stream.
    Ended(Result<(), Failure>),
}

/// One upstream's hidden sessions, by the stateless client's profile and the caller's identity.
pub(in crate::upstream) struct HiddenSessions(BoundedMap<(ProfileKey, Digest), UsedSession>);

pub(in crate::upstream) struct UsedSession {
    pub(super) hidden: Arc<HiddenSession>,
    /// As of the latest request. The session is closed with this caller's credentials.
    pub(super) caller: Arc<Caller>,
    /// Since the first sweep that found the session unused.
    idle_since: Option<Instant>,
}

impl Default for HiddenSessions {
    fn default() -> Self {
        Self(bounded_map(MAX_SESSIONS))
    }
}

impl HiddenSessions {
    /// `client` and `profile` are those of the stateless client. Nothing is sent to the server yet.
    pub(in crate::upstream) fn find_or_add(
        &self,
        caller: &Arc<Caller>,
        client: &ClientProfile,
        profile: &ProfileKey,
    ) -> Arc<HiddenSession> {
        let mut sessions = self.0.lock();
        let used = sessions.get_or_insert_mut((profile.clone(), caller.identity), || {
            let client = client.in_other_generation().clone();
            let hidden = HiddenSession {
                profile: profile.with_client(client.clone()),
                client,
                session: Arc::new(UpstreamSession::new()),
                calls: Arc::default(),
                stream: Mutex::default(),
                wanted_resources: Mutex::default(),
                subscribing: tokio::sync::Mutex::default(),
            };
            UsedSession { hidden: Arc::new(hidden), caller: caller.clone(), idle_since: None }
        });
        used.idle_since = None;
        if !Arc::ptr_eq(&used.caller, caller) {
            used.caller = caller.clone();
        }
        used.hidden.clone()
    }

    /// Takes out the sessions that no request or listen has held for `idle_for`.
    pub(in crate::upstream) fn take_idle(&self, idle_for: Duration) -> Vec<UsedSession> {
        let mut sessions = self.0.lock();
        let mut idle = Vec::new();
        for (key, used) in sessions.iter_mut().filter(|(_, used)| Arc::strong_count(&used.hidden) == 1) {
            if used.idle_since.get_or_insert_with(Instant::now).elapsed() >= idle_for {
                idle.push(key.clone());
            }
        }
        idle.iter().filter_map(|key| sessions.pop(key)).collect()
    }

    pub(in crate::upstream) fn clear(&self) {
        self.0.lock().clear();
    }
}
