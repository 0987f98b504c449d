//! Caches the access tokens of one OAuth secret, and renews them before they expire or once a server rejects them.

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use tokio::time::Instant;

use super::endpoint::{GrantType, IssuedToken, TokenEndpoint};
use super::sent::TokenStanding;
use crate::cache::{BoundedMap, SingleFlight, bounded_map};
use crate::caller::Caller;
use crate::config::secret::OAuth;
use crate::config::{Config, Template};
use crate::credentials::error::MissingSecret;
use crate::crypto::digest::Digest;
use crate::redact::Redactor;

/// How long a failure is reused before the provider is asked again.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// How long a token that replaces a rejected one is kept, whatever servers say of it.
const KEEP_REPLACEMENT: Duration = Duration::from_secs(2);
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
pub(in crate::credentials) struct AccessToken {
    pub value: Arc<SecretString>,
    pub standing: Arc<TokenStanding>,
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
    pub(in crate::credentials) fn fresh_token(&self, caller: &Caller) -> Option<AccessToken> {
        let is_fresh = |token: &AccessToken| Instant::now() < token.renew_at && !token.standing.is_rejected();
        self.read_cached(Some(caller), |token| is_fresh(token).then(|| token.clone()))?
    }

    /// Adds the current and the previous token for `caller` to `redactor`.
    pub(in crate::credentials) fn add_to(&self, redactor: &mut Redactor, caller: Option<&Caller>) {
        self.read_cached(caller, |token| redactor.extend(&token.redactor));
    }

    /// Obtains a token. The request that starts a renewal waits for it. Until the old token expires, other
    /// requests go on using it, and so does this one if the renewal fails. A rejected token is used only in that last
    /// case: one tool's 401 during an outage of the provider must not stop all other calls.
    pub(in crate::credentials) async fn renew(
        &self,
        caller: &Caller,
        client_secret: Result<SecretString, MissingSecret>,
    ) -> Result<AccessToken, MissingSecret> {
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
                && !token.standing.is_rejected()
                && (now < token.renew_at || (now < token.expires_at && cached.running().is_some()))
            {
                return Ok(token.clone());
            }
            if let Some(error) = cached.recent_error(RETRY_AFTER, self.configured_at) {
                return unexpired(cached.value()).ok_or_else(|| error.clone());
            }
            let previous = cached.value().cloned();
            let endpoint = self.endpoint.clone();
            cached.start(async move {
                let issued = async { endpoint.request(client_secret?, subject_token).await }.await;
                if let Err(error) = &issued {
                    tracing::warn!(cause = error.to_string(), "cannot obtain a token for an upstream");
                }
                Ok(AccessToken::new(issued?, now, previous))
            })
        };
        pending.wait().await.or_else(|error| unexpired(entry.lock().value()).ok_or(error))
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
    fn new(issued: IssuedToken, requested_at: Instant, previous: Option<Self>) -> Self {
        let value = Arc::new(issued.value);
        let is_replacement = previous.as_ref().is_some_and(|previous| previous.standing.is_rejected());
        let protected_until = if is_replacement { Instant::now() + KEEP_REPLACEMENT } else { requested_at };
        Self {
            redactor: previous.map(|previous| previous.value).into_iter().chain([value.clone()]).collect(),
            value,
            standing: Arc::new(TokenStanding::new(protected_until)),
            renew_at: requested_at + issued.lifetime * 3 / 4,
            expires_at: requested_at + issued.lifetime,
        }
    }
}

fn unexpired(token: Option<&AccessToken>) -> Option<AccessToken> {
    token.filter(|token| Instant::now() < token.expires_at).cloned()
}
