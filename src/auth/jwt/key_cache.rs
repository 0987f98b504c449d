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
use crate::yaml::{HumanDuration, Location, Problem};

const FILE_TIMING: RefreshTiming =
    RefreshTiming { min_interval: Duration::from_secs(1), max_age: Duration::from_secs(1) };
const REMOTE_TIMING: RefreshTiming =
    RefreshTiming { min_interval: Duration::from_secs(10), max_age: Duration::from_secs(300) };
const NO_USABLE_KEY: &str = "it holds no public RSA, P-256, P-384 or Ed25519 signature key";

/// Clones share the keys.
#[derive(Clone)]
pub(super) struct KeyCache {
    issuer: Arc<str>,
    source: Arc<KeySource>,
    timing: RefreshTiming,
    configured_at: Instant,
    /// The `Arc` stays the same for as long as the keys do. The cache of verified tokens relies on that.
    keys: SingleFlight<Arc<KeySet>, String>,
}

#[derive(Clone, Copy)]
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
    /// Why the last fetch failed, if it did and no other is running.
    error: Option<String>,
}

impl RefreshTiming {
    fn with_setting(self, jwks_refresh: Option<HumanDuration>) -> Self {
        let max_age = jwks_refresh.map_or(self.max_age, |age| age.0);
        Self { min_interval: self.min_interval.min(max_age), max_age }
    }
}

impl KeyCache {
    pub(super) fn new(config: &Config, settings: &Jwt, at: &Location, secrets: &Arc<Secrets>) -> Result<Self, Problem> {
        let issuer = settings.issuer.as_str().into();
        let configured_at = Instant::now();
        let Some(path) = &settings.jwks_file else {
            let remote =
                RemoteKeySource::new(config, settings, secrets).map_err(|cause| at.key("ca_file").error(cause))?;
            let source = Arc::new(KeySource::Remote(Box::new(remote)));
            let timing = REMOTE_TIMING.with_setting(settings.jwks_refresh);
            return Ok(Self { issuer, source, timing, configured_at, keys: SingleFlight::default() });
        };
        let path = config.path(path);
        let keys = read_key_file(&path)
            .and_then(|keys| if keys.has_only_unusable_keys() { Err(NO_USABLE_KEY.to_owned()) } else { Ok(keys) })
            .map_err(|cause| at.key("jwks_file").error(format!("cannot use {}: {cause}", path.display())))?;
        warn_if_empty(&settings.issuer, &keys);
        let source = Arc::new(KeySource::File(path));
        let timing = FILE_TIMING.with_setting(settings.jwks_refresh);
        Ok(Self { issuer, source, timing, configured_at, keys: SingleFlight::new(Some(Arc::new(keys))) })
    }

    pub(super) fn inherit(&mut self, old: &Self) {
        let old_keys = old.keys.lock().value().cloned();
        match (&*self.source, &*old.source) {
            (KeySource::Remote(remote), KeySource::Remote(old_remote)) if remote.has_same_location(old_remote) => {
                if remote.connects_the_same_way(old_remote) {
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

    /// The keys after a new fetch, or after the last one if that was too recent. The inner error says why it failed.
    /// The fetch starts even if this request may not wait for it, so a flood cannot hold back a new key.
    pub(super) async fn refreshed(&self, waits: &WaitLimit) -> Result<Result<Arc<KeySet>, String>, Rejection> {
        match self.lookup(self.timing.min_interval) {
            KeyLookup { refresh: Some(refresh), .. } => {
                let _permit = waits.try_acquire()?;
                Ok(refresh.wait().await)
            }
            KeyLookup { keys: Some(keys), error: None, .. } => Ok(Ok(keys)),
            KeyLookup { error, .. } => Ok(Err(error.unwrap_or_default())),
        }
    }

    /// Starts a fetch if the keys are older than `max_age`, or if a failed fetch is due for a retry.
    fn lookup(&self, max_age: Duration) -> KeyLookup {
        let cached = self.keys.lock();
        let keys = cached.value().cloned();
        if let Some(running) = cached.running() {
            return KeyLookup { keys, refresh: Some(running), error: None };
        }
        let is_due = match cached.last_fetch() {
            Some(last) if last.error.is_none() => last.ended.elapsed() >= max_age,
            _ => cached.recent_error(self.timing.min_interval, self.configured_at).is_none(),
        };
        let error = cached.last_fetch().and_then(|last| last.error.clone());
        if !is_due {
            return KeyLookup { keys, refresh: None, error };
        }
        let refresh = cached.start(self.clone().fetch(keys.clone(), error));
        KeyLookup { keys, refresh: Some(refresh), error: None }
    }

    async fn fetch(self, old: Option<Arc<KeySet>>, last_error: Option<String>) -> Result<Arc<KeySet>, String> {
        let issuer = &*self.issuer;
        let keys = self.source.load().await.inspect_err(|cause| {
            // A file is read every second, which is too often to repeat a warning.
            if matches!(*self.source, KeySource::Remote(_)) || last_error.as_ref() != Some(cause) {
                tracing::warn!(issuer, cause, kept_old_keys = old.is_some(), "cannot get an issuer's keys");
            }
        })?;
        match old {
            Some(old) if old.is_same_as(&keys) => return Ok(old),
            Some(_) => tracing::info!(issuer, keys = keys.usable_keys(), "an issuer's keys have changed"),
            None => {}
        }
        warn_if_empty(issuer, &keys);
        Ok(Arc::new(keys))
    }
}

fn warn_if_empty(issuer: &str, keys: &KeySet) {
    if keys.usable_keys() == 0 {
        tracing::warn!(issuer, cause = NO_USABLE_KEY, "an issuer's key set is empty, so all its tokens are refused");
    }
}
