//! Caches tool catalogs. One fetch serves all requests that wait for it, and the last good catalog is used
//! during an outage. A server's 401 or 403 is no outage, and ends the use of what it listed before.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::freshness::{CachedCatalog, CatalogQuery, Freshness};
use super::tool_list::Catalog;
use crate::cache::{BoundedMap, bounded_map, evict_stale};
use crate::crypto::digest::{self, Digest};
use crate::mcp::Method;
use crate::upstream::{Failure, Listing, Peer, ProfileKey, Upstream};

const MAX_ENTRIES: usize = 20_000;
/// How long a call waits for a refresh before it continues with the old catalog.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct CatalogCache {
    upstream: Arc<Upstream>,
    by_profile: BoundedMap<ProfileKey, Arc<CatalogSlot>>,
    /// By profile and session id, because a stateful session can have its own tools.
    by_session: BoundedMap<(ProfileKey, String), Arc<CatalogSlot>>,
    /// By profile and caller identity: the catalog that was last fetched for the caller. It serves that caller's
    /// new sessions during an outage, and nobody else's.
    by_caller: BoundedMap<(ProfileKey, Digest), Arc<CatalogSlot>>,
}

#[derive(Default)]
struct CatalogSlot {
    /// Held during a fetch.
    fetching: Arc<tokio::sync::Mutex<()>>,
    cached: Mutex<CachedCatalog>,
}

impl CatalogCache {
    pub(crate) fn new(upstream: Arc<Upstream>) -> Self {
        Self {
            upstream,
            by_profile: bounded_map(MAX_ENTRIES),
            by_session: bounded_map(MAX_ENTRIES),
            by_caller: bounded_map(MAX_ENTRIES),
        }
    }

    pub(crate) async fn get(&self, peer: &Peer, freshness: Freshness) -> Result<Arc<Catalog>, Failure> {
        let slot = self.slot(peer);
        let query = CatalogQuery { freshness, at: Instant::now(), changes: self.upstream.tool_changes() };
        let cached = slot.cached.lock().lookup(query);
        let result = match cached {
            Some(result) => result,
            None => Box::pin(self.refresh_or_keep(peer, &slot, query)).await,
        };
        match result {
            // A caller who has no credential that the upstream accepts must not be served from the cache.
            Err(failure) if failure.is_about_the_caller() || failure.is_access_denied() => Err(failure),
            Err(failure) => self.last_good(peer, &slot).ok_or(failure),
            result => result,
        }
    }

    /// The catalog that serves the peer during an outage, however old it is.
    pub(crate) fn last(&self, peer: &Peer) -> Option<Arc<Catalog>> {
        self.last_good(peer, &self.slot(peer))
    }

    /// Refreshes the catalog. If that is slow, a call continues with the old one.
    async fn refresh_or_keep(
        &self,
        peer: &Peer,
        slot: &Arc<CatalogSlot>,
        query: CatalogQuery,
    ) -> Result<Arc<Catalog>, Failure> {
        evict_stale(&mut self.by_session.lock(), |slot| {
            Arc::strong_count(slot) == 1 && slot.cached.lock().is_abandoned()
        });
        let refreshing = self.refresh(peer, slot, query);
        match self.last_good(peer, slot) {
            Some(old) if query.freshness != Freshness::Current => {
                tokio::time::timeout(REFRESH_TIMEOUT, refreshing).await.unwrap_or(Ok(old))
            }
            _ => refreshing.await,
        }
    }

    async fn refresh(
        &self,
        peer: &Peer,
        slot: &Arc<CatalogSlot>,
        query: CatalogQuery,
    ) -> Result<Arc<Catalog>, Failure> {
        let fetching = slot.fetching.clone().lock_owned().await;
        if let Some(result) = slot.cached.lock().lookup(query) {
            return result;
        }
        let caller_slot = self.caller_slot(peer);
        let profile_slot = self.profile_slot(peer);
        let upstream = self.upstream.clone();
        let peer = peer.clone();
        let slot = slot.clone();
        // The fetch has its own task, so that it continues if the request stops waiting for it.
        let task = tokio::spawn(async move {
            let changes = upstream.tool_changes();
            let previous = slot.catalog().or_else(|| caller_slot.catalog());
            let fetched = fetch(&upstream, &peer, previous).await;
            match &fetched {
                Ok(catalog) => caller_slot.cached.lock().catalog = Some(catalog.clone()),
                Err(failure) if failure.is_access_denied() => {
                    for denied in [&slot, &caller_slot, &profile_slot] {
                        denied.cached.lock().catalog = None;
                    }
                }
                Err(_) => {}
            }
            slot.cached.lock().store(query.freshness, changes, &fetched);
            drop(fetching);
            fetched
        });
        task.await.unwrap_or_else(|_| Err(Failure::unusable("the tool list could not be read")))
    }

    fn last_good(&self, peer: &Peer, slot: &CatalogSlot) -> Option<Arc<Catalog>> {
        slot.catalog().or_else(|| self.caller_slot(peer).catalog()).or_else(|| self.profile_slot(peer).catalog())
    }

    fn slot(&self, peer: &Peer) -> Arc<CatalogSlot> {
        let Some(session) = self.upstream.stateful_session(peer) else { return self.profile_slot(peer) };
        self.by_session.lock().get_or_insert((peer.profile().clone(), session.to_owned()), Arc::default).clone()
    }

    fn profile_slot(&self, peer: &Peer) -> Arc<CatalogSlot> {
        self.by_profile.lock().get_or_insert_ref(peer.profile(), Arc::default).clone()
    }

    fn caller_slot(&self, peer: &Peer) -> Arc<CatalogSlot> {
        self.by_caller.lock().get_or_insert((peer.profile().clone(), peer.caller().identity), Arc::default).clone()
    }
}

impl CatalogSlot {
    fn catalog(&self) -> Option<Arc<Catalog>> {
        self.cached.lock().catalog.clone()
    }
}

/// Reads the tool list, and reuses `previous` if the list has not changed.
async fn fetch(upstream: &Upstream, peer: &Peer, previous: Option<Arc<Catalog>>) -> Result<Arc<Catalog>, Failure> {
    let Listing { items, notes } = upstream.list(peer, Method::ListTools, "tools").await?;
    if let Some(previous) = previous.filter(|it| it.notes == notes && it.digest == digest::of_fields(&items)) {
        return Ok(previous);
    }
    let name = upstream.name.clone();
    let compiled = tokio::task::spawn_blocking(move || Arc::new(Catalog::new(&name, &items).with_notes(notes))).await;
    compiled.map_err(|_| Failure::unusable("the tool list could not be compiled"))
}
