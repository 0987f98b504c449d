//! One upstream's login settings, and the HTTP clients for it and its provider.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::error::LoginError;
use crate::config::login::UpstreamLogin;
use crate::config::upstream::Upstream;
use crate::config::{self, Config, proxy};
use crate::credentials::provider::ProviderClient;
use crate::net::http_client::HttpClient;
use crate::net::proxy::ProxyRules;
use crate::net::reach::{Network, Reach};
use crate::net::{address, tls};
use crate::text::quoted;

/// A refresh that times out costs a person their connection, so this is generous.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_URL_BYTES: usize = 2000;

pub(crate) struct Provider {
    pub(super) settings: UpstreamLogin,
    /// The upstream's URL.
    pub(super) server: Url,
    server_tls: rustls::ClientConfig,
    provider_tls: rustls::ClientConfig,
    proxies: ProxyRules,
}

/// A URL, with the addresses that it may lead to.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Endpoint {
    pub url: String,
    reach: Reach,
}

impl Endpoint {
    /// The operator is trusted with any address.
    pub(super) fn configured(url: &str) -> Self {
        Self { url: url.to_owned(), reach: Reach::Anywhere }
    }
}

impl Provider {
    /// `None` for an upstream without `login`.
    pub(crate) fn of(config: &Config, upstream: &Upstream) -> Result<Option<Self>, String> {
        upstream.login.clone().map(|settings| Self::new(config, upstream, settings)).transpose()
    }

    pub(crate) fn new(config: &Config, upstream: &Upstream, settings: UpstreamLogin) -> Result<Self, String> {
        let files = upstream.tls.clone().unwrap_or_default();
        let [ca, cert, key, provider_ca] = [files.ca_file, files.cert_file, files.key_file, settings.ca_file.clone()]
            .map(|file| file.map(|file| config.path(file)));
        Ok(Self {
            server: config::provider_url(upstream.url.as_deref().unwrap_or_default())?,
            server_tls: tls::client(ca.as_deref(), cert.as_deref().zip(key.as_deref()))?,
            provider_tls: tls::client(provider_ca.or(ca).as_deref(), None)?,
            proxies: proxy::rules(config.proxy_for(upstream))?,
            settings,
        })
    }

    /// Judges a URL that the server or its provider has named. `network` is where the server itself is.
    pub(super) fn discovered(&self, what: &str, url: &str, network: Network) -> Result<Endpoint, LoginError> {
        let refuse = |cause: &str| LoginError::Unusable(format!("{what} {} is refused: {cause}", quoted(url)));
        if url.len() > MAX_URL_BYTES {
            return Err(refuse("it is too long"));
        }
        let parsed = config::http_url(url).map_err(|cause| refuse(&format!("it {cause}")))?;
        let uri = parsed.as_str().parse().map_err(|_| refuse("it is no URL"))?;
        // The config allows plain HTTP to the server only on loopback.
        if parsed.scheme() != "https" && !(self.server.scheme() == "http" && address::is_loopback(&uri)) {
            return Err(refuse("it does not use https"));
        }
        let reach = Reach::From(network);
        Network::written_in(&uri).map_or(Ok(()), |written| reach.check(written)).map_err(|cause| refuse(&cause))?;
        Ok(Endpoint { url: parsed.into(), reach })
    }

    /// Each request gets a new connection. One that had gone stale in a pool would leave it in doubt whether the request
    /// arrived.
    pub(super) fn client_for(&self, endpoint: &Endpoint) -> ProviderClient {
        let is_at_server = Url::parse(&endpoint.url).is_ok_and(|url| url.origin() == self.server.origin());
        let tls = if is_at_server { &self.server_tls } else { &self.provider_tls };
        ProviderClient::over(HttpClient::within(endpoint.reach, Some(tls.clone()), self.proxies.clone()), TIMEOUT)
    }

    /// It connects only within `network`. A server that answers it is really there, whatever its name resolved to.
    pub(super) fn client_for_server(&self, network: Network) -> HttpClient {
        let reach = if network == Network::Public { Reach::Anywhere } else { Reach::Only(network) };
        HttpClient::within(reach, Some(self.server_tls.clone()), self.proxies.clone())
    }
}
