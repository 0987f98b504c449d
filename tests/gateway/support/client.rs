//! An MCP client that can also get everything wrong.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::{PATIENCE, Value, json, merge, pki};

pub(crate) const STATELESS: &str = "2026-07-28";
pub(crate) const HANDSHAKE: &str = "2025-11-25";

type Pool = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;
type Fault = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Client {
    pub url: String,
    pub revision: &'static str,
    /// They replace what the client would send, and an empty one takes it out.
    pub headers: HeaderMap,
    capabilities: Value,
    pool: Pool,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub status: u16,
    pub version: http::Version,
    pub headers: HeaderMap,
    pub text: String,
    /// The response, or null if there was none.
    pub body: Value,
    /// What was streamed before it.
    pub events: Vec<Value>,
}

pub(crate) struct Events {
    head: http::response::Parts,
    body: Incoming,
    received: Vec<u8>,
    read: usize,
}

impl Client {
    pub(crate) fn new(url: &str, token: &str) -> Self {
        let pool = pool(pki::client(None, None), false);
        let client =
            Self { url: url.to_owned(), revision: STATELESS, headers: HeaderMap::new(), capabilities: json!({}), pool };
        client.header("authorization", &if token.is_empty() { String::new() } else { format!("Bearer {token}") })
    }

    pub(crate) fn tls(&self, config: rustls::ClientConfig, http2: bool) -> Self {
        Self { pool: pool(config, http2), ..self.clone() }
    }

    pub(crate) fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        client
    }

    pub(crate) fn at(&self, url: String) -> Self {
        Self { url, ..self.clone() }
    }

    pub(crate) fn capable(&self, capabilities: Value) -> Self {
        Self { capabilities, ..self.clone() }
    }

    pub(crate) fn speaking(&self, revision: &'static str) -> Self {
        Self { revision, ..self.clone() }
    }

    pub(crate) async fn offer(&self) -> Answer {
        let info = json!({ "name": "test", "version": "1" });
        let params = json!({ "protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": info });
        self.header("mcp-protocol-version", "").request("initialize", params).await
    }

    /// The same client, in a session of a handshake revision.
    pub(crate) async fn initialize(&self) -> Self {
        let client = self.speaking(if self.revision == STATELESS { HANDSHAKE } else { self.revision });
        let answer = client.offer().await;
        let client =
            client.header("mcp-session-id", answer.header("mcp-session-id").unwrap_or_else(|| panic!("{answer:?}")));
        assert_eq!(client.notify("notifications/initialized", json!({})).await.status, 202);
        client
    }

    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Answer {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    /// Calls `write` with a key.
    pub(crate) async fn write(&self, key: &str, mut arguments: Value) -> Answer {
        arguments["idempotencyKey"] = key.into();
        self.call("write", arguments).await
    }

    pub(crate) async fn tools(&self) -> Value {
        self.request("tools/list", json!({})).await.result()["tools"].clone()
    }

    pub(crate) async fn request(&self, method: &str, params: Value) -> Answer {
        self.post(&self.message(method, params)).await
    }

    pub(crate) async fn notify(&self, method: &str, params: Value) -> Answer {
        self.post(&json!({ "jsonrpc": "2.0", "method": method, "params": params })).await
    }

    pub(crate) fn message(&self, method: &str, mut params: Value) -> Value {
        static IDS: AtomicU64 = AtomicU64::new(1);
        if self.revision == STATELESS {
            let terms = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            });
            merge(&mut params, json!({ "_meta": terms }));
        }
        json!({ "jsonrpc": "2.0", "id": IDS.fetch_add(1, Relaxed), "method": method, "params": params })
    }

    pub(crate) async fn post(&self, message: &Value) -> Answer {
        self.open(message).await.end().await
    }

    /// Whether a tool call gets the server's result. It neither keeps nor parses the answer, so it suits heavy loads.
    /// `text` is `message` as JSON.
    pub(crate) async fn is_served(&self, message: &Value, text: Bytes) -> bool {
        let mut response = self.send("POST", message, text).await.unwrap();
        let mut start = Vec::new();
        while let Some(frame) = response.body.frame().await {
            start.extend(frame.unwrap().into_data().unwrap_or_default().iter().take(1024 - start.len()));
        }
        String::from_utf8_lossy(&start).contains(r#""text":"run "#)
    }

    pub(crate) async fn try_post(&self, message: &Value) -> Result<Answer, Fault> {
        self.send("POST", message, message.to_string()).await?.try_end().await
    }

    pub(crate) async fn open(&self, message: &Value) -> Events {
        self.send("POST", message, message.to_string()).await.unwrap()
    }

    /// Posts `text` with the headers of `message`, for JSON that a `Value` cannot spell.
    pub(crate) async fn post_spelled(&self, message: &Value, text: String) -> Answer {
        self.send("POST", message, text).await.unwrap().end().await
    }

    /// Posts `body` as it is, without a session.
    pub(crate) async fn raw(&self, body: impl Into<Bytes>) -> Answer {
        self.speaking(HANDSHAKE).send("POST", &Value::Null, body).await.unwrap().end().await
    }

    pub(crate) async fn verb(&self, verb: &str) -> Answer {
        self.send(verb, &Value::Null, "").await.unwrap().end().await
    }

    /// The stream of change notices, in either generation.
    pub(crate) async fn listen(&self, uris: &[&str]) -> Events {
        if self.revision != STATELESS {
            return self.send("GET", &Value::Null, "").await.unwrap();
        }
        let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": uris });
        self.open(&self.message("subscriptions/listen", json!({ "notifications": filter }))).await
    }

    async fn send(&self, verb: &str, message: &Value, body: impl Into<Bytes>) -> Result<Events, Fault> {
        let mut request = Request::builder()
            .method(verb)
            .uri(&self.url)
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.revision)
            .body(Full::new(body.into()))?;
        let params = &message["params"];
        for (name, value) in
            [("mcp-method", &message["method"]), ("mcp-name", params.get("name").unwrap_or(&params["uri"]))]
        {
            if let Some(value) = value.as_str().filter(|_| self.revision == STATELESS) {
                request.headers_mut().insert(name, value.parse()?);
            }
        }
        for (name, value) in &self.headers {
            match value.is_empty() {
                true => request.headers_mut().remove(name),
                false => request.headers_mut().insert(name, value.clone()),
            };
        }
        let (head, body) = tokio::time::timeout(PATIENCE, self.pool.request(request)).await??.into_parts();
        Ok(Events { head, body, received: Vec::new(), read: 0 })
    }
}

