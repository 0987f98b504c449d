//! Who may call what.

use crate::support::*;

const POLICY: &str = r#"
rules:
  - { id: staff, allow: { tools: [read, ghost] }, to: { roles: [support, reporting] } }
  - id: small-only
    allow: { tools: [plain] }
    to: { roles: [support] }
    when: args.amount <= 100
    reason: Over 100 needs a supervisor.
  - { id: own-tenant, require: { tools: ["*"], except: [read, ghost] }, when: args.tenant == caller.claims.tenant }
  - { id: not-globex, deny: { tools: [read] }, to: { claims: { tenant: globex } }, reason: Not for Globex. }
"#;

async fn start(policy: &str) -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let properties = json!({ "amount": {}, "tenant": {}, "path": {}, "url": {} });
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } });
    mock.lists(json!(["read", "plain", "write"].map(tool)));
    let gateway = Setup::new(&mock).policy(policy).start().await;
    (mock, gateway)
}

#[tokio::test]
async fn a_list_holds_only_what_the_caller_may_call() {
    let (_mock, gateway) = start(POLICY).await;
    for alice in gateway.both().await {
        assert_eq!(each(&alice.tools().await, "name"), ["read", "plain"]);
    }
    assert_eq!(each(&gateway.client("bob").tools().await, "name"), ["plain"]);
    // Rita has no `tenant` claim, so the deny applies.
    assert_eq!(gateway.client("rita").tools().await, json!([]));
}

