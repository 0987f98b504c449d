//! Accepts client connections, and bounds how many there are and how slow they may be.

use std::io;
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
use tokio_util::task::TaskTracker;

use super::routes;
use super::tls::Tls;
use super::write_timeout::{
    WriteTimeout, {self},
};
use crate::gateway::Gateway;

/// For the TLS handshake, and again for the first request's headers.
const FIRST_WORDS: Duration = Duration::from_secs(10);
/// Longer than the 60 s after which load balancers close, so that they close first.
const IDLE: Duration = Duration::from_secs(75);
const MAX_HEAD: usize = 64 << 10;
const FULL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub(crate) struct Listener {
    gateway: Arc<Gateway>,
    tls: Option<Arc<Tls>>,
    http: Builder<TokioExecutor>,
    closed: CancellationToken,
}

impl Listener {
    pub(crate) fn new(gateway: Arc<Gateway>, tls: Option<Arc<Tls>>, closed: CancellationToken) -> Arc<Self> {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEAD);
        http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE).max_header_list_size(MAX_HEAD as u32);
        Arc::new(Self { gateway, tls, http, closed })
    }

    /// Ends once the listener is closed and its last connection has finished its requests.
    pub(crate) async fn serve(self: Arc<Self>, socket: TcpListener) {
        let connections = TaskTracker::new();
        while let Some(stream) = self.closed.run_until_cancelled(accept(&socket)).await {
            if connections.len() >= self.gateway.snapshot().config.limits.connections() {
                let _ = stream.into_std().and_then(|mut stream| io::Write::write(&mut stream, FULL));
                continue;
            }
            connections.spawn(self.clone().connect(stream));
        }
        drop(socket);
        connections.close();
        connections.wait().await;
    }

    async fn connect(self: Arc<Self>, stream: TcpStream) {
        self.gateway.metrics.connections.inc();
        let _ = stream.set_nodelay(true);
        let stream = WriteTimeout::new(stream);
        match &self.tls {
            None => self.speak(stream, None).await,
            Some(tls) => Box::pin(self.speak_tls(tls, stream)).await,
        }
        self.gateway.metrics.connections.dec();
    }

    async fn speak_tls(&self, tls: &Tls, stream: WriteTimeout) {
        match timeout(FIRST_WORDS, tls.acceptor().accept(stream)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
                self.speak(stream, certificate.map(Arc::new)).await;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::info!(%error, "a TLS handshake failed")
            }
            Err(_) => {}
        }
    }

    async fn speak<Io>(&self, stream: Io, certificate: Option<Arc<CertificateDer<'static>>>)
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let has_spoken = AtomicBool::new(false);
        let service = service_fn(|request: http::Request<_>| {
            has_spoken.store(true, Relaxed);
            let version = request.version();
            routes::route(&self.gateway, request, certificate.clone())
                .map_ok(move |response| response.map(|body| write_timeout::watch(body, version)))
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let silent = async {
            sleep(FIRST_WORDS).await;
            if has_spoken.load(Relaxed) {
                std::future::pending().await
            }
        };
        // In a set, it is polled only when it has been woken, and not along with every request.
        let mut ends = FuturesUnordered::from_iter([self.closed.run_until_cancelled(silent)]);
        tokio::select! {
            biased;
            _ = &mut connection => return,
            ended = ends.select_next_some() => match ended {
                Some(()) => return,
                None => connection.as_mut().graceful_shutdown(),
            },
        }
        let _ = connection.await;
    }
}

pub(crate) async fn accept(socket: &TcpListener) -> TcpStream {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
