//! Sends one write to a gateway, and reads what became of it.
//!
//! The tests are not optimized, and there the usual client costs several times as much as the gateway that it calls.
//! This one fills in a template, and parses JSON only for a refusal.

use std::io;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::server::Transport;
use crate::support::*;

/// The refusals that say that this request was not run, and may be retried.
const NOT_RUN: [&str; 5] = ["RATE_LIMITED", "UPSTREAM_UNAVAILABLE", "CIRCUIT_OPEN", "STORE_UNAVAILABLE", "OVERLOADED"];
/// All but the padding of a large result is within this many bytes of its two ends.
const EDGE: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Outcome {
    /// The call got no answer.
    #[default]
    Lost,
    /// The call ran the write, and got the result of this run.
    Ran(u64),
    Replayed(u64),
    AlreadyDone,
    Unknown,
    OverBudget,
    NotRun(&'static str),
    StillRunning,
    /// An answer that no fault excuses.
    Unexpected(String),
}

/// The address of a gateway, which stays the same when it is restarted.
pub(super) struct Endpoint {
    port: u16,
    idle: Mutex<Vec<BufReader<TcpStream>>>,
}

/// Every tenth key costs 1 of a budget that runs out.
pub(super) fn cost(key: usize) -> u64 {
    key.is_multiple_of(10).into()
}

/// Every fifth key goes to the stdio server.
fn transport(key: usize) -> Transport {
    if key % 5 == 3 { Transport::Stdio } else { Transport::Http }
}

impl Outcome {
    /// Whether a client would not retry after it.
    pub(super) fn is_final(&self) -> bool {
        !matches!(self, Self::Lost | Self::NotRun(_) | Self::StillRunning)
    }

    fn of(mut body: Vec<u8>) -> Self {
        let length = body.len();
        if length > 4 * EDGE {
            body.drain(EDGE..length - EDGE);
        }
        let text = String::from_utf8(body).unwrap();
        Self::of_result(&text, length).or_else(|| Self::of_refusal(&text)).unwrap_or(Self::Unexpected(text))
    }

    /// A result gives the id of its run and the size of its padding, all of which must have arrived.
    fn of_result(text: &str, length: usize) -> Option<Self> {
        let (run, rest) = text.split_once(r#""text":"run "#)?.1.split_once(' ')?;
        let (run, size) = (run.parse().ok()?, rest.split_once(' ')?.0.parse::<usize>().ok()?);
        let outcome = if text.contains(r#""toolgate/replayed":true"#) { Self::Replayed(run) } else { Self::Ran(run) };
        (size..size + 2 * EDGE).contains(&length).then_some(outcome)
    }

    fn of_refusal(text: &str) -> Option<Self> {
        let json = text.rsplit_once("data: ").map_or(text, |(_, last_event)| last_event);
        let body: Value = serde_json::from_str(json).ok()?;
        let refusal = body["result"]["_meta"].get("toolgate/error").unwrap_or(&body["error"]["data"]);
        match (refusal["error"].as_str()?, refusal["action"] == "retry") {
            ("ALREADY_DONE", false) => Some(Self::AlreadyDone),
            ("OUTCOME_UNKNOWN", false) => Some(Self::Unknown),
            ("BUDGET_EXCEEDED", false) => Some(Self::OverBudget),
            ("IN_PROGRESS" | "UPSTREAM_TIMEOUT", true) => Some(Self::StillRunning),
            (code, true) => NOT_RUN.into_iter().find(|it| *it == code).map(Self::NotRun),
            _ => None,
        }
    }
}

impl Endpoint {
    pub(super) fn new(port: u16) -> Self {
        Self { port, idle: Mutex::default() }
    }

    /// Dropping the future hangs up.
    pub(super) async fn write(&self, key: usize) -> Outcome {
        self.post(&request(key)).await.map_or(Outcome::Lost, Outcome::of)
    }

    async fn post(&self, request: &str) -> io::Result<Vec<u8>> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).await?),
        };
        connection.write_all(request.as_bytes()).await?;
        let body = read_body(&mut connection).await?;
        self.idle.lock().push(connection);
        Ok(body)
    }
}

/// `key` is the last argument, so that it is found in an audit line without parsing that.
fn request(key: usize) -> String {
    let (upstream, cost) = (transport(key).name(), cost(key));
    let body = format!(
        concat!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"write","#,
            r#""arguments":{{"idempotencyKey":"{0}","cost":{1},"key":{0}}},"#,
            r#""_meta":{{"io.modelcontextprotocol/protocolVersion":"{2}","#,
            r#""io.modelcontextprotocol/clientCapabilities":{{}}}}}}}}"#,
        ),
        key, cost, STATELESS
    );
    format!(
        "POST /mcp/{upstream} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer alice\r\n\
         content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
         mcp-protocol-version: {STATELESS}\r\nmcp-method: tools/call\r\nmcp-name: write\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Reads a response, whose body has a length or else is chunked.
async fn read_body(connection: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let (mut line, mut length) = (String::new(), None);
    while !read_line(connection, &mut line).await?.is_empty() {
        if let Some(number) = line.strip_prefix("content-length: ") {
            length = Some(number.trim_end().parse().unwrap());
        }
    }
    let mut body = vec![0; length.unwrap_or(0)];
    connection.read_exact(&mut body).await?;
    while length.is_none() {
        let size = usize::from_str_radix(read_line(connection, &mut line).await?, 16).unwrap();
        let mut chunk = vec![0; size + "\r\n".len()];
        connection.read_exact(&mut chunk).await?;
        body.extend_from_slice(&chunk[..size]);
        length = (size == 0).then_some(body.len());
    }
    Ok(body)
}

async fn read_line<'a>(connection: &mut BufReader<TcpStream>, line: &'a mut String) -> io::Result<&'a str> {
    line.clear();
    connection.read_line(line).await?;
    line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof.into())
}
