//! Passes a JWT to its issuer's checks, and caches the tokens that pass them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::id_token::ExpectedIdToken;
use super::issuer::{JwtIssuer, VerifiedJwt};
use super::key_set::KeySet;
use super::refresher::KeyRefresher;
use super::token::UnverifiedJwt;
use crate::auth::claims::{Grant, PresentedToken};
use crate::auth::rejection::Rejection;
use crate::auth::wait_limit::WaitLimit;
use crate::cache::{BoundedMap, bounded_map, evict_stale};
use crate::caller::Caller;
use crate::config::Config;
use crate::credentials::Secrets;
use crate::crypto::digest::Digest;
use crate::crypto::random;
use crate::json::Object;
use crate::text::quoted;
use crate::yaml::Problems;

const MAX_CACHED_TOKENS: usize = 16_384;
/// After this time a token may be evicted when another is cached. If it is still in use, it is verified again.
const EVICT_AFTER: Duration = Duration::from_secs(120);

pub(in crate::auth) struct JwtVerifier {
    issuers: Vec<JwtIssuer>,
    /// An issuer whose JWTs are left to introspection, unless it is also in `issuers`.
    introspected_issuer: Option<String>,
    /// Keyed by the token's digest, and shared with the verifiers of earlier and later configs.
    cache: Arc<BoundedMap<Digest, CachedJwt>>,
    /// Distinguishes this verifier's entries in `cache` from theirs.
    id: u128,
    /// Shared with the verifiers of earlier and later configs, so that only the keys in force are refreshed.
    refresher: KeyRefresher,
}

#[derive(Clone)]
struct CachedJwt {
    /// `grant` and `issuer_index` are valid only for the verifier with this id.
    verifier_id: u128,
    issuer_index: usize,
    grant: Grant,
    /// The keys that verified the signature. The entry is valid only while they are the issuer's keys.
    keys: Arc<KeySet>,
    cached_at: Instant,
}

impl JwtVerifier {
    pub(in crate::auth) fn new(config: &Config, secrets: &Arc<Secrets>, problems: &mut Problems) -> Self {
        let mut issuers = Vec::new();
        for (index, settings) in config.auth.jwt.iter().enumerate() {
            let at = config.at("/auth/jwt").key(index);
            issuers.extend(problems.ok_or_record(JwtIssuer::new(config, settings, &at, secrets)));
        }
        Self {
            issuers,
            introspected_issuer: config.auth.introspection.as_ref().map(|settings| settings.issuer.clone()),
            cache: Arc::new(bounded_map(MAX_CACHED_TOKENS)),
            id: u128::from_ne_bytes(random::bytes()),
            refresher: KeyRefresher::default(),
        }
    }

    pub(in crate::auth) fn inherit(&mut self, old: &Self) {
        self.cache = old.cache.clone();
        self.refresher = old.refresher.clone();
        for issuer in &mut self.issuers {
            if let Some(index) = old.issuer_index(&issuer.rules.issuer) {
                issuer.keys.inherit(&old.issuers[index].keys);
            }
        }
    }

    pub(in crate::auth) fn warm_up(&self) {
        self.refresher.refresh(self.issuers.iter().map(|issuer| issuer.keys.clone()).collect());
    }

    /// Returns `None` if the token is not a JWT, or is left to introspection. Does not check expiry.
    pub(in crate::auth) async fn verify(
        &self,
        token: &PresentedToken<'_>,
        waits: &WaitLimit,
    ) -> Result<Option<Grant>, Rejection> {
        let cached = self.cache.lock().get(&token.digest).cloned();
        let verified_with = match cached {
            Some(cached) if self.is_valid(&cached) => return Ok(Some(cached.grant)),
            outdated => outdated.map(|cached| cached.keys),
        };
        let Some(jwt) = UnverifiedJwt::parse(token.text) else { return Ok(None) };
        let issuer = jwt.claims.get("iss").and_then(Value::as_str).unwrap_or_default();
        let Some(issuer_index) = self.issuer_index(issuer) else {
            if self.introspected_issuer.as_deref() == Some(issuer) {
                return Ok(None);
            }
            return Err(Rejection::invalid(format!("the token's issuer {} is not configured", quoted(issuer))));
        };
        // Boxed, to keep this rare case out of the size of every request's future.
        let VerifiedJwt { grant, keys } =
            Box::pin(self.issuers[issuer_index].verify(jwt, token, verified_with, waits)).await?;

        let now = Instant::now();
        let entry = CachedJwt { verifier_id: self.id, issuer_index, grant: grant.clone(), keys, cached_at: now };
        let mut cache = self.cache.lock();
        evict_stale(&mut cache, |old| now.duration_since(old.cached_at) > EVICT_AFTER);
        cache.put(token.digest, entry);
        Ok(Some(grant))
    }

    /// Returns the token's claims. An ID token is never cached, so it cannot pass for an access token later.
    pub(in crate::auth) async fn verify_id_token(
        &self,
        text: &str,
        expected: &ExpectedIdToken<'_>,
        waits: &WaitLimit,
    ) -> Result<Object, Rejection> {
        let jwt = UnverifiedJwt::parse(text).ok_or_else(|| Rejection::invalid("the ID token is not a signed JWT"))?;
        self.issuer(expected.issuer)?.check_signature(&jwt, None, waits).await?;
        expected.check(&jwt)?;
        Ok(jwt.claims)
    }

    pub(in crate::auth) fn read_caller(&self, issuer: &str, claims: Object) -> Result<Caller, Rejection> {
        self.issuer(issuer)?.rules.read_caller(claims)
    }

    fn issuer(&self, issuer: &str) -> Result<&JwtIssuer, Rejection> {
        let index = self.issuer_index(issuer).ok_or_else(|| Rejection::invalid("the issuer is not configured"))?;
        Ok(&self.issuers[index])
    }

    fn is_valid(&self, cached: &CachedJwt) -> bool {
        cached.verifier_id == self.id
            && self.issuers[cached.issuer_index].keys.current().is_some_and(|keys| Arc::ptr_eq(&keys, &cached.keys))
    }

    fn issuer_index(&self, issuer: &str) -> Option<usize> {
        self.issuers.iter().position(|known| known.rules.issuer == issuer)
    }
}
