//! Opaque tokens, checked with their issuer (RFC 7662).

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Rejection;
use super::claims::{ClaimRules, Grant};
use crate::cache::{BoundedMap, bounded_map};
use crate::config::Config;
use crate::config::auth::Introspection;
use crate::config::secret::ClientAuth;
use crate::credentials::Secrets;
use crate::credentials::provider::{OAuthClient, ProviderClient};
use crate::crypto::digest::Digest;
use crate::json;
use crate::yaml::{HumanDuration, Problem};

/// How many tokens that were never seen to be good may be put to the provider each second.
const STRANGERS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).expect("not zero");
const FAILURE_KEPT: Duration = Duration::from_secs(1);

pub(super) struct Introspector(Arc<Inner>);

struct Inner {
    settings: Introspection,
    rules: ClaimRules,
    provider: ProviderClient,
    secrets: Arc<Secrets>,
    /// Tokens that have been good are kept apart, where a flood of bad ones cannot push them out
    /// and does not hold up their next check.
    known: BoundedMap<Digest, Arc<Slot>>,
    strangers: BoundedMap<Digest, Arc<Slot>>,
    stranger_limit: DefaultDirectRateLimiter,
}

type Verdict = (Instant, Result<Grant, Rejection>);

/// The latest question about one token. All who present it meanwhile share the answer.
type Slot = Mutex<Arc<OnceCell<Verdict>>>;

impl Introspector {
    pub(super) fn new(config: &Config, settings: &Introspection, secrets: &Arc<Secrets>) -> Result<Self, Problem> {
        let provider = ProviderClient::new(config, settings.ca_file.as_deref());
        let Introspection { issuer, name, audiences, client_ids, roles_claim, .. } = settings;
        Ok(Self(Arc::new(Inner {
            settings: settings.clone(),
            rules: ClaimRules::new(config, (issuer, name), (audiences, client_ids), roles_claim),
            provider: provider.map_err(|cause| config.at("/auth/introspection/ca_file").error(cause))?,
            secrets: secrets.clone(),
            known: bounded_map(16_384),
            strangers: bounded_map(4096),
            stranger_limit: RateLimiter::direct(Quota::per_second(STRANGERS_PER_SECOND)),
        })))
    }

    pub(super) async fn check(&self, token: &str, hash: Digest) -> Result<Grant, Rejection> {
        let inner = &self.0;
        let known = inner.known.lock().get(&hash).cloned();
        let is_known = known.is_some();
        let slot = known.unwrap_or_else(|| inner.strangers.lock().get_or_insert(hash, Arc::default).clone());
        let question = {
            let mut question = slot.lock();
            if question.get().is_some_and(|(until, _)| Instant::now() >= *until) {
                *question = Arc::default();
            }
            question.clone()
        };
        let (_, verdict) = question.get_or_init(|| inner.verdict(token, is_known)).await;
        match verdict {
            Ok(_) if !is_known => drop(inner.known.lock().put(hash, slot)),
            Err(Rejection::Invalid(_)) if is_known => drop(inner.known.lock().pop(&hash)),
            _ => {}
        }
        verdict.clone()
    }
}

impl Inner {
    async fn verdict(&self, token: &str, is_known: bool) -> Verdict {
        let verdict = match is_known || self.stranger_limit.check().is_ok() {
            true => self.ask(token).await,
            false => Err(Rejection::Unverifiable("too many new tokens are waiting for introspection".to_owned())),
        };
        let kept = match verdict {
            Err(Rejection::Unverifiable(_)) => FAILURE_KEPT,
            _ => self.settings.cache.unwrap_or(HumanDuration::secs(30)).0,
        };
        (Instant::now() + kept, verdict)
    }

    async fn ask(&self, token: &str) -> Result<Grant, Rejection> {
        let Introspection { url, client_id, client_secret, issuer, .. } = &self.settings;
        let secret =
            self.secrets.render_own(client_secret).map_err(|missing| Rejection::Unverifiable(missing.to_string()))?;
        let client = OAuthClient { id: client_id, secret, auth: ClientAuth::Basic };
        let fields = [("token", token), ("token_type_hint", "access_token")];
        let (status, mut answer) = self.provider.post(url, client, &fields).await.map_err(Rejection::Unverifiable)?;
        match answer["active"].as_bool().filter(|_| status.is_success()) {
            None => return Err(Rejection::Unverifiable(format!("{url} answered {status} without a verdict"))),
            Some(false) => return Err(Rejection::invalid("the issuer says that the token is not active")),
            Some(true) => {}
        }
        if answer.get("iss").is_some_and(|named| named != issuer) {
            return Err(Rejection::invalid("the token is from another issuer"));
        }
        if answer["token_type"].as_str().is_some_and(|kind| kind.to_lowercase().contains("refresh")) {
            return Err(Rejection::invalid("the token is a refresh token"));
        }
        // A token that a client holds for itself has no user.
        if answer["sub"].is_null() {
            answer["sub"] = answer["client_id"].clone();
        }
        self.rules.grant(json::into_object(answer), token)
    }
}
