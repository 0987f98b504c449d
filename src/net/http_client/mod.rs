//! A pooled HTTP/1.1 client. It follows no redirect, so a credential goes only where it was aimed.
//!
//! The pool is ours because a write's record depends on knowing, of every failure, whether any of the
//! request has left. hyper-util's does not always tell.

mod dial;
mod pool;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use tower::BoxError;

use self::dial::{Connection, Dialer};
use self::pool::Pool;

pub(crate) const USER_AGENT: &str = concat!("toolgate/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct HttpClient(Arc<Parts>);

struct Parts {
    dialer: Dialer,
    pool: Arc<Pool>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    #[error("cannot connect")]
    NotSent(#[source] BoxError),
    #[error("the connection broke")]
    Broken(#[source] hyper::Error),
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
        Self(Arc::new(Parts { dialer, pool: Arc::default() }))
    }

    /// A request that an idle connection hands back unwritten goes to another. No other is ever sent again.
    pub(crate) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, SendError> {
        let path = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        let url = std::mem::replace(request.uri_mut(), path);
        loop {
            let (mut connection, is_new) = match self.0.pool.take(&url) {
                Some(connection) => (connection, false),
                None => Box::pin(self.connect(&url)).await.map_err(SendError::NotSent)?,
            };
            request.headers_mut().entry(HOST).or_insert_with(|| connection.host.clone());
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    self.0.pool.give_back(connection);
                    return Ok(response);
                }
                Err(error) => error,
            };
            request = match error.take_message() {
                Some(unwritten) if !is_new => unwritten,
                Some(_) => return Err(SendError::NotSent(error.into_error().into())),
                None => return Err(SendError::Broken(error.into_error())),
            };
        }
    }

    /// A connection, and whether it is new. If one falls free first, the new one is left to the pool.
    async fn connect(&self, url: &Uri) -> Result<(Box<Connection>, bool), BoxError> {
        let (parts, target) = (self.0.clone(), url.clone());
        let mut dialing = Box::pin(async move { parts.dialer.connect(&target).await });
        let freed = tokio::select! {
            new = &mut dialing => return Ok((new?, true)),
            freed = self.0.pool.wait_for(url) => freed,
        };
        let pool = self.0.pool.clone();
        tokio::spawn(async move { dialing.await.map(|new| pool.give_back(new)) });
        Ok((freed, false))
    }
}

/// Whether a `Content-Type` names `media_type`, in any case and with any parameters.
pub(crate) fn has_media_type(headers: &http::HeaderMap, media_type: &str) -> bool {
    let found = headers.get(http::header::CONTENT_TYPE).and_then(|it| it.as_bytes().split(|byte| *byte == b';').next());
    found.is_some_and(|found| found.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes()))
}

#[cfg(test)]
mod tests;