/// The head of a POST, for a test that writes to the socket itself.
pub(crate) fn post_head(token: &str, length: usize) -> String {
    let headers = format!("host: localhost\r\nauthorization: Bearer {token}\r\ncontent-type: application/json");
    format!("POST /mcp/up HTTP/1.1\r\n{headers}\r\ncontent-length: {length}\r\n\r\n")
}

fn pool(tls: rustls::ClientConfig, http2: bool) -> Pool {
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector =
        if http2 { builder.enable_http2().wrap_connector(tcp) } else { builder.enable_http1().wrap_connector(tcp) };
    hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector)
}

impl Events {
    pub(crate) fn status(&self) -> u16 {
        self.head.status.as_u16()
    }

    /// The next streamed message, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Option<Value> {
        tokio::time::timeout(PATIENCE, self.try_next()).await.expect("an event in time").unwrap()
    }

    /// Skips to the next message with this method.
    pub(crate) async fn next_of(&mut self, method: &str) -> Value {
        loop {
            let message = self.next().await.unwrap_or_else(|| panic!("the stream ended without {method}"));
            if message["method"] == method {
                return message;
            }
        }
    }

    pub(crate) async fn end(self) -> Answer {
        tokio::time::timeout(PATIENCE, self.try_end()).await.expect("the end in time").unwrap()
    }

    async fn try_next(&mut self) -> Result<Option<Value>, Fault> {
        let is_stream =
            self.head.headers.get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        loop {
            while is_stream && let Some(end) = memchr::memchr(b'\n', &self.received[self.read..]) {
                let line = &self.received[self.read..][..end];
                self.read += end + 1;
                if let Some(data) = line.strip_prefix(b"data: ") {
                    return Ok(Some(serde_json::from_slice(data)?));
                }
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.received.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }

    async fn try_end(mut self) -> Result<Answer, Fault> {
        let mut events = Vec::new();
        while let Some(event) = self.try_next().await? {
            events.push(event);
        }
        let text = String::from_utf8(self.received)?;
        let body = events.pop_if(|last| last.get("method").is_none()).or_else(|| serde_json::from_str(&text).ok());
        let http::response::Parts { status, version, headers, .. } = self.head;
        Ok(Answer { status: status.as_u16(), version, headers, text, body: body.unwrap_or_default(), events })
    }
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub(crate) fn result(&self) -> &Value {
        assert!(self.body["result"].is_object() && self.refusal().is_null(), "no result: {self:?}");
        &self.body["result"]
    }

    /// The gateway's typed error, or null.
    pub(crate) fn refusal(&self) -> &Value {
        let data = &self.body["error"]["data"];
        if self.body["error"]["code"] == -31000 { data } else { &self.body["result"]["_meta"]["toolgate/error"] }
    }

    /// The gateway's error code, a JSON-RPC code, `replayed`, `tool_error`, `input_required` or `ok`.
    pub(crate) fn outcome(&self) -> String {
        let result = &self.body["result"];
        match (self.refusal()["error"].as_str(), self.body["error"]["code"].as_i64()) {
            (Some(code), _) => code,
            (None, Some(code)) => return code.to_string(),
            _ if result["_meta"]["toolgate/replayed"] == true => "replayed",
            _ if result["isError"] == true => "tool_error",
            _ if result["resultType"] == "input_required" => "input_required",
            _ if result.is_object() => "ok",
            _ => "nothing",
        }
        .to_owned()
    }

    #[track_caller]
    pub(crate) fn is(&self, outcome: &str) -> &Self {
        assert_eq!(self.outcome(), outcome, "{} {:.600}", self.status, self.text);
        self
    }

    #[track_caller]
    pub(crate) fn with_status(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{:.600}", self.text);
        self
    }

    /// The first content block's text.
    pub(crate) fn said(&self) -> &str {
        self.body["result"]["content"][0]["text"].as_str().unwrap_or_default()
    }
}
