//! An upstream of both generations that remembers what it is sent and deduplicates nothing.
//!
//! Its tools do what their arguments say: `sleep` (ms), `hold` (until [`Mock::release`]), `status`,
//! `hang_up`, `rpc_error`, `is_error`, `size` and `as_event`.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{STATELESS, Value, eventually, json, sleep};

pub(crate) type Response = http::Response<UnsyncBoxBody<Bytes, std::io::Error>>;
type Handler = Arc<dyn Fn(Seen) -> BoxFuture<'static, Option<Response>> + Send + Sync>;
type Middleware = Arc<dyn Fn(&Seen) -> Option<Response> + Send + Sync>;

const PADDING: &str = "<padding>";

pub(crate) struct Mock {
    pub url: String,
    pub port: u16,
    state: Arc<State>,
    _stop: DropGuard,
}

#[derive(Default)]
struct State {
    seen: Mutex<Vec<Seen>>,
    /// By JSON-RPC method, or else by HTTP method.
    handlers: Mutex<HashMap<String, Handler>>,
    middleware: Mutex<Option<Middleware>>,
    /// By method. A request waits for its token before it is handled.
    delays: Mutex<HashMap<String, CancellationToken>>,
    released: CancellationToken,
    stopped: CancellationToken,
}

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    /// The JSON-RPC method, or else the HTTP method.
    pub method: String,
    pub uri: String,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
    /// Counts the requests with this method, from 1.
    pub number: usize,
    /// Fires if the gateway hangs up before the answer.
    pub abandoned: CancellationToken,
}

impl Mock {
    pub(crate) async fn start() -> Self {
        Self::listen(super::redis::free_port(), None).await
    }

    pub(crate) async fn listen(port: u16, tls: Option<rustls::ServerConfig>) -> Self {
        let socket = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let url = format!("{}:{port}/mcp", if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" });
        let (state, tls) = (Arc::<State>::default(), tls.map(|tls| tokio_rustls::TlsAcceptor::from(Arc::new(tls))));
        let mock = Self { url, port, state: state.clone(), _stop: state.stopped.clone().drop_guard() };
        tokio::spawn(state.stopped.clone().run_until_cancelled_owned(async move {
            while let Ok((stream, _)) = socket.accept().await {
                stream.set_nodelay(true).unwrap();
                match &tls {
                    None => state.serve(stream),
                    Some(tls) => tls.accept(stream).await.into_iter().for_each(|stream| state.serve(stream)),
                }
            }
        }));
        mock
    }

    pub(crate) fn also_on(&self, path: &std::path::Path) {
        let (socket, state) = (UnixListener::bind(path).unwrap(), self.state.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                state.serve(stream);
            }
        });
    }

    pub(crate) fn on(&self, method: &str, handler: impl Fn(Seen) -> Response + Send + Sync + 'static) -> &Self {
        self.on_async(method, move |seen| std::future::ready(Some(handler(seen))))
    }

    /// A handler that gives `None` hangs up.
    pub(crate) fn on_async<F>(&self, method: &str, handler: impl Fn(Seen) -> F + Send + Sync + 'static) -> &Self
    where
        F: Future<Output = Option<Response>> + Send + 'static,
    {
        self.state.handlers.lock().insert(method.to_owned(), Arc::new(move |seen| Box::pin(handler(seen))));
        self
    }

    /// `middleware` sees every request before its handler does, and may answer in the handler's place.
    pub(crate) fn before_handlers(&self, middleware: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) {
        *self.state.middleware.lock() = Some(Arc::new(middleware));
    }

    /// Refuses the other generation than that of `revision`, as the official SDKs do.
    pub(crate) fn speaks_only(&self, revision: &'static str) -> &Self {
        self.before_handlers(move |seen| {
            let is_stateless = seen.header("mcp-protocol-version") == Some(STATELESS);
            (is_stateless != (revision == STATELESS)).then(|| {
                let mut refusal = seen.error(if is_stateless { -32000 } else { -32022 });
                *refusal.status_mut() = http::StatusCode::BAD_REQUEST;
                refusal
            })
        });
        self
    }

    /// Takes back every handler.
    pub(crate) fn behaves_as_usual(&self) {
        self.state.handlers.lock().clear();
    }

    pub(crate) fn answers(&self, method: &str, result: Value) -> &Self {
        self.on(method, move |seen| seen.result(result.clone()))
    }

    pub(crate) fn lists(&self, tools: Value) -> &Self {
        self.answers("tools/list", json!({ "tools": tools }))
    }

    /// Lists the usual tools with these arguments. A tool whose policy reads arguments takes only those that it lists.
    pub(crate) fn declares(&self, arguments: &[&str]) -> &Self {
        let properties = serde_json::Map::from_iter(arguments.iter().map(|name| (name.to_string(), json!({}))));
        let tool = |name| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } });
        self.lists(json!(["read", "write", "plain"].map(tool)))
    }

    /// Requests with this method are seen at once, but not answered until the guard is dropped.
    pub(crate) fn delay(&self, method: &str) -> DropGuard {
        let over = CancellationToken::new();
        self.state.delays.lock().insert(method.to_owned(), over.clone());
        over.drop_guard()
    }

    pub(crate) fn release(&self) {
        self.state.released.cancel();
    }

    /// An empty `method` is any.
    pub(crate) fn seen(&self, method: &str) -> Vec<Seen> {
        self.state.seen.lock().iter().filter(|seen| method.is_empty() || seen.method == method).cloned().collect()
    }

    pub(crate) fn calls(&self) -> usize {
        self.state.seen.lock().iter().filter(|seen| seen.method == "tools/call").count()
    }

    pub(crate) fn last_call(&self) -> Seen {
        self.seen("tools/call").pop().expect("a call")
    }

    pub(crate) async fn awaits(&self, method: &str, count: usize) -> Seen {
        eventually(&format!("{count} of {method}"), async || self.seen(method).len() >= count).await;
        self.seen(method).swap_remove(count - 1)
    }
}

