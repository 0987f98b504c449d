//! The text of the clients' requests.
//!
//! The tests are not optimized, and there the usual client costs several times as much as the gateway that it calls. So
//! these are filled-in templates.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::paths::{MERGED, Path, UPSTREAMS, cost, upstream};
use super::wire::Endpoint;
use crate::support::*;

const CAPABILITIES: &str = r#"{"elicitation":{}}"#;

pub(super) struct Requests {
    /// The old clients share one session at each endpoint, and use it at every replica.
    sessions: HashMap<&'static str, String>,
    next_id: AtomicU64,
}

impl Requests {
    pub(super) async fn open_sessions(gateway: &Endpoint) -> Self {
        let mut sessions = HashMap::new();
        let params = format!(
            r#"{{"protocolVersion":"{HANDSHAKE}","capabilities":{CAPABILITIES},"clientInfo":{{"name":"old","version":"1"}}}}"#
        );
        let body = format!(r#"{{"jsonrpc":"2.0","id":0,"method":"initialize","params":{params}}}"#);
        for endpoint in UPSTREAMS.into_iter().chain([MERGED]) {
            // On a busy machine, the stdio server can take longer to start than its timeout.
            let opened = async || gateway.send(&post(endpoint, "", &body)).await.ok()?.session;
            sessions.insert(endpoint, until(&format!("a session at {endpoint}"), opened).await);
        }
        Self { sessions, next_id: 1.into() }
    }

    /// `round` is further members of the parameters, each with a comma after it.
    pub(super) fn write(&self, key: usize, path: Path, round: &str) -> String {
        let tool = if path.is_merged { format!("{}__write", upstream(key)) } else { "write".to_owned() };
        let (headers, meta) = if path.is_old_client {
            (self.session_headers(key, path), String::new())
        } else {
            let version = format!(r#""io.modelcontextprotocol/protocolVersion":"{STATELESS}""#);
            (
                format!("mcp-protocol-version: {STATELESS}\r\nmcp-method: tools/call\r\nmcp-name: {tool}\r\n"),
                format!(r#","_meta":{{{version},"io.modelcontextprotocol/clientCapabilities":{CAPABILITIES}}}"#),
            )
        };
        let (id, cost, asks) = (self.next_id.fetch_add(1, Relaxed), cost(key), u8::from(path.asks));
        // `key` is the last argument, so that it is found in an audit line without parsing that.
        let arguments = format!(r#"{{"idempotencyKey":"{key}","cost":{cost},"asks":{asks},"key":{key}}}"#);
        let params = format!(r#"{{{round}"name":"{tool}","arguments":{arguments}{meta}}}"#);
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
        post(endpoint(key, path), &headers, &body)
    }

    /// A new client's next round, after the result `asked`.
    pub(super) fn next_round(&self, key: usize, path: Path, asked: &Value, is_answered: bool) -> String {
        let names = asked["inputRequests"].as_object().unwrap().keys().filter(|_| is_answered);
        let answers = Value::from_iter(names.map(|name| (name, answer(key))));
        self.write(key, path, &format!(r#""requestState":{},"inputResponses":{answers},"#, asked["requestState"]))
    }

    /// An old client's answer to `question`.
    pub(super) fn response(&self, key: usize, path: Path, question: &Value) -> String {
        let body = json!({ "jsonrpc": "2.0", "id": question["id"], "result": answer(key) });
        post(endpoint(key, path), &self.session_headers(key, path), &body.to_string())
    }

    fn session_headers(&self, key: usize, path: Path) -> String {
        format!("mcp-protocol-version: {HANDSHAKE}\r\nmcp-session-id: {}\r\n", self.sessions[endpoint(key, path)])
    }
}

fn endpoint(key: usize, path: Path) -> &'static str {
    if path.is_merged { MERGED } else { upstream(key) }
}

/// It names its key, so that the server can tell an answer that has reached the wrong call.
fn answer(key: usize) -> Value {
    json!({ "action": "accept", "content": { "key": key } })
}

fn post(endpoint: &str, headers: &str, body: &str) -> String {
    format!(
        "POST /mcp/{endpoint} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer alice\r\n\
         content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
         {headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}
