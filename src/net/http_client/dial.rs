//! Opens connections: TCP, TLS or a Unix socket.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper::client::conn::http1::{
    SendRequest, {self},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tower::{BoxError, ServiceExt};

/// Covers the TLS handshake too, so that a request whose handshake stalls is known to have sent nothing.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Dialer {
    Tcp(HttpConnector),
    Tls(HttpsConnector<HttpConnector>),
    Unix(PathBuf),
}

pub(super) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    pub host: HeaderValue,
    dialed: Uri,
}

impl Dialer {
    pub(super) fn tcp(tls: Option<rustls::ClientConfig>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        tcp.enforce_http(tls.is_none());
        let Some(tls) = tls else { return Self::Tcp(tcp) };
        Self::Tls(HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp))
    }

    pub(super) async fn connect(&self, url: &Uri) -> Result<Box<Connection>, BoxError> {
        let connecting = async {
            match self {
                Self::Tcp(tcp) => start_http(tcp.clone().oneshot(url.clone()).await?).await,
                Self::Tls(tls) => start_http(tls.clone().oneshot(url.clone()).await?).await,
                Self::Unix(socket) => start_http(TokioIo::new(UnixStream::connect(socket).await?)).await,
            }
        };
        let sender = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| "the connection attempt timed out")??;
        Ok(Box::new(Connection { sender, host: host_header(url)?, dialed: url.clone() }))
    }
}

impl Connection {
    pub(super) fn has_origin_of(&self, url: &Uri) -> bool {
        self.dialed.scheme() == url.scheme() && self.dialed.authority() == url.authority()
    }
}

async fn start_http<Io>(stream: Io) -> Result<SendRequest<Full<Bytes>>, BoxError>
where
    Io: hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
{
    let (mut sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    sender.ready().await?;
    Ok(sender)
}

/// The `Host` header for a URL, without user info and without the scheme's default port.
fn host_header(url: &Uri) -> Result<HeaderValue, BoxError> {
    let name = url.host().ok_or("the URL has no host")?;
    Ok(match (url.scheme_str(), url.port_u16()) {
        (Some("http"), Some(80)) | (Some("https"), Some(443)) | (_, None) => name.parse()?,
        (_, Some(port)) => format!("{name}:{port}").parse()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_header_has_no_user_and_no_default_port() {
        let cases = [
            ("https://u:p@a.test:443/x", "a.test"),
            ("http://a.test:443", "a.test:443"),
            ("http://[::1]:9", "[::1]:9"),
        ];
        for (url, expected) in cases {
            assert_eq!(host_header(&url.parse().unwrap()).unwrap(), expected);
        }
    }
}
