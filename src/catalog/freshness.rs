//! Decides whether a cached catalog can serve a request, or the tool list must be fetched again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::tool_list::Catalog;
use crate::upstream::Failure;

const MAX_AGE: Duration = Duration::from_secs(60);
/// A shorter `ttlMs` counts as this. Many servers say zero, and would otherwise be listed for every call.
const MIN_AGE: Duration = Duration::from_secs(5);
/// The least time between two fetches that calls cause, apart from [`CHANGE_BURST`].
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// How many change notifications in quick succession each cause a fetch at once. Pins are checked against the
/// catalog, so the call after a change must see it. Only a server that keeps reporting changes is throttled.
const CHANGE_BURST: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// For a call.
    Usable,
    /// For a call to a tool that the usable catalog lacks.
    Recent,
    /// For a client that asks for the list.
    Current,
}

/// One request for a catalog.
#[derive(Clone, Copy)]
pub(super) struct CatalogQuery {
    pub freshness: Freshness,
    pub at: Instant,
    /// The upstream's count of tool changes at that time.
    pub changes: u64,
}

#[derive(Default)]
pub(super) struct CachedCatalog {
    /// The last catalog that was fetched successfully.
    pub catalog: Option<Arc<Catalog>>,
    last_fetch: Option<CompletedFetch>,
    /// When the whole of [`CHANGE_BURST`] is available again. Each fetch for a change adds one interval.
    burst_restored_at: Option<Instant>,
}

struct CompletedFetch {
    ended: Instant,
    /// The upstream's count of tool changes when the fetch began. Only a fetch updates it, so a change that was
    /// throttled stays pending.
    changes: u64,
    failure: Option<Failure>,
}

impl CachedCatalog {
    /// The result of the last fetch, or `None` if the query needs a new fetch.
    pub(super) fn lookup(&self, query: CatalogQuery) -> Option<Result<Arc<Catalog>, Failure>> {
        let last = self.last_fetch.as_ref()?;
        let age = query.at.saturating_duration_since(last.ended);
        let waited_for_it = last.ended > query.at;
        if let Some(failure) = &last.failure {
            let is_backing_off =
                query.freshness != Freshness::Current && self.catalog.is_some() && age < MIN_FETCH_INTERVAL;
            return (waited_for_it || is_backing_off).then(|| Err(failure.clone()));
        }
        let has_changed = last.changes < query.changes;
        let is_fresh = match query.freshness {
            Freshness::Current => waited_for_it && !has_changed,
            _ if has_changed && !self.is_throttled(query.at.max(last.ended)) => false,
            Freshness::Recent => age < MIN_FETCH_INTERVAL,
            Freshness::Usable => age < self.max_age(),
        };
        if is_fresh { self.catalog.clone().map(Ok) } else { None }
    }

    /// Stores the result of a fetch that began when the upstream's count of tool changes was `changes`.
    pub(super) fn store(&mut self, freshness: Freshness, changes: u64, fetched: &Result<Arc<Catalog>, Failure>) {
        let now = Instant::now();
        let was_for_change = self.last_fetch.as_ref().is_some_and(|last| last.changes < changes);
        if was_for_change && freshness != Freshness::Current {
            self.burst_restored_at = Some(self.burst_restored_at.map_or(now, |at| at.max(now)) + MIN_FETCH_INTERVAL);
        }
        if let Ok(catalog) = fetched {
            self.catalog = Some(catalog.clone());
        }
        self.last_fetch = Some(CompletedFetch { ended: now, changes, failure: fetched.as_ref().err().cloned() });
    }

    /// Whether nothing has been fetched for so long that the entry can be evicted.
    pub(super) fn is_abandoned(&self) -> bool {
        self.last_fetch.as_ref().is_none_or(|last| last.ended.elapsed() > 2 * MAX_AGE)
    }

    fn max_age(&self) -> Duration {
        let ttl_ms = self.catalog.as_ref().and_then(|catalog| catalog.notes.ttl_ms);
        ttl_ms.map_or(MAX_AGE, |ttl_ms| Duration::from_millis(ttl_ms).clamp(MIN_AGE, MAX_AGE))
    }

    fn is_throttled(&self, now: Instant) -> bool {
        self.burst_restored_at.is_some_and(|at| at > now + MIN_FETCH_INTERVAL * (CHANGE_BURST - 1))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn empty_catalog() -> Result<Arc<Catalog>, Failure> {
        Ok(Arc::new(Catalog::new("upstream", &[])))
    }

    /// Makes one request, and returns how many fetches it caused.
    fn fetches(cached: &mut CachedCatalog, freshness: Freshness, changes: u64) -> u32 {
        if cached.lookup(CatalogQuery { freshness, at: Instant::now(), changes }).is_some() {
            return 0;
        }
        cached.store(freshness, changes, &empty_catalog());
        1
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_call_sees_a_single_change() {
        let mut cached = CachedCatalog::default();
        assert_eq!([0, 0, 1, 1].map(|changes| fetches(&mut cached, Freshness::Usable, changes)), [1, 0, 1, 0]);
        advance(MAX_AGE).await;
        assert_eq!(fetches(&mut cached, Freshness::Usable, 1), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn constant_changes_cause_a_burst_and_then_one_fetch_a_second() {
        let mut cached = CachedCatalog::default();
        let mut total = 0;
        for changes in 0..1000 {
            total += fetches(&mut cached, Freshness::Usable, changes);
            total += fetches(&mut cached, Freshness::Recent, changes);
            advance(Duration::from_millis(10)).await;
        }
        assert_eq!(total, 1 + CHANGE_BURST + 9);
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_change_is_fetched_a_second_later_and_a_clients_list_is_never_throttled() {
        let mut cached = CachedCatalog::default();
        assert_eq!([0, 1, 2, 3, 4].map(|changes| fetches(&mut cached, Freshness::Usable, changes)), [1, 1, 1, 1, 0]);
        advance(MIN_FETCH_INTERVAL).await;
        assert_eq!([4, 5].map(|changes| fetches(&mut cached, Freshness::Usable, changes)), [1, 0]);
        assert_eq!([5, 5].map(|changes| fetches(&mut cached, Freshness::Current, changes)), [1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fetch_in_flight_serves_only_requests_that_know_of_no_later_change() {
        for freshness in [Freshness::Usable, Freshness::Current] {
            let mut cached = CachedCatalog::default();
            let at = Instant::now();
            advance(Duration::from_millis(10)).await;
            cached.store(freshness, 0, &empty_catalog());
            assert!(cached.lookup(CatalogQuery { freshness, at, changes: 0 }).is_some());
            assert!(cached.lookup(CatalogQuery { freshness, at, changes: 1 }).is_none());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_whose_fetch_failed_is_fetched_again() {
        let mut cached = CachedCatalog::default();
        cached.store(Freshness::Usable, 0, &empty_catalog());
        cached.store(Freshness::Usable, 1, &Err(Failure::timeout()));
        assert_eq!(fetches(&mut cached, Freshness::Usable, 1), 0);
        advance(MIN_FETCH_INTERVAL).await;
        assert_eq!(fetches(&mut cached, Freshness::Usable, 1), 1);
    }
}