impl State {
    fn serve(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let state = self.clone();
        let service = hyper::service::service_fn(move |request| state.clone().respond(request));
        let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(connection));
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, &'static str> {
        let (head, body) = request.into_parts();
        let text = String::from_utf8(body.collect().await.map_err(|_| "a broken body")?.to_bytes().into()).unwrap();
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let method = body["method"].as_str().unwrap_or(head.method.as_str()).to_owned();
        let (uri, abandoned) = (head.uri.to_string(), CancellationToken::new());
        let mut seen = Seen { method, uri, headers: head.headers, text, body, number: 0, abandoned };
        let handler = self.handlers.lock().get(&seen.method).cloned();
        {
            let mut all = self.seen.lock();
            seen.number = all.iter().rev().find(|it| it.method == seen.method).map_or(1, |last| last.number + 1);
            // A long run keeps only the latest.
            if all.len() == 20_000 {
                all.drain(..10_000);
            }
            all.push(seen.clone());
        }
        let watcher = seen.abandoned.clone().drop_guard();
        let delay = self.delays.lock().get(&seen.method).cloned();
        if let Some(over) = delay {
            over.cancelled().await;
        }
        let middleware = self.middleware.lock().clone();
        let response = match (middleware.and_then(|middleware| middleware(&seen)), handler) {
            (Some(response), _) => Some(response),
            (None, Some(handler)) => handler(seen).await,
            (None, None) => self.usual(seen).await,
        };
        watcher.disarm();
        response.ok_or("hung up")
    }

    async fn usual(&self, seen: Seen) -> Option<Response> {
        let info = json!({ "name": "mock", "version": "1" });
        let capabilities = json!({
            "tools": {}, "resources": { "subscribe": true }, "prompts": {}, "completions": {}, "logging": {},
            "tasks": { "list": {} }, "experimental": { "x": {} },
        });
        let open = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
        Some(match seen.method.as_str() {
            "initialize" => {
                let revision = &seen.params()["protocolVersion"];
                let hello = json!({ "protocolVersion": revision, "capabilities": capabilities, "serverInfo": info });
                with(seen.result(hello), "mcp-session-id", &format!("session-{}", seen.number))
            }
            "server/discover" => seen.result(json!({ "supportedVersions": [STATELESS], "capabilities": capabilities })),
            "tools/list" => seen.result(json!({ "tools": (["read", "write", "plain"].map(open)) })),
            "tools/call" => return self.act(&seen).await,
            "resources/subscribe" | "resources/unsubscribe" | "logging/setLevel" => seen.result(json!({})),
            "GET" => status(405),
            _ if seen.body.get("method").and(seen.body.get("id")).is_some() => seen.error(-32601),
            _ => status(202),
        })
    }

    async fn act(&self, seen: &Seen) -> Option<Response> {
        let number = |key: &str| seen.arguments()[key].as_i64();
        if let Some(millis) = number("sleep") {
            sleep(millis as u64).await;
        }
        if seen.arguments()["hold"] == true {
            self.released.cancelled().await;
        }
        let text = format!("run {}{PADDING}", seen.number);
        let result =
            json!({ "content": [{ "type": "text", "text": text }], "isError": seen.arguments()["is_error"] == true });
        // Padding is put in afterwards, because an unoptimized serializer takes long over it.
        let reply = seen.reply(result).to_string().replace(PADDING, &" ".repeat(number("size").unwrap_or(0) as usize));
        let mut response = match number("rpc_error") {
            Some(code) => seen.error(code),
            None if seen.arguments()["as_event"] == true => body("text/event-stream", format!("data: {reply}\n\n")),
            None => body("application/json", reply),
        };
        if let Some(code) = number("status") {
            response = if number("rpc_error").is_some() { response } else { with(status(200), "retry-after", "7") };
            *response.status_mut() = (code as u16).try_into().unwrap();
        }
        (seen.arguments()["hang_up"] != true).then_some(response)
    }
}

