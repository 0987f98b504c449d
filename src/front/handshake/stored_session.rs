//! Keeps one process's copy of a session in step with the session's document in the store.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::session_state::{AtServer, SessionState};
use crate::clock::{millis, now_ms};
use crate::crypto::digest::{self, Digest};
use crate::gateway::Seals;
use crate::store::{DocumentContent, DocumentId, Result, StoreClient};
use crate::upstream::{RemoteSession, UpstreamSession, UpstreamSessions};

/// A document outlasts its session by this much, for replicas whose clocks are behind.
const CLOCK_MARGIN: Duration = Duration::from_secs(5 * 60);
/// The `expires_at` of a session whose id has no date, until the store has been asked.
pub(super) const UNDATED: u64 = 0;
const UNDATED_DEADLINE_KEEP: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(super) struct StoredSession {
    id: DocumentId,
    /// Made from the session id, which the store never holds. It is the key to all that is stored for the session.
    pub secret: String,
    /// This copy's name among the session's holders.
    holder: String,
    known: Mutex<KnownState>,
    latest_use: Mutex<PeriodOfUse>,
    syncing: tokio::sync::Mutex<()>,
    /// How often the document may have changed, and how many of those changes have been read.
    changes: AtomicU64,
    changes_read: AtomicU64,
    /// This copy has stored a change of which the other replicas have not been told.
    pub owes_notice: AtomicBool,
}

/// The state as it was last read or written.
#[derive(Clone)]
struct KnownState {
    state: SessionState,
    has_document: bool,
}

/// A time in which this copy was used without a pause as long as the timeout. The store may not have learned of it.
#[derive(Clone, Copy, Default)]
struct PeriodOfUse {
    since: u64,
    /// One timeout after the last use.
    until: u64,
}

impl PeriodOfUse {
    /// When a session really expires that would do so at `expires_at` without this use.
    fn extend(self, expires_at: u64) -> u64 {
        if self.since < expires_at { expires_at.max(self.until) } else { expires_at }
    }
}

/// Why a session is synced. Each purpose also stores this copy's changes and takes up the stored ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Refresh,
    /// Its client is using it, which puts off its expiry.
    Use,
    Delete,
    /// This process drops its copy.
    Forget,
}

/// What a sync has found.
#[derive(Default)]
pub(super) struct Synced {
    /// The session has been deleted, or has expired.
    pub is_over: bool,
    /// It is over, but has not been deleted.
    pub has_expired: bool,
    /// No replica has the session in memory any more.
    pub is_abandoned: bool,
    pub has_new_settings: bool,
    pub has_new_remote: bool,
    /// The servers' sessions that this copy opened in vain, because another replica was quicker to store its own. Each comes
    /// with its member's name.
    pub superseded: Vec<(String, RemoteSession)>,
}

/// When a session that is used now expires. The extra tenth lets it be used for a while without a write to the store.
pub(super) fn next_expiry(timeout: Duration) -> u64 {
    now_ms() + millis(timeout + timeout / 10)
}

impl StoredSession {
    pub(super) fn new(key: &Digest, session_id: &[u8], holder: &str, state: SessionState) -> Self {
        Self {
            id: DocumentId::new("session", key),
            secret: const_hex::encode(digest::of_fields([b"session secret", session_id])),
            holder: holder.to_owned(),
            known: Mutex::new(KnownState { state, has_document: false }),
            latest_use: Mutex::default(),
            syncing: tokio::sync::Mutex::default(),
            changes: AtomicU64::new(0),
            changes_read: AtomicU64::new(0),
            owes_notice: AtomicBool::new(false),
        }
    }

    pub(super) fn mark_stale(&self) {
        self.changes.fetch_add(1, SeqCst);
    }

    pub(super) fn is_stale(&self) -> bool {
        self.changes_read.load(SeqCst) < self.changes.load(SeqCst)
    }

    pub(super) fn expires_at(&self) -> u64 {
        self.known.lock().state.expires_at
    }

    /// `at` is in Unix milliseconds, and `timeout` is `session_timeout`.
    pub(super) fn note_use(&self, at: u64, timeout: Duration) {
        let mut period = self.latest_use.lock();
        if at > period.until {
            period.since = at;
        }
        period.until = period.until.max(at + millis(timeout));
    }

    /// Whether the store has the session as deleted, or it has expired as far as this copy knows.
    pub(super) fn is_over(&self) -> bool {
        let state = &self.known.lock().state;
        state.is_deleted || (state.expires_at != UNDATED && self.latest_use.lock().extend(state.expires_at) <= now_ms())
    }

