//! Sends a request on a pooled or a new connection.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use tower::BoxError;

use super::dial::{Connection, Dialer};
use super::pool::ConnectionPool;

pub(crate) const USER_AGENT: &str = concat!("toolgate/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct HttpClient(Arc<PooledDialer>);

struct PooledDialer {
    dialer: Dialer,
    pool: Arc<ConnectionPool>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    #[error("cannot connect")]
    NotSent(#[source] BoxError),
    #[error("the connection broke")]
    Broken(#[source] hyper::Error),
}

/// Whether a request has been handed to a connection or a process. While it is false, dropping the future that
/// sends the request guarantees that the server does not act on it.
#[derive(Default)]
pub(crate) struct SentFlag(AtomicBool);

/// In a request's extensions, this says that sending the request twice does no harm.
#[derive(Clone, Copy)]
pub(crate) struct Repeatable;

enum AcquiredConnection {
    New(Box<Connection>),
    Reused(Box<Connection>),
}

impl SentFlag {
    pub(crate) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, is_sent: bool) {
        self.0.store(is_sent, Relaxed);
    }
}

impl HttpClient {
    /// Without `tls`, an `https` URL fails to connect.
    pub(crate) fn tcp(tls: Option<rustls::ClientConfig>) -> Self {
        Self::new(Dialer::tcp(tls))
    }

    pub(crate) fn unix(socket: PathBuf) -> Self {
        Self::new(Dialer::Unix(socket))
    }

    fn new(dialer: Dialer) -> Self {
        Self(Arc::new(PooledDialer { dialer, pool: Arc::default() }))
    }

    pub(crate) async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, SendError> {
        self.send_tracked(request, &SentFlag::default()).await
    }

    /// Sends a request and keeps `sent` up to date. If a reused connection returns the request unwritten, it is
    /// tried on another connection. No other request is ever sent again.
    pub(crate) async fn send_tracked(
        &self,
        mut request: Request<Full<Bytes>>,
        sent: &SentFlag,
    ) -> Result<Response<Incoming>, SendError> {
        let path = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        let url = std::mem::replace(request.uri_mut(), path);
        loop {
            let acquired = match self.0.pool.take(&url) {
                Some(connection) => AcquiredConnection::Reused(connection),
                None => Box::pin(self.connect(&url)).await.map_err(SendError::NotSent)?,
            };
            let is_new = matches!(acquired, AcquiredConnection::New(_));
            let (AcquiredConnection::New(mut connection) | AcquiredConnection::Reused(mut connection)) = acquired;
            request.headers_mut().entry(HOST).or_insert_with(|| connection.host.clone());
            sent.set(true);
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    self.0.pool.release(connection);
                    return Ok(response);
                }
                Err(error) => error,
            };
            let Some(unwritten) = error.take_message() else { return Err(SendError::Broken(error.into_error())) };
            sent.set(false);
            if is_new {
                return Err(SendError::NotSent(error.into_error().into()));
            }
            request = unwritten;
            // Lets the caller see that the request is unsent before the next attempt.
            tokio::task::yield_now().await;
        }
    }

    /// Opens a connection. If a pooled one becomes free first, that one is used and the new one joins the pool.
    async fn connect(&self, url: &Uri) -> Result<AcquiredConnection, BoxError> {
        let client = self.0.clone();
        let target = url.clone();
        let mut dialing = Box::pin(async move { client.dialer.connect(&target).await });
        let freed = tokio::select! {
            new = &mut dialing => return new.map(AcquiredConnection::New),
            freed = self.0.pool.wait_for(url) => freed,
        };
        let pool = self.0.pool.clone();
        tokio::spawn(async move {
            if let Ok(connection) = dialing.await {
                pool.release(connection);
            }
        });
        Ok(AcquiredConnection::Reused(freed))
    }
}
