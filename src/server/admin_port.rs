//! The admin port: health, readiness and metrics. It is read-only.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::listener::accept;
use super::routes::plain;
use crate::front::Body;
use crate::gateway::Gateway;

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn serve(socket: TcpListener, gateway: Arc<Gateway>, unready: CancellationToken) {
    if let Ok(address) = socket.local_addr() {
        tracing::info!(%address, "the admin port is open");
    }
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = accept(&socket).await;
        let gateway = gateway.clone();
        let unready = unready.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &gateway, unready.is_cancelled())))
        });
        tokio::spawn(async move {
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
            drop(permit);
        });
    }
}

/// Readiness ignores upstreams and the store: if one of them made the gateway unready, the tools that
/// still work would become unreachable too. Only a gateway that lacks the block list serves nothing.
fn respond(path: &str, gateway: &Gateway, is_stopping: bool) -> Response<Body> {
    let text = |status, body| plain(status, "text/plain", body);
    match path {
        "/readyz" if is_stopping => text(StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        "/readyz" if gateway.lacks_block_list() => {
            text(StatusCode::SERVICE_UNAVAILABLE, "the block list has not been read yet\n")
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
        "/metrics" => match gateway.render_metrics() {
            Ok(metrics) => plain(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics),
            Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be rendered\n"),
        },
        _ => text(StatusCode::NOT_FOUND, "This port serves /healthz, /readyz and /metrics.\n"),
    }
}
