//! Members that are down, slow, closed to the caller or not started yet.

use super::{both_at_all, client_of_all, tool_names, two_members, with_other};
use crate::support::mock::{status, streams};
use crate::support::stdio::WatchedServer;
use crate::support::*;

const OF_UP: [&str; 3] = ["up__read", "up__write", "up__plain"];

#[tokio::test]
async fn the_greeting_has_all_capabilities_and_each_members_instructions_under_its_name() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let greet = |mock: &Mock, capabilities: Value, instructions: &str| {
        let info =
            json!({ "supportedVersions": [STATELESS], "capabilities": capabilities, "instructions": instructions });
        mock.speaks_only(STATELESS).answers("server/discover", info);
    };
    greet(&up, json!({ "tools": {}, "resources": {} }), "Read first.");
    greet(&other, json!({ "resources": { "subscribe": true }, "logging": {}, "tasks": {} }), "Then write.");
    let gateway = two_members(&up, &other).start().await;
    let client = client_of_all(&gateway, "alice");
    for greeting in [client.request("server/discover", json!({})).await, client.speaking(HANDSHAKE).offer().await] {
        let resources = json!({ "listChanged": true, "subscribe": true });
        assert_eq!(
            greeting.result()["capabilities"],
            json!({ "tools": { "listChanged": true }, "resources": resources, "logging": {} })
        );
        assert_eq!(
            greeting.result()["instructions"],
            "# Instructions for the tools of up\n\nRead first.\n\n# Instructions for the tools of other\n\nThen write."
        );
    }
}

#[tokio::test]
async fn a_member_that_is_down_is_listed_from_its_lock_file_or_its_last_list_or_left_out() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    other.answers("prompts/list", json!({ "prompts": [{ "name": "greet" }] }));
    let pinned = two_members(&up, &other);
    assert_eq!(pinned.cli("pin other").await.status, 0);
    let (pinned, unpinned, used) =
        (pinned.start().await, two_members(&up, &other).start().await, two_members(&up, &other).start().await);
    let used = both_at_all(&used).await;
    let prompts =
        async |client: &Client| each(&client.request("prompts/list", json!({})).await.result()["prompts"], "name");
    for client in &used {
        assert_eq!((tool_names(client).await.len(), prompts(client).await.len()), (6, 1));
    }
    other.before_handlers(|_| Some(status(503)));

    for client in &used {
        assert_eq!((tool_names(client).await.len(), prompts(client).await.len()), (6, 1));
    }
    for client in both_at_all(&pinned).await {
        assert_eq!(tool_names(&client).await.len(), 6);
        let outcome = client.call("other__read", json!({})).await.outcome();
        assert!(["UPSTREAM_UNAVAILABLE", "CIRCUIT_OPEN"].contains(&outcome.as_str()), "{outcome}");
        client.call("up__read", json!({})).await.is("ok");
    }
    for client in both_at_all(&unpinned).await {
        assert_eq!(tool_names(&client).await, OF_UP);
    }
    assert_eq!(unpinned.metric(&["toolgate_member_lists_missed_total", "other"]).await, 2.0);
    unpinned.logs_line_with(&["lacks a member's answer", "other", "tools/list"]).await;
}

#[tokio::test]
async fn a_slow_members_list_is_left_out_and_announced_when_it_comes() {
    for generation in 0..2 {
        let (up, other) = (Mock::start().await, Mock::start().await);
        let gateway = two_members(&up, &other).start().await;
        let client = &both_at_all(&gateway).await[generation];
        let mut notices = client.listen(&[]).await;
        let slow = other.delay("tools/list");
        assert_eq!(tool_names(client).await, OF_UP);
        assert_eq!(tool_names(client).await, OF_UP);
        assert_eq!(gateway.log().matches("lacks a member's answer").count(), 1, "only the first list waits for it");
        drop(slow);
        notices.next_of("notifications/tools/list_changed").await;
        assert_eq!(tool_names(client).await.len(), 6);
    }
}

#[tokio::test]
async fn a_member_that_comes_back_is_announced() {
    for generation in 0..2 {
        let (up, other) = (Mock::start().await, Mock::start().await);
        other.before_handlers(|_| Some(status(503)));
        let gateway = two_members(&up, &other).start().await;
        let client = &both_at_all(&gateway).await[generation];
        let mut notices = client.listen(&[]).await;
        assert_eq!(tool_names(client).await, OF_UP);
        other.before_handlers(|_| None);
        notices.next_of("notifications/tools/list_changed").await;
        eventually("the member's tools", async || tool_names(client).await.len() == 6).await;
    }
}