#[tokio::test]
async fn an_unlisted_tool_gets_403_whether_or_not_it_exists() {
    let (mock, gateway) = start(POLICY).await;
    let (real, invented) =
        (gateway.alice().call("write", json!({})).await, gateway.alice().call("nope", json!({})).await);
    for answer in [&real, &invented] {
        answer.with_status(403).is("FORBIDDEN");
        assert_eq!(answer.header("www-authenticate"), None);
        assert!(answer.body["id"].is_u64());
    }
    assert_eq!(real.body["error"]["message"], invented.body["error"]["message"]);
    assert_eq!(
        gateway.client("bob").call("read", json!({})).await.with_status(403).refusal()["hint"],
        "Not for Globex."
    );
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn an_allowed_tool_that_the_server_lacks_is_invalid_params() {
    let (mock, gateway) = start(POLICY).await;
    gateway.alice().call("ghost", json!({})).await.with_status(200).is("-32602");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_condition_refuses_in_a_tool_result_with_its_reason() {
    let (mock, gateway) = start(POLICY).await;
    for alice in gateway.both().await {
        let answer = alice.call("plain", json!({ "amount": 101, "tenant": "acme" })).await;
        let (error, result) = (answer.with_status(200).is("FORBIDDEN").refusal(), &answer.body["result"]);
        assert_eq!((&error["action"], &error["hint"]), (&json!("escalate"), &json!("Over 100 needs a supervisor.")));
        assert_eq!(serde_json::from_str::<Value>(answer.said()).unwrap(), *error);
        assert_eq!((&result["isError"], result.get("structuredContent")), (&json!(true), None));
        assert_eq!(result.get("resultType").is_some(), alice.revision == STATELESS);
        gateway
            .audited(json!({ "request_id": error["requestId"], "rule": "small-only", "outcome": "FORBIDDEN" }))
            .await;
    }
    assert_eq!(mock.calls(), 0);
    gateway.alice().call("plain", json!({ "amount": 100, "tenant": "acme" })).await.is("ok");
}

#[tokio::test]
async fn a_rule_that_cannot_be_evaluated_fails_closed() {
    let (mock, gateway) = start(POLICY).await;
    for arguments in [json!({ "tenant": "acme" }), json!({ "amount": "5", "tenant": "acme" }), json!({ "amount": 5 })] {
        gateway.alice().call("plain", arguments).await.is("FORBIDDEN");
    }
    gateway.alice().call("plain", json!({ "amount": 5, "tenant": "globex" })).await.is("FORBIDDEN");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn paths_and_urls_are_normalized_before_they_are_matched() {
    let (mock, gateway) = start(
        r#"rules:
  - { id: p, allow: { tools: [read] }, to: anyone, when: 'path_matches(args.path, ["/data/reports/**"])' }
  - { id: u, allow: { tools: [plain] }, to: anyone, when: 'url_matches(args.url, ["https://*.example.com"])' }"#,
    )
    .await;
    for path in ["/data/reports/../keys", "reports/a", "/data/reports-old/a"] {
        gateway.alice().call("read", json!({ "path": path })).await.is("FORBIDDEN");
    }
    for url in
        ["https://a.example.com@evil.test/", "https://a.example.com.evil.test/", "http://a.example.com", "nonsense"]
    {
        gateway.alice().call("plain", json!({ "url": url })).await.is("FORBIDDEN");
    }
    assert_eq!(mock.calls(), 0);
    gateway.alice().call("read", json!({ "path": "/data/reports/2030/a.csv" })).await.is("ok");
    gateway.alice().call("plain", json!({ "url": "https://a.example.com/x" })).await.is("ok");
}

#[tokio::test]
async fn a_monitor_notes_what_it_would_stop_and_grants_nothing() {
    let (mock, gateway) = start(
        r#"rules:
  - { id: all, allow: { tools: [read] }, to: anyone }
  - { id: d, deny: { tools: ["*"] }, mode: monitor }
  - { id: r, require: { tools: [read] }, when: "args.amount < 5", mode: monitor }
  - { id: c, confirm: { tools: [read], with: user }, mode: monitor }
rate_limits: [{ id: l, tools: [read], calls: 1, per: 1h, mode: monitor }]
budgets: [{ id: b, tools: [read], max: 1, per: 1h, mode: monitor }]"#,
    )
    .await;
    gateway.alice().call("read", json!({ "amount": 1, "undeclared": 1 })).await.is("ok");
    gateway.alice().call("read", json!({ "amount": 9 })).await.is("ok");
    gateway.audited(json!({ "outcome": "ok", "monitored": ["c", "d"] })).await;
    gateway.audited(json!({ "outcome": "ok", "monitored": ["l", "c", "d", "r", "b"] })).await;
    gateway.alice().call("plain", json!({})).await.is("FORBIDDEN");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn an_unlisted_tool_can_be_a_tool_error_but_a_scope_challenge_stays_403() {
    let policy = "
rules:
  - { id: open, allow: { tools: [read] }, to: anyone }
  - { id: scoped, allow: { tools: [write] }, to: { scopes: [wide] } }";
    let (mock, signer) = (Mock::start().await, tokens::Signer::new("ES256", "only"));
    let setup = Setup::new(&mock).trusting(&signer).policy(policy).config(json!({ "unlisted_tools": "tool_error" }));
    let gateway = setup.start().await;
    let caller = gateway.client(&signer.token(json!({})));
    for client in [caller.initialize().await, caller] {
        for tool in ["plain", "raed"] {
            let answer = client.call(tool, json!({})).await;
            answer.with_status(200).is("FORBIDDEN");
            assert_eq!((&answer.body["result"]["isError"], answer.header("www-authenticate")), (&json!(true), None));
        }
        let answer = client.call("write", json!({})).await;
        assert_has(answer.with_status(403).header("www-authenticate").unwrap(), "insufficient_scope");
    }
    assert_eq!(mock.calls(), 0);
    let seen = run(&node("client.js"), &["1", &gateway.url(), "alice", r#"[["raed", {}], ["read", {}]]"#]).await;
    assert!(seen.contains("FORBIDDEN") && seen.contains("run 1"), "{seen}");
}

#[tokio::test]
async fn a_misspelled_tool_that_a_wildcard_allows_follows_the_setting_for_unlisted_tools() {
    let mock = Mock::start().await;
    for (setting, outcome) in [("http_403", "-32602"), ("tool_error", "VALIDATION_ERROR")] {
        let gateway = Setup::new(&mock).config(json!({ "unlisted_tools": setting })).start().await;
        for client in gateway.both().await {
            let answer = client.call("raed", json!({})).await;
            assert_has(&answer.with_status(200).is(outcome).text, "`raed`");
            assert_eq!(answer.body["result"]["isError"] == true, setting == "tool_error");
        }
    }
    assert_eq!(mock.calls(), 0);
}
