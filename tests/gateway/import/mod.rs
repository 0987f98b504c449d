//! `init --from`, with the files of Claude Desktop, Claude Code, Cursor and VS Code.

mod clients;
mod credentials;
mod refusals;

use crate::support::*;

/// A folder without a config or a policy, which is also the home folder, in an environment without a proxy.
fn empty() -> Setup {
    let setup = Setup::of(json!({}));
    std::fs::remove_file(setup.path("toolgate.yaml")).unwrap();
    std::fs::remove_dir_all(setup.path("policies")).unwrap();
    let home = setup.path("");
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
    proxies
        .into_iter()
        .fold(setup, |setup, name| setup.env(name, ""))
        .env("HOME", home.to_str().unwrap().trim_end_matches('/'))
}

/// The entry of a server in `tests/tools`.
fn stdio(script: &str, arguments: &[&str]) -> Value {
    let command = node(script);
    json!({ "command": command[0], "args": ([&[command[1].as_str()], arguments].concat()) })
}

fn with(mut entry: Value, patch: Value) -> Value {
    merge(&mut entry, patch);
    entry
}

/// An HTTP server whose one tool is `read`.
async fn hosted() -> Mock {
    let mock = Mock::start().await;
    mock.lists(
        json!([{ "name": "read", "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } }]),
    );
    mock
}

fn write_servers(setup: &Setup, file: &str, servers: Value) {
    setup.write(file, &json!({ "mcpServers": servers }).to_string());
}

async fn ends_with(status: i32, setup: &Setup, command: &str) -> Ran {
    let ran = setup.cli(command).await;
    assert_eq!(ran.status, status, "{command}\n{}{}", ran.out, ran.err);
    ran
}

/// `arguments` start with the file.
async fn import(status: i32, setup: &Setup, arguments: &str) -> Value {
    ends_with(status, setup, &format!("init --yes --json --from {arguments}")).await.json()
}

/// Starts a gateway on what was imported.
async fn start(setup: &Setup) -> Gateway {
    let config = setup.read("toolgate.yaml").replace("127.0.0.1:8080", "127.0.0.1:0\nadmin: { listen: '127.0.0.1:0' }");
    setup.write("toolgate.yaml", &config);
    setup.start().await
}

/// Opens a session at `/mcp/NAME` with the key of an import's `report`.
async fn session(gateway: &Gateway, name: &str, report: &Value) -> Client {
    Client::new(&format!("{}/mcp/{name}", gateway.base), report["key"].as_str().unwrap()).initialize().await
}

/// The folder and the environment of an upstream that runs `older-server.js`.
async fn process_of(gateway: &Gateway, name: &str, report: &Value) -> Value {
    let answer = session(gateway, name, report).await.call("run_query", json!({})).await;
    serde_json::from_str(answer.is("ok").said()).unwrap()
}

#[track_caller]
fn assert_nothing_written(setup: &Setup) {
    for name in ["toolgate.yaml", "policies", "secrets"] {
        assert!(!setup.path(name).exists(), "{name}");
    }
}