#[tokio::test]
async fn a_member_that_the_caller_may_not_use_hears_nothing_and_is_not_named() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let setup = two_members(&up, &other);
    let _streams = (streams(&up, "GET"), streams(&up, "subscriptions/listen"));
    for (name, to) in [("up", "anyone"), ("other", "{ roles: [reporting] }")] {
        let rules = format!("rules: [{{ id: all, allow: {{ tools: ['*'] }}, to: {to} }}]");
        setup.write(&format!("policies/{name}.yaml"), &format!("version: 1\nupstream: {name}\n{rules}"));
    }
    let gateway = setup.start().await;
    let mut open = Vec::new();
    for client in both_at_all(&gateway).await {
        open.push(client.listen(&[]).await);
        assert_eq!(tool_names(&client).await, OF_UP);
        client.request("prompts/list", json!({})).await.is("ok");
        let [hidden, unknown] =
            [client.call("other__read", json!({})).await, client.call("none__read", json!({})).await];
        assert_eq!((hidden.status, &hidden.refusal()["message"]), (unknown.status, &unknown.refusal()["message"]));
    }
    tokio::join!(up.awaits("GET", 1), up.awaits("subscriptions/listen", 1));
    assert!(other.seen("").is_empty() && up.seen("prompts/list").is_empty());
}

#[tokio::test]
async fn a_pinned_process_starts_at_its_first_call_and_is_held_to_its_pins_then() {
    let (server, other) = (WatchedServer::new(), Mock::start().await);
    let setup = with_other(server.setup.clone(), &other);
    assert_eq!(setup.cli("pin up").await.status, 0);
    let mut lock: Value = serde_json::from_str(&setup.read("policies/up.lock.json")).unwrap();
    assert_eq!(lock["capabilities"], json!({ "tools": {}, "logging": {} }));
    lock["tools"][1]["description"] = json!("As it was reviewed.");
    setup.write("policies/up.lock.json", &lock.to_string());
    let starts = server.starts();

    let gateway = setup.start().await;
    let clients = both_at_all(&gateway).await;
    clients[1].request("logging/setLevel", json!({ "level": "debug" })).await.is("ok");
    let mut notices = Vec::new();
    for client in &clients {
        notices.push(client.listen(&[]).await);
        assert_eq!(tool_names(client).await[..2], ["up__read", "up__write"]);
        client.request("resources/list", json!({})).await.is("ok");
        client.call("other__read", json!({})).await.is("ok");
    }
    assert_eq!((server.starts(), gateway.metric(&["toolgate_processes"]).await), (starts, 0.0));

    for (client, mut notices) in clients.iter().zip(notices) {
        client.call("up__write", json!({})).await.is("TOOL_UNAVAILABLE");
        assert_eq!(tool_names(client).await[..2], ["up__read", "other__read"]);
        notices.next_of("notifications/tools/list_changed").await;
        client.call("up__read", json!({})).await.is("ok");
    }
    assert_eq!(server.received("tools/call"), 2);
}

#[tokio::test]
async fn a_pinned_process_that_is_running_is_asked_for_its_tools() {
    let (server, other) = (WatchedServer::new(), Mock::start().await);
    let setup = with_other(server.setup.clone(), &other);
    assert_eq!(setup.cli("pin up").await.status, 0);
    let mut lock: Value = serde_json::from_str(&setup.read("policies/up.lock.json")).unwrap();
    lock["tools"].as_array_mut().unwrap().push(json!({ "name": "removed", "inputSchema": { "type": "object" } }));
    setup.write("policies/up.lock.json", &lock.to_string());
    let gateway = setup.start().await;
    let client = client_of_all(&gateway, "alice");
    assert!(tool_names(&client).await.contains(&"up__removed".to_owned()));
    gateway.alice().request("server/discover", json!({})).await.is("ok");
    assert!(!tool_names(&client).await.contains(&"up__removed".to_owned()));
}

#[tokio::test]
async fn a_tool_that_runs_only_as_a_task_is_not_listed_from_a_lock_file() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let tool = |name, support| json!({ "name": name, "inputSchema": { "type": "object" }, "execution": { "taskSupport": support } });
    up.lists(json!([tool("read", "optional"), tool("write", "required")]));
    let setup = two_members(&up, &other);
    assert_eq!(setup.cli("pin up").await.status, 0);
    up.before_handlers(|_| Some(status(503)));
    let gateway = setup.start().await;
    assert_eq!(tool_names(&client_of_all(&gateway, "alice")).await[..2], ["up__read", "other__read"]);
}
