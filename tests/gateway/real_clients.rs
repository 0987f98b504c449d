//! The official clients against the official servers.

use std::sync::Arc;

use rmcp::model::{CallToolRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpClientTransport, StreamableHttpService};

use crate::support::*;

/// A command, and the key of the caller who runs it.
pub(crate) type RealClient = (Vec<String>, &'static str);

/// Python 1.x, TypeScript 1.x, TypeScript 2.x and Python 2.x, each with a caller of its own.
pub(crate) fn clients() -> [RealClient; 4] {
    let typescript = |major: &str| [node("client.js"), vec![major.to_owned()]].concat();
    [
        (python("langchain", "client_v1.py"), "paul"),
        (typescript("1"), "alice"),
        (typescript("2"), "bob"),
        (python("python", "client.py"), "rita"),
    ]
}

fn langchain() -> RealClient {
    (python("langchain", "client_langchain.py"), "alice")
}

/// A setup that knows the callers of all the [`clients`].
pub(crate) fn setup_of(upstream: Value) -> Setup {
    let setup = Setup::of(upstream);
    let hash = const_hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"paul"));
    let mut keys = setup.config["auth"]["api_keys"].as_array().unwrap().clone();
    keys.push(json!({ "subject": "paul", "sha256": hash }));
    setup.config(json!({ "auth": { "api_keys": keys } }))
}

/// Makes each call, whose result must hold the text beside it.
pub(crate) async fn play(client: &RealClient, gateway: &Gateway, calls: Value) -> Value {
    play_at(client, &gateway.url(), calls).await
}

pub(crate) async fn play_at((command, token): &RealClient, url: &str, calls: Value) -> Value {
    let steps = Value::from_iter(calls.as_array().unwrap().iter().map(|call| json!([call[0], call[1]])));
    let seen: Value = serde_json::from_str(&run(command, &[url, token, &steps.to_string()]).await).unwrap();
    for (index, call) in calls.as_array().unwrap().iter().enumerate() {
        assert_has(&seen["results"][index], call[2].as_str().unwrap());
    }
    seen
}

#[tokio::test]
async fn server_everything_works_over_each_transport() {
    let policy = r#"
rules:
  - { id: all, allow: { tools: ["*"], except: [get-env], resources: ["demo://*"], prompts: ["*"] }, to: anyone }
  - { id: sure, confirm: { tools: [echo], with: user } }
tools:
  get-sum: { effect: write, schema: { properties: { a: { maximum: 9 } } } }
"#;
    let calls = json!([
        ["echo", { "message": "hello" }, "Echo: hello"],
        ["get-sum", { "a": 10, "b": 2, "idempotencyKey": "k" }, "a must be at most 9"],
        ["get-sum", { "a": 1, "b": 2, "idempotencyKey": "k" }, "is 3"],
        ["get-sum", { "a": 1, "b": 2, "idempotencyKey": "k" }, "was not run again"],
        ["get-structured-content", { "location": "Chicago" }, "structuredContent"],
        ["get-structured-content", { "location": "Atlantis" }, "VALIDATION_ERROR"],
        ["trigger-long-running-operation", { "duration": 0.3, "steps": 3 }, "completed"],
        ["trigger-elicitation-request", {}, "Ada"],
        ["trigger-sampling-request", { "prompt": "hi" }, "sampled"],
        ["resource", "demo://resource/dynamic/text/1", "Resource 1"],
        ["prompt", "simple-prompt", "simple prompt"],
    ]);
    let server = node("mcp-server-everything");
    for (transport, path) in [("stdio", ""), ("streamableHttp", "mcp"), ("sse", "sse")] {
        let port = free_port();
        let (upstream, _server) = match transport {
            "stdio" => (json!({ "command": server }), None),
            _ => (
                json!({ "url": format!("http://127.0.0.1:{port}/{path}") }),
                Some(serve(&server, port, &[transport]).await),
            ),
        };
        let gateway = setup_of(upstream)
            .upstream(json!({ "client_features": ["elicitation", "sampling"] }))
            .policy(policy)
            .start()
            .await;
        for client in clients() {
            let seen = play(&client, &gateway, calls.clone()).await;
            let tools = each(&seen["tools"], "name");
            assert!(tools.contains(&"echo".into()) && !tools.contains(&"get-env".into()), "{tools:?}");
            assert!(seen["progress"].as_u64() >= Some(2), "{transport} {client:?}");
            assert_has(&seen["questions"][0], "hello");
        }
    }
}

