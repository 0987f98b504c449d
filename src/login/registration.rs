//! The client that the gateway is to a provider: a registered app, a metadata document, or a dynamic registration.

use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::discovery::Discovered;
use super::error::LoginError;
use super::provider::Provider;
use super::scopes;
use crate::config::secret::ClientAuth;
use crate::net::address;
use crate::text::quoted;

const MAX_CREDENTIAL_BYTES: usize = 4096;
const NO_AUTH: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(super) id: String,
    pub(super) secret: ClientSecret,
    pub(super) auth: ClientAuth,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ClientSecret {
    None,
    /// It is read from the config for each request, so that it can be rotated.
    Configured,
    Issued(String),
}

/// What a dynamic registration gave (RFC 7591).
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub client: Client,
    /// The scopes that it was made for. Some providers hold a client to them.
    pub scopes: Vec<String>,
    /// In Unix milliseconds.
    pub expires_at: Option<u64>,
}

/// What the gateway says of itself, in its metadata document and when it registers.
pub(crate) fn client_metadata(redirect_uri: &str) -> Value {
    let is_local = redirect_uri.parse().is_ok_and(|uri| address::is_loopback(&uri));
    json!({
        "client_name": "toolgate",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": NO_AUTH,
        "application_type": if is_local && redirect_uri.starts_with("http:") { "native" } else { "web" },
    })
}

impl Provider {
    /// A client for one login, of which nothing is kept.
    pub(crate) async fn temporary_client(
        &self,
        discovered: &Discovered,
        redirect_uri: &str,
    ) -> Result<Client, LoginError> {
        match self.configured_client(discovered) {
            Some(client) => Ok(client),
            None => Ok(self.register(discovered, redirect_uri, &discovered.scopes).await?.client),
        }
    }

    pub(super) fn configured_client(&self, discovered: &Discovered) -> Option<Client> {
        let secret = if self.settings.client_secret.is_some() { ClientSecret::Configured } else { ClientSecret::None };
        let offered =
            if offers(discovered, POST) && !offers(discovered, BASIC) { ClientAuth::Post } else { ClientAuth::Basic };
        Some(Client {
            id: self.settings.client_id.clone()?,
            secret,
            auth: self.settings.client_auth.unwrap_or(offered),
        })
    }

    /// The client whose id is the URL of the gateway's metadata document, if the provider can use that.
    pub(super) fn document_client(&self, discovered: &Discovered, document_url: &str) -> Option<Client> {
        let is_usable = discovered.metadata.client_id_metadata_document_supported == Some(true)
            && self.settings.metadata_document != Some(false)
            && document_url.starts_with("https:");
        is_usable.then(|| Client { id: document_url.to_owned(), secret: ClientSecret::None, auth: ClientAuth::Post })
    }

    pub(super) async fn register(
        &self,
        discovered: &Discovered,
        redirect_uri: &str,
        wanted_scopes: &[String],
    ) -> Result<Registration, LoginError> {
        let Some(endpoint) = &discovered.registration else {
            let advice = format!(
                "register an app with the redirect URL {redirect_uri}, and give its `client_id`. \
                 `init` takes that as --client-id, and --login-port fixes the port of its redirect URL"
            );
            return Err(LoginError::Unusable(format!(
                "the provider does not let clients register themselves; {advice}"
            )));
        };
        let method = [NO_AUTH, POST].into_iter().find(|method| offers(discovered, method)).unwrap_or(BASIC);
        let scopes = scopes::list(wanted_scopes.iter().chain(&discovered.server_scopes).map(String::as_str));
        // A provider that lists its scopes may refuse any other here, and still grant it for a resource.
        let is_known =
            |scope: &&str| discovered.metadata.scopes_supported.is_none() || discovered.provider_knows_scope(scope);
        let scope = Vec::from_iter(scopes.iter().map(String::as_str).filter(is_known)).join(" ");
        let mut metadata = client_metadata(redirect_uri);
        metadata["token_endpoint_auth_method"] = method.into();
        if !scope.is_empty() {
            metadata["scope"] = scope.into();
        }

        let request =
            Request::post(&endpoint.url).header(ACCEPT, "application/json").header(CONTENT_TYPE, "application/json");
        let response = self.client_for(endpoint).send(request, metadata.to_string()).await;
        let response = response.map_err(|error| LoginError::Unreachable(format!("{}: {error}", endpoint.url)))?;
        let body = &response.body;
        let credential = |key: &str| body[key].as_str().filter(|text| (1..=MAX_CREDENTIAL_BYTES).contains(&text.len()));
        let Some(id) = credential("client_id").filter(|_| response.status.is_success()) else {
            let said =
                Vec::from_iter(["error", "error_description"].iter().filter_map(|key| body[key].as_str()).map(quoted));
            let cause = format!("the provider did not register the gateway: {} {}", response.status, said.join(" "));
            let lack = if response.status.is_success() { " without a `client_id`" } else { "" };
            return Err(LoginError::Unusable(format!("{}{lack}", cause.trim_end())));
        };
        let method = body["token_endpoint_auth_method"].as_str().unwrap_or(method);
        let secret = credential("client_secret").filter(|_| method != NO_AUTH);
        let client = Client {
            id: id.to_owned(),
            secret: secret.map_or(ClientSecret::None, |secret| ClientSecret::Issued(secret.to_owned())),
            auth: if method == POST { ClientAuth::Post } else { ClientAuth::Basic },
        };
        let expires_at = body["client_secret_expires_at"].as_u64().filter(|seconds| *seconds > 0 && secret.is_some());
        Ok(Registration { client, scopes, expires_at: expires_at.map(|seconds| seconds.saturating_mul(1000)) })
    }
}

fn offers(discovered: &Discovered, method: &str) -> bool {
    discovered.metadata.token_endpoint_auth_methods_supported.iter().flatten().any(|offered| offered == method)
}
