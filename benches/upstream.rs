//! An MCP server with one fixed answer.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memchr::memmem;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::identities::Identities;
use crate::scenarios::{Content, Work};
use crate::wire::{self, between};

/// Starts each result. No refusal has it.
pub const MARK: &str = "fixed answer";

pub struct Upstream {
    pub port: u16,
    accepted: Arc<AtomicUsize>,
}

struct Answers {
    call: String,
    list: String,
    sse: bool,
    delay: Duration,
    /// If it is set, requests of the other generation are refused.
    speaks_only: Option<Generation>,
}

#[derive(Clone, Copy, PartialEq)]
enum Generation {
    Handshake,
    Stateless,
}

/// Lines of text, each of which JSON has to escape once.
pub fn text(bytes: usize) -> String {
    "Order 4823, one brass desk lamp, left the warehouse on Monday and is two days late\n"
        .chars()
        .cycle()
        .take(bytes)
        .collect()
}

/// Letters and digits without any pattern, which compress far worse than real results do.
fn random_text(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
}

/// A JSON array of about this size, whose first record has the mark.
fn records(bytes: usize) -> String {
    let record = |number: usize| {
        let (contact, account) = (format!("buyer{number}@example.com"), format!("account-{number:06}"));
        json!({ "id": 4823 + number, "note": format!("{MARK} {}", text(60)), "contact": contact, "account": account })
    };
    Value::from_iter((0..bytes / record(0).to_string().len()).map(record)).to_string()
}

/// About 1.3 kB, with descriptions, enums, an array and a nested object. No two schemas are the same.
fn realistic_tool(number: usize) -> Value {
    let field = |kind: &str| json!({ "type": kind, "description": text(60) });
    let address = json!({ "street": field("string"), "city": field("string"), "country": { "type": "string", "pattern": "^[A-Z]{2}$" } });
    let properties = json!({
        "orderId": field("string"),
        "limit": { "type": "integer", "minimum": 1, "maximum": 100 + number, "default": 20, "description": text(60) },
        "status": { "type": "string", "enum": ["open", "paid", "shipped", "returned"], "description": text(60) },
        "labels": { "type": "array", "items": { "type": "string" }, "description": text(60) },
        "address": { "type": "object", "properties": address, "required": ["city"] },
    });
    json!({
        "name": format!("tool_{number}"), "title": format!("Tool {number}"), "description": text(250),
        "inputSchema": { "type": "object", "properties": properties, "required": ["orderId", "limit"] },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    })
}

impl Answers {
    fn new(work: &Work) -> Self {
        let properties =
            json!({ "orderId": { "type": "string" }, "limit": { "type": "integer" }, "note": { "type": "string" } });
        let schema = json!({ "type": "object", "properties": properties, "required": ["orderId", "limit"] });
        let tools = (0..work.tools).map(|number| match work.lists {
            true => realistic_tool(number),
            false => json!({ "name": format!("tool_{number}"), "inputSchema": schema }),
        });
        let result = match work.content {
            Content::Prose => format!("{MARK} {}", text(work.result)),
            Content::RecordsToMask => records(work.result),
            Content::Random => format!("{MARK} {}", random_text(work.result)),
        };
        let content = json!([{ "type": "text", "text": result }]);
        let call = json!({ "content": content, "resultType": "complete" }).to_string();
        let other = if work.handshake { Generation::Stateless } else { Generation::Handshake };
        Self {
            call,
            list: json!({ "tools": Vec::from_iter(tools) }).to_string(),
            sse: work.sse,
            delay: work.delay,
            speaks_only: work.translated.then_some(other),
        }
    }

    /// The response to a request of a generation that the server does not speak. So no call succeeds untranslated.
    fn refusal(&self, head: &[u8]) -> Option<String> {
        let spoken = self.speaks_only?;
        let code = match (spoken, memmem::find(head, b"mcp-protocol-version: 2026-07-28").is_some()) {
            (Generation::Handshake, true) => -32000,
            (Generation::Stateless, false) => -32022,
            _ => return None,
        };
        let body = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": code, "message": "Unsupported version" } });
        let body = body.to_string();
        Some(format!(
            "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    /// `None` for a notification.
    fn to(&self, request: &[u8]) -> Option<(String, &str)> {
        let start = &request[..request.len().min(100)];
        let result = match between(start, "\"method\":\"", b'"')? {
            "tools/call" => &self.call,
            "tools/list" => &self.list,
            "initialize" => {
                r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"b","version":"1"}}"#
            }
            _ => r#"{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}"#,
        };
        Some((format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, between(start, "\"id\":", b',')?), result))
    }

    async fn serve(self: Arc<Self>, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let (mut request, mut response) = (Vec::new(), Vec::new());
        let (media_type, lead, end) =
            if self.sse { ("text/event-stream", "data: ", "}\n\n") } else { ("application/json", "", "}") };
        loop {
            let start = wire::read(&mut stream, &mut request).await?;
            if let Some(refusal) = self.refusal(&request[..start]) {
                stream.write_all(refusal.as_bytes()).await.ok()?;
                continue;
            }
            let Some((open, result)) = self.to(&request[start..]) else {
                stream.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").await.ok()?;
                continue;
            };
            if !self.delay.is_zero() && result == self.call {
                tokio::time::sleep(self.delay).await;
            }
            let length = lead.len() + open.len() + result.len() + end.len();
            let head = format!("HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ncontent-length: {length}\r\n\r\n");
            response.clear();
            [&head, lead, &open, result, end].iter().for_each(|part| response.extend_from_slice(part.as_bytes()));
            stream.write_all(&response).await.ok()?;
        }
    }
}

impl Upstream {
    pub async fn start(work: &Work, identities: &Identities) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = Self { port: socket.local_addr().unwrap().port(), accepted: Arc::default() };
        let accepted = upstream.accepted.clone();
        let answers = Arc::new(Answers::new(work));
        let acceptor = work.upstream_tls.then(|| identities.acceptor.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                accepted.fetch_add(1, Relaxed);
                stream.set_nodelay(true).unwrap();
                let answers = answers.clone();
                match acceptor.clone() {
                    Some(tls) => tokio::spawn(async move { answers.serve(tls.accept(stream).await.ok()?).await }),
                    None => tokio::spawn(answers.serve(stream)),
                };
            }
        });
        upstream
    }

    /// How many connections have been opened to it so far.
    pub fn connections(&self) -> usize {
        self.accepted.load(Relaxed)
    }
}

pub fn serve_stdio() {
    let answers = Answers::new(&Work::default());
    for line in std::io::stdin().lines().map_while(Result::ok) {
        answers.to(line.as_bytes()).inspect(|(open, result)| println!("{open}{result}}}"));
    }
}
