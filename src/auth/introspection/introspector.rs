//! Decides when a token is sent to the provider, and bounds the load that tokens put on it.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::time::Instant;

use super::endpoint::IntrospectionEndpoint;
use super::response::IntrospectionResponse;
use super::token_cache::{OpaqueTokenCache, OpaqueTokenEntry, TokenStatus};
use crate::auth::claims::{ClaimRules, Grant, PresentedToken};
use crate::auth::rejection::Rejection;
use crate::auth::wait_limit::WaitLimit;
use crate::config::Config;
use crate::config::auth::Introspection;
use crate::credentials::Secrets;
use crate::yaml::Problem;

/// How many tokens that are not known to be valid may be sent to the provider each second.
const NEW_TOKENS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).expect("not zero");
const DEFAULT_CACHE_TTL: Duration = Duration::from_secs(30);
/// How long a failure is reused before the provider is asked about the same token again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(in crate::auth) struct Introspector {
    endpoint: Arc<IntrospectionEndpoint>,
    rules: Arc<ClaimRules>,
    cache_ttl: Duration,
    /// Keeps the holder of one token from using up a wait limit that other callers need.
    max_waiters_per_token: usize,
    configured_at: Instant,
    tokens: Arc<Mutex<OpaqueTokenCache>>,
    new_token_rate: Arc<DefaultDirectRateLimiter>,
}

impl Introspector {
    pub(in crate::auth) fn new(
        config: &Config,
        settings: &Introspection,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, Problem> {
        Ok(Self {
            endpoint: Arc::new(IntrospectionEndpoint::new(config, settings, secrets)?),
            rules: Arc::new(ClaimRules::for_introspection(config, settings)),
            cache_ttl: settings.cache.map_or(DEFAULT_CACHE_TTL, |ttl| ttl.0),
            max_waiters_per_token: config.limits.calls_per_caller(),
            configured_at: Instant::now(),
            tokens: Arc::new(Mutex::new(OpaqueTokenCache::new())),
            new_token_rate: Arc::new(RateLimiter::direct(Quota::per_second(NEW_TOKENS_PER_SECOND))),
        })
    }

    /// Responses are kept if the provider would give the same ones. If the issuer is the same but is asked at
    /// another URL or as another client, its tokens stay known, so that their next check is not rate limited.
    pub(in crate::auth) fn inherit(&mut self, old: &Self) {
        self.new_token_rate = old.new_token_rate.clone();
        if self.endpoint.gives_same_responses(&old.endpoint) {
            self.tokens = old.tokens.clone();
        } else if self.rules.issuer == old.rules.issuer {
            self.tokens = Arc::new(Mutex::new(old.tokens.lock().without_responses()));
        }
    }

    pub(in crate::auth) async fn check(
        &self,
        token: &PresentedToken<'_>,
        new_token_waits: &WaitLimit,
        known_token_waits: &WaitLimit,
    ) -> Result<Grant, Rejection> {
        let (entry, status) = self.tokens.lock().get_or_insert(token.digest);
        let waits = match status {
            TokenStatus::Known => known_token_waits,
            TokenStatus::New => new_token_waits,
        };
        let result = self.response(token, &entry, status, waits).await?.check(&self.rules, token);
        let new_status = if result.is_ok() { TokenStatus::Known } else { TokenStatus::New };
        if new_status != status {
            self.tokens.lock().set_status(token.digest, entry, new_status);
        }
        result
    }

    /// A response older than the TTL is never used, even during an outage: the token may have been revoked.
    async fn response(
        &self,
        token: &PresentedToken<'_>,
        entry: &OpaqueTokenEntry,
        status: TokenStatus,
        waits: &WaitLimit,
    ) -> Result<Arc<IntrospectionResponse>, Rejection> {
        let _token_permit;
        let _shared_permit;
        let pending = {
            let cached = entry.response.lock();
            if let Some(response) = cached.value().filter(|response| response.received_at.elapsed() < self.cache_ttl) {
                return Ok(response.clone());
            }
            if let Some(cause) = cached.recent_error(RETRY_AFTER, self.configured_at) {
                return Err(Rejection::Unverifiable(cause.clone()));
            }
            _token_permit = entry.waiters.try_add(self.max_waiters_per_token)?;
            _shared_permit = waits.try_acquire()?;
            if let Some(running) = cached.running() {
                running
            } else if status == TokenStatus::New && self.new_token_rate.check().is_err() {
                return Err(Rejection::Unverifiable("too many new tokens are waiting for introspection".to_owned()));
            } else {
                let endpoint = self.endpoint.clone();
                let token = SecretString::from(token.text);
                cached.start(async move { endpoint.introspect(&token).await.map(Arc::new) })
            }
        };
        pending.wait().await.map_err(Rejection::Unverifiable)
    }
}
