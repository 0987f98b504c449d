//! The least that a proxy on hyper and tokio can do. What it costs is the floor under toolgate's cost.

use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

/// Each client has a connection of its own to the upstream. There is no pool and no timeout.
pub async fn serve(port: u16, upstream: u16) {
    let socket = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    while let Ok((near, _)) = socket.accept().await {
        tokio::spawn(async move {
            let far = TcpStream::connect(("127.0.0.1", upstream)).await.unwrap();
            [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let (sender, connection) = client::conn::http1::handshake(TokioIo::new(far)).await.unwrap();
            tokio::spawn(connection);
            let sender = Mutex::new(sender);
            let service = service_fn(|request| async {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            });
            let _ = server::conn::http1::Builder::new().serve_connection(TokioIo::new(near), service).await;
        });
    }
}
