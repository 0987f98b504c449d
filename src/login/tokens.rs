//! Requests to a provider's token and revocation endpoints.

use http::Request;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::error::LoginError;
use super::provider::{Endpoint, Provider};
use super::registration::{Client, ClientSecret};
use super::scopes;
use crate::clock::{millis, now_ms};
use crate::credentials::provider::{OAuthClient, ProviderResponse};
use crate::credentials::{Secrets, stated_lifetime};

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// A token is renewed in the last quarter of its life, but no earlier than this before it expires.
const MAX_RENEWAL_LEAD_MS: u64 = 60_000;
/// Only these are quoted, because the rest of a response may repeat what was sent.
const CLIENT_ERRORS: [&str; 2] = ["invalid_client", "unauthorized_client"];
const OTHER_ERRORS: [&str; 9] = [
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "invalid_target",
    "unsupported_grant_type",
    "access_denied",
    "slow_down",
    "server_error",
    "temporarily_unavailable",
];

/// Where tokens come from. A grant keeps its own, so its tokens and its client's secret never go to another provider.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Issuer {
    /// `None` if the config names the endpoints, and no metadata describes them.
    pub id: Option<String>,
    pub token: Endpoint,
    pub revocation: Option<Endpoint>,
    pub resource: String,
    pub client: Client,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub access: String,
    pub(super) refresh: Option<String>,
    /// In Unix milliseconds. Without them, the token is used until the server rejects it.
    pub(super) renew_at: Option<u64>,
    pub(super) expires_at: Option<u64>,
    /// Those that were granted, if the provider says.
    pub(super) scopes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TokenError {
    /// The provider has seen nothing of the request.
    #[error("{0}")]
    NotSent(String),
    /// The provider does not accept the gateway's client.
    #[error("{0}")]
    UnknownClient(String),
    #[error("{0}")]
    Failed(String),
}

impl Provider {
    /// `grant` has the fields that say what is exchanged for tokens.
    pub(super) async fn request_tokens(
        &self,
        issuer: &Issuer,
        secrets: &Secrets,
        grant: &[(&str, &str)],
    ) -> Result<Tokens, TokenError> {
        let requested_at = now_ms();
        let fields = [grant, &[("resource", &issuer.resource)]].concat();
        let ProviderResponse { status, body } = self.post(&issuer.token, &issuer.client, secrets, fields).await?;
        let is_usable =
            |token: &&str| (1..=MAX_TOKEN_BYTES).contains(&token.len()) && !token.contains(char::is_control);
        let token = |key: &str| body[key].as_str().filter(is_usable).map(str::to_owned);
        let Some(access) = token("access_token").filter(|_| status.is_success()) else {
            let code = CLIENT_ERRORS.into_iter().chain(OTHER_ERRORS).find(|code| body["error"] == *code);
            let cause = format!("{} answered {status} ({})", issuer.token.url, code.unwrap_or("no token"));
            let is_about_client = code.is_some_and(|code| CLIENT_ERRORS.contains(&code));
            return Err(if is_about_client { TokenError::UnknownClient(cause) } else { TokenError::Failed(cause) });
        };
        let lifetime = stated_lifetime(&body).map(millis).filter(|lifetime| *lifetime > 0);
        Ok(Tokens {
            access,
            refresh: token("refresh_token"),
            renew_at: lifetime.map(|lifetime| requested_at + lifetime - (lifetime / 4).min(MAX_RENEWAL_LEAD_MS)),
            expires_at: lifetime.map(|lifetime| requested_at + lifetime),
            scopes: scopes::list(body["scope"].as_str().unwrap_or_default().split(' ')),
        })
    }

    /// Whether the provider has confirmed that both tokens are revoked (RFC 7009).
    pub(super) async fn revoke(&self, issuer: &Issuer, secrets: &Secrets, tokens: &Tokens) -> bool {
        let Some(endpoint) = &issuer.revocation else { return false };
        let mut is_revoked = true;
        for (hint, token) in [("refresh_token", tokens.refresh.as_ref()), ("access_token", Some(&tokens.access))] {
            let Some(token) = token else { continue };
            let response =
                self.post(endpoint, &issuer.client, secrets, vec![("token", token), ("token_type_hint", hint)]).await;
            // Many providers cannot revoke an access token by itself. It then ends with its grant, or soon expires.
            let is_optional = hint == "access_token" && tokens.refresh.is_some();
            is_revoked &= is_optional || response.is_ok_and(|response| response.status.is_success());
        }
        is_revoked
    }

    async fn post(
        &self,
        endpoint: &Endpoint,
        client: &Client,
        secrets: &Secrets,
        fields: Vec<(&str, &str)>,
    ) -> Result<ProviderResponse, TokenError> {
        let secret = self.secret_of(client, secrets).map_err(|error| TokenError::NotSent(error.to_string()))?;
        let confidential = secret.map(|secret| OAuthClient { id: &client.id, secret, auth: client.auth });
        let mut fields = fields;
        let mut request = Request::post(&endpoint.url);
        if let Some(confidential) = &confidential {
            request = confidential.authenticate(request, &mut fields);
        }
        // Servers that are built on the Python SDK want it in the form, also beside `Basic`.
        if !fields.iter().any(|(name, _)| *name == "client_id") {
            fields.push(("client_id", &client.id));
        }
        self.client_for(endpoint).send_fields(request, &fields).await.map_err(|error| {
            let cause = format!("{}: {error}", endpoint.url);
            if error.was_sent { TokenError::Failed(cause) } else { TokenError::NotSent(cause) }
        })
    }

    fn secret_of(&self, client: &Client, secrets: &Secrets) -> Result<Option<SecretString>, LoginError> {
        Ok(match &client.secret {
            ClientSecret::None => None,
            ClientSecret::Issued(secret) => Some(secret.as_str().into()),
            ClientSecret::Configured => {
                self.settings.client_secret.as_ref().map(|it| secrets.render_own(it)).transpose()?
            }
        })
    }
}

impl From<TokenError> for LoginError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::NotSent(cause) => Self::Unreachable(cause),
            TokenError::UnknownClient(cause) | TokenError::Failed(cause) => Self::Unusable(cause),
        }
    }
}
