//! A pooled HTTP/1.1 client. It follows no redirect, so a credential goes only where it was aimed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::Full;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpStream, UnixStream};
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

/// Covers the TLS handshake too, so that a stalled one is known to have sent nothing.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request written just as the server closes an idle connection has an unknown outcome. Node and
/// uvicorn close after 5 s and gunicorn after 2 s, so no connection rests that long.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Behind an `Arc`, because each request has a copy and a client is slow to clone.
type Pool<Stream> = Arc<Client<BoxCloneSyncService<Uri, Stream, BoxError>, Full<Bytes>>>;

#[derive(Clone)]
pub(crate) enum HttpClient {
    Tcp(Pool<MaybeHttpsStream<TokioIo<TcpStream>>>),
    Unix(Pool<TokioIo<UnixStream>>),
}

impl HttpClient {
    /// Without `tls`, an `https` URL fails to connect.
    pub(crate) fn tcp(tls: Option<rustls::ClientConfig>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        tcp.enforce_http(tls.is_none());
        let connector = match tls {
            Some(tls) => BoxCloneSyncService::new(
                HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp),
            ),
            None => BoxCloneSyncService::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)),
        };
        Self::Tcp(pool(BoxCloneSyncService::new(Timeout::new(connector, CONNECT_TIMEOUT))))
    }

    pub(crate) fn unix(socket: PathBuf) -> Self {
        let connector = tower::service_fn(move |_: Uri| {
            let socket = socket.clone();
            async move { UnixStream::connect(socket).await.map(TokioIo::new) }
        });
        Self::Unix(pool(BoxCloneSyncService::new(Timeout::new(connector, CONNECT_TIMEOUT))))
    }

    pub(crate) fn send(&self, request: Request<Full<Bytes>>) -> ResponseFuture {
        match self {
            Self::Tcp(pool) => pool.request(request),
            Self::Unix(pool) => pool.request(request),
        }
    }
}

fn pool<C: Connect + Clone>(connector: C) -> Arc<Client<C, Full<Bytes>>> {
    let mut builder = Client::builder(TokioExecutor::new());
    Arc::new(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector))
}

/// Whether a `Content-Type` names `media_type`, in any case and with any parameters.
pub(crate) fn has_media_type(headers: &http::HeaderMap, media_type: &str) -> bool {
    let value = headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).is_some_and(|found| found.trim().eq_ignore_ascii_case(media_type))
}
