//! A cached value that is refreshed by at most one fetch at a time.
//!
//! - All who wait for a fetch share its result.
//! - A fetch runs in its own task, so it finishes even if every waiter gives up. Otherwise a client that
//!   disconnects at once could start one fetch after another.
//! - A failed fetch leaves the last good value in place.
//!
//! The user of the cache decides when a value is too old, and whether to wait for the next one. It does so
//! while it holds the [`FlightGuard`], so that the decision and the start of the fetch are one atomic step.
//! For one value for each key, put `SingleFlight`s in a [`BoundedMap`](super::BoundedMap).

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

/// Clones share the value and the running fetch.
#[derive(Clone)]
pub(crate) struct SingleFlight<T, E>(Arc<Mutex<FlightState<T, E>>>);

struct FlightState<T, E> {
    value: Option<T>,
    last_fetch: Option<CompletedFetch<E>>,
    running: Option<PendingFetch<T, E>>,
}

pub(crate) struct CompletedFetch<E> {
    pub started: Instant,
    pub ended: Instant,
    pub error: Option<E>,
}

/// Exclusive access to a [`SingleFlight`]. It cannot be held across an `await`.
pub(crate) struct FlightGuard<'a, T, E> {
    flight: &'a SingleFlight<T, E>,
    state: MutexGuard<'a, FlightState<T, E>>,
}

/// A handle to a running fetch. Dropping it does not cancel the fetch.
#[derive(Clone)]
pub(crate) struct PendingFetch<T, E>(watch::Receiver<Option<Result<T, E>>>);

/// The fetch's task panicked, or the runtime is shutting down.
#[derive(Debug, thiserror::Error)]
#[error("the fetch was aborted")]
pub(crate) struct FetchAborted;

/// Publishes a fetch's result when it is dropped, so that an aborted fetch does not block later ones.
struct FetchPublisher<T: Clone, E: Clone + From<FetchAborted>> {
    flight: SingleFlight<T, E>,
    started: Instant,
    waiters: watch::Sender<Option<Result<T, E>>>,
    result: Option<Result<T, E>>,
}

impl<T, E> SingleFlight<T, E> {
    /// Creates a cache that has not fetched yet. `value` counts as its last good value.
    pub(crate) fn new(value: Option<T>) -> Self {
        Self(Arc::new(Mutex::new(FlightState { value, last_fetch: None, running: None })))
    }

    pub(crate) fn lock(&self) -> FlightGuard<'_, T, E> {
        FlightGuard { flight: self, state: self.0.lock() }
    }
}

impl<T, E> Default for SingleFlight<T, E> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<T, E> FlightGuard<'_, T, E>
where
    T: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + From<FetchAborted> + 'static,
{
    /// The last good value, however old it is.
    pub(crate) fn value(&self) -> Option<&T> {
        self.state.value.as_ref()
    }

    pub(crate) fn last_fetch(&self) -> Option<&CompletedFetch<E>> {
        self.state.last_fetch.as_ref()
    }

    /// The error of the last fetch, if that failed less than `retry_after` ago. A fetch that started before
    /// `configured_at` is ignored, because the new settings may have removed the cause of its failure.
    pub(crate) fn recent_error(&self, retry_after: Duration, configured_at: Instant) -> Option<&E> {
        let last = self.last_fetch()?;
        last.error.as_ref().filter(|_| last.started >= configured_at && last.ended.elapsed() < retry_after)
    }

    pub(crate) fn running(&self) -> Option<PendingFetch<T, E>> {
        self.state.running.clone()
    }

    /// Runs `fetch` in a new task. If a fetch is already running, returns that one and drops `fetch`.
    pub(crate) fn start(self, fetch: impl Future<Output = Result<T, E>> + Send + 'static) -> PendingFetch<T, E> {
        let Self { flight, mut state } = self;
        if let Some(running) = &state.running {
            return running.clone();
        }
        let (waiters, receiver) = watch::channel(None);
        let pending = PendingFetch(receiver);
        state.running = Some(pending.clone());
        // During shutdown `spawn` drops the task at once, and the publisher then takes this lock.
        drop(state);
        let publisher = FetchPublisher { flight: flight.clone(), started: Instant::now(), waiters, result: None };
        tokio::spawn(async move { publisher.publish(fetch.await) });
        pending
    }
}

