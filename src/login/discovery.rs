//! Finds a server's provider, its endpoints, and the scopes to ask for.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Request, StatusCode, Uri};
use http_body_util::Full;
use serde::de::DeserializeOwned;
use url::Url;

use super::error::LoginError;
use super::metadata::{ProviderMetadata, ResourceMetadata};
use super::provider::{Endpoint, Provider, TIMEOUT};
use super::scopes;
use crate::net::challenge::BearerChallenge;
use crate::net::http_client;
use crate::net::reach::Network;
use crate::text::{causes, truncate};

/// Some servers let anyone `initialize`, so the challenge is asked for with a request that comes later.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{}}"#;
const OFFLINE_ACCESS: &str = "offline_access";

pub(crate) struct Discovered {
    /// `None` if the config names the endpoints, and no metadata describes them.
    pub(super) issuer: Option<String>,
    /// The `resource` of every request for a token (RFC 8707).
    pub(super) resource: String,
    pub(super) authorize_url: Url,
    pub(super) token: Endpoint,
    pub(super) registration: Option<Endpoint>,
    pub(super) revocation: Option<Endpoint>,
    /// Those that a first login asks for.
    pub scopes: Vec<String>,
    /// All that the server says it knows.
    pub(super) server_scopes: Vec<String>,
    pub(super) metadata: ProviderMetadata,
}

/// What a server says to a request without a token.
struct Probe {
    network: Network,
    is_unauthorized: bool,
    challenge: BearerChallenge,
}

impl Discovered {
    /// The host that a person is sent to.
    pub(crate) fn provider_host(&self) -> &str {
        self.authorize_url.host_str().unwrap_or_default()
    }

    pub(super) fn provider_knows_scope(&self, scope: &str) -> bool {
        self.metadata.scopes_supported.iter().flatten().any(|known| known == scope)
    }

    /// OpenID Connect gives a refresh token only to a request that asks for consent.
    pub(super) fn needs_consent_prompt(&self, scopes: &[String]) -> bool {
        self.provider_knows_scope("openid") && scopes.iter().any(|scope| scope == OFFLINE_ACCESS)
    }
}

impl Provider {
    /// Whether the server answers 401, and says how to log in. What it says need not be usable.
    pub(crate) async fn demands_login(&self) -> bool {
        let Some(probe) = self.probe().await.ok().filter(|probe| probe.is_unauthorized) else { return false };
        probe.challenge.resource_metadata.is_some()
            || matches!(self.resource_metadata(&probe).await, Ok(Some(_)))
            || self.provider_metadata(None, probe.network).await.is_ok()
    }

    pub(crate) async fn discover(&self) -> Result<Discovered, LoginError> {
        let probe = self.probe().await?;
        let network = probe.network;
        let settings = &self.settings;
        let (of_resource, metadata) = match (&settings.authorize_url, &settings.token_url) {
            // Metadata is then only of use if it describes the provider that the config names.
            (Some(_), Some(token_url)) => {
                let of_resource = self.resource_metadata(&probe).await.unwrap_or_default();
                let metadata = self.provider_metadata(of_resource.as_ref(), network).await.ok();
                (of_resource, metadata.filter(|metadata| metadata.token_endpoint == *token_url))
            }
            _ => {
                let of_resource = self.resource_metadata(&probe).await?;
                let metadata = self.provider_metadata(of_resource.as_ref(), network).await?;
                if !metadata.supports_pkce() {
                    return Err(LoginError::Unusable("the provider does not offer PKCE with S256".to_owned()));
                }
                (of_resource, Some(metadata))
            }
        };
        let issuer = metadata.as_ref().map(|metadata| metadata.issuer.clone());
        let metadata = metadata.unwrap_or_default();

        let endpoint = |what, configured: &Option<String>, found: &str| match configured {
            Some(url) => Ok(Endpoint::configured(url)),
            None => self.discovered(what, found, network),
        };
        let optional = |what, found: &Option<String>| found.as_ref().map(|url| self.discovered(what, url, network));
        let authorize =
            endpoint("the authorization endpoint", &settings.authorize_url, &metadata.authorization_endpoint)?;
        let server_scopes = of_resource.iter().flat_map(|it| &it.scopes_supported).flatten();
        let mut discovered = Discovered {
            issuer,
            authorize_url: Url::parse(&authorize.url).map_err(|error| LoginError::Unusable(error.to_string()))?,
            token: endpoint("the token endpoint", &settings.token_url, &metadata.token_endpoint)?,
            registration: optional("the registration endpoint", &metadata.registration_endpoint).transpose()?,
            revocation: optional("the revocation endpoint", &metadata.revocation_endpoint).transpose()?,
            scopes: Vec::new(),
            server_scopes: scopes::list(server_scopes.map(String::as_str)),
            resource: of_resource.map_or_else(|| self.canonical_uri(), |metadata| metadata.resource),
            metadata,
        };
        discovered.scopes = self.first_scopes(&discovered, &probe.challenge);
        Ok(discovered)
    }

