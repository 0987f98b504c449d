//! Requests to an introspection endpoint.

use std::sync::Arc;

use http::StatusCode;
use secrecy::{ExposeSecret, SecretString};

use super::response::IntrospectionResponse;
use crate::auth::rejection::Rejection;
use crate::config::auth::Introspection;
use crate::config::secret::ClientAuth;
use crate::config::{Config, Template};
use crate::credentials::Secrets;
use crate::credentials::provider::{OAuthClient, ProviderClient, ProviderResponse};
use crate::json;
use crate::yaml::Problem;

/// The OAuth errors that are about the gateway's own credentials. Providers send these with status 400 too.
const CLIENT_ERRORS: [&str; 2] = ["invalid_client", "unauthorized_client"];

pub(super) struct IntrospectionEndpoint {
    url: String,
    client_id: String,
    client_secret: Template,
    client_auth: ClientAuth,
    provider: ProviderClient,
    secrets: Arc<Secrets>,
}

impl IntrospectionEndpoint {
    pub(super) fn new(config: &Config, settings: &Introspection, secrets: &Arc<Secrets>) -> Result<Self, Problem> {
        let provider = ProviderClient::new(config, settings.ca_file.as_deref());
        Ok(Self {
            url: settings.url.clone(),
            client_id: settings.client_id.clone(),
            client_secret: settings.client_secret.clone(),
            client_auth: settings.client_auth,
            provider: provider.map_err(|cause| config.at("/auth/introspection/ca_file").error(cause))?,
            secrets: secrets.clone(),
        })
    }

    /// A provider may answer each client differently, so the client id must match as well as the URL.
    pub(super) fn gives_same_responses(&self, other: &Self) -> bool {
        self.url == other.url && self.client_id == other.client_id
    }

    /// An error means that the provider did not say whether the token is active.
    pub(super) async fn introspect(&self, token: &SecretString) -> Result<IntrospectionResponse, String> {
        let secret = self.secrets.render_own(&self.client_secret).map_err(|missing| missing.to_string())?;
        let client = OAuthClient { id: &self.client_id, secret, auth: self.client_auth };
        let fields = [("token", token.expose_secret()), ("token_type_hint", "access_token")];
        let ProviderResponse { status, body } = self.provider.query(&self.url, client, &fields).await?;
        if body["error"].as_str().is_some_and(|error| CLIENT_ERRORS.contains(&error)) {
            return Err(format!("{} refused the gateway's client_id, client_secret or client_auth", self.url));
        }
        // Of all that is in the request, only the token differs from the requests that succeed.
        if status == StatusCode::BAD_REQUEST {
            let cause = format!("the issuer answered {status} about the token");
            return Ok(IntrospectionResponse::new(Err(Rejection::invalid(cause))));
        }
        let Some(is_active) = body["active"].as_bool().filter(|_| status.is_success()) else {
            return Err(format!("{} answered {status} without saying whether the token is active", self.url));
        };
        if !is_active {
            let rejection = Rejection::invalid("the issuer says that the token is not active");
            return Ok(IntrospectionResponse::new(Err(rejection)));
        }
        Ok(IntrospectionResponse::new(Ok(json::into_object(body))))
    }
}