    /// With a `member`, only the session at that one counts.
    pub(super) fn has_unsaved_remote(&self, upstream: &UpstreamSessions, member: Option<&str>) -> bool {
        let known = &self.known.lock().state;
        let is_unsaved =
            |member: &str, session: &UpstreamSession| session.has_remote_id_other_than(known.at(member).remote_id());
        match member {
            Some(member) => is_unsaved(member, &upstream.at(member)),
            None => upstream.any(is_unsaved),
        }
    }

    pub(super) fn has_unsaved_changes(&self, upstream: &UpstreamSessions) -> bool {
        self.has_unsaved_remote(upstream, None) || {
            let known = &self.known.lock().state;
            upstream.any(|member, session| !session.has_settings(&known.at(member).settings))
        }
    }

    /// It may be dropped at any point: what it has not finished, the next sync does. `timeout` is `session_timeout`.
    pub(super) async fn sync(
        &self,
        store: &StoreClient,
        upstream: &UpstreamSessions,
        purpose: Purpose,
        timeout: Duration,
    ) -> Result<Synced> {
        let _syncing = self.syncing.lock().await;
        let changes = self.changes.load(SeqCst);
        let KnownState { state: mut known, has_document } = self.known.lock().clone();
        if known.expires_at == UNDATED {
            known.expires_at = undated_deadline(store, timeout).await?;
        }
        let mut local =
            BTreeMap::from_iter(upstream.all().into_iter().map(|(member, session)| (member, AtServer::of(&session))));
        if purpose == Purpose::Delete || local.iter().any(|(member, here)| known.at(member).lacks_changes_of(here)) {
            self.owes_notice.store(true, SeqCst);
        }

        let seals = Seals::with_secret(self.secret.clone());
        let binding = digest::sha256(b"session state");
        let is_shared = store.backend.is_shared();
        let latest_use = *self.latest_use.lock();
        let update = |content: Option<&str>| {
            let unreadable = || SessionState { is_deleted: true, ..known.clone() };
            let stored =
                content.map_or_else(|| known.clone(), |it| seals.open(&binding, it).unwrap_or_else(unreadable));
            let mut merged = stored.clone();
            if stored.expires_at <= now_ms() {
                merged.expires_at = latest_use.extend(stored.expires_at.max(known.expires_at));
            }
            if merged.is_over(now_ms()) {
                return (None, Update { found: stored.clone(), merged: stored.clone(), next: stored, is_stored: true });
            }
            for (member, here) in &local {
                merged.merge(&known, member, here);
            }
            let next = self.apply(purpose, merged.clone(), timeout, is_shared);
            // A store that has lost the document is given it again.
            let must_write = next != stored || (has_document && content.is_none());
            let keep = Duration::from_millis(next.expires_at.saturating_sub(now_ms())) + CLOCK_MARGIN;
            let written = must_write.then(|| DocumentContent { text: seals.seal(&binding, &next), keep });
            (written, Update { found: stored, merged, next, is_stored: must_write || content.is_some() })
        };
        let Update { found, merged, next, is_stored } = store.update_document(&self.id, update).await?;

        let mut synced = Synced { is_over: next.is_over(now_ms()), ..Synced::default() };
        synced.has_expired = synced.is_over && !next.is_deleted;
        synced.is_abandoned = next.holders.is_empty();
        for member in merged.members.keys() {
            local.entry(member.clone()).or_default();
        }
        for (member, here) in local {
            let session = upstream.at(&member);
            let (known, stored) = (known.at(&member), merged.at(&member));
            if stored.settings != here.settings {
                session.change_settings(&here.settings, &stored.settings);
                synced.has_new_settings = true;
                // The other replica may not have told a member's server yet.
                if member != UpstreamSessions::OWN
                    && let Some(level) = &stored.settings.log_level
                {
                    session.set_log_level_lazily(level);
                }
            }
            if found.is_deleted {
                // The replica that took the DELETE has closed the server's session.
                if here.remote_id().is_some() && here.remote_id() == found.at(&member).remote_id() {
                    session.replace_remote(None);
                }
            } else if stored.remote_id() != known.remote_id() && stored.remote_id() != here.remote_id() {
                session.replace_remote(stored.remote.clone());
                synced.has_new_remote = true;
                if known.lacks_remote_of(&here) {
                    synced.superseded.extend(here.remote.map(|remote| (member, remote)));
                }
            }
        }
        *self.known.lock() = KnownState { state: next, has_document: is_stored };
        self.changes_read.store(changes, SeqCst);
        Ok(synced)
    }

