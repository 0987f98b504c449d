use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use rustix::io::Errno;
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

    fn read(&self) -> Request<Full<Bytes>> {
        let mut request = self.request();
        request.extensions_mut().insert(Repeatable);
        request
    }

    async fn expect_request(&self, stream: &mut TcpStream) {
        let head = format!("GET /a?b HTTP/1.1\r\nhost: {}\r\n\r\n", self.0.local_addr().unwrap());
        let mut seen = vec![0; head.len()];
        stream.read_exact(&mut seen).await.unwrap();
        assert_eq!(seen, head.as_bytes());
    }

    async fn serve(&self, client: &HttpClient, open: Option<TcpStream>, answer: &str) -> (TcpStream, Incoming) {
        self.serve_request(client, self.request(), open, answer).await
    }

    /// Like [`Self::serve_request`], and reads the whole answer.
    async fn exchange(
        &self,
        client: &HttpClient,
        request: Request<Full<Bytes>>,
        open: Option<TcpStream>,
        answer: &str,
    ) -> TcpStream {
        let (stream, body) = self.serve_request(client, request, open, answer).await;
        body.collect().await.unwrap();
        stream
    }

    /// One request that must come on `open`, or else on a new connection.
    async fn serve_request(
        &self,
        client: &HttpClient,
        request: Request<Full<Bytes>>,
        open: Option<TcpStream>,
        answer: &str,
    ) -> (TcpStream, Incoming) {
        let serving = async {
            let mut stream = match open {
                Some(stream) => stream,
                None => self.0.accept().await.unwrap().0,
            };
            self.expect_request(&mut stream).await;
            stream.write_all(answer.as_bytes()).await.unwrap();
            stream
        };
        let both = async { tokio::join!(serving, client.send(request)) };
        let (stream, response) = tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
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
    idle_for(62_000).await;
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

/// Moves the clock on, and lets the pool's timers fire.
async fn idle_for(millis: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_millis(millis)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_read_takes_a_connection_that_a_write_has_passed_over() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let first = server.exchange(&client, server.read(), None, WHOLE).await;
    idle_for(50_000).await;
    let closing = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    server.exchange(&client, server.request(), None, closing).await;
    server.exchange(&client, server.read(), Some(first), WHOLE).await;
}

#[tokio::test]
async fn a_keep_alive_timeout_shortens_the_idle_time_of_reads_and_writes_and_never_lengthens_it() {
    let server = Server::start().await;
    let cases =
        [(0, 0, server.read()), (1, 600, server.request()), (5, 4100, server.read()), (90, 1600, server.request())];
    for (timeout, idle, request) in cases {
        let client = HttpClient::tcp(None);
        let answer = format!("HTTP/1.1 200 OK\r\nkeep-alive: timeout={timeout}\r\ncontent-length: 0\r\n\r\n");
        let _first = server.exchange(&client, server.read(), None, &answer).await;
        idle_for(idle).await;
        server.exchange(&client, request, None, WHOLE).await;
    }
}

#[tokio::test]
async fn a_connection_that_stays_in_use_is_replaced_when_it_is_old() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let mut stream = server.exchange(&client, server.read(), None, WHOLE).await;
    for _ in 0..2 {
        idle_for(41_000).await;
        stream = server.exchange(&client, server.read(), Some(stream), WHOLE).await;
    }
    idle_for(41_000).await;
    server.exchange(&client, server.read(), None, WHOLE).await;
    assert!(is_closed(stream).await);
}

#[tokio::test]
async fn only_some_of_the_connections_of_a_burst_are_kept() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let mut unfinished = Vec::new();
    for _ in 0..40 {
        unfinished.push(server.serve(&client, None, &WHOLE[..WHOLE.len() - 1]).await);
    }
    let mut streams = Vec::new();
    for (mut stream, body) in unfinished {
        stream.write_all(b"k").await.unwrap();
        body.collect().await.unwrap();
        streams.push(stream);
    }
    idle_for(4000).await;
    for stream in streams.drain(..8) {
        assert!(tokio::time::timeout(Duration::from_secs(30), is_closed(stream)).await.unwrap());
    }
    server.exchange(&client, server.read(), streams.pop(), WHOLE).await;
}

