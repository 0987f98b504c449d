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

pub(crate) struct Roster {
    open: BoundedMap<Digest, Entry>,
    /// Those that must not be restored.
    ended: BoundedMap<Digest, ()>,
}

struct Entry {
    session: Arc<ClientSession>,
    owner: Digest,
    used: Instant,
}

impl Default for Roster {
    fn default() -> Self {
        Self { open: bounded_map(20_000), ended: bounded_map(20_000) }
    }
}

impl Roster {
    pub(super) fn get(&self, key: &Digest) -> Option<Arc<ClientSession>> {
        let mut entries = self.open.lock();
        let entry = entries.get_mut(key)?;
        entry.used = Instant::now();
        Some(entry.session.clone())
    }

    pub(super) fn has_ended(&self, key: &Digest) -> bool {
        self.ended.lock().contains(key)
    }

    /// Gives the session that is remembered, which is another if a second request was quicker.
    pub(super) fn remember(&self, key: Digest, owner: &Caller, session: ClientSession) -> Arc<ClientSession> {
        let entry = || Entry { session: Arc::new(session), owner: owner.identity, used: Instant::now() };
        self.open.lock().get_or_insert(key, entry).session.clone()
    }

    /// A session with an open call or stream is never idle.
    pub(super) fn sweep(&self) {
        let (mut entries, mut idle, mut stale) = (self.open.lock(), HashMap::<_, usize>::new(), Vec::new());
        for (key, entry) in entries.iter_mut() {
            let count = idle.entry(entry.owner).or_default();
            if entry.session.ended.is_cancelled() {
                self.ended.lock().put(*key, ());
                stale.push(*key);
                continue;
            } else if Arc::strong_count(&entry.session) > 1 {
                entry.used = Instant::now();
                continue;
            }
            *count += 1;
            stale.extend((*count > MAX_IDLE_PER_CALLER || entry.used.elapsed() > MAX_IDLE).then_some(*key));
        }
        stale.iter().for_each(|key| drop(entries.pop(key)));
    }
}
