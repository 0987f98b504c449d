//! Opens connections: TCP or TLS, directly or through a proxy, or a Unix socket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::UnixStream;
use tokio_rustls::TlsConnector;
use tower::BoxError;

use super::connection::{Connection, Stream};
use super::tunnel;
use crate::net::proxy::{ProxyRules, ProxyServer};
use crate::net::reach::{Network, Reach};
use crate::net::{address, self_signed, tcp, tls};

/// Covers the tunnel and the TLS handshake too, so that a request whose handshake stalls is known to have sent nothing.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Dialer {
    Tcp {
        tls: Option<Arc<ClientConfig>>,
        /// `None` for a client to which the `proxy` setting does not apply.
        proxies: Option<Box<ProxyRules>>,
        reach: Reach,
    },
    Unix(PathBuf),
}

/// An error, with a note for the operator in front of it.
#[derive(Debug, thiserror::Error)]
#[error("{note}")]
struct Explained {
    note: String,
    source: BoxError,
}

impl Dialer {
    pub(super) async fn connect(&self, url: &Uri) -> Result<Box<Connection>, BoxError> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.open(url)).await;
        let connected = connected.unwrap_or_else(|_| Err("the connection attempt timed out".into()));
        connected.map_err(|source| match self.route_note(url) {
            Some(note) => Explained { note, source }.into(),
            None => source,
        })
    }

    /// Names the proxy for `url`, or points to the setting if a proxy could have been used.
    pub(super) fn route_note(&self, url: &Uri) -> Option<String> {
        let Self::Tcp { proxies: Some(proxies), .. } = self else { return None };
        match proxies.server_for(url) {
            Some(proxy) => Some(format!("through the proxy {proxy}")),
            None if address::is_loopback(url) => None,
            None => Some("without a proxy (if this network needs one, see the `proxy` setting)".to_owned()),
        }
    }

    async fn open(&self, url: &Uri) -> Result<Box<Connection>, BoxError> {
        let (tls, proxy, reach) = match self {
            Self::Unix(socket) => return Connection::start(UnixStream::connect(socket).await?, url, None).await,
            Self::Tcp { tls, proxies, reach } => (tls, proxies.as_ref().and_then(|it| it.server_for(url)), *reach),
        };
        // A proxy resolves names itself, so only this much can be checked of what it connects to.
        Network::written_in(url).map_or(Ok(()), |network| reach.check(network))?;
        if url.scheme() == Some(&Scheme::HTTP) {
            return match proxy {
                Some(proxy) => Connection::start(connect_to_proxy(&proxy).await?, url, Some(proxy)).await,
                None => Connection::start(tcp::connect(url, reach).await?, url, None).await,
            };
        }
        let tls = tls.clone().filter(|_| url.scheme() == Some(&Scheme::HTTPS));
        let tls = tls.ok_or("the URL's scheme is not supported")?;
        let stream: Box<dyn Stream> = match proxy {
            Some(proxy) => Box::new(tunnel::open(connect_to_proxy(&proxy).await?, &proxy, url).await?),
            None => Box::new(tcp::connect(url, reach).await?),
        };
        Connection::start(start_tls(stream, tls, url, self_signed::ADVICE).await?, url, None).await
    }
}

/// An `https` proxy is checked against the system's roots. A server's `ca_file` and client certificate are not for it.
async fn connect_to_proxy(proxy: &ProxyServer) -> Result<Box<dyn Stream>, BoxError> {
    let stream = Box::new(tcp::connect(proxy.url(), Reach::Anywhere).await?);
    if proxy.url().scheme() != Some(&Scheme::HTTPS) {
        return Ok(stream);
    }
    let config = Arc::new(tls::client(None, None)?);
    start_tls(stream, config, proxy.url(), self_signed::ADVICE_FOR_PROXY).await
}

/// `advice` is for a peer whose own certificate is marked as a CA.
async fn start_tls(
    stream: Box<dyn Stream>,
    config: Arc<ClientConfig>,
    url: &Uri,
    advice: &str,
) -> Result<Box<dyn Stream>, BoxError> {
    let name = ServerName::try_from(address::host(url).to_owned())?;
    let error = match TlsConnector::from(config).connect(name, stream).await {
        Ok(stream) => return Ok(Box::new(stream)),
        Err(error) => error,
    };
    if error.get_ref().and_then(|inner| inner.downcast_ref()).is_some_and(self_signed::is_ca_used_by_server) {
        return Err(Explained { note: advice.to_owned(), source: error.into() }.into());
    }
    Err(error.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_proxy_without_its_credentials_or_points_to_the_setting() {
        let note = |proxies: Option<ProxyRules>, url: &str| {
            Dialer::Tcp { tls: None, proxies: proxies.map(Box::new), reach: Reach::Anywhere }
                .route_note(&url.parse().unwrap())
        };
        let proxied = ProxyRules::from_url("http://user:secret@proxy.test:3128").unwrap();
        assert_eq!(note(Some(proxied), "https://a.test").unwrap(), "through the proxy http://proxy.test:3128");
        assert!(note(Some(ProxyRules::default()), "https://a.test").unwrap().contains("`proxy` setting"));
        assert_eq!(note(Some(ProxyRules::default()), "http://localhost"), None);
        assert_eq!(note(None, "https://a.test"), None);
    }
}
