//! Accepts client connections, and bounds how many there are and how slow they may be.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::routes;
use super::tls::ServerTls;
use super::workers::Workers;
use super::write_timeout::{self, WriteTimeout};
use crate::console::Console;
use crate::front::Front;

/// The time allowed for the TLS handshake, and then again for the first request's headers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the usual 60 s idle timeout of load balancers, so that they close a connection first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 64 << 10;
const OVERLOADED_RESPONSE: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub(crate) struct Listener {
    front: Arc<Front>,
    console: Arc<Console>,
    tls: Option<Arc<ServerTls>>,
    http: Builder<TokioExecutor>,
    closed: CancellationToken,
}

impl Listener {
    pub(crate) fn new(front: Arc<Front>, tls: Option<Arc<ServerTls>>, closed: CancellationToken) -> Arc<Self> {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIMEOUT)
            .max_header_list_size(MAX_HEADER_BYTES as u32);
        Arc::new(Self { console: Console::start(front.gateway.clone()), front, tls, http, closed })
    }

    /// Returns once the listener is closed and its last connection has finished its requests.
    pub(crate) async fn serve(self: Arc<Self>, socket: TcpListener, workers: Arc<Workers>) {
        while let Some((stream, peer)) = self.closed.run_until_cancelled(accept(&socket)).await {
            if workers.open_connections() >= self.front.gateway.snapshot().config.limits.connections() {
                let _ = stream.into_std().and_then(|mut stream| io::Write::write(&mut stream, OVERLOADED_RESPONSE));
                continue;
            }
            if let Err(error) = workers.assign(stream, |stream| self.clone().handle_connection(stream, peer)) {
                tracing::warn!(%error, "cannot accept a connection");
            }
        }
        drop(socket);
        workers.all_connections_closed().await;
    }

    async fn handle_connection(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        self.front.gateway.metrics.connections.inc();
        let _ = stream.set_nodelay(true);
        let stream = WriteTimeout::new(stream);
        match &self.tls {
            None => self.serve_http(stream, peer, None).await,
            Some(tls) => Box::pin(self.serve_tls(tls, stream, peer)).await,
        }
        self.front.gateway.metrics.connections.dec();
    }

    async fn serve_tls(&self, tls: &ServerTls, stream: WriteTimeout, peer: SocketAddr) {
        match timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            Ok(stream) => {
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
                self.serve_http(stream, peer, certificate.map(Arc::new)).await;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::info!(%error, "a TLS handshake failed")
            }
            Err(_) => {}
        }
    }

    async fn serve_http<Io>(&self, stream: Io, peer: SocketAddr, certificate: Option<Arc<CertificateDer<'static>>>)
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let has_request = AtomicBool::new(false);
        let service = service_fn(|mut request: http::Request<_>| {
            request.extensions_mut().insert(peer);
            has_request.store(true, Relaxed);
            let version = request.version();
            routes::route(&self.front, &self.console, request, certificate.clone())
                .map_ok(move |response| response.map(|body| write_timeout::with_write_timeout(body, version)))
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let first_request_timeout = async {
            sleep(HANDSHAKE_TIMEOUT).await;
            if has_request.load(Relaxed) {
                std::future::pending().await
            }
        };
        // `FuturesUnordered` polls this future only when it has been woken, and not with every request. It sets aside
        // room for a second future of the same size, which the box keeps small.
        let close_signal = Box::pin(self.closed.run_until_cancelled(first_request_timeout));
        let mut close_signal = FuturesUnordered::from_iter([close_signal]);
        let first_request_timed_out = tokio::select! {
            biased;
            _ = &mut connection => return,
            timed_out = close_signal.select_next_some() => timed_out.is_some(),
        };
        if first_request_timed_out {
            return;
        }
        // The listener is closing, so the requests in flight may finish.
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Waits for the next connection. After an error, such as running out of descriptors, it pauses and retries.
pub(crate) async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(connection) => return connection,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