impl<T: Clone, E: Clone + From<FetchAborted>> PendingFetch<T, E> {
    /// Waits for the fetch. The cache has been updated by the time this returns.
    pub(crate) async fn wait(mut self) -> Result<T, E> {
        let published = self.0.wait_for(Option::is_some).await;
        published.ok().and_then(|result| result.clone()).unwrap_or_else(|| Err(FetchAborted.into()))
    }
}

impl<T: Clone, E: Clone + From<FetchAborted>> FetchPublisher<T, E> {
    fn publish(mut self, result: Result<T, E>) {
        self.result = Some(result);
    }
}

impl<T: Clone, E: Clone + From<FetchAborted>> Drop for FetchPublisher<T, E> {
    fn drop(&mut self) {
        let result = self.result.take().unwrap_or_else(|| Err(FetchAborted.into()));
        let mut state = self.flight.0.lock();
        if let Ok(value) = &result {
            state.value = Some(value.clone());
        }
        let error = result.as_ref().err().cloned();
        state.last_fetch = Some(CompletedFetch { started: self.started, ended: Instant::now(), error });
        state.running = None;
        drop(state);
        self.waiters.send_replace(Some(result));
    }
}

impl From<FetchAborted> for String {
    fn from(aborted: FetchAborted) -> Self {
        aborted.to_string()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    type Cache = SingleFlight<u32, String>;

    async fn after_a_second(result: Result<u32, &str>) -> Result<u32, String> {
        sleep(SECOND).await;
        result.map_err(str::to_owned)
    }

    #[tokio::test(start_paused = true)]
    async fn all_waiters_share_the_first_fetch() {
        let cache = Cache::default();
        let waiters = [1, 2, 3].map(|value| cache.lock().start(after_a_second(Ok(value))).wait());
        assert_eq!(join_all(waiters).await, [Ok(1), Ok(1), Ok(1)]);
        assert_eq!(cache.lock().value(), Some(&1));
        assert!(cache.lock().running().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_fetch_outlives_a_waiter_that_gives_up() {
        let cache = Cache::default();
        let pending = cache.lock().start(after_a_second(Ok(1)));
        assert!(timeout(SECOND / 2, pending.wait()).await.is_err());
        assert!(cache.lock().running().is_some());
        sleep(SECOND).await;
        let guard = cache.lock();
        assert_eq!(guard.value(), Some(&1));
        assert_eq!(guard.last_fetch().map(|last| last.ended - last.started), Some(SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_good_value_is_kept_during_a_fetch_and_after_a_failure() {
        let cache = Cache::new(Some(1));
        let pending = cache.lock().start(after_a_second(Err("down")));
        assert_eq!(cache.lock().value(), Some(&1));
        assert_eq!(pending.wait().await, Err("down".to_owned()));
        assert_eq!(cache.lock().value(), Some(&1));

        let pending = cache.lock().start(after_a_second(Ok(2)));
        assert_eq!(pending.wait().await, Ok(2));
        assert!(cache.lock().last_fetch().unwrap().error.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_is_recent_until_the_retry_delay_ends_or_the_settings_change() {
        let cache = Cache::default();
        let configured_at = Instant::now();
        let pending = cache.lock().start(after_a_second(Err("down")));
        pending.wait().await.unwrap_err();
        assert_eq!(cache.lock().recent_error(SECOND, configured_at).unwrap(), "down");
        assert_eq!(cache.lock().recent_error(SECOND, configured_at + SECOND / 2), None);
        sleep(SECOND).await;
        assert_eq!(cache.lock().recent_error(SECOND, configured_at), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fetch_that_panics_fails_its_waiters_and_allows_another() {
        let cache = Cache::default();
        let pending = cache.lock().start(async { panic!("a bug in the fetch") });
        assert_eq!(pending.wait().await, Err(FetchAborted.to_string()));
        let pending = cache.lock().start(after_a_second(Ok(1)));
        assert_eq!(pending.wait().await, Ok(1));
    }
}