impl Seen {
    pub(crate) fn params(&self) -> &Value {
        &self.body["params"]
    }

    pub(crate) fn arguments(&self) -> &Value {
        &self.params()["arguments"]
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn reply(&self, result: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": self.body["id"], "result": result })
    }

    pub(crate) fn result(&self, result: Value) -> Response {
        body("application/json", self.reply(result).to_string())
    }

    pub(crate) fn says(&self, text: &str) -> Response {
        self.result(json!({ "content": [{ "type": "text", "text": text }] }))
    }

    pub(crate) fn error(&self, code: i64) -> Response {
        let error = json!({ "code": code, "message": "it went wrong" });
        body("application/json", json!({ "jsonrpc": "2.0", "id": self.body["id"], "error": error }).to_string())
    }
}

pub(crate) fn body(media_type: &str, text: impl Into<Bytes>) -> Response {
    with(
        Response::new(Full::new(text.into()).map_err(|never| match never {}).boxed_unsync()),
        "content-type",
        media_type,
    )
}

pub(crate) fn status(code: u16) -> Response {
    let mut response = body("text/plain", "");
    *response.status_mut() = code.try_into().unwrap();
    response
}

pub(crate) fn with(mut response: Response, name: &'static str, value: &str) -> Response {
    response.headers_mut().insert(name, value.parse().unwrap());
    response
}

/// A response whose body is what `chunks` gives, as fast as it is read.
pub(crate) fn streamed(
    media_type: &str,
    chunks: impl futures_util::Stream<Item = String> + Send + 'static,
) -> Response {
    let frames = futures_util::StreamExt::map(chunks, |chunk| Ok(Frame::data(Bytes::from(chunk))));
    with(Response::new(BodyExt::boxed_unsync(StreamBody::new(frames))), "content-type", media_type)
}

/// A response whose body is what is sent, until the sender is dropped.
pub(crate) fn stream(media_type: &str) -> (UnboundedSender<String>, Response) {
    let (sender, mut chunks) = mpsc::unbounded_channel();
    (sender, streamed(media_type, futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx))))
}

/// Has the mock answer `method` with event streams, and gives each request with its stream.
pub(crate) fn streams(mock: &Mock, method: &str) -> mpsc::UnboundedReceiver<(Seen, UnboundedSender<String>)> {
    let (opened, streams) = mpsc::unbounded_channel();
    mock.on(method, move |seen| {
        let (events, response) = stream("text/event-stream");
        events.send(": open\n\n".to_owned()).unwrap();
        let _ = opened.send((seen, events));
        response
    });
    streams
}

pub(crate) fn event(message: Value) -> String {
    format!("data: {message}\n\n")
}

pub(crate) fn notice(method: &str, params: Value) -> String {
    event(json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params }))
}