    fn first_scopes(&self, discovered: &Discovered, challenge: &BearerChallenge) -> Vec<String> {
        if let Some(configured) = &self.settings.scopes {
            return configured.clone();
        }
        let mut wanted = scopes::list(challenge.scope.iter().flat_map(|scope| scope.split(' ')));
        if wanted.is_empty() {
            wanted = discovered.server_scopes.clone();
        }
        // By itself it would replace the provider's default scopes.
        if !wanted.is_empty() && discovered.provider_knows_scope(OFFLINE_ACCESS) {
            scopes::add(&mut wanted, [OFFLINE_ACCESS]);
        }
        wanted
    }

    fn canonical_uri(&self) -> String {
        let path = Some(self.server.path()).filter(|path| *path != "/").unwrap_or_default();
        self.server.origin().ascii_serialization() + path
    }

    async fn probe(&self) -> Result<Probe, LoginError> {
        let asking = async {
            let uri: Uri = self.server.as_str().parse().map_err(|_| "its URL is not valid")?;
            let network = Network::of_host(&uri).await;
            let request = Request::post(uri)
                .header(ACCEPT, "application/json, text/event-stream")
                .header(CONTENT_TYPE, "application/json")
                .header(USER_AGENT, http_client::USER_AGENT)
                .body(Full::new(Bytes::from_static(PROBE.as_bytes())))
                .map_err(|error| error.to_string())?;
            let response = self.client_for_server(network).send(request).await.map_err(|error| causes(&error))?;
            let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
            Ok(Probe { network, is_unauthorized, challenge: BearerChallenge::of(response.headers()) })
        };
        let asked: Result<_, String> =
            tokio::time::timeout(TIMEOUT, asking).await.unwrap_or(Err("it does not answer".into()));
        asked.map_err(|cause| LoginError::Unreachable(format!("the server cannot be reached: {cause}")))
    }

    /// `None` for a server of MCP 2025-03-26, which has no such document and is its own provider.
    async fn resource_metadata(&self, probe: &Probe) -> Result<Option<ResourceMetadata>, LoginError> {
        const WHAT: &str = "the server's metadata";
        let named = probe.challenge.resource_metadata.clone();
        let urls = named.clone().map_or_else(|| ResourceMetadata::urls(&self.server), |url| vec![url]);
        match self.first_document(WHAT, &urls, probe.network, |it: &ResourceMetadata| it.check(&self.server)).await? {
            Err(missing) if named.is_some() => Err(missing),
            found => Ok(found.ok()),
        }
    }

    async fn provider_metadata(
        &self,
        of_resource: Option<&ResourceMetadata>,
        network: Network,
    ) -> Result<ProviderMetadata, LoginError> {
        let named = of_resource.and_then(|metadata| metadata.authorization_servers.first().cloned());
        let issuer = named.unwrap_or_else(|| self.server.origin().ascii_serialization());
        let url = self.discovered("the authorization server", &issuer, network)?.url;
        let urls = Url::parse(&url).map(|url| ProviderMetadata::urls(&url)).unwrap_or_default();
        self.first_document("the provider's metadata", &urls, network, |it: &ProviderMetadata| it.check(&issuer))
            .await?
    }

    /// The first of `urls` that has a JSON object decides. The inner error says that none has.
    async fn first_document<T: DeserializeOwned>(
        &self,
        what: &str,
        urls: &[String],
        network: Network,
        check: impl Fn(&T) -> Result<(), String>,
    ) -> Result<Result<T, LoginError>, LoginError> {
        let mut misses = Vec::new();
        for url in urls {
            let endpoint = self.discovered(what, url, network)?;
            let url = &endpoint.url;
            let request = Request::get(url).header(ACCEPT, "application/json");
            let unreadable =
                |cause: String| LoginError::Unreachable(format!("{what} at {url} cannot be read: {cause}"));
            let response = self.client_for(&endpoint).send(request, String::new()).await;
            let response = response.map_err(|error| unreadable(error.to_string()))?;
            match response.status {
                status if status.is_server_error() => return Err(unreadable(format!("it answered {status}"))),
                status if status.is_redirection() => misses.push(format!("{url} redirects, which is not followed")),
                status if status != StatusCode::OK => misses.push(format!("{url} answered {status}")),
                _ if !response.body.is_object() => misses.push(format!("{url} is not a JSON object")),
                _ => {
                    let parsed = serde_json::from_value(response.body).map_err(|error| error.to_string());
                    let checked = parsed.and_then(|document| check(&document).map(|()| document));
                    let refuse = |cause: String| format!("{what} at {url} is refused: {}", truncate(&cause, 500));
                    return checked.map(Ok).map_err(|cause| LoginError::Unusable(refuse(cause)));
                }
            }
        }
        Ok(Err(LoginError::Unusable(format!("{what} was not found: {}", misses.join("; ")))))
    }
}
