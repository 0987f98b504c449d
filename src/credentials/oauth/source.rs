//! Caches the access tokens of one OAuth secret, and renews them before they expire.

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use tokio::time::Instant;

use super::endpoint::{GrantType, IssuedToken, TokenEndpoint};
use crate::cache::{BoundedMap, SingleFlight, bounded_map};
use crate::caller::Caller;
use crate::config::secret::OAuth;
use crate::config::{Config, Template};
use crate::credentials::error::MissingSecret;
use crate::crypto::digest::Digest;
use crate::redact::Redactor;

/// How long a failure is reused before the provider is asked again.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const MAX_EXCHANGED_TOKENS: usize = 10_000;

pub(in crate::credentials) struct TokenSource {
    endpoint: Arc<TokenEndpoint>,
    cache: TokenCache,
    configured_at: Instant,
}

#[derive(Clone)]
enum TokenCache {
    /// The gateway's own token, which serves all callers.
    Own(TokenEntry),
    /// Keyed by the digest of the caller's token and not by the caller, because two tokens of one caller
    /// may have different scopes.
    Exchanged(Arc<BoundedMap<Digest, TokenEntry>>),
}

type TokenEntry = SingleFlight<AccessToken, MissingSecret>;

#[derive(Clone)]
struct AccessToken {
    value: Arc<SecretString>,
    renew_at: Instant,
    expires_at: Instant,
    /// Holds this token and the one before it, which an upstream may still echo.
    redactor: Redactor,
}

impl TokenSource {
    pub(in crate::credentials) fn new(
        config: &Config,
        settings: &OAuth,
        grant_type: GrantType,
    ) -> Result<Self, String> {
        let endpoint = Arc::new(TokenEndpoint::new(config, settings, grant_type)?);
        let cache = match grant_type {
            GrantType::ClientCredentials => TokenCache::Own(TokenEntry::default()),
            GrantType::TokenExchange => TokenCache::Exchanged(Arc::new(bounded_map(MAX_EXCHANGED_TOKENS))),
        };
        Ok(Self { endpoint, cache, configured_at: Instant::now() })
    }

    /// Shares the tokens of `old` if this source would ask for the same ones. Renewals use the new settings.
    pub(in crate::credentials) fn inherit(&mut self, old: &Self) {
        if self.endpoint.issues_same_tokens(&old.endpoint) {
            self.cache = old.cache.clone();
        }
    }

    pub(in crate::credentials) fn grant_type(&self) -> GrantType {
        self.endpoint.grant_type
    }

    pub(in crate::credentials) fn client_secret(&self) -> &Template {
        &self.endpoint.settings.client_secret
    }

    /// The cached token for `caller`, unless it is due for renewal.
    pub(in crate::credentials) fn fresh_token(&self, caller: &Caller) -> Option<Arc<SecretString>> {
        self.read_cached(Some(caller), |token| (Instant::now() < token.renew_at).then(|| token.value.clone()))?
    }

    /// Adds the current and the previous token for `caller` to `redactor`.
    pub(in crate::credentials) fn add_to(&self, redactor: &mut Redactor, caller: Option<&Caller>) {
        self.read_cached(caller, |token| redactor.extend(&token.redactor));
    }

    /// Obtains a token. The request that starts a renewal waits for it. Until the old token expires, other
    /// requests go on using it, and so does this one if the renewal fails.
    pub(in crate::credentials) async fn renew(
        &self,
        caller: &Caller,
        client_secret: Result<SecretString, MissingSecret>,
    ) -> Result<Arc<SecretString>, MissingSecret> {
        let (entry, subject_token) = match (&self.cache, &caller.token) {
            (TokenCache::Own(entry), _) => (entry.clone(), None),
            (TokenCache::Exchanged(entries), Some(token)) => {
                (entries.lock().get_or_insert(token.digest, TokenEntry::default).clone(), Some(token.text.clone()))
            }
            (TokenCache::Exchanged(_), None) => {
                let cause = "the caller has no identity provider's token to exchange";
                return Err(MissingSecret::ForCaller(cause.to_owned()));
            }
        };
        let pending = {
            let cached = entry.lock();
            let now = Instant::now();
            if let Some(token) = cached.value()
                && (now < token.renew_at || (now < token.expires_at && cached.running().is_some()))
            {
                return Ok(token.value.clone());
            }
            if let Some(error) = cached.recent_error(RETRY_AFTER, self.configured_at) {
                return unexpired(cached.value()).ok_or_else(|| error.clone());
            }
            let previous = cached.value().map(|token| token.value.clone());
            let endpoint = self.endpoint.clone();
            cached.start(async move {
                let issued = async { endpoint.request(client_secret?, subject_token).await }.await;
                if let Err(error) = &issued {
                    tracing::warn!(cause = error.to_string(), "cannot obtain a token for an upstream");
                }
                Ok(AccessToken::new(issued?, now, previous))
            })
        };
        match pending.wait().await {
            Ok(token) => Ok(token.value),
            Err(error) => unexpired(entry.lock().value()).ok_or(error),
        }
    }

    fn read_cached<R>(&self, caller: Option<&Caller>, read: impl FnOnce(&AccessToken) -> R) -> Option<R> {
        match &self.cache {
            TokenCache::Own(entry) => entry.lock().value().map(read),
            TokenCache::Exchanged(entries) => {
                let key = &caller?.token.as_ref()?.digest;
                let entry = entries.lock().get(key)?.clone();
                entry.lock().value().map(read)
            }
        }
    }
}

impl AccessToken {
    fn new(issued: IssuedToken, requested_at: Instant, previous: Option<Arc<SecretString>>) -> Self {
        let value = Arc::new(issued.value);
        Self {
            redactor: previous.into_iter().chain([value.clone()]).collect(),
            value,
            renew_at: requested_at + issued.lifetime * 3 / 4,
            expires_at: requested_at + issued.lifetime,
        }
    }
}

fn unexpired(token: Option<&AccessToken>) -> Option<Arc<SecretString>> {
    token.filter(|token| Instant::now() < token.expires_at).map(|token| token.value.clone())
}
