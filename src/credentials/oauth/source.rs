//! Access tokens that the gateway obtains for upstreams: its own, or one for each caller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::credentials::provider::{OAuthClient, ProviderClient};
use crate::credentials::{MissingSecret, Secrets};
use crate::cache::{BoundedMap, bounded_map};
use crate::caller::Caller;
use crate::config::Config;
use crate::config::secret::OAuth;
use crate::crypto::digest::{
    Digest, {self},
};

/// Assumed where the provider does not say how long a token lasts.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

pub(in crate::credentials) struct TokenSource {
    settings: OAuth,
    provider: ProviderClient,
    pub is_exchange: bool,
    /// An exchanged token stands for the very token that was exchanged, whose scopes may be narrower
    /// than those of the same caller's next one.
    slots: BoundedMap<Digest, Arc<Slot>>,
}

#[derive(Default)]
struct Slot {
    fetching: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Token>,
    previous: Option<Arc<SecretString>>,
    failure: Option<(Instant, MissingSecret)>,
}

#[derive(Clone)]
struct Token {
    value: Arc<SecretString>,
    renew_at: Instant,
    expires_at: Instant,
}

impl TokenSource {
    pub(in crate::credentials) fn new(config: &Config, settings: &OAuth, is_exchange: bool) -> Result<Self, String> {
        let provider = ProviderClient::new(config, settings.ca_file.as_deref())?;
        Ok(Self { settings: settings.clone(), provider, is_exchange, slots: bounded_map(10_000) })
    }

    /// One request renews a token that is due, while the others go on with the old one.
    pub(in crate::credentials) async fn token(&self, secrets: &Secrets, caller: &Caller) -> Result<Arc<SecretString>, MissingSecret> {
        let no_token =
            || MissingSecret::ForCaller("the caller has no identity provider's token to exchange".to_owned());
        let key = self.key(Some(caller)).ok_or_else(no_token)?;
        let slot = self.slots.lock().get_or_insert(key, Arc::default).clone();
        let _fetching = match (slot.usable(), slot.fetching.try_lock()) {
            (Some(token), Err(_)) => return Ok(token.value),
            (_, Ok(guard)) => guard,
            (None, Err(_)) => slot.fetching.lock().await,
        };
        let recent_failure = slot.state.lock().failure.clone().filter(|(at, _)| at.elapsed() < RETRY_AFTER);
        let failure = match (slot.usable(), recent_failure) {
            (Some(token), _) if Instant::now() < token.renew_at => return Ok(token.value),
            (_, Some((_, failure))) => failure,
            (_, None) => match self.fetch(secrets, caller).await {
                Ok(token) => {
                    let mut state = slot.state.lock();
                    state.previous = state.current.replace(token.clone()).map(|old| old.value);
                    return Ok(token.value);
                }
                Err(failure) => {
                    tracing::warn!(cause = failure.to_string(), "cannot obtain a token for an upstream");
                    slot.state.lock().failure.insert((Instant::now(), failure)).1.clone()
                }
            },
        };
        slot.usable().map(|token| token.value).ok_or(failure)
    }

    pub(in crate::credentials) fn known(&self, caller: Option<&Caller>) -> Vec<Arc<SecretString>> {
        let Some(slot) = self.key(caller).and_then(|key| self.slots.lock().peek(&key).cloned()) else {
            return Vec::new();
        };
        let state = slot.state.lock();
        state.current.iter().map(|token| &token.value).chain(&state.previous).cloned().collect()
    }

    fn key(&self, caller: Option<&Caller>) -> Option<Digest> {
        match self.is_exchange {
            true => Some(digest::sha256(caller?.token.as_ref()?.expose_secret().as_bytes())),
            false => Some(Digest::default()),
        }
    }

    async fn fetch(&self, secrets: &Secrets, caller: &Caller) -> Result<Token, MissingSecret> {
        let settings = &self.settings;
        let subject_token = caller.token.as_ref().filter(|_| self.is_exchange).map(ExposeSecret::expose_secret);
        let mut fields = match subject_token {
            None => vec![("grant_type", "client_credentials")],
            Some(token) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", token),
                ("subject_token_type", ACCESS_TOKEN),
                ("requested_token_type", ACCESS_TOKEN),
            ],
        };
        let scope = Some(settings.scopes.join(" ")).filter(|scope| !scope.is_empty());
        let optional = [("scope", &scope), ("audience", &settings.audience), ("resource", &settings.resource)];
        fields.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))));

        let client = OAuthClient {
            id: &settings.client_id,
            secret: secrets.render_own(&settings.client_secret)?,
            auth: settings.client_auth,
        };
        let asked_at = Instant::now();
        let (status, answer) =
            self.provider.post(&settings.token_url, client, &fields).await.map_err(MissingSecret::Unavailable)?;
        match answer["access_token"].as_str().filter(|token| status.is_success() && !token.is_empty()) {
            Some(token) if Some(token) == subject_token => {
                Err(MissingSecret::Unavailable("the provider answered with the caller's own token".to_owned()))
            }
            Some(token) => {
                let lifetime = lifetime(&answer["expires_in"]);
                Ok(Token {
                    value: Arc::new(token.into()),
                    renew_at: asked_at + lifetime * 3 / 4,
                    expires_at: asked_at + lifetime,
                })
            }
            None => Err(self.refusal(status, &answer)),
        }
    }

    /// Names only a registered error code: the rest of the answer may quote what was sent.
    fn refusal(&self, status: StatusCode, answer: &Value) -> MissingSecret {
        const ABOUT_CALLER: [&str; 5] =
            ["invalid_grant", "invalid_request", "invalid_scope", "invalid_target", "access_denied"];
        const ABOUT_GATEWAY: [&str; 3] = ["invalid_client", "unauthorized_client", "unsupported_grant_type"];
        let code = ABOUT_CALLER.into_iter().chain(ABOUT_GATEWAY).find(|code| answer["error"] == *code);
        let cause = format!("{} answered {status} ({})", self.settings.token_url, code.unwrap_or("no token"));
        match self.is_exchange && code.is_some_and(|code| ABOUT_CALLER.contains(&code)) {
            true => MissingSecret::ForCaller(cause),
            false => MissingSecret::Unavailable(cause),
        }
    }
}

impl Slot {
    fn usable(&self) -> Option<Token> {
        self.state.lock().current.clone().filter(|token| Instant::now() < token.expires_at)
    }
}

/// Entra's older endpoint writes the number as a string.
fn lifetime(expires_in: &Value) -> Duration {
    let seconds = expires_in.as_u64().or_else(|| expires_in.as_str()?.parse().ok());
    seconds.map_or(DEFAULT_LIFETIME, |seconds| Duration::from_secs(seconds.min(24 * 3600)))
}
