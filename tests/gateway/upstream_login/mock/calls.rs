//! Calls on a connection: whose token they carry, and what follows when the server refuses it.

use futures_util::future::join_all;

use super::*;
use crate::support::mock::{body, event, streams};

#[tokio::test]
async fn each_call_runs_on_its_callers_own_token() {
    for store in STORES {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().store(store).start().await;
        let mut clients = Vec::new();
        for person in ["alice", "bob"] {
            hosted.connect(&gateway, person).await;
            clients.extend([(person, gateway.client(person)), (person, gateway.client(person).initialize().await)]);
            gateway
                .audited(json!({ "method": "console/connect", "name": "up", "subject": person, "outcome": "ok" }))
                .await;
        }
        let calls = clients.iter().cycle().take(40).map(|(person, it)| it.call("read", json!({ "person": person })));
        for answer in join_all(calls).await {
            answer.is("ok");
        }
        read(&gateway.client("rita")).await.is("LOGIN_REQUIRED");
        for seen in hosted.server.seen("tools/call") {
            assert_eq!(seen.arguments()["person"], account_of(&seen));
        }
        assert_eq!((hosted.server.calls(), logins(&gateway, "connected").await), (40, 2.0));
    }
}

#[tokio::test]
async fn a_tool_list_is_that_of_the_callers_present_account() {
    let hosted = Hosted::start().await;
    std::fs::remove_file(hosted.setup.path("policies/up.lock.json")).unwrap();
    hosted.server.on("tools/list", |seen| {
        let tools =
            ["read", &account_of(&seen)].map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }));
        seen.result(json!({ "tools": tools }))
    });
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    hosted.connect(&gateway, "bob").await;
    let clients = gateway.both().await;
    for account in ["alice", "second"] {
        for client in &clients {
            assert_eq!(hosted.account_used_by(client).await, account);
            assert!(each(&client.tools().await, "name").contains(&account.to_owned()));
        }
        hosted.connect_in(&browser, "second").await;
    }
    let (bob, calls) = (gateway.client("bob"), hosted.server.calls());
    assert_ne!(bob.call("second", json!({})).await.outcome(), "ok");
    assert_eq!(each(&bob.tools().await, "name"), ["read", "bob"]);
    assert_eq!(hosted.server.calls(), calls);
}

#[tokio::test]
async fn another_account_never_continues_the_servers_session() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let browser = hosted.connect(&second, "alice").await;
    let alice = first.alice().initialize().await;
    let session_used = async || {
        read(&alice).await.is("ok");
        hosted.server.last_call().header("mcp-session-id").unwrap().to_owned()
    };
    let before = session_used().await;
    hosted.provider.expire_access_tokens();
    assert_eq!(session_used().await, before);
    hosted.connect_in(&browser, "home").await;
    assert_ne!(session_used().await, before);
}

#[tokio::test]
async fn a_disconnect_closes_the_streams_that_the_account_has_opened() {
    for method in ["GET", "subscriptions/listen"] {
        let hosted = Hosted::start().await;
        let (gateway, mut opened) = (hosted.setup().start().await, streams(&hosted.server, method));
        let browser = hosted.connect(&gateway, "alice").await;
        let alice = if method == "GET" { gateway.alice().initialize().await } else { gateway.alice() };
        let _events = alice.listen(&[]).await;
        let (_, upstream) = opened.recv().await.unwrap();
        browser.submit(DISCONNECT, &[]).await.with_status(303);
        tokio::time::timeout(std::time::Duration::from_secs(60), upstream.closed()).await.expect(method);
    }
}

#[tokio::test]
async fn a_disconnect_revokes_the_grant_and_holds_at_every_replica() {
    let hosted = Hosted::start().await;
    let setup = hosted.setup().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let browser = hosted.connect(&first, "alice").await;
    hosted.connect(&first, "bob").await;
    read(&second.alice()).await.is("ok");
    browser.post(DISCONNECT, &[]).await.with_status(403);
    browser.submit(DISCONNECT, &[]).await.with_status(303);
    assert_eq!(hosted.provider.live_grants(), ["bob"]);
    for gateway in [&first, &second] {
        read(&gateway.alice()).await.is("LOGIN_REQUIRED");
        assert_eq!(hosted.account_used_by(&gateway.client("bob")).await, "bob");
    }
    first.audited(json!({ "method": "console/disconnect", "name": "up", "subject": "alice", "outcome": "ok" })).await;
    assert_eq!(logins(&first, "disconnected").await, 1.0);
}

