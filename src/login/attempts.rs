//! Takes a person who is signed in to the console through a login. It may begin at one replica and end at another.
//!
//! An attempt is kept under the person's own identity and names their browser's session. So a callback that reaches
//! anyone else finds nothing, and an account is only ever connected to the person whose browser logged in to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::authorization::{Authorization, Callback};
use super::connections::Connections;
use super::discovery::Discovered;
use super::error::LoginError;
use super::grant::Grant;
use super::scopes;
use super::stored_client::{self, Addresses};
use super::tokens::TokenError;
use super::vault::{Edit, SealedDocument};
use crate::caller::Caller;
use crate::clock::{millis, now_ms};
use crate::credentials::Secrets;
use crate::crypto::random;

pub(crate) const TIME_TO_LOG_IN: Duration = Duration::from_secs(600);
/// A further attempt ends the person's oldest.
const MAX_OPEN_ATTEMPTS: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Attempt {
    session: String,
    /// In Unix milliseconds.
    expires_at: u64,
    authorization: Authorization,
}

impl Connections {
    /// What a login by this person would ask for, and of whom.
    pub(crate) async fn preview(&self, person: &Caller) -> Result<Discovered, LoginError> {
        let mut discovered = self.provider.discover().await?;
        if let Some(earlier) = self.grant_document(person)?.read::<Grant>().await?
            && earlier.issuer.id == discovered.issuer
        {
            // An operator who narrows `scopes` must not be undone by what was asked for before.
            let skipped = if self.provider.settings.scopes.is_some() { earlier.configured_scopes } else { 0 };
            scopes::add(&mut discovered.scopes, earlier.wanted_scopes.iter().skip(skipped).map(String::as_str));
        }
        Ok(discovered)
    }

    /// Gives the URL to send the person to. `session` names their browser's session.
    pub(crate) async fn begin(
        &self,
        person: &Caller,
        session: &str,
        addresses: &Addresses,
    ) -> Result<String, LoginError> {
        let discovered = self.preview(person).await?;
        let scopes = discovered.scopes.clone();
        let client =
            stored_client::client_for(&self.provider, &self.client_document()?, &discovered, addresses, &scopes)
                .await?;
        let (authorization, url) = Authorization::begin(&discovered, client, &addresses.redirect_uri, scopes);
        let attempt =
            Attempt { session: session.to_owned(), expires_at: now_ms() + millis(TIME_TO_LOG_IN), authorization };
        let add = |stored: &mut Option<Vec<Attempt>>| {
            let attempts = stored.get_or_insert_default();
            attempts.insert(0, attempt.clone());
            attempts.truncate(MAX_OPEN_ATTEMPTS);
            Edit::Store(url.clone())
        };
        self.attempts_document(person)?.update(add).await
    }

    /// Uses the attempt up, whatever comes of it, and stores the grant.
    pub(crate) async fn finish(
        &self,
        person: &Caller,
        session: &str,
        callback: &Callback,
        secrets: &Secrets,
    ) -> Result<(), LoginError> {
        let authorization = self.take_attempt(person, session, callback).await?;
        let tokens = authorization.redeem(&self.provider, secrets, authorization.code_in(callback)?).await;
        if let Err(TokenError::UnknownClient(_)) = &tokens {
            stored_client::forget_registration(&self.client_document()?, Some(&authorization.issuer.client.id)).await?;
        }
        let mut tokens = tokens?;
        if tokens.scopes.is_empty() {
            tokens.scopes = authorization.scopes.clone();
        }
        // A login that names no scope gets the provider's defaults, which one that names any must ask for too.
        let wanted_scopes = if authorization.scopes.is_empty() { tokens.scopes.clone() } else { authorization.scopes };
        let grant = Grant {
            id: random::hex::<16>(),
            connected_at: now_ms(),
            connected_by: person.subject.clone(),
            issuer: authorization.issuer,
            tokens,
            previous_tokens: Vec::new(),
            configured_scopes: self.provider.settings.scopes.as_ref().map_or(0, Vec::len),
            asked_scopes: wanted_scopes.len(),
            wanted_scopes,
            refresh: None,
            no_refresh_before: 0,
            outage: None,
        };
        let document = self.grant_document(person)?;
        document
            .update(|stored| {
                *stored = Some(grant.clone());
                Edit::Store(())
            })
            .await?;
        document.vault.count(&self.upstream, "connected");
        Ok(())
    }

    async fn take_attempt(
        &self,
        person: &Caller,
        session: &str,
        callback: &Callback,
    ) -> Result<Authorization, LoginError> {
        if callback.state.is_none() {
            return Err(LoginError::BadCallback("the provider's answer has no `state`".to_owned()));
        }
        let is_answered = |attempt: &Attempt| {
            attempt.session == session
                && attempt.expires_at > now_ms()
                && attempt.authorization.is_answered_by(callback)
        };
        let take = |stored: &mut Option<Vec<Attempt>>| {
            let attempts = stored.get_or_insert_default();
            match attempts.iter().position(is_answered) {
                Some(index) => Edit::Store(Some(attempts.remove(index).authorization)),
                None => Edit::Keep(None),
            }
        };
        self.attempts_document(person)?.update(take).await?.ok_or_else(LoginError::unknown_state)
    }

    fn attempts_document(&self, person: &Caller) -> Result<SealedDocument, LoginError> {
        self.document("login-attempts", &person.identity, TIME_TO_LOG_IN)
    }
}
