//! Requests to an OAuth token endpoint.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::config::Config;
use crate::config::secret::{ExchangeGrant, OAuth};
use crate::credentials::error::MissingSecret;
use crate::credentials::provider::{OAuthClient, ProviderClient, ProviderResponse};

/// Assumed if the provider does not say how long a token lasts.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const ACCESS_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:access_token";

/// The error codes that, in a token exchange, blame the caller's token.
const CALLER_ERRORS: [&str; 7] = [
    "interaction_required",
    "consent_required",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "invalid_target",
    "access_denied",
];
const GATEWAY_ERRORS: [&str; 3] = ["invalid_client", "unauthorized_client", "unsupported_grant_type"];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::credentials) enum GrantType {
    ClientCredentials,
    /// RFC 8693.
    TokenExchange,
}

pub(super) struct TokenEndpoint {
    pub settings: OAuth,
    pub grant_type: GrantType,
    provider: ProviderClient,
}

pub(super) struct IssuedToken {
    pub value: SecretString,
    pub lifetime: Duration,
}

impl TokenEndpoint {
    pub(super) fn new(config: &Config, settings: &OAuth, grant_type: GrantType) -> Result<Self, String> {
        let provider = ProviderClient::new(config, settings.ca_file.as_deref())?;
        Ok(Self { settings: settings.clone(), grant_type, provider })
    }

    /// Whether both ask the same provider for the same tokens. How they connect and authenticate may differ.
    pub(super) fn issues_same_tokens(&self, other: &Self) -> bool {
        let OAuth {
            token_url,
            client_id,
            scopes,
            audience,
            resource,
            grant,
            client_secret: _,
            client_auth: _,
            ca_file: _,
        } = &self.settings;
        self.grant_type == other.grant_type
            && *grant == other.settings.grant
            && *token_url == other.settings.token_url
            && *client_id == other.settings.client_id
            && *scopes == other.settings.scopes
            && *audience == other.settings.audience
            && *resource == other.settings.resource
    }

    /// `subject_token` is the caller's token in a token exchange, and `None` otherwise.
    pub(super) async fn request(
        &self,
        client_secret: SecretString,
        subject_token: Option<SecretString>,
    ) -> Result<IssuedToken, MissingSecret> {
        let settings = &self.settings;
        let subject_token = subject_token.as_ref().map(ExposeSecret::expose_secret);
        let mut fields = match subject_token {
            None => vec![("grant_type", "client_credentials")],
            Some(token) if settings.grant == Some(ExchangeGrant::OnBehalfOf) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", token),
                ("requested_token_use", "on_behalf_of"),
            ],
            Some(token) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", token),
                ("subject_token_type", ACCESS_TOKEN_TYPE),
                ("requested_token_type", ACCESS_TOKEN_TYPE),
            ],
        };
        let scope = Some(settings.scopes.join(" ")).filter(|scope| !scope.is_empty());
        for (name, value) in [("scope", &scope), ("audience", &settings.audience), ("resource", &settings.resource)] {
            if let Some(value) = value {
                fields.push((name, value));
            }
        }

        let client = OAuthClient { id: &settings.client_id, secret: client_secret, auth: settings.client_auth };
        let response =
            self.provider.post(&settings.token_url, client, &fields).await.map_err(MissingSecret::Unavailable)?;
        let token = response.body["access_token"].as_str().unwrap_or_default();
        if !response.status.is_success() || token.is_empty() {
            return Err(self.error_for(&response));
        }
        if Some(token) == subject_token {
            return Err(MissingSecret::Unavailable("the provider answered with the caller's own token".to_owned()));
        }
        Ok(IssuedToken {
            value: token.into(),
            lifetime: stated_lifetime(&response.body).map_or(DEFAULT_LIFETIME, |stated| stated.min(MAX_LIFETIME)),
        })
    }

    /// Quotes only a registered error code, because the rest of the response may repeat what was sent.
    fn error_for(&self, response: &ProviderResponse) -> MissingSecret {
        let code = CALLER_ERRORS.into_iter().chain(GATEWAY_ERRORS).find(|code| response.body["error"] == *code);
        let cause =
            format!("{} answered {} ({})", self.settings.token_url, response.status, code.unwrap_or("no token"));
        if self.grant_type == GrantType::TokenExchange && code.is_some_and(|code| CALLER_ERRORS.contains(&code)) {
            MissingSecret::ForCaller(cause)
        } else {
            MissingSecret::Unavailable(cause)
        }
    }
}

/// The `expires_in` of a token response. It may be any number, also in a string, which is what Entra's older endpoint sends.
pub(crate) fn stated_lifetime(response: &Value) -> Option<Duration> {
    let expires_in = &response["expires_in"];
    let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.trim().parse().ok());
    seconds.filter(|seconds| *seconds >= 0.0).map(|seconds| Duration::from_secs_f64(seconds.min(u32::MAX.into())))
}