#[tokio::test]
async fn a_disconnect_holds_at_every_replica_although_the_provider_cannot_revoke() {
    let mut hosted = Hosted::start().await;
    let setup = hosted.setup().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    hosted.connect(&first, "alice").await;
    read(&second.alice()).await.is("ok");
    hosted.provider.stop_listening().await;
    first.api("console-alice").post("/connections/up/disconnect", json!({})).await.with_status(200);
    read(&first.alice()).await.is("LOGIN_REQUIRED");
    eventually("the other replica", async || read(&second.alice()).await.outcome() == "LOGIN_REQUIRED").await;
}

#[tokio::test]
async fn after_a_401_a_write_is_sent_once_more_with_a_refreshed_token() {
    for is_stateless in [true, false] {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().start().await;
        hosted.connect(&gateway, "alice").await;
        let alice = if is_stateless { gateway.alice() } else { gateway.alice().initialize().await };
        read(&alice).await.is("ok");
        hosted.provider.expire_access_tokens();
        for outcome in ["ok", "replayed"] {
            alice.write("k", json!({})).await.is(outcome);
        }
        assert_eq!((hosted.server.calls(), hosted.provider.refreshes().len()), (3, 1));
    }
}

#[tokio::test]
async fn after_a_401_with_the_calls_own_response_only_a_read_is_sent_again() {
    let refusals: [fn(&Seen) -> Response; 2] =
        [|seen| seen.error(-32001), |seen| body("text/event-stream", event(seen.reply(json!({ "content": [] }))))];
    for refusal in refusals {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().start().await;
        let browser = sign_in(&gateway, "alice").await;
        for (tool, outcome, sends) in
            [("read", "ok", 2), ("write", "OUTCOME_UNKNOWN", 1), ("plain", "OUTCOME_UNKNOWN", 1)]
        {
            hosted.connect_in(&browser, "alice").await;
            let before = hosted.server.calls();
            hosted.server.on("tools/call", move |seen| match seen.number == before + 1 {
                true => with_status(refusal(&seen), 401),
                false => seen.says("done"),
            });
            gateway.alice().call(tool, json!({ "idempotencyKey": "k" })).await.is(outcome);
            assert_eq!(hosted.server.calls(), before + sends, "{tool}");
        }
    }
}

#[tokio::test]
async fn a_write_that_may_have_run_is_not_reported_as_needing_a_login() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    hosted.provider.state().refresh_answer = Some(|| Some(oauth_error("invalid_grant")));
    hosted.server.on("tools/call", |seen| with_status(seen.error(-32001), 401));
    gateway.alice().write("k", json!({})).await.is("OUTCOME_UNKNOWN");
    hosted.connect_in(&browser, "alice").await;
    gateway.alice().write("k", json!({})).await.is("OUTCOME_UNKNOWN");
    assert_eq!(hosted.server.calls(), 1);
}

