use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

struct Server(TcpListener);

impl Server {
    async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn request(&self) -> Request<Full<Bytes>> {
        Request::get(format!("http://{}/a?b", self.0.local_addr().unwrap())).body(Full::default()).unwrap()
    }

    /// One request that must come on `open`, or else on a new connection.
    async fn serve(&self, client: &HttpClient, open: Option<TcpStream>, answer: &str) -> (TcpStream, Incoming) {
        let serving = async {
            let mut stream = match open {
                Some(stream) => stream,
                None => self.0.accept().await.unwrap().0,
            };
            let head = format!("GET /a?b HTTP/1.1\r\nhost: {}\r\n\r\n", self.0.local_addr().unwrap());
            let mut seen = vec![0; head.len()];
            stream.read_exact(&mut seen).await.unwrap();
            assert_eq!(seen, head.as_bytes());
            stream.write_all(answer.as_bytes()).await.unwrap();
            stream
        };
        let both = async { tokio::join!(serving, client.send(self.request())) };
        let (stream, response) = tokio::time::timeout(std::time::Duration::from_secs(60), both).await.unwrap();
        (stream, response.unwrap().into_body())
    }
}

async fn is_closed(mut stream: TcpStream) -> bool {
    stream.read(&mut [0]).await.unwrap() == 0
}

#[tokio::test]
async fn a_connection_is_used_again_after_each_kind_of_whole_answer_and_closed_when_idle() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let mut open = None;
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    for answer in [WHOLE, chunked, "HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n", WHOLE] {
        let (stream, body) = server.serve(&client, open, answer).await;
        body.collect().await.unwrap();
        open = Some(stream);
    }
    assert!(is_closed(open.unwrap()).await);
}

#[tokio::test]
async fn no_connection_is_used_that_is_in_mid_answer_or_closed_or_another_servers() {
    let server = Server::start().await;
    let other = Server::start().await;
    let client = HttpClient::tcp(None);
    let (unfinished, body) = server.serve(&client, None, &WHOLE[..WHOLE.len() - 1]).await;
    drop(body);
    let (mut closing, body) = server.serve(&client, None, WHOLE).await;
    body.collect().await.unwrap();
    closing.shutdown().await.unwrap();
    assert!(is_closed(unfinished).await && is_closed(closing).await);

    let (_idle, body) = server.serve(&client, None, WHOLE).await;
    body.collect().await.unwrap();
    drop(other.serve(&client, None, WHOLE).await);
}

#[tokio::test]
async fn a_request_takes_a_connection_that_falls_free_while_no_new_one_opens() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = Server(socket.listen(0).unwrap());
    let client = HttpClient::tcp(None);
    let (mut stream, body) = server.serve(&client, None, &WHOLE[..WHOLE.len() - 1]).await;
    let _filling_the_backlog = TcpStream::connect(server.0.local_addr().unwrap()).await.unwrap();
    let freeing = async {
        stream.write_all(b"k").await.unwrap();
        body.collect().await.unwrap();
        stream.read_exact(&mut [0]).await.unwrap();
        stream.write_all(WHOLE.as_bytes()).await.unwrap();
    };
    let (response, ()) = tokio::join!(async { client.send(server.request()).await.unwrap() }, freeing);
    assert!(response.status().is_success());
}

#[tokio::test]
async fn a_request_is_unsent_while_dialing_and_sent_from_the_poll_that_hands_it_to_a_connection() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let sent = SentFlag::default();
    assert!(client.send_tracked(server.request(), &sent).now_or_never().is_none());
    assert!(!sent.get());
    assert!(is_closed(server.0.accept().await.unwrap().0).await);

    let mut sending = std::pin::pin!(client.send_tracked(server.request(), &sent));
    while !sent.get() {
        assert!(sending.as_mut().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    // The request arrives although its future is not polled again.
    assert_eq!(server.0.accept().await.unwrap().0.read_u8().await.unwrap(), b'G');
}

#[tokio::test]
async fn a_request_that_has_left_is_never_sent_again_nor_said_to_be_unsent() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let (mut stream, body) = server.serve(&client, None, WHOLE).await;
    body.collect().await.unwrap();
    let hanging_up = async move { stream.read_exact(&mut [0]).await.unwrap() };
    let (_, sent) = tokio::join!(hanging_up, client.send(server.request()));
    assert!(matches!(sent, Err(SendError::Broken(_))));

    let request = server.request();
    drop(server);
    assert!(matches!(client.send(request).await, Err(SendError::NotSent(_))));
}
