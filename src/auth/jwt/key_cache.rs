//! Keeps an issuer's keys current, and limits how often invalid tokens can cause a fetch.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::key_set::KeySet;
use super::key_source::{KeySource, RemoteKeySource, read_key_file};
use crate::auth::rejection::Rejection;
use crate::auth::wait_limit::WaitLimit;
use crate::cache::{PendingFetch, SingleFlight};
use crate::config::Config;
use crate::config::auth::Jwt;
use crate::credentials::Secrets;
use crate::yaml::{Location, Problem};

const FILE_TIMING: RefreshTiming =
    RefreshTiming { min_interval: Duration::from_secs(1), max_age: Duration::from_secs(1) };
const REMOTE_TIMING: RefreshTiming =
    RefreshTiming { min_interval: Duration::from_secs(10), max_age: Duration::from_secs(300) };

pub(super) struct KeyCache {
    source: Arc<KeySource>,
    timing: RefreshTiming,
    configured_at: Instant,
    /// The `Arc` stays the same for as long as the keys do. The cache of verified tokens relies on that.
    keys: SingleFlight<Arc<KeySet>, String>,
}

struct RefreshTiming {
    /// The least time between two fetches, whether after a failure or for an unknown `kid`.
    min_interval: Duration,
    /// The age at which keys are fetched again in the background.
    max_age: Duration,
}

struct KeyLookup {
    /// The last good keys, which stay in use during an outage.
    keys: Option<Arc<KeySet>>,
    refresh: Option<PendingFetch<Arc<KeySet>, String>>,
}

impl KeyCache {
    pub(super) fn new(config: &Config, settings: &Jwt, at: &Location, secrets: &Arc<Secrets>) -> Result<Self, Problem> {
        let configured_at = Instant::now();
        let Some(path) = &settings.jwks_file else {
            let remote =
                RemoteKeySource::new(config, settings, secrets).map_err(|cause| at.key("ca_file").error(cause))?;
            let source = Arc::new(KeySource::Remote(Box::new(remote)));
            return Ok(Self { source, timing: REMOTE_TIMING, configured_at, keys: SingleFlight::default() });
        };
        let path = config.path(path);
        let keys = read_key_file(&path)
            .map_err(|cause| at.key("jwks_file").error(format!("cannot use {}: {cause}", path.display())))?;
        let source = Arc::new(KeySource::File(path));
        Ok(Self { source, timing: FILE_TIMING, configured_at, keys: SingleFlight::new(Some(Arc::new(keys))) })
    }

    pub(super) fn inherit(&mut self, old: &Self) {
        let old_keys = old.keys.lock().value().cloned();
        match (&*self.source, &*old.source) {
            (KeySource::Remote(remote), KeySource::Remote(old_remote)) if remote.has_same_location(old_remote) => {
                if remote.has_same_ca_and_token(old_remote) {
                    self.keys = old.keys.clone();
                } else {
                    // Without a record of the last fetch, the new settings are tried at once.
                    self.keys = SingleFlight::new(old_keys);
                }
            }
            (KeySource::File(_), _) => {
                let keys = self.keys.lock().value().cloned();
                if keys.zip(old_keys.as_ref()).is_some_and(|(keys, old_keys)| keys.is_same_as(old_keys)) {
                    self.keys = SingleFlight::new(old_keys);
                }
            }
            (KeySource::Remote(_), _) => {}
        }
    }

    /// The cached keys. Old keys are refreshed in the background, so that a withdrawn key stops working.
    pub(super) fn current(&self) -> Option<Arc<KeySet>> {
        self.lookup(self.timing.max_age).keys
    }

    /// The keys after a new fetch, or the cached ones if the last fetch was too recent or the new one fails.
    /// The fetch starts even if this request may not wait for it, so a flood cannot hold back a new key.
    pub(super) async fn refreshed(&self, waits: &WaitLimit) -> Result<Option<Arc<KeySet>>, Rejection> {
        let KeyLookup { keys, refresh } = self.lookup(self.timing.min_interval);
        let Some(refresh) = refresh else { return Ok(keys) };
        let _permit = waits.try_acquire()?;
        Ok(refresh.wait().await.ok().or(keys))
    }

    /// Starts a fetch if the keys are older than `max_age`, or if a failed fetch is due for a retry.
    fn lookup(&self, max_age: Duration) -> KeyLookup {
        let cached = self.keys.lock();
        let keys = cached.value().cloned();
        let is_due = match cached.last_fetch() {
            Some(last) if last.error.is_none() => last.ended.elapsed() >= max_age,
            _ => cached.recent_error(self.timing.min_interval, self.configured_at).is_none(),
        };
        let mut refresh = cached.running();
        if is_due && refresh.is_none() {
            refresh = Some(cached.start(fetch_keys(self.source.clone(), keys.clone())));
        }
        KeyLookup { keys, refresh }
    }
}

async fn fetch_keys(source: Arc<KeySource>, old: Option<Arc<KeySet>>) -> Result<Arc<KeySet>, String> {
    match source.load().await {
        Ok(keys) => Ok(old.filter(|old| old.is_same_as(&keys)).unwrap_or_else(|| Arc::new(keys))),
        Err(cause) => {
            tracing::warn!(cause, kept_old_keys = old.is_some(), "cannot get an issuer's keys");
            Err(cause)
        }
    }
}
