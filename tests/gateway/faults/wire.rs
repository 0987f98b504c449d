//! Sends one request to a gateway, and reads what became of it. To be cheap, it parses JSON only for a refusal or a question.

use std::io;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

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
    /// The call got the server's question.
    Asked,
    /// An answer that no fault excuses.
    Unexpected(String),
}

/// The address of a gateway, which stays the same when it is restarted.
pub(super) struct Endpoint {
    port: u16,
    idle: Mutex<Vec<BufReader<TcpStream>>>,
}

pub(super) enum Reply {
    /// A request on an old client's stream, or a new client's `input_required` result.
    Asks(Value),
    Ends(Outcome),
}

/// A response whose head has been read. Dropping it before its end hangs up.
pub(super) struct Response<'a> {
    pub session: Option<String>,
    is_accepted: bool,
    /// Without it, the body is chunked.
    length: Option<usize>,
    endpoint: &'a Endpoint,
    /// It goes back to the endpoint at the end of the body.
    connection: Option<BufReader<TcpStream>>,
}

impl Reply {
    pub(super) fn into_outcome(self) -> Outcome {
        match self {
            Self::Asks(_) => Outcome::Asked,
            Self::Ends(outcome) => outcome,
        }
    }
}

impl Outcome {
    /// Whether a client would not retry after it.
    pub(super) fn is_final(&self) -> bool {
        !matches!(self, Self::Lost | Self::NotRun(_) | Self::StillRunning | Self::Asked)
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
        let body = last_message(text)?;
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
    pub(super) async fn reply_to(&self, request: &str) -> Reply {
        let reply = async { self.send(request).await?.read().await };
        reply.await.unwrap_or(Reply::Ends(Outcome::Lost))
    }

    /// Whether a message that has no reply gets its 202.
    pub(super) async fn accepts(&self, message: &str) -> bool {
        let Ok(mut response) = self.send(message).await else { return false };
        response.read().await.is_ok() && response.is_accepted
    }

    pub(super) async fn send(&self, request: &str) -> io::Result<Response<'_>> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).await?),
        };
        connection.write_all(request.as_bytes()).await?;
        let (mut line, mut length, mut session) = (String::new(), None, None);
        let is_accepted = read_line(&mut connection, &mut line).await?.starts_with("HTTP/1.1 202");
        while let Some((name, value)) = read_line(&mut connection, &mut line).await?.split_once(": ") {
            match name {
                "content-length" => length = Some(value.parse().unwrap()),
                "mcp-session-id" => session = Some(value.to_owned()),
                _ => {}
            }
        }
        Ok(Response { session, is_accepted, length, endpoint: self, connection: Some(connection) })
    }
}

impl Response<'_> {
    /// Reads up to the next question, or else to the end.
    pub(super) async fn read(&mut self) -> io::Result<Reply> {
        let connection = self.connection.as_mut().expect("a response that has not ended");
        let (mut body, mut line) = (vec![0; self.length.unwrap_or(0)], String::new());
        connection.read_exact(&mut body).await?;
        while self.length.is_none() {
            let size = usize::from_str_radix(read_line(connection, &mut line).await?, 16).unwrap();
            let mut chunk = vec![0; size + "\r\n".len()];
            connection.read_exact(&mut chunk).await?;
            body.extend_from_slice(&chunk[..size]);
            if size == 0 {
                self.length = Some(body.len());
            } else if let Some(request) = question_in(&chunk).filter(|message| message.get("method").is_some()) {
                return Ok(Reply::Asks(request));
            }
        }
        self.endpoint.idle.lock().extend(self.connection.take());
        Ok(match question_in(&body) {
            Some(mut message) if message["result"]["resultType"] == "input_required" => {
                Reply::Asks(message["result"].take())
            }
            _ => Reply::Ends(Outcome::of(body)),
        })
    }
}

/// The last message, if the text has a question.
fn question_in(bytes: &[u8]) -> Option<Value> {
    let text =
        str::from_utf8(bytes).ok().filter(|text| text.len() < 4 * EDGE && text.contains("elicitation/create"))?;
    last_message(text)
}

/// The text is JSON or an event stream.
fn last_message(text: &str) -> Option<Value> {
    serde_json::from_str(text.rsplit_once("data: ").map_or(text, |(_, last_event)| last_event)).ok()
}

async fn read_line<'a>(connection: &mut BufReader<TcpStream>, line: &'a mut String) -> io::Result<&'a str> {
    line.clear();
    connection.read_line(line).await?;
    line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof.into())
}