#[tokio::test]
async fn a_write_that_needed_a_login_runs_afterwards_under_the_same_key() {
    let hosted = Hosted::start().await;
    let budget = "budgets: [{ id: one, tools: [write], max: 1, per: 1h }]";
    let gateway = hosted.setup().open_policy(budget).start().await;
    gateway.alice().write("k", json!({})).await.is("LOGIN_REQUIRED");
    let browser = hosted.connect(&gateway, "alice").await;
    read(&gateway.alice()).await.is("ok");
    hosted.provider.revoke_grants();
    gateway.alice().write("k", json!({})).await.is("LOGIN_REQUIRED");
    hosted.connect_in(&browser, "alice").await;
    gateway.alice().write("k", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_server_that_rejects_every_token_causes_few_refreshes_and_opens_no_breaker() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    hosted.connect(&gateway, "alice").await;
    hosted.connect(&gateway, "bob").await;
    let (alice, started) = (gateway.alice(), std::time::Instant::now());
    assert_eq!(alice.call("read", json!({ "status": 401 })).await.refusal()["action"], "escalate");
    assert_eq!((hosted.server.calls(), hosted.provider.refreshes().len()), (2, 1));
    for _ in 0..20 {
        assert_eq!(alice.call("read", json!({ "status": 401 })).await.refusal()["action"], "escalate");
    }
    assert!(hosted.provider.refreshes().len() as u64 <= 2 + started.elapsed().as_secs());
    read(&gateway.client("bob")).await.is("ok");
}

#[tokio::test]
async fn a_401_from_one_tools_handler_stops_no_other_call() {
    let mut hosted = Hosted::start().await;
    let gateway = hosted.setup_with(json!({ "by": "gateway" })).start().await;
    hosted.connect(&gateway, "operator").await;
    for is_reachable in [true, false] {
        if !is_reachable {
            hosted.provider.stop_listening().await;
        }
        for _ in 0..3 {
            assert_ne!(gateway.alice().call("read", json!({ "status": 401 })).await.outcome(), "ok");
            read(&gateway.client("bob")).await.is("ok");
        }
    }
}

async fn scopes_asked_of(browser: &Browser) -> Vec<String> {
    let mut scopes = Vec::from_iter(query_of(&authorization_url(browser).await)["scope"].split(' ').map(str::to_owned));
    scopes.sort();
    scopes
}

#[tokio::test]
async fn after_insufficient_scope_the_next_login_asks_for_the_old_and_the_new_scopes() {
    let hosted = Hosted::start().await;
    hosted.demand_write_scope();
    let setup = hosted.setup().store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let browser = hosted.connect(&second, "alice").await;
    let answer = first.alice().write("k", json!({})).await;
    assert_eq!(answer.is("LOGIN_REQUIRED").refusal()["url"], format!("{PUBLIC_URL}{CONNECT}"));
    assert_eq!((hosted.server.calls(), hosted.provider.refreshes().len()), (1, 0));
    hosted.provider.expire_access_tokens();
    read(&first.alice()).await.is("ok");

    assert_has(text_of(&browser.get(CONNECT).await), "write");
    assert_eq!(scopes_asked_of(&browser).await, ["read", "write"]);
    assert_eq!(scopes_asked_of(&sign_in(&second, "bob").await).await, ["read"]);
    hosted.connect_in(&browser, "alice").await;
    first.alice().write("k", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_further_login_also_asks_for_the_scopes_that_were_granted_by_default() {
    let hosted = Hosted::start().await;
    hosted.demand_write_scope();
    hosted.resource_metadata.lock()["scopes_supported"] = json!([]);
    hosted.provider.state().code_changes = json!({ "scope": "basic" });
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect(&gateway, "alice").await;
    gateway.alice().write("k", json!({})).await.is("LOGIN_REQUIRED");
    assert_eq!(scopes_asked_of(&browser).await, ["basic", "write"]);
}

#[tokio::test]
async fn a_403_without_a_scope_challenge_asks_for_no_login() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    hosted.connect(&gateway, "alice").await;
    gateway.alice().call("read", json!({ "status": 403 })).await.is("UPSTREAM_ERROR");
    assert_eq!((hosted.server.calls(), hosted.provider.refreshes().len()), (1, 0));
}

#[tokio::test]
async fn only_an_operator_connects_and_disconnects_the_gateways_account() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup_with(json!({ "by": "gateway" })).start().await;
    assert_has(&read(&gateway.alice()).await.is("LOGIN_REQUIRED").refusal()["hint"], "operator");
    let alice = sign_in(&gateway, "alice").await;
    alice.submit(CONNECT, &[]).await.with_status(403);
    let operator = hosted.connect(&gateway, "operator").await;
    alice.submit(DISCONNECT, &[]).await.with_status(403);
    gateway.api("console-alice").post("/connections/up/disconnect", json!({})).await.with_status(403);

    hosted.provider.expire_access_tokens();
    for caller in ["alice", "bob", "rita"] {
        assert_eq!(hosted.account_used_by(&gateway.client(caller)).await, "operator");
    }
    assert_eq!(hosted.provider.refreshes().len(), 1);
    operator.submit(DISCONNECT, &[]).await.with_status(303);
    read(&gateway.alice()).await.is("LOGIN_REQUIRED");
}

#[tokio::test]
async fn a_blocked_callers_tokens_are_neither_used_nor_refreshed() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    let browser = hosted.connect_until_expiry(&gateway).await;
    let unfinished = hosted.consent(&browser, "second").await;
    let seen_before = hosted.server.seen("").len();
    gateway.api("console-operator").post("/callers/block", json!({ "subject": "alice" })).await.with_status(200);
    read(&gateway.alice()).await.is("FORBIDDEN");
    gateway.alice().request("tools/list", json!({})).await.is("FORBIDDEN");
    browser.get(&unfinished).await.with_status(403);
    assert_eq!((hosted.server.seen("").len(), hosted.provider.posts("/token").len()), (seen_before, 1));

    gateway.api("console-operator").post("/callers/unblock", json!({ "subject": "alice" })).await.with_status(200);
    assert_eq!(hosted.account_used_by(&gateway.alice()).await, "alice");
}
