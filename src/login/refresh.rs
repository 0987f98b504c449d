//! Renews a grant's tokens, and sends each refresh token at most once.
//!
//! Some providers revoke a whole grant when a refresh token comes twice. So a gateway first takes the token out of the
//! store, with a change that no failover undoes, and only then sends it. If that gateway dies, the token is gone with it.
//! The token is put back only if it was never sent, or if the provider's answer leaves it in use.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::error::LoginError;
use super::grant::{Grant, RefreshClaim};
use super::provider::{self, Provider};
use super::stored_client;
use super::tokens::{TokenError, Tokens};
use super::vault::{Edit, SealedDocument};
use crate::clock::{Backoff, millis, now_ms};
use crate::credentials::Secrets;
use crate::crypto::random;

/// The provider's timeout, and some time to store its answer.
pub(super) const CLAIM_LIFETIME: Duration = provider::TIMEOUT.saturating_add(Duration::from_secs(3));
/// After a refresh that a server's 401 has caused, its next 401 causes none for this long.
const PAUSE_AFTER_REJECTION: Duration = Duration::from_secs(2);
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_secs(1);
/// How long the new tokens wait in memory for a store that is down.
const STORE_FOR: Duration = Duration::from_secs(600);

pub(super) struct Refresh {
    pub upstream: String,
    pub provider: Arc<Provider>,
    pub secrets: Arc<Secrets>,
    pub grant_document: SealedDocument,
    pub client_document: SealedDocument,
    /// The access token that is to be replaced.
    pub replaces: String,
    /// Whether the server has rejected that token.
    pub is_rejected: bool,
}

impl Refresh {
    /// Does nothing if another request, at any replica, was quicker. It must run to its end, and so needs a task.
    pub(super) async fn run(self) -> Result<(), LoginError> {
        let id = random::hex::<16>();
        let mut taken = None;
        let claimed = self.grant_document.update(|stored| self.claim(stored, &id, &mut taken)).await;
        let Some((grant, token)) = taken else { return claimed };
        let outcome = match &claimed {
            Ok(()) => {
                let fields = [("grant_type", "refresh_token"), ("refresh_token", &token)];
                self.provider.request_tokens(&grant.issuer, &self.secrets, &fields).await
            }
            // The claim may have been stored all the same.
            Err(error) => Err(TokenError::NotSent(error.to_string())),
        };
        self.report(&outcome);

        let is_stored = self.settle(&id, &token, &outcome).await?;
        match &outcome {
            // The person has disconnected meanwhile, or has connected again.
            Ok(tokens) if !is_stored && self.grant_document.read::<Grant>().await?.is_none() => {
                self.provider.revoke(&grant.issuer, &self.secrets, tokens).await;
            }
            Err(TokenError::UnknownClient(_)) => {
                stored_client::forget_registration(&self.client_document, Some(&grant.issuer.client.id)).await?;
            }
            _ => {}
        }
        claimed
    }

    fn claim(&self, stored: &mut Option<Grant>, id: &str, taken: &mut Option<(Grant, String)>) -> Edit<()> {
        *taken = None;
        let now = now_ms();
        if let Some(grant) =
            stored.as_mut().filter(|it| it.tokens.access == self.replaces && it.no_refresh_before <= now)
            && let Some(token) = grant.tokens.refresh.take()
        {
            grant.refresh = Some(RefreshClaim { id: id.to_owned(), until: now + millis(CLAIM_LIFETIME) });
            *taken = Some((grant.clone(), token));
            return Edit::Store(());
        }
        Edit::Keep(())
    }

    /// Stores the outcome, unless the grant no longer has the claim `id`. It keeps trying while the store is down.
    async fn settle(&self, id: &str, token: &str, outcome: &Result<Tokens, TokenError>) -> Result<bool, LoginError> {
        let apply = |stored: &mut Option<Grant>| match stored
            .as_mut()
            .filter(|grant| grant.refresh.as_ref().is_some_and(|claim| claim.id == id))
        {
            Some(grant) => {
                self.apply(grant, token, outcome);
                Edit::Store(true)
            }
            None => Edit::Keep(false),
        };
        let give_up_at = Instant::now() + STORE_FOR;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            match self.grant_document.update(apply).await {
                Err(_) if Instant::now() < give_up_at => tokio::time::sleep(backoff.next_delay()).await,
                result => return result,
            }
        }
    }

    fn apply(&self, grant: &mut Grant, token: &str, outcome: &Result<Tokens, TokenError>) {
        let now = now_ms();
        grant.refresh = None;
        grant.outage = None;
        match outcome {
            Ok(tokens) => {
                let old = std::mem::replace(&mut grant.tokens, tokens.clone());
                // A provider that does not rotate its refresh tokens sends none (RFC 6749, section 6).
                grant.tokens.refresh.get_or_insert_with(|| token.to_owned());
                if grant.tokens.scopes.is_empty() {
                    grant.tokens.scopes = old.scopes;
                }
                grant.previous_tokens = vec![old.access, token.to_owned()];
                grant.no_refresh_before = if self.is_rejected { now + millis(PAUSE_AFTER_REJECTION) } else { 0 };
            }
            Err(TokenError::NotSent(cause)) => {
                grant.tokens.refresh = Some(token.to_owned());
                grant.no_refresh_before = now + millis(PAUSE_AFTER_OUTAGE);
                grant.outage = Some(cause.clone());
            }
            Err(TokenError::UnknownClient(_) | TokenError::Failed(_)) => grant.tokens.expires_at = Some(0),
        }
    }

    fn report(&self, outcome: &Result<Tokens, TokenError>) {
        let upstream = self.upstream.as_str();
        match outcome {
            Ok(_) => self.grant_document.vault.count(upstream, "refreshed"),
            Err(TokenError::NotSent(cause)) => tracing::warn!(upstream, cause, "a login cannot be refreshed just now"),
            Err(TokenError::UnknownClient(cause) | TokenError::Failed(cause)) => {
                tracing::warn!(upstream, cause, "a refresh has failed, so the account must be connected again");
                self.grant_document.vault.count(upstream, "ended");
            }
        }
    }
}
