//! A TCP link that can be cut and delayed, and an HTTP proxy.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub(crate) struct Link {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

struct State {
    connections: CancellationToken,
    /// Until when the bytes towards the server, and those from it, are held back.
    held: [Instant; 2],
}

impl Link {
    pub(crate) async fn to(port: u16) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = Arc::new(Mutex::new(State { connections: CancellationToken::new(), held: [Instant::now(); 2] }));
        let link = Self { port: socket.local_addr().unwrap().port(), state };
        let shared = link.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = socket.accept().await {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
                let _ = (near.set_nodelay(true), far.set_nodelay(true));
                let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
                let cut = shared.state.lock().connections.clone();
                tokio::spawn(cut.clone().run_until_cancelled_owned(shared.clone().pump(0, from_near, to_far)));
                tokio::spawn(cut.run_until_cancelled_owned(shared.clone().pump(1, from_far, to_near)));
            }
        });
        link
    }

    /// Breaks the open connections, and loses whatever they hold.
    pub(crate) fn cut(&self) {
        std::mem::take(&mut self.state.lock().connections).cancel();
    }

    /// What is held back arrives in the end, also after its sender has given up.
    pub(crate) fn delay(&self, answers: bool, span: Duration) {
        self.state.lock().held[usize::from(answers)] = Instant::now() + span;
    }

    async fn pump(self, direction: usize, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
        let (mut buffer, opened) = (vec![0; 16 << 10], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let held = self.state.lock().held[direction];
            // A connection made after the delay began is let through, and so overtakes the old one.
            if held > Instant::now() && opened.elapsed() > Duration::from_millis(500) {
                tokio::time::sleep_until(held).await;
            }
            if to.write_all(&buffer[..length]).await.is_err() {
                return;
            }
        }
    }
}

/// An HTTP proxy for which every name leads to one port on loopback.
pub(crate) struct HttpProxy {
    pub port: u16,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    heads: Vec<String>,
    refusal: Option<u16>,
}

impl HttpProxy {
    pub(crate) async fn to(server_port: u16, tls: Option<rustls::ServerConfig>) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { port: socket.local_addr().unwrap().port(), state: Arc::default() };
        let state = proxy.state.clone();
        let tls = tls.map(|tls| tokio_rustls::TlsAcceptor::from(Arc::new(tls)));
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let (state, tls) = (state.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => relay(tls.accept(stream).await?, server_port, &state).await,
                        None => relay(stream, server_port, &state).await,
                    }
                });
            }
        });
        proxy
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The head of the first request on each connection.
    pub(crate) fn heads(&self) -> Vec<String> {
        self.state.lock().heads.clone()
    }

    /// Sets the status with which new connections are answered.
    pub(crate) fn refuse(&self, status: Option<u16>) {
        self.state.lock().refusal = status;
    }
}

/// Passes on what follows a CONNECT, and any other request as it came.
async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    server_port: u16,
    state: &Mutex<ProxyState>,
) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    state.lock().heads.push(head.clone());
    let refusal = state.lock().refusal;
    if let Some(status) = refusal {
        let headers = "proxy-authenticate: Basic\r\nconnection: close\r\ncontent-length: 0";
        client.write_all(format!("HTTP/1.1 {status} No\r\n{headers}\r\n\r\n").as_bytes()).await?;
        return client.read_to_end(&mut Vec::new()).await.map(drop);
    }
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