    fn apply(&self, purpose: Purpose, mut state: SessionState, timeout: Duration, is_shared: bool) -> SessionState {
        if purpose == Purpose::Use && state.expires_at < now_ms() + millis(timeout) {
            state.expires_at = next_expiry(timeout);
        }
        match purpose {
            Purpose::Refresh | Purpose::Use => {
                if is_shared && state.at_each_server().any(|at_server| at_server.remote_id().is_some()) {
                    state.add_holder(&self.holder);
                }
            }
            Purpose::Delete => {
                state.is_deleted = true;
                state.at_each_server().for_each(|at_server| at_server.settings = Default::default());
            }
            Purpose::Forget => {
                state.holders.retain(|holder| is_shared && *holder != self.holder);
                if state.holders.is_empty() {
                    state.at_each_server().for_each(|at_server| at_server.remote = None);
                }
            }
        }
        state
    }
}

/// The stages of one update of a session's document.
struct Update {
    found: SessionState,
    /// With this copy's changes.
    merged: SessionState,
    /// With the sync's purpose applied.
    next: SessionState,
    is_stored: bool,
}

/// When the ids without a date expire: one timeout after the first of them was seen.
async fn undated_deadline(store: &StoreClient, timeout: Duration) -> Result<u64> {
    let id = DocumentId::new("undated-sessions", &Digest::default());
    let update = |content: Option<&str>| match content.and_then(|text| text.parse().ok()) {
        Some(deadline) => (None, deadline),
        None => {
            let deadline = next_expiry(timeout);
            (Some(DocumentContent { text: deadline.to_string(), keep: UNDATED_DEADLINE_KEEP }), deadline)
        }
    };
    store.update_document(&id, update).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Command, Fault, MemoryStore};

    const HOUR: Duration = Duration::from_secs(3600);

    /// One replica's copy of the session.
    struct Replica(StoredSession, UpstreamSessions);

    impl Replica {
        fn new(expires_at: u64) -> Self {
            let state = SessionState::implied_by_id(expires_at, None);
            Self(StoredSession::new(&[1; 32], b"id", "holder", state), UpstreamSessions::new(UpstreamSession::new()))
        }

        async fn sync(&self, store: &StoreClient, purpose: Purpose) -> Result<Synced> {
            self.0.sync(store, &self.1, purpose, HOUR).await
        }
    }

    #[tokio::test]
    async fn changes_made_at_once_or_with_a_failed_write_all_reach_the_other_copy() {
        let memory = MemoryStore::new();
        let store = memory.client();
        let [first, second] = [(); 2].map(|()| Replica::new(next_expiry(HOUR)));
        first.1.own.subscribe("x://a");
        second.1.own.subscribe("x://b");
        memory.fail_next(Command::Swap, Fault::ResponseLost);
        let (one, other) = tokio::join!(first.sync(&store, Purpose::Use), second.sync(&store, Purpose::Use));
        assert!(one.is_err() != other.is_err());
        for replica in [&first, &second, &first] {
            replica.sync(&store, Purpose::Refresh).await.unwrap();
        }
        for Replica(stored, upstream) in [&first, &second] {
            assert!(upstream.is_subscribed("x://a") && upstream.is_subscribed("x://b"));
            assert!(!stored.has_unsaved_changes(upstream));
        }
    }

    #[tokio::test]
    async fn use_that_was_never_stored_counts_only_if_it_began_before_the_expiry() {
        let expired_at = now_ms() - 1000;
        for (first_use, is_over) in [(expired_at - 1, false), (expired_at, true)] {
            let replica = Replica::new(expired_at);
            replica.0.note_use(first_use, HOUR);
            replica.0.note_use(now_ms(), HOUR);
            assert_eq!(replica.0.is_over(), is_over);
            assert_eq!(replica.sync(&MemoryStore::new().client(), Purpose::Use).await.unwrap().is_over, is_over);
        }
    }

    #[tokio::test]
    async fn a_session_that_is_over_cannot_be_revived() {
        let store = MemoryStore::new().client();
        assert!(Replica::new(now_ms() - 1).sync(&store, Purpose::Use).await.unwrap().is_over);
        let [first, second] = [(); 2].map(|()| Replica::new(next_expiry(HOUR)));
        assert!(!second.sync(&store, Purpose::Use).await.unwrap().is_over);
        first.sync(&store, Purpose::Delete).await.unwrap();
        second.1.own.subscribe("x://a");
        assert!(second.sync(&store, Purpose::Use).await.unwrap().is_over);
    }
}
