//! An MCP server with one fixed answer.

use std::sync::Arc;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::scenarios::Work;
use crate::wire::{self, between};

/// Starts each result. No refusal has it.
pub const MARK: &str = "fixed answer";

struct Answers {
    call: String,
    list: String,
    sse: bool,
}

/// Lines of text, each of which JSON has to escape once.
pub fn text(bytes: usize) -> String {
    "Order 4823, one brass desk lamp, left the warehouse on Monday and is two days late\n"
        .chars()
        .cycle()
        .take(bytes)
        .collect()
}

/// A JSON array of about this size, whose first record has the mark.
fn records(bytes: usize) -> String {
    let record = |number: usize| {
        let (contact, account) = (format!("buyer{number}@example.com"), format!("account-{number:06}"));
        json!({ "id": 4823 + number, "note": format!("{MARK} {}", text(60)), "contact": contact, "account": account })
    };
    serde_json::Value::from_iter((0..bytes / record(0).to_string().len()).map(record)).to_string()
}

impl Answers {
    fn new(work: &Work) -> Self {
        let properties =
            json!({ "orderId": { "type": "string" }, "limit": { "type": "integer" }, "note": { "type": "string" } });
        let schema = json!({ "type": "object", "properties": properties, "required": ["orderId", "limit"] });
        let tools = (0..work.tools).map(|number| json!({ "name": format!("tool_{number}"), "inputSchema": schema }));
        let result = if work.records_to_mask { records(work.result) } else { format!("{MARK} {}", text(work.result)) };
        let content = json!([{ "type": "text", "text": result }]);
        let call = json!({ "content": content, "resultType": "complete" }).to_string();
        Self { call, list: json!({ "tools": Vec::from_iter(tools) }).to_string(), sse: work.sse }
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

    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> Option<()> {
        let (mut request, mut response) = (Vec::new(), Vec::new());
        let (media_type, lead, end) =
            if self.sse { ("text/event-stream", "data: ", "}\n\n") } else { ("application/json", "", "}") };
        loop {
            let start = wire::read(&mut stream, &mut request).await?;
            let Some((open, result)) = self.to(&request[start..]) else {
                stream.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").await.ok()?;
                continue;
            };
            let length = lead.len() + open.len() + result.len() + end.len();
            let head = format!("HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ncontent-length: {length}\r\n\r\n");
            response.clear();
            [&head, lead, &open, result, end].iter().for_each(|part| response.extend_from_slice(part.as_bytes()));
            stream.write_all(&response).await.ok()?;
        }
    }
}

pub async fn start(work: &Work) -> u16 {
    let (socket, answers) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Answers::new(work)));
    let port = socket.local_addr().unwrap().port();
    let serving = async move {
        while let Ok((stream, _)) = socket.accept().await {
            stream.set_nodelay(true).unwrap();
            tokio::spawn(answers.clone().serve(stream));
        }
    };
    tokio::spawn(serving);
    port
}

pub fn serve_stdio() {
    let answers = Answers::new(&Work::default());
    for line in std::io::stdin().lines().map_while(Result::ok) {
        answers.to(line.as_bytes()).inspect(|(open, result)| println!("{open}{result}}}"));
    }
}
