//! The sessions that this process remembers. One that is forgotten can be restored from its id and the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::session::ClientSession;
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::crypto::digest::Digest;
use crate::names::EndpointName;

/// Many clients never end a session, and one may hold a connection to its upstream. A session for which the server
/// keeps state is remembered until it expires instead, because forgetting it ends that state.
const MAX_IDLE: Duration = Duration::from_secs(30 * 60);
const MAX_IDLE_PER_CALLER: usize = 256;
const MAX_SESSIONS: usize = 20_000;

pub(super) struct SessionCache {
    open: BoundedMap<Digest, CachedSession>,
    /// Sessions that are over. They are refused without asking the store.
    ended: BoundedMap<Digest, ()>,
    forgotten: mpsc::Sender<CachedSession>,
}

#[derive(Clone)]
pub(super) struct CachedSession {
    pub session: Arc<ClientSession>,
    /// As of the latest request. The server's session is closed with this caller's credentials.
    pub owner: Arc<Caller>,
    pub endpoint: EndpointName,
    last_used: Instant,
}

/// A session that a sweep has kept.
pub(super) struct KeptSession {
    pub session: Arc<ClientSession>,
    pub idle_for: Duration,
}

impl SessionCache {
    /// The receiver gets each session that the cache forgets.
    pub(super) fn new() -> (Self, mpsc::Receiver<CachedSession>) {
        let (forgotten, receiver) = mpsc::channel(MAX_SESSIONS);
        (Self { open: bounded_map(MAX_SESSIONS), ended: bounded_map(MAX_SESSIONS), forgotten }, receiver)
    }

    /// For a request by the session's owner.
    pub(super) fn get(&self, key: &Digest, owner: &Arc<Caller>) -> Option<Arc<ClientSession>> {
        let mut open = self.open.lock();
        let cached = open.get_mut(key)?;
        cached.last_used = Instant::now();
        if !Arc::ptr_eq(&cached.owner, owner) {
            cached.owner = owner.clone();
        }
        Some(cached.session.clone())
    }

    /// Notes that the session's document may have changed. Returns the session if it is in use.
    pub(super) fn mark_stale(&self, key: &Digest) -> Option<Arc<ClientSession>> {
        self.open.lock().peek(key)?.mark_stale()
    }

    /// Like [`Self::mark_stale`], for every session.
    pub(super) fn mark_all_stale(&self) -> Vec<Arc<ClientSession>> {
        self.open.lock().iter().filter_map(|(_, cached)| cached.mark_stale()).collect()
    }

    /// Does not count as a use.
    pub(super) fn peek(&self, key: &Digest) -> Option<Arc<ClientSession>> {
        Some(self.open.lock().peek(key)?.session.clone())
    }

    /// Like [`Self::peek`], with the session's owner and endpoint.
    pub(super) fn peek_entry(&self, key: &Digest) -> Option<CachedSession> {
        self.open.lock().peek(key).cloned()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.lock().is_empty()
    }

    pub(super) fn has_ended(&self, key: &Digest) -> bool {
        self.ended.lock().contains(key)
    }

    /// Gives the session that is remembered, which is another if a second request was quicker.
    pub(super) fn remember(
        &self,
        owner: &Arc<Caller>,
        endpoint: &EndpointName,
        session: ClientSession,
    ) -> Arc<ClientSession> {
        let mut open = self.open.lock();
        if let Some(cached) = open.get(&session.key) {
            return cached.session.clone();
        }
        let session = Arc::new(session);
        let cached = CachedSession {
            session: session.clone(),
            owner: owner.clone(),
            endpoint: endpoint.clone(),
            last_used: Instant::now(),
        };
        if let Some((_, evicted)) = open.push(session.key, cached)
            && !evicted.is_in_use()
        {
            self.forget(evicted);
        }
        session
    }

    /// Forgets the sessions that are over or idle, and returns the others.
    pub(super) fn sweep(&self) -> Vec<KeptSession> {
        let mut open = self.open.lock();
        let mut idle_by_caller = HashMap::<Digest, usize>::new();
        let mut in_use = Vec::new();
        let mut stale = Vec::new();
        let mut kept = Vec::new();
        for (key, cached) in open.iter_mut() {
            let is_kept = if cached.is_in_use() {
                cached.last_used = Instant::now();
                in_use.push(*key);
                true
            } else if cached.session.ended.is_cancelled() {
                cached.session.has_unsaved_end()
            } else {
                let idle = idle_by_caller.entry(cached.owner.identity).or_default();
                *idle += 1;
                *idle <= MAX_IDLE_PER_CALLER && !cached.has_been_idle_too_long()
            };
            if is_kept {
                kept.push(KeptSession { session: cached.session.clone(), idle_for: cached.last_used.elapsed() });
            } else {
                stale.push(*key);
            }
        }
        for key in in_use {
            open.promote(&key);
        }
        for cached in stale.iter().filter_map(|key| open.pop(key)) {
            self.forget(cached);
        }
        kept
    }

    fn forget(&self, cached: CachedSession) {
        if cached.session.ended.is_cancelled() {
            self.ended.lock().put(cached.session.key, ());
        }
        // If this many are waiting to be closed, the server is left to expire this one.
        let _ = self.forgotten.try_send(cached);
    }
}

impl CachedSession {
    /// Whether it has an open call or stream.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }

    fn has_been_idle_too_long(&self) -> bool {
        let is_idle = self.last_used.elapsed() > MAX_IDLE;
        let Some(stored) = &self.session.stored else { return is_idle };
        stored.is_over() || (is_idle && !self.session.has_state_at_server())
    }

    fn mark_stale(&self) -> Option<Arc<ClientSession>> {
        self.session.stored.as_ref()?.mark_stale();
        self.is_in_use().then(|| self.session.clone())
    }
}