/// Reads a request, sends `partial_answer`, and closes the connection.
async fn hang_up(server: &Server, mut stream: TcpStream, partial_answer: &str) {
    server.expect_request(&mut stream).await;
    stream.write_all(partial_answer.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn a_read_that_meets_a_stale_connection_is_sent_once_more_on_a_new_one() {
    let server = Server::start().await;
    for second_answer in [WHOLE, ""] {
        let client = HttpClient::tcp(None);
        let stale = server.exchange(&client, server.read(), None, WHOLE).await;
        let serving = async {
            hang_up(&server, stale, "").await;
            hang_up(&server, server.0.accept().await.unwrap().0, second_answer).await;
        };
        let sent = SentFlag::default();
        let (response, ()) = tokio::join!(client.send_tracked(server.read(), &sent), serving);
        assert_eq!(response.is_ok(), second_answer == WHOLE);
        assert!(sent.get() && server.0.accept().now_or_never().is_none());
    }
}

#[tokio::test]
async fn a_408_on_a_reused_connection_has_a_read_sent_again_and_not_a_write() {
    let server = Server::start().await;
    let closing = "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let client = HttpClient::tcp(None);
    let stale = server.exchange(&client, server.read(), None, WHOLE).await;
    let serving = async {
        hang_up(&server, stale, closing).await;
        hang_up(&server, server.0.accept().await.unwrap().0, WHOLE).await;
    };
    assert_eq!(tokio::join!(client.send(server.read()), serving).0.unwrap().status(), 200);

    let client = HttpClient::tcp(None);
    let stale = server.exchange(&client, server.read(), None, WHOLE).await;
    assert_eq!(tokio::join!(client.send(server.request()), hang_up(&server, stale, closing)).0.unwrap().status(), 408);
}

#[tokio::test]
async fn a_read_is_not_sent_again_from_a_new_connection_or_after_a_byte_of_its_response() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let serving = async { hang_up(&server, server.0.accept().await.unwrap().0, "").await };
    assert!(matches!(tokio::join!(client.send(server.read()), serving).0, Err(SendError::Broken(_))));

    let reused = server.exchange(&client, server.read(), None, WHOLE).await;
    let serving = hang_up(&server, reused, "H");
    assert!(matches!(tokio::join!(client.send(server.read()), serving).0, Err(SendError::Broken(_))));
    assert!(server.0.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_read_that_cannot_be_sent_again_still_counts_as_sent() {
    let server = Server::start().await;
    let client = HttpClient::tcp(None);
    let mut stale = server.exchange(&client, server.read(), None, WHOLE).await;
    let request = server.read();
    drop(server);
    let sent = SentFlag::default();
    let (response, _) = tokio::join!(client.send_tracked(request, &sent), async move { stale.read_u8().await });
    let error = response.unwrap_err();
    assert!(matches!(error, SendError::Broken(_)) && sent.get() && !error.is_local());
}

#[test]
fn a_lack_of_descriptors_buffers_or_ports_is_local() {
    for errno in [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::ADDRNOTAVAIL] {
        let error = SendError::NotSent(std::io::Error::from(errno).into());
        assert!(error.is_local());
        assert!(SendError::Broken(error.into()).is_local());
    }
    assert!(!SendError::NotSent(std::io::Error::from(Errno::CONNREFUSED).into()).is_local());
}

#[tokio::test]
async fn a_thread_prefers_its_own_connection_and_otherwise_takes_another_threads() {
    let (server, client) = (Server::start().await, HttpClient::tcp(None));
    let other_thread = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let send_from_other_thread = async |open: Option<TcpStream>| {
        let (client, request) = (client.clone(), server.read());
        let sending = other_thread.spawn(async move { client.send(request).await.unwrap().collect().await.unwrap() });
        let mut stream = match open {
            Some(stream) => stream,
            None => server.0.accept().await.unwrap().0,
        };
        server.expect_request(&mut stream).await;
        stream.write_all(WHOLE.as_bytes()).await.unwrap();
        sending.await.unwrap();
        stream
    };
    let scenario = async {
        let theirs = send_from_other_thread(None).await;
        client.wait_for_idle_connections(1).await;
        // This thread has no connection yet. While it uses the other's, it opens one of its own.
        let (mut theirs, body) =
            server.serve_request(&client, server.read(), Some(theirs), &WHOLE[..WHOLE.len() - 1]).await;
        let mut own = server.exchange(&client, server.read(), None, WHOLE).await;
        theirs.write_all(b"k").await.unwrap();
        body.collect().await.unwrap();
        for _ in 0..3 {
            client.wait_for_idle_connections(2).await;
            theirs = send_from_other_thread(Some(theirs)).await;
            client.wait_for_idle_connections(2).await;
            own = server.exchange(&client, server.read(), Some(own), WHOLE).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), scenario).await.unwrap();
    other_thread.shutdown_background();
}
