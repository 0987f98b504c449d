//! Opens a tunnel through a proxy with CONNECT.
//!
//! The tunnel in hyper-util does not report the status of a refusal, which is what tells an operator whether the
//! proxy forbids the server or cannot reach it.

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Uri};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tower::BoxError;

use super::connection::Stream;
use crate::net::address;
use crate::net::proxy::ProxyServer;

/// Turns `stream`, which leads to `proxy`, into one that leads to the server of `url`.
pub(super) async fn open(
    stream: Box<dyn Stream>,
    proxy: &ProxyServer,
    url: &Uri,
) -> Result<TokioIo<Upgraded>, BoxError> {
    let target = format!("{}:{}", url.host().ok_or("the URL has no host")?, address::port(url));
    let mut request = Request::connect(&target).header(HOST, &target).body(Empty::<Bytes>::new())?;
    if let Some(credentials) = proxy.authorization() {
        request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
    }
    // Some small proxies recognize header names only in their usual case.
    let (mut sender, connection) =
        http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Err(format!("the proxy answered {} to CONNECT {target}", response.status()).into());
    }
    Ok(TokioIo::new(hyper::upgrade::on(response).await?))
}
