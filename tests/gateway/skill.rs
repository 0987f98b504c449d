//! An agent that follows the Skill, on each real client with its default settings.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rmcp::model::CallToolRequestParams;
use rmcp::service::{RunningService, ServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::*;

const DEFAULT_HOLD: Duration = Duration::from_secs(45);
/// As many as the Skill allows for `APPROVAL_PENDING`.
const MAX_RETRIES: usize = 10;
const CLIENTS: [&str; 6] = ["TypeScript 1", "TypeScript 2", "Python 1", "Python 2", "LangChain", "Rust"];

enum RealClient {
    /// A script that makes a call for each line that it reads.
    Relay(Child, BufReader<ChildStdout>),
    Rust(RunningService<rmcp::RoleClient, ()>),
}

impl RealClient {
    async fn connect(name: &str, url: &str) -> Self {
        let (command, kind) = match name {
            "TypeScript 1" => (node("relay.js"), "1"),
            "TypeScript 2" => (node("relay.js"), "2"),
            "Python 1" => (python("langchain", "relay.py"), "1"),
            "Python 2" => (python("python", "relay.py"), "2"),
            "LangChain" => (python("langchain", "relay.py"), "langchain"),
            _ => {
                let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header("alice");
                return Self::Rust(().serve(StreamableHttpClientTransport::from_config(config)).await.unwrap());
            }
        };
        let mut relay = Command::new(&command[0]);
        relay.args(&command[1..]).args([kind, url, "alice"]).env("no_proxy", "*");
        let mut child = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self::Relay(child, output)
    }

    /// Calls `write`, and returns the text that a model would read. `None` if the client has given up.
    async fn write(&mut self, arguments: &Value) -> Option<String> {
        let content: Value = match self {
            Self::Relay(child, output) => {
                let mut line = format!("{}\n", json!(["write", arguments]));
                child.stdin.as_mut()?.write_all(line.as_bytes()).await.ok()?;
                line.clear();
                output.read_line(&mut line).await.ok()?;
                serde_json::from_str(&line).ok()?
            }
            Self::Rust(client) => {
                let call = CallToolRequestParams::new("write").with_arguments(arguments.as_object()?.clone());
                json!(client.call_tool(call).await.unwrap().content)
            }
        };
        Some(each(&content, "text").concat())
    }
}

/// Makes one write as the Skill says, and returns its result. `tell` is how the agent hands a person the link.
async fn follow_the_skill(name: &str, url: &str, mut tell: impl AsyncFnMut(&str)) -> String {
    let mut client = RealClient::connect(name, url).await;
    let arguments = json!({ "client": name, "idempotencyKey": format!("write-{}", fastrand::u64(..)) });
    for _ in 0..=MAX_RETRIES {
        let answer = tokio::time::timeout(DEFAULT_HOLD + PATIENCE, client.write(&arguments)).await;
        let text = answer.ok().flatten().unwrap_or_else(|| panic!("{name} got no answer"));
        let Ok(refusal) = serde_json::from_str::<Value>(&text) else { return text };
        assert_eq!([&refusal["error"], &refusal["action"]], ["APPROVAL_PENDING", "retry"], "{name}: {text}");
        tell(refusal["url"].as_str().unwrap()).await;
        sleep(refusal["retryAfterMs"].as_u64().unwrap()).await;
    }
    panic!("{name} has used up its retries");
}

/// The clients wait together, so that the test takes one hold.
#[tokio::test]
async fn every_client_gets_through_an_approval_that_outlasts_the_default_hold() {
    let mock = Mock::start().await;
    mock.declares(&["client"]);
    let policy = "
rules:
  - { id: all, allow: { tools: [write] }, to: anyone }
  - { id: second, approve: { tools: [write], by: { roles: [manager] } } }
tools: { write: { effect: write } }";
    let gateway = Setup::new(&mock).console().policy(policy).start().await;
    let runs_of = |name: &str| mock.seen("tools/call").iter().filter(|call| call.arguments()["client"] == name).count();

    let get_through = async |name: &str| {
        let (started, mut approved) = (Instant::now(), Vec::new());
        let approve = async |link: &str| {
            assert!(started.elapsed() >= DEFAULT_HOLD && runs_of(name) == 0, "{name}");
            let id = link.split_once("/console/approvals/").unwrap().1;
            gateway.api("manager").post(&format!("/approvals/{id}/approve"), json!({})).await.with_status(200);
            approved.push(id.to_owned());
        };
        assert_has(follow_the_skill(name, &gateway.url(), approve).await, "run ");
        assert_eq!((approved.len(), runs_of(name)), (1, 1), "{name}");
        gateway.audited(json!({ "outcome": "ok", "approval_id": approved[0], "approved_by": ["manager"] })).await;
    };
    join_all(CLIENTS.map(get_through)).await;
    assert_eq!(mock.calls(), CLIENTS.len());
}
