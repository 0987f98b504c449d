//! Loads an issuer's keys from a file, a URL, or the URL in its discovery document.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::SecretString;
use serde_json::Value;
use url::Url;

use super::key_set::KeySet;
use crate::config::auth::Jwt;
use crate::config::proxy::Proxy;
use crate::config::{Config, provider_url};
use crate::credentials::Secrets;
use crate::credentials::provider::ProviderClient;
use crate::{json, text};

pub(super) enum KeySource {
    File(PathBuf),
    Remote(Box<RemoteKeySource>),
}

pub(super) struct RemoteKeySource {
    settings: Jwt,
    proxy: Option<Proxy>,
    provider: ProviderClient,
    secrets: Arc<Secrets>,
}

impl KeySource {
    pub(super) async fn load(&self) -> Result<KeySet, String> {
        match self {
            Self::File(path) => read_key_file(path).map_err(|cause| format!("{}: {cause}", path.display())),
            Self::Remote(remote) => KeySet::parse(remote.fetch().await?),
        }
    }
}

pub(super) fn read_key_file(path: &Path) -> Result<KeySet, String> {
    let text = text::read_file(path).map_err(|error| error.to_string())?;
    KeySet::parse(json::parse_rounding(text.as_bytes()).map_err(|error| error.to_string())?)
}

impl RemoteKeySource {
    /// Fails if the `ca_file` cannot be used.
    pub(super) fn new(config: &Config, settings: &Jwt, secrets: &Arc<Secrets>) -> Result<Self, String> {
        let provider = ProviderClient::new(config, settings.ca_file.as_deref())?;
        Ok(Self { settings: settings.clone(), proxy: config.proxy.clone(), provider, secrets: secrets.clone() })
    }

    pub(super) fn has_same_location(&self, other: &Self) -> bool {
        self.settings.issuer == other.settings.issuer && self.settings.jwks_url == other.settings.jwks_url
    }

    pub(super) fn connects_the_same_way(&self, other: &Self) -> bool {
        self.settings.ca_file == other.settings.ca_file
            && self.settings.token == other.settings.token
            && self.proxy == other.proxy
    }

    async fn fetch(&self) -> Result<Value, String> {
        let token = match &self.settings.token {
            Some(template) => Some(self.secrets.render_own(template).map_err(|missing| missing.to_string())?),
            None => None,
        };
        if let Some(url) = &self.settings.jwks_url {
            return self.provider.get(url, token.as_ref()).await;
        }
        let url = self.discover_jwks_url(token.as_ref()).await?;
        // The config names the origins that may see the token. A discovery document cannot add one.
        if token.is_none() || url.origin() == provider_url(&self.settings.issuer)?.origin() {
            return self.provider.get(url.as_str(), token.as_ref()).await;
        }
        let advice = "`token` was not sent, because this is not the issuer's origin; to send it, set `jwks_url`";
        self.provider.get(url.as_str(), None).await.map_err(|cause| format!("{cause} ({advice})"))
    }

    async fn discover_jwks_url(&self, token: Option<&SecretString>) -> Result<Url, String> {
        let issuer = &self.settings.issuer;
        let document = self.discovery_document(token).await?;
        if document["issuer"] != *issuer {
            let found = text::quoted(document["issuer"].as_str().unwrap_or_default());
            return Err(format!("the discovery document is for the issuer {found}, not `{issuer}`"));
        }
        let url = document["jwks_uri"].as_str().ok_or("the discovery document has no jwks_uri")?;
        provider_url(url).map_err(|fault| format!("the discovery document's jwks_uri {fault}"))
    }

    /// Tries the URL that OpenID Connect defines, then the one that RFC 8414 defines.
    async fn discovery_document(&self, token: Option<&SecretString>) -> Result<Value, String> {
        let issuer = provider_url(&self.settings.issuer)?;
        let origin = issuer.origin().ascii_serialization();
        let path = issuer.path().trim_end_matches('/');
        let openid_url = format!("{origin}{path}/.well-known/openid-configuration");
        let openid_error = match self.provider.get(&openid_url, token).await {
            Ok(document) => return Ok(document),
            Err(error) => error,
        };
        let oauth_url = format!("{origin}/.well-known/oauth-authorization-server{path}");
        self.provider.get(&oauth_url, token).await.map_err(|oauth_error| format!("{openid_error}; {oauth_error}"))
    }
}
