//! One open HTTP/1.1 connection, and how long it may be reused.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body_util::Full;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use tokio_util::io::InspectReader;
use tower::BoxError;

use crate::net::proxy::ProxyServer;

/// An older connection takes no further request, so that even a busy gateway follows a change in DNS.
const MAX_AGE: Duration = Duration::from_secs(120);
/// The server's idle time starts before ours, and a request needs time to reach it.
const KEEP_ALIVE_MARGIN: Duration = Duration::from_secs(1);
/// A response that is not being read holds up to twice this. It also bounds the response's headers.
const READ_BUFFER_BYTES: usize = 32 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub(super) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    /// The proxy that reads and forwards each request. A tunnel has none.
    pub forwarding_proxy: Option<ProxyServer>,
    /// The thread that reads and writes the socket.
    pub thread: ThreadId,
    host: HeaderValue,
    dialed: Uri,
    opened: Instant,
    /// How long the server lets the connection be idle, less a margin.
    idle_limit: Duration,
    /// Whether any byte has arrived since the latest request was prepared.
    has_received: Arc<AtomicBool>,
}

impl Connection {
    pub(super) async fn start(
        stream: impl Stream,
        url: &Uri,
        forwarding_proxy: Option<ProxyServer>,
    ) -> Result<Box<Self>, BoxError> {
        let has_received = Arc::new(AtomicBool::new(false));
        let flag = has_received.clone();
        let stream = InspectReader::new(stream, move |bytes| {
            if !bytes.is_empty() {
                flag.store(true, Relaxed);
            }
        });
        let (mut sender, connection) =
            http1::Builder::new().max_buf_size(READ_BUFFER_BYTES).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.ready().await?;
        Ok(Box::new(Self {
            sender,
            forwarding_proxy,
            thread: thread::current().id(),
            host: host_header(url)?,
            dialed: url.clone(),
            opened: Instant::now(),
            idle_limit: Duration::MAX,
            has_received,
        }))
    }

    pub(super) fn has_origin_of(&self, url: &Uri) -> bool {
        self.dialed.scheme() == url.scheme() && self.dialed.authority() == url.authority()
    }

    /// Addresses `request`, which so far names only a path, to `url` on this connection.
    pub(super) fn prepare(&self, request: &mut Request<Full<Bytes>>, url: &Uri) {
        self.has_received.store(false, Relaxed);
        request.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        if let Some(proxy) = &self.forwarding_proxy {
            *request.uri_mut() = url.clone();
            if let Some(credentials) = proxy.authorization() {
                request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
            }
        }
    }

    pub(super) fn has_response_begun(&self) -> bool {
        self.has_received.load(Relaxed)
    }

    /// Remembers the `Keep-Alive` timeout in a response's headers, if there is one.
    pub(super) fn note_keep_alive(&mut self, headers: &HeaderMap) {
        if let Some(timeout) = keep_alive_timeout(headers) {
            self.idle_limit = timeout - KEEP_ALIVE_MARGIN.min(timeout / 2);
        }
    }

    /// Whether the connection is too old, or has been idle for longer than its server allows.
    pub(super) fn has_expired(&self, idle_for: Duration, now: Instant) -> bool {
        idle_for >= self.idle_limit || now.duration_since(self.opened) >= MAX_AGE
    }
}

/// The shortest timeout in headers such as `Keep-Alive: timeout=5, max=100`.
fn keep_alive_timeout(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all(const { HeaderName::from_static("keep-alive") });
    let parameters = values.iter().filter_map(|value| value.to_str().ok()).flat_map(|text| text.split([',', ';']));
    parameters
        .filter_map(|parameter| parameter.split_once('='))
        .filter(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))
        .filter_map(|(_, seconds)| Duration::try_from_secs_f64(seconds.trim().trim_matches('"').parse().ok()?).ok())
        .min()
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

    #[test]
    fn a_keep_alive_timeout_is_read_in_each_spelling_and_nonsense_is_ignored() {
        let cases = [
            ("timeout=5", Some(5)),
            ("max=100, Timeout = \"2\"", Some(2)),
            ("timeout=9;timeout=0", Some(0)),
            ("max=3", None),
            ("timeout=-1", None),
            ("timeout=NaN", None),
            ("timeout=1e99", None),
        ];
        for (value, seconds) in cases {
            let headers = HeaderMap::from_iter([("keep-alive".parse().unwrap(), HeaderValue::from_static(value))]);
            assert_eq!(keep_alive_timeout(&headers), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
