//! Keeps tool catalogs: one fetch serves all who wait for it, and the last good one outlives an outage.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Catalog;
use crate::cache::{BoundedMap, bounded_map, forget_stale};
use crate::crypto::digest::{
    Digest, {self},
};
use crate::mcp::Method;
use crate::upstream::{Failure, Peer, Upstream};

const MAX_AGE: Duration = Duration::from_secs(60);
/// The least time between two fetches that calls bring about.
const MIN_GAP: Duration = Duration::from_secs(1);
/// How long a call waits for a renewal when it could go on with the old catalog.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct CatalogCache {
    upstream: Arc<Upstream>,
    /// By what the list may depend on.
    slots: BoundedMap<Digest, Arc<Slot>>,
    /// A stateful MCP session can have tools of its own.
    of_sessions: BoundedMap<(Digest, String), Arc<Slot>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// For a call.
    Usable,
    /// For a call to a tool that the usable catalog lacks.
    Recent,
    /// For a client that asks for the list.
    Current,
}

#[derive(Default)]
struct Slot {
    fetching: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    catalog: Option<Arc<Catalog>>,
    last: Option<Fetch>,
}

struct Fetch {
    ended: Instant,
    /// The upstream's count of change notices when the fetch began.
    changes: u64,
    failure: Option<Failure>,
}

impl CatalogCache {
    pub(crate) fn new(upstream: Arc<Upstream>) -> Self {
        Self { upstream, slots: bounded_map(20_000), of_sessions: bounded_map(20_000) }
    }

    pub(crate) async fn get(&self, peer: &Peer, freshness: Freshness) -> Result<Arc<Catalog>, Failure> {
        let slot = self.slot(peer.profile, peer.stateful_session());
        let asked = Instant::now();
        if let Some(settled) = slot.settled(&self.upstream, freshness, asked) {
            return settled.or_else(|failure| self.last_good(peer, &slot, failure));
        }
        let renewal = Box::pin(self.renew(peer, &slot, freshness, asked));
        match self.last_good(peer, &slot, Failure::timeout()) {
            Ok(old) if freshness != Freshness::Current => match tokio::time::timeout(PATIENCE, renewal).await {
                Ok(renewed) => renewed,
                Err(_) => return Ok(old),
            },
            _ => renewal.await,
        }
        .or_else(|failure| self.last_good(peer, &slot, failure))
    }

    async fn renew(
        &self,
        peer: &Peer,
        slot: &Arc<Slot>,
        freshness: Freshness,
        asked: Instant,
    ) -> Result<Arc<Catalog>, Failure> {
        let fetching = slot.fetching.clone().lock_owned().await;
        if let Some(settled) = slot.settled(&self.upstream, freshness, asked) {
            return settled;
        }
        let common = self.of_caller(peer);
        let (upstream, peer, slot) = (self.upstream.clone(), peer.clone(), slot.clone());
        // A task of its own, so that the fetch outlives a request that stops waiting for it.
        let fetch = tokio::spawn(async move {
            let changes = upstream.tool_changes();
            let known = slot.state.lock().catalog.clone();
            let known = known.or_else(|| common.state.lock().catalog.clone());
            let fetched = fetch(&upstream, &peer, known).await;
            if let Ok(catalog) = &fetched {
                common.state.lock().catalog = Some(catalog.clone());
            }
            let mut state = slot.state.lock();
            state.catalog = fetched.clone().ok().or(state.catalog.take());
            state.last = Some(Fetch { ended: Instant::now(), changes, failure: fetched.clone().err() });
            drop(fetching);
            fetched
        });
        fetch.await.unwrap_or_else(|_| Err(Failure::unusable("the tool list could not be read")))
    }

    /// An outage is bridged. A caller who has no credential for the upstream is not served by it.
    fn last_good(&self, peer: &Peer, slot: &Slot, failure: Failure) -> Result<Arc<Catalog>, Failure> {
        let own = slot.state.lock().catalog.clone();
        let known = own.or_else(|| self.of_caller(peer).state.lock().catalog.clone());
        let known = known.or_else(|| self.slot(peer.profile, None).state.lock().catalog.clone());
        known.filter(|_| !failure.is_about_the_caller()).ok_or(failure)
    }

    /// Holds what the caller's latest session was shown, which is nobody else's to see.
    fn of_caller(&self, peer: &Peer) -> Arc<Slot> {
        self.slot(digest::of_fields([peer.profile, peer.caller.identity]), None)
    }

    fn slot(&self, profile: Digest, session: Option<&str>) -> Arc<Slot> {
        let Some(session) = session else { return self.slots.lock().get_or_insert(profile, Arc::default).clone() };
        let mut slots = self.of_sessions.lock();
        let slot = slots.get_or_insert((profile, session.to_owned()), Arc::default).clone();
        let is_old =
            |slot: &Slot| slot.state.lock().last.as_ref().is_none_or(|last| last.ended.elapsed() > 2 * MAX_AGE);
        forget_stale(&mut slots, |slot| Arc::strong_count(slot) == 1 && is_old(slot));
        slot
    }
}

impl Slot {
    /// The outcome of the last fetch, if that is good enough for a request made at `asked`.
    fn settled(
        &self,
        upstream: &Upstream,
        freshness: Freshness,
        asked: Instant,
    ) -> Option<Result<Arc<Catalog>, Failure>> {
        let state = self.state.lock();
        let last = state.last.as_ref()?;
        let age = last.ended.elapsed();
        let good_enough = last.ended > asked
            || match (freshness, &last.failure) {
                (Freshness::Current, _) => false,
                (_, Some(_)) => state.catalog.is_some() && age < MIN_GAP,
                _ if last.changes != upstream.tool_changes() => false,
                (Freshness::Recent, None) => age < MIN_GAP,
                (Freshness::Usable, None) => age < MAX_AGE,
            };
        good_enough
            .then(|| last.failure.clone().map_or_else(|| state.catalog.clone().map(Ok), |failure| Some(Err(failure))))?
    }
}

async fn fetch(upstream: &Arc<Upstream>, peer: &Peer, known: Option<Arc<Catalog>>) -> Result<Arc<Catalog>, Failure> {
    let definitions = upstream.list(peer, Method::ListTools, "tools").await?;
    if let Some(known) = known.filter(|known| known.digest == digest::of_fields(&definitions)) {
        return Ok(known);
    }
    let name = upstream.name.clone();
    let compiled = tokio::task::spawn_blocking(move || Arc::new(Catalog::new(&name, &definitions))).await;
    compiled.map_err(|_| Failure::unusable("the tool list could not be compiled"))
}
