//! One authorization code flow with PKCE: the URL that a person is sent to, and the code that they come back with.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Serialize};

use super::discovery::Discovered;
use super::error::LoginError;
use super::provider::Provider;
use super::registration::Client;
use super::tokens::{Issuer, TokenError, Tokens};
use crate::credentials::Secrets;
use crate::crypto::{digest, random};
use crate::text::quoted;

/// What must be remembered while the person is at the provider.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Authorization {
    pub(super) state: String,
    code_verifier: String,
    redirect_uri: String,
    pub(super) issuer: Issuer,
    /// The provider has promised `iss` in its redirect (RFC 9207).
    names_itself: bool,
    pub(super) scopes: Vec<String>,
}

/// The query of the provider's redirect.
#[derive(Default, Deserialize)]
pub(crate) struct Callback {
    pub state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

impl Authorization {
    /// Also gives the URL to send the person to.
    pub(crate) fn begin(
        discovered: &Discovered,
        client: Client,
        redirect_uri: &str,
        scopes: Vec<String>,
    ) -> (Self, String) {
        let state = random::hex::<32>();
        let code_verifier = random::hex::<32>();
        let mut url = discovered.authorize_url.clone();
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.id)
            .append_pair("redirect_uri", redirect_uri)
            .append_pair("state", &state)
            .append_pair("code_challenge", &BASE64.encode(digest::sha256(code_verifier.as_bytes())))
            .append_pair("code_challenge_method", "S256")
            .append_pair("resource", &discovered.resource)
            .extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))))
            .extend_pairs(discovered.needs_consent_prompt(&scopes).then_some(("prompt", "consent")));
        let issuer = Issuer {
            id: discovered.issuer.clone(),
            token: discovered.token.clone(),
            revocation: discovered.revocation.clone(),
            resource: discovered.resource.clone(),
            client,
        };
        let names_itself = discovered.metadata.authorization_response_iss_parameter_supported == Some(true);
        (Self { state, code_verifier, redirect_uri: redirect_uri.to_owned(), issuer, names_itself, scopes }, url.into())
    }

    /// Digests are compared, so that the time taken says nothing about the state.
    pub(crate) fn is_answered_by(&self, callback: &Callback) -> bool {
        callback
            .state
            .as_ref()
            .is_some_and(|state| digest::sha256(state.as_bytes()) == digest::sha256(self.state.as_bytes()))
    }

    /// Checks the callback, and exchanges its code for tokens.
    pub(crate) async fn finish(
        &self,
        provider: &Provider,
        secrets: &Secrets,
        callback: &Callback,
    ) -> Result<Tokens, LoginError> {
        Ok(self.redeem(provider, secrets, self.code_in(callback)?).await?)
    }

    /// For tokens that were needed only for a moment. A failure is ignored.
    pub(crate) async fn discard(&self, provider: &Provider, secrets: &Secrets, tokens: &Tokens) {
        provider.revoke(&self.issuer, secrets, tokens).await;
    }

    /// Nothing of a redirect is acted on or shown before its issuer is checked.
    pub(super) fn code_in<'a>(&self, callback: &'a Callback) -> Result<&'a str, LoginError> {
        let refuse = |cause: &str| Err(LoginError::BadCallback(cause.to_owned()));
        match (&callback.iss, &self.issuer.id) {
            (Some(named), Some(expected)) if named != expected => {
                return refuse("the answer is from another provider than the one that was asked: its `iss` differs");
            }
            (None, _) if self.names_itself => return refuse("the answer does not name its provider in `iss`"),
            _ => {}
        }
        match (callback.error.as_deref(), &callback.code) {
            (Some("access_denied"), _) => refuse("the login was cancelled, or the provider denied it"),
            (Some(error), _) => refuse(&format!("the provider answered {}", quoted(error))),
            (None, Some(code)) => Ok(code),
            (None, None) => refuse("the provider's answer has no code"),
        }
    }

    pub(super) async fn redeem(
        &self,
        provider: &Provider,
        secrets: &Secrets,
        code: &str,
    ) -> Result<Tokens, TokenError> {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &self.code_verifier),
        ];
        provider.request_tokens(&self.issuer, secrets, &grant).await
    }
}
