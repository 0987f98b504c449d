//! Sends a request on a pooled or a new connection.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::PROXY_AUTHENTICATE;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use tower::BoxError;

use super::connection::Connection;
use super::dial::Dialer;
use super::pool::{ConnectionPool, RequestKind};
use crate::net::proxy::{ProxyRules, ProxyServer};
use crate::net::reach::Reach;
use crate::net::tcp;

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
    Broken(#[source] BoxError),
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

impl SendError {
    /// Whether the gateway's own machine lacked a file descriptor, memory or a port. That says nothing of the server.
    pub(crate) fn is_local(&self) -> bool {
        let causes = std::iter::successors(self.source(), |&cause| cause.source());
        causes.filter_map(|cause| cause.downcast_ref()).any(tcp::is_local_failure)
    }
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
        Self::new(Dialer::Tcp { tls: tls.map(Arc::new), proxies: None, reach: Reach::Anywhere })
    }

    /// Like [`Self::tcp`], for the servers to which the `proxy` setting applies.
    pub(crate) fn with_proxies(tls: Option<rustls::ClientConfig>, proxies: ProxyRules) -> Self {
        Self::within(Reach::Anywhere, tls, proxies)
    }

    /// Like [`Self::with_proxies`], for URLs that someone else has chosen.
    pub(crate) fn within(reach: Reach, tls: Option<rustls::ClientConfig>, proxies: ProxyRules) -> Self {
        Self::new(Dialer::Tcp { tls: tls.map(Arc::new), proxies: Some(Box::new(proxies)), reach })
    }

    pub(crate) fn unix(socket: PathBuf) -> Self {
        Self::new(Dialer::Unix(socket))
    }

    fn new(dialer: Dialer) -> Self {
        Self(Arc::new(PooledDialer { dialer, pool: Arc::default() }))
    }

    /// For the message about a failure to reach `url`: names the proxy, or points to the setting.
    pub(crate) fn route_note(&self, url: &Uri) -> Option<String> {
        self.0.dialer.route_note(url)
    }

    /// A connection returns to the pool a moment after its response ends. Another thread can overtake it.
    #[cfg(test)]
    pub(super) async fn wait_for_idle_connections(&self, count: usize) {
        while self.0.pool.idle_count() < count {
            tokio::task::yield_now().await;
        }
    }

    pub(crate) async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, SendError> {
        self.send_tracked(request, &SentFlag::default()).await
    }

    /// Sends a request and keeps `sent` up to date. If a reused connection returns the request unwritten, it is
    /// tried on another connection. A [`Repeatable`] request is also sent once more, on a new connection, if a
    /// reused one gives a 408 or breaks before any byte of a response. No other request is ever sent again.
    pub(crate) async fn send_tracked(
        &self,
        mut request: Request<Full<Bytes>>,
        sent: &SentFlag,
    ) -> Result<Response<Incoming>, SendError> {
        let path = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        let url = std::mem::replace(request.uri_mut(), path);
        let is_repeatable = request.extensions().get::<Repeatable>().is_some();
        let kind = if is_repeatable { RequestKind::Read } else { RequestKind::Write };
        loop {
            let acquired = match self.0.pool.take(&url, kind) {
                Some(connection) => AcquiredConnection::Reused(connection),
                None => Box::pin(self.connect(&url, kind)).await.map_err(SendError::NotSent)?,
            };
            let is_new = matches!(acquired, AcquiredConnection::New(_));
            let (AcquiredConnection::New(mut connection) | AcquiredConnection::Reused(mut connection)) = acquired;
            let copy = (is_repeatable && !is_new).then(|| copy_of(&request));
            connection.prepare(&mut request, &url);
            sent.set(true);
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    // Some servers send a 408 as they close an idle connection.
                    if let Some(copy) = copy.filter(|_| response.status() == StatusCode::REQUEST_TIMEOUT) {
                        return Box::pin(self.send_again(copy, &url)).await;
                    }
                    let response = self.accept(connection, response);
                    sent.set(!matches!(response, Err(SendError::NotSent(_))));
                    return response;
                }
                Err(error) => error,
            };
            let Some(unwritten) = error.take_message() else {
                return match copy.filter(|_| !connection.has_response_begun()) {
                    Some(copy) => Box::pin(self.send_again(copy, &url)).await,
                    None => Err(SendError::Broken(error.into_error().into())),
                };
            };
            sent.set(false);
            if is_new {
                return Err(SendError::NotSent(error.into_error().into()));
            }
            request = unwritten;
            // Lets the caller see that the request is unsent before the next attempt.
            tokio::task::yield_now().await;
        }
    }

    /// The server may have seen the first attempt, so no failure of the second one is `NotSent`.
    async fn send_again(&self, mut request: Request<Full<Bytes>>, url: &Uri) -> Result<Response<Incoming>, SendError> {
        let sending = async {
            let mut connection = self.0.dialer.connect(url).await.map_err(SendError::NotSent)?;
            connection.prepare(&mut request, url);
            let response = connection.sender.send_request(request).await;
            self.accept(connection, response.map_err(|error| SendError::Broken(error.into()))?)
        };
        sending.await.map_err(|error| match error {
            SendError::NotSent(_) => SendError::Broken(error.into()),
            SendError::Broken(_) => error,
        })
    }

    /// Returns the connection to the pool and passes on the response, unless that is a proxy's demand for credentials.
    fn accept(
        &self,
        mut connection: Box<Connection>,
        response: Response<Incoming>,
    ) -> Result<Response<Incoming>, SendError> {
        if let Some(proxy) = &connection.forwarding_proxy {
            check_forwarded(proxy, &response)?;
        }
        connection.note_keep_alive(response.headers());
        self.0.pool.release(connection);
        Ok(response)
    }

    /// Opens a connection. If a pooled one becomes free first, that one is used and the new one joins the pool.
    async fn connect(&self, url: &Uri, kind: RequestKind) -> Result<AcquiredConnection, BoxError> {
        let client = self.0.clone();
        let target = url.clone();
        let mut dialing = Box::pin(async move { client.dialer.connect(&target).await });
        let freed = tokio::select! {
            new = &mut dialing => return new.map(AcquiredConnection::New),
            freed = self.0.pool.wait_for(url, kind) => freed,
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

/// Without a tunnel, a proxy's own answers arrive as the server's do.
fn check_forwarded(proxy: &ProxyServer, response: &Response<Incoming>) -> Result<(), SendError> {
    let status = response.status();
    match status.as_u16() {
        407 => {
            let cause = format!("the proxy {proxy} answered {status}").into();
            // Only the challenge shows that the status is the proxy's own, and that the server saw nothing.
            let has_challenge = response.headers().contains_key(PROXY_AUTHENTICATE);
            return Err(if has_challenge { SendError::NotSent(cause) } else { SendError::Broken(cause) });
        }
        403 | 502..=504 => tracing::warn!("the proxy {proxy}, or the server behind it, answered {status}"),
        _ => {}
    }
    Ok(())
}

/// Leaves out the extensions, which are not sent.
fn copy_of(request: &Request<Full<Bytes>>) -> Request<Full<Bytes>> {
    let mut copy = Request::new(request.body().clone());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}
