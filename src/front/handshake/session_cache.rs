//! The sessions that this process remembers. One that is forgotten can be restored from its id.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::session::ClientSession;
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::crypto::digest::Digest;

/// Many clients never end a session, and one may hold a connection to its upstream.
const MAX_IDLE: Duration = Duration::from_secs(30 * 60);
const MAX_IDLE_PER_CALLER: usize = 256;
const MAX_SESSIONS: usize = 20_000;

pub(in crate::front) struct SessionCache {
    open: BoundedMap<Digest, CachedSession>,
    /// The sessions that their clients have ended, which must not be restored.
    ended: BoundedMap<Digest, ()>,
}

struct CachedSession {
    session: Arc<ClientSession>,
    owner: Digest,
    last_used: Instant,
}

impl Default for SessionCache {
    fn default() -> Self {
        Self { open: bounded_map(MAX_SESSIONS), ended: bounded_map(MAX_SESSIONS) }
    }
}

impl SessionCache {
    pub(super) fn get(&self, key: &Digest) -> Option<Arc<ClientSession>> {
        let mut open = self.open.lock();
        let cached = open.get_mut(key)?;
        cached.last_used = Instant::now();
        Some(cached.session.clone())
    }

    pub(super) fn has_ended(&self, key: &Digest) -> bool {
        self.ended.lock().contains(key)
    }

    /// Gives the session that is remembered, which is another if a second request was quicker.
    pub(super) fn remember(&self, key: Digest, owner: &Caller, session: ClientSession) -> Arc<ClientSession> {
        let cached = || CachedSession { session: Arc::new(session), owner: owner.identity, last_used: Instant::now() };
        self.open.lock().get_or_insert(key, cached).session.clone()
    }

    /// Forgets the sessions that have ended or are idle. A session with an open call or stream is never idle.
    pub(in crate::front) fn sweep(&self) {
        let mut open = self.open.lock();
        let mut idle_by_caller = HashMap::<Digest, usize>::new();
        let mut stale = Vec::new();
        for (key, cached) in open.iter_mut() {
            if cached.session.ended.is_cancelled() {
                self.ended.lock().put(*key, ());
                stale.push(*key);
            } else if Arc::strong_count(&cached.session) > 1 {
                cached.last_used = Instant::now();
            } else {
                let idle = idle_by_caller.entry(cached.owner).or_default();
                *idle += 1;
                if *idle > MAX_IDLE_PER_CALLER || cached.last_used.elapsed() > MAX_IDLE {
                    stale.push(*key);
                }
            }
        }
        for key in stale {
            open.pop(&key);
        }
    }
}
