//! The official clients and the agent frameworks, at an endpoint whose members are of both generations.

use futures_util::future::join_all;

use crate::real_clients::{clients, play_at, setup_of};
use crate::support::conformance::OneGenerationServer;
use crate::support::*;

/// Serves `members` at `/mcp/all`, and pins them.
async fn pinned(members: Value) -> Setup {
    let names = Vec::from_iter(members.as_object().unwrap().keys().cloned());
    let config = json!({ "upstreams": members, "endpoints": { "all": { "upstreams": names } } });
    let setup = setup_of(json!({})).upstream(Value::Null).config(config);
    for ran in join_all(names.iter().map(async |name| setup.cli(&format!("pin {name}")).await)).await {
        assert_eq!(ran.status, 0, "{}\n{}", ran.out, ran.err);
    }
    setup
}

/// Each tool that a member listed when it was pinned, by its name at the endpoint.
fn pinned_tools(setup: &Setup) -> Vec<String> {
    let of_member = |member: &String| {
        let lock: Value = serde_json::from_str(&setup.read(&format!("policies/{member}.lock.json"))).unwrap();
        let tools = each(&lock["tools"], "name");
        assert!(!tools.is_empty(), "{member}");
        Vec::from_iter(tools.iter().map(|tool| format!("{member}__{tool}")))
    };
    sorted(setup.config["upstreams"].as_object().unwrap().keys().flat_map(of_member).collect())
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

#[tokio::test]
async fn one_endpoint_serves_four_live_servers_and_lists_a_dead_one_to_each_official_client() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    let git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.com"].map(String::from);
    run(&git, &["init", "-q"]).await;
    run(&git, &["commit", "-qm", "the first", "--allow-empty"]).await;
    let graph = folder.path().join("memory.jsonl");
    let entity = json!({ "type": "entity", "name": "Ada", "entityType": "person", "observations": ["likes engines"] });
    std::fs::write(&graph, entity.to_string()).unwrap();
    let (modern, dead) = tokio::join!(OneGenerationServer::start(STATELESS), OneGenerationServer::start(HANDSHAKE));
    let filesystem = [node("mcp-server-filesystem"), vec![root.to_owned()]].concat();
    let members = json!({
        "files": { "command": filesystem },
        "git": { "command": [tool("mcp-server-git")] },
        "memory": { "command": node("mcp-server-memory"), "env": { "MEMORY_FILE_PATH": graph } },
        "modern": { "url": modern.url },
        "dead": { "url": dead.url },
    });
    let setup = pinned(members).await.tool("write_file: { effect: write }");
    dead.hang();
    let gateway = setup.start().await;

    let url = format!("{}/mcp/all", gateway.base);
    for client in clients() {
        let note = folder.path().join(client.1);
        let write = json!({ "path": note, "content": "hello", "idempotencyKey": "k" });
        let calls = json!([
            ["files__write_file", write, "Successfully wrote"],
            ["files__write_file", write, "was not run again"],
            ["git__git_log", { "repo_path": root }, "the first"],
            ["memory__search_nodes", { "query": "Ada" }, "likes engines"],
            ["modern__test_elicitation", {}, "accept"],
        ]);
        let seen = play_at(&client, &url, calls).await;
        assert_eq!(sorted(each(&seen["tools"], "name")), pinned_tools(&setup), "{client:?}");
        assert_has(&seen["questions"][0], "modern");
        assert_eq!(std::fs::read_to_string(note).unwrap(), "hello");
    }
    gateway.logs_line_with(&["lacks a member's answer", "dead", "has not answered"]).await;
    modern.assert_served_only_its_generation().await;
}

/// The scripts read their set-up from docs/guides/clients.md.
#[tokio::test]
async fn each_documented_set_up_lists_reads_refusals_and_writes_once() {
    let (modern, older) = (OneGenerationServer::start(STATELESS).await, Mock::start().await);
    older.speaks_only(HANDSHAKE);
    let members = json!({ "modern": { "url": modern.url }, "older": { "url": older.url } });
    let setup = pinned(members).await;
    let gateway = setup.start().await;
    let framework =
        |environment, heading: &str| [python(environment, "frameworks.py"), vec![heading.to_owned()]].concat();
    let set_ups = [
        ([node("client.js"), vec!["mcp-remote".to_owned()]].concat(), "alice"),
        (framework("langchain", "LangChain"), "bob"),
        (framework("fastmcp", "OpenAI Agents SDK"), "paul"),
        (framework("fastmcp", "Pydantic AI"), "rita"),
    ];
    for (earlier_writes, client) in set_ups.iter().enumerate() {
        let mut calls = vec![
            json!(["modern__test_tool_with_progress", {}, "done"]),
            json!(["older__write", { "idempotencyKey": "" }, "VALIDATION_ERROR"]),
            json!(["older__write", { "idempotencyKey": "" }, "VALIDATION_ERROR"]),
            json!(["older__write", { "idempotencyKey": "k" }, "run "]),
            json!(["older__write", { "idempotencyKey": "k" }, "was not run again"]),
        ];
        if client.0.contains(&"mcp-remote".to_owned()) {
            calls.push(json!(["modern__test_elicitation", {}, "accept"]));
        }
        let seen = play_at(client, &format!("{}/mcp/all", gateway.base), json!(calls)).await;
        assert_eq!(sorted(each(&seen["tools"], "name")), pinned_tools(&setup), "{client:?}");
        assert_eq!(older.calls(), earlier_writes + 1);
    }
    modern.assert_served_only_its_generation().await;
}
