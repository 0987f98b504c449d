//! Clients that check every answer.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memchr::memmem;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::agents::Pattern;
use crate::identities::Identities;
use crate::scenarios::Work;
use crate::{upstream, wire};

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Load {
    port: u16,
    work: Work,
    identities: Arc<Identities>,
    /// A request's head for each caller.
    heads: Vec<String>,
    /// The body, on either side of the number that makes each call's key a new one. A list has no such number.
    body: Vec<String>,
    sent: AtomicUsize,
}

struct Connection(Box<dyn Stream>, Vec<u8>);

impl Load {
    pub async fn new(port: u16, work: &Work, identities: &Arc<Identities>) -> Arc<Self> {
        let (endpoint, tool) = if work.members > 0 { ("all", "up__tool_0") } else { ("up", "tool_0") };
        let arguments = json!({ "orderId": "ORD-@", "limit": 20, "note": upstream::text(work.arguments) });
        let (method, mut params) = match work.lists {
            true => ("tools/list", json!({})),
            false => ("tools/call", json!({ "name": tool, "arguments": arguments })),
        };
        let mut terms = "mcp-protocol-version: 2025-11-25".to_owned();
        if !work.handshake {
            terms = format!("mcp-protocol-version: 2026-07-28\r\nmcp-method: {method}");
            if !work.lists {
                terms += &format!("\r\nmcp-name: {tool}");
            }
            params["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
        }
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
        let head = |token: &String| {
            let accepts = "content-type: application/json\r\naccept: application/json, text/event-stream";
            format!(
                "POST /mcp/{endpoint} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n{accepts}\r\n{terms}\r\n"
            )
        };
        let heads = identities.tokens[..work.callers].iter().map(head).collect();
        let body = body.split('@').map(str::to_owned).collect();
        let mut load = Self { port, work: *work, identities: identities.clone(), heads, body, sent: 0.into() };
        if work.handshake {
            load.open_sessions().await;
        }
        Arc::new(load)
    }

    /// Calls as fast as answers come, for `span` and at least `calls` times. Gives the number made.
    pub async fn saturate(self: &Arc<Self>, connections: usize, span: Duration, calls: usize) -> usize {
        let (before, until) = (self.sent.load(Relaxed), Instant::now() + span);
        let clients = (0..connections).map(|_| self.clone()).map(|load| async move {
            let mut connection = load.connect().await;
            while Instant::now() < until || load.sent.load(Relaxed) < before + calls {
                load.call(&mut connection).await;
            }
        });
        JoinSet::from_iter(clients).join_all().await;
        self.sent.load(Relaxed) - before
    }

    /// The latencies, in microseconds, of 2,000 calls a second.
    pub async fn pace(self: &Arc<Self>, span: Duration) -> Vec<f64> {
        let start = Instant::now() + Duration::from_millis(50);
        let clients = (0..64).map(|number| (number, self.clone())).map(|(number, load)| async move {
            let mut ticks =
                tokio::time::interval_at(start + Duration::from_micros(500) * number, Duration::from_millis(32));
            let (mut connection, mut latencies) = (load.connect().await, Vec::new());
            while ticks.tick().await < start + span {
                latencies.push(timed(load.call(&mut connection)).await);
            }
            latencies
        });
        JoinSet::from_iter(clients).join_all().await.concat()
    }

    /// Makes each caller's first call, at a random time within the longest pause.
    pub async fn call_once_each(self: &Arc<Self>, pattern: &Pattern, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let callers = (0..self.heads.len()).map(|caller| {
            let load = self.clone();
            let start = pattern.pause.end.mul_f64(random.f64());
            async move {
                tokio::time::sleep(start).await;
                load.call_as(caller, &mut load.connect().await).await;
            }
        });
        JoinSet::from_iter(callers).join_all().await;
    }

    /// The latencies, in microseconds, of callers that each keep a connection and pause before each call.
    pub async fn call_with_pauses(self: &Arc<Self>, pattern: &Pattern, seed: u64) -> Vec<f64> {
        let until = Instant::now() + pattern.span;
        let mut seeds = fastrand::Rng::with_seed(seed);
        let callers = (0..self.heads.len()).map(|caller| {
            let load = self.clone();
            let Range { start: shortest, end: longest } = pattern.pause;
            let mut random = seeds.fork();
            async move {
                let mut connection = load.connect().await;
                let mut latencies = Vec::new();
                while Instant::now() < until {
                    tokio::time::sleep(shortest + (longest - shortest).mul_f64(random.f64())).await;
                    latencies.push(timed(load.call_as(caller, &mut connection)).await);
                }
                latencies
            }
        });
        JoinSet::from_iter(callers).join_all().await.concat()
    }

    /// The callers take turns.
    async fn call(&self, connection: &mut Connection) {
        self.call_as(self.sent.load(Relaxed) % self.heads.len(), connection).await;
    }

    async fn call_as(&self, caller: usize, connection: &mut Connection) {
        let number = self.sent.fetch_add(1, Relaxed);
        let head = &self.heads[caller];
        if self.work.lists {
            return self.check_list(connection.post(head, &[&self.body[0]]).await);
        }
        let answer = connection.post(head, &[&self.body[0], &format!("{number:09}"), &self.body[1]]).await;
        let start = &answer[..answer.len().min(1000)];
        let has = |part: &str| memmem::find(start, part.as_bytes()).is_some();
        let is_result = start.starts_with(b"HTTP/1.1 200") && has(upstream::MARK) && answer.len() > self.work.result;
        assert!(
            is_result && (!self.work.is_write() || !has("toolgate/replayed")),
            "{}",
            String::from_utf8_lossy(start)
        );
    }

    /// An endpoint leaves out a member that fails, so the tools are counted.
    fn check_list(&self, answer: &[u8]) {
        let tools = memmem::find_iter(answer, br#""inputSchema""#).count();
        let start = String::from_utf8_lossy(&answer[..answer.len().min(1000)]);
        assert_eq!(tools, self.work.members * self.work.tools, "{start}");
    }

    async fn open_sessions(&mut self) {
        let mut connection = self.connect().await;
        let hello = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{}}}"#;
        for head in &mut self.heads {
            let id = wire::between(connection.post(head, &[hello]).await, "mcp-session-id: ", b'\r');
            *head += &format!("mcp-session-id: {}\r\n", id.unwrap_or("1868a90c"));
        }
    }

    async fn connect(&self) -> Connection {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let stream: Box<dyn Stream> = match self.work.tls {
            true => Box::new(self.identities.connector.connect("localhost".try_into().unwrap(), stream).await.unwrap()),
            false => Box::new(stream),
        };
        Connection(stream, Vec::new())
    }
}

/// How long `call` takes, in microseconds.
async fn timed(call: impl Future<Output = ()>) -> f64 {
    let sent = Instant::now();
    call.await;
    sent.elapsed().as_secs_f64() * 1e6
}

impl Connection {
    async fn post(&mut self, head: &str, body: &[&str]) -> &[u8] {
        let Self(stream, buffer) = self;
        let length = format!("content-length: {}\r\n\r\n", body.iter().map(|part| part.len()).sum::<usize>());
        buffer.clear();
        [head, &length].iter().chain(body).for_each(|part| buffer.extend_from_slice(part.as_bytes()));
        stream.write_all(buffer).await.unwrap();
        stream.flush().await.unwrap();
        wire::read(stream, buffer).await.expect("an answer");
        buffer
    }
}
