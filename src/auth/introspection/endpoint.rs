//! Requests to an introspection endpoint.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::response::IntrospectionResponse;
use crate::config::auth::Introspection;
use crate::config::secret::ClientAuth;
use crate::config::{Config, Template};
use crate::credentials::Secrets;
use crate::credentials::provider::{OAuthClient, ProviderClient, ProviderResponse};
use crate::json;
use crate::yaml::Problem;

pub(super) struct IntrospectionEndpoint {
    url: String,
    client_id: String,
    client_secret: Template,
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
        let client = OAuthClient { id: &self.client_id, secret, auth: ClientAuth::Basic };
        let fields = [("token", token.expose_secret()), ("token_type_hint", "access_token")];
        let ProviderResponse { status, mut body } = self.provider.post(&self.url, client, &fields).await?;
        let Some(is_active) = body["active"].as_bool().filter(|_| status.is_success()) else {
            return Err(format!("{} answered {status} without saying whether the token is active", self.url));
        };
        if !is_active {
            return Ok(IntrospectionResponse::new(None));
        }
        // A token that a client obtained for itself has no user, so the client is its subject.
        if body["sub"].is_null() {
            body["sub"] = body["client_id"].clone();
        }
        Ok(IntrospectionResponse::new(Some(json::into_object(body))))
    }
}