#[tokio::test]
async fn server_everything_is_picked_up_after_a_restart_and_shows_no_secret() {
    let (port, command) = (free_port(), node("mcp-server-everything"));
    let mut server = serve(&command, port, &["streamableHttp"]).await;
    let child = json!({ "command": command, "env": { "KEY": "${secrets.key}" } });
    let config = json!({ "secrets": { "key": { "env": "KEY" } }, "upstreams": { "child": child } });
    let setup =
        Setup::of(json!({ "url": format!("http://127.0.0.1:{port}/mcp") })).config(config).env("KEY", "top-secret");
    let gateway = setup.start().await;
    let session = gateway.alice().initialize().await;
    session.call("echo", json!({ "message": "1" })).await.is("ok");
    server.kill().await.unwrap();
    let _server = serve(&command, port, &["streamableHttp"]).await;
    session.call("echo", json!({ "message": "2" })).await.is("ok");
    let child = gateway.alice().at(format!("{}/mcp/child", gateway.base)).initialize().await;
    assert_has(child.call("get-env", json!({})).await.said(), r#""KEY": "[REDACTED]""#);
}

#[tokio::test]
async fn server_filesystem_writes_once_and_only_where_it_may() {
    let folder = tempfile::tempdir().unwrap();
    let (root, policy) = (folder.path().display().to_string(), "
rules: [{ id: notes, allow: { tools: [read_text_file, write_file] }, to: anyone, when: 'path_matches(args.path, [\"/**/*.md\"])' }]
tools: { write_file: { effect: write } }");
    let command = [node("mcp-server-filesystem"), vec![root.clone()]].concat();
    let gateway = setup_of(json!({ "command": command })).policy(policy).start().await;
    for client in clients() {
        let [note, other] = ["md", "sh"].map(|extension| format!("{root}/{}.{extension}", client.1));
        let calls = json!([
            ["write_file", { "path": note, "content": "first", "idempotencyKey": "k" }, "Successfully wrote"],
            ["write_file", { "path": note, "content": "first", "idempotencyKey": "k" }, "was not run again"],
            ["write_file", { "path": note, "content": "second", "idempotencyKey": "k" }, "IDEMPOTENCY_CONFLICT"],
            ["write_file", { "path": other, "content": "x", "idempotencyKey": "l" }, "FORBIDDEN"],
            ["read_text_file", { "path": note }, "first"],
        ]);
        assert_eq!(each(&play(&client, &gateway, calls).await["tools"], "name"), ["read_text_file", "write_file"]);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}

#[tokio::test]
async fn mcp_server_git_serves_each_client() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    let git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.com"].map(String::from);
    run(&git, &["init", "-q"]).await;
    run(&git, &["commit", "-qm", "the first", "--allow-empty"]).await;
    let gateway = setup_of(json!({ "command": [tool("mcp-server-git")] }))
        .tool("git_create_branch: { effect: write }")
        .start()
        .await;
    for client in clients() {
        let branch = json!({ "repo_path": root, "branch_name": client.1, "idempotencyKey": "k" });
        let calls = json!([
            ["git_log", { "repo_path": root }, "the first"],
            ["git_log", { "repo_path": 1 }, "repo_path must be a string"],
            ["git_create_branch", branch, "Created branch"],
            ["git_create_branch", branch, "was not run again"],
        ]);
        play(&client, &gateway, calls).await;
    }
}

#[tokio::test]
async fn the_newer_clients_confirm_and_answer_in_rounds_under_the_stateless_revision() {
    let port = free_port();
    let _server = serve(&node("conformance-server.js"), port, &[]).await;
    let policy = "
rules: [{ id: all, allow: { tools: ['*'] }, to: anyone }, { id: sure, confirm: { tools: ['*'], with: user } }]
tools: { '*': { effect: write } }";
    let gateway = Setup::of(json!({ "url": format!("http://127.0.0.1:{port}/mcp") })).policy(policy).start().await;
    for client in &clients()[2..] {
        let call = |said| json!(["test_input_required_result_multi_round", { "idempotencyKey": "k" }, said]);
        let seen = play(client, &gateway, json!([call("done"), call("was not run again")])).await;
        assert_eq!(seen["questions"].as_array().unwrap().len(), 3);
    }
}

#[tokio::test]
async fn a_langchain_agent_reads_refusals_and_writes_once_across_its_sessions() {
    let mock = Mock::start().await;
    mock.declares(&["amount"]);
    let tool = "write: { effect: write, schema: { properties: { amount: { maximum: 9 } } } }";
    let gateway = Setup::new(&mock).tool(tool).start().await;
    let calls = json!([
        ["write", { "amount": 10, "idempotencyKey": "k" }, "amount must be at most 9"],
        ["write", { "amount": 1, "idempotencyKey": "k" }, "run 1"],
        ["write", { "amount": 1, "idempotencyKey": "k" }, "was not run again"],
    ]);
    let seen = play(&langchain(), &gateway, calls).await;
    assert_eq!(each(&seen["tools"], "name"), ["read", "write", "plain"]);
    assert_eq!(seen["tools"][1]["inputSchema"]["required"], json!(["idempotencyKey"]));
    assert_eq!(each(&seen["results"], "status"), ["error", "success", "success"]);
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn python_1_and_langchain_read_why_a_tool_is_denied_and_go_on() {
    let mock = Mock::start().await;
    let setup = setup_of(json!({ "url": mock.url })).config(json!({ "unlisted_tools": "tool_error" }));
    let gateway = setup.policy("rules: [{ id: reads, allow: { tools: [read] }, to: anyone }]").start().await;
    let [python_1, ..] = clients();
    for client in [python_1, langchain()] {
        let calls = json!([["write", {}, "FORBIDDEN"], ["raed", {}, "FORBIDDEN"], ["read", {}, "run "]]);
        assert_eq!(each(&play(&client, &gateway, calls).await["tools"], "name"), ["read"]);
    }
    let called = Vec::from_iter(mock.seen("tools/call").iter().map(|call| call.params()["name"].clone()));
    assert_eq!(called, ["read", "read"]);
}

#[derive(Clone)]
struct Greeter;

#[rmcp::tool_router]
impl Greeter {
    #[rmcp::tool(description = "Greets")]
    fn write(&self) -> String {
        "hello".to_owned()
    }
}

#[rmcp::tool_handler]
impl rmcp::ServerHandler for Greeter {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }
}

#[tokio::test]
async fn an_rmcp_client_lists_and_calls_an_rmcp_server() {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Setup::of(json!({ "url": format!("http://{}/mcp", socket.local_addr().unwrap()) })).start().await;
    let service =
        StreamableHttpService::new(|| Ok(Greeter), Arc::new(LocalSessionManager::default()), Default::default());
    tokio::spawn(async move {
        while let Ok((stream, _)) = socket.accept().await {
            let (stream, service) =
                (hyper_util::rt::TokioIo::new(stream), hyper_util::service::TowerToHyperService::new(service.clone()));
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service));
        }
    });
    let transport = StreamableHttpClientTransport::from_config(
        StreamableHttpClientTransportConfig::with_uri(gateway.url()).auth_header("alice"),
    );
    let lifecycle = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = ().serve_with_lifecycle(transport, lifecycle).await.unwrap();
    assert_eq!(json!(client.list_all_tools().await.unwrap())[0]["inputSchema"]["required"], json!(["idempotencyKey"]));
    for (arguments, said) in [(json!({}), "VALIDATION_ERROR"), (json!({ "idempotencyKey": "k" }), "hello")] {
        let call = CallToolRequestParams::new("write").with_arguments(arguments.as_object().unwrap().clone());
        assert_has(json!(client.call_tool(call).await.unwrap()), said);
    }
}
