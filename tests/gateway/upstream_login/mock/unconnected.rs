//! What a caller without a connection sees.

use super::*;

#[tokio::test]
async fn the_tools_come_from_the_lock_file_and_a_call_gets_the_link() {
    let hosted = Hosted::start().await;
    let policy = "rules: [{ id: some, allow: { tools: [read, write] }, to: anyone }]
tools: { read: { effect: read }, write: { effect: write } }";
    let gateway = hosted.setup().policy(policy).start().await;
    let (link, seen_before) = (format!("{PUBLIC_URL}{CONNECT}"), hosted.server.seen("").len());
    let discovery = gateway.alice().request("server/discover", json!({})).await;
    assert!(discovery.result()["capabilities"]["tools"].is_object());
    let clients = gateway.both().await;
    let mut lists = Vec::new();
    for client in &clients {
        lists.push(client.tools().await);
        assert_eq!(each(lists.last().unwrap(), "name"), ["read", "write"]);
        for answer in [read(client).await, client.write("k", json!({})).await] {
            let refusal = answer.is("LOGIN_REQUIRED").with_status(200).refusal();
            assert_eq!((&refusal["action"], &refusal["url"]), (&json!("escalate"), &json!(link)));
            assert_has(&refusal["hint"], &link);
            assert_has(answer.said(), &link);
        }
        assert_ne!(client.call("plain", json!({})).await.outcome(), "LOGIN_REQUIRED");
    }
    assert_eq!(hosted.server.seen("").len(), seen_before);
    gateway.audited(json!({ "subject": "alice", "name": "read", "outcome": "LOGIN_REQUIRED" })).await;

    hosted.connect(&gateway, "alice").await;
    for (client, list) in clients.iter().zip(lists) {
        assert_eq!(hosted.account_used_by(client).await, "alice");
        assert_eq!(client.tools().await, list);
    }
}

#[tokio::test]
async fn what_a_client_asks_at_its_start_does_not_fail() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let hello = gateway.alice().speaking(HANDSHAKE).offer().await;
    let offers = |capability: &str| hello.result()["capabilities"].get(capability).is_some();
    let alice = gateway.alice().initialize().await;
    alice.request("ping", json!({})).await.is("ok");
    for (capability, method) in [
        ("prompts", "prompts/list"),
        ("resources", "resources/list"),
        ("resources", "resources/templates/list"),
        ("logging", "logging/setLevel"),
    ] {
        if offers(capability) {
            alice.request(method, json!({ "level": "info" })).await.is("ok");
        }
    }
    assert_eq!(alice.listen(&[]).await.status(), 200);
    gateway.alice().listen(&[]).await.next_of("notifications/subscriptions/acknowledged").await;
    alice.request("resources/read", json!({ "uri": "x://a" })).await.is("LOGIN_REQUIRED");
    alice.request("prompts/get", json!({ "name": "a" })).await.is("LOGIN_REQUIRED");
    assert!(alice.verb("DELETE").await.status < 300);
}

#[tokio::test]
async fn without_a_lock_file_the_caller_still_gets_the_link() {
    let hosted = Hosted::start().await;
    std::fs::remove_file(hosted.setup.path("policies/up.lock.json")).unwrap();
    let gateway = hosted.setup().start().await;
    let clients = gateway.both().await;
    for client in &clients {
        for answer in [read(client).await, client.request("tools/list", json!({})).await] {
            assert_has(&answer.is("LOGIN_REQUIRED").text, CONNECT);
        }
    }
    hosted.connect(&gateway, "alice").await;
    for client in &clients {
        read(client).await.is("ok");
    }
}

#[tokio::test]
async fn a_caller_whose_grant_has_just_ended_still_sees_the_tools() {
    for is_stateless in [true, false] {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().start().await;
        hosted.connect(&gateway, "alice").await;
        hosted.provider.revoke_grants();
        let alice = if is_stateless { gateway.alice() } else { gateway.alice().initialize().await };
        assert_eq!(alice.tools().await.as_array().unwrap().len(), 3);
        read(&alice).await.is("LOGIN_REQUIRED");
    }
}

#[tokio::test]
async fn nobody_is_asked_to_confirm_or_approve_a_call_that_needs_a_login() {
    let hosted = Hosted::start().await;
    let policy = "rules:
  - { id: all, allow: { tools: ['*'] }, to: anyone }
  - { id: sure, confirm: { tools: [read], with: user } }
  - { id: second, approve: { tools: [plain], by: { roles: [platform] } } }";
    let gateway = hosted.setup().policy(policy).start().await;
    let alice = gateway.alice().interactive();
    for client in [alice.clone(), alice.initialize().await] {
        for tool in ["read", "plain"] {
            let dialogue = client.answering("accept", "tools/call", json!({ "name": tool })).await;
            dialogue.answer.is("LOGIN_REQUIRED");
            assert_eq!(dialogue.questions, [] as [Value; 0]);
        }
    }
    assert_eq!(gateway.api("console-operator").get("/approvals").await.body["approvals"], json!([]));

    hosted.connect(&gateway, "alice").await;
    read(&gateway.alice()).await.is("CONFIRMATION_REQUIRED");
    gateway.alice().call("plain", json!({})).await.is("APPROVAL_PENDING");
}

#[tokio::test]
async fn callers_without_a_connection_open_no_breaker() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().upstream(json!({ "breaker": { "failures": 2 } })).start().await;
    for _ in 0..5 {
        for caller in ["alice", "bob", "rita"] {
            read(&gateway.client(caller)).await.is("LOGIN_REQUIRED");
        }
    }
    hosted.connect(&gateway, "alice").await;
    read(&gateway.alice()).await.is("ok");
}
