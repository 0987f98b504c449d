//! Which calls go through, and what a refusal says.

use super::*;

#[tokio::test]
async fn each_operation_is_decided_and_audited_by_itself() {
    let mock = server().await;
    let gateway = setup(&mock, RULES).start().await;
    for alice in gateway.both().await {
        act(&alice, "get_one").await.is("ok");
        assert_eq!(
            (&mock.last_call().params()["name"], mock.last_call().arguments()),
            (&json!("tickets"), &json!({ "action": "get_one" }))
        );
        assert_has(write(&alice, "delete", "k").await.is("FORBIDDEN").with_status(200).refusal(), "reply");
        for arguments in
            [json!({}), json!({ "action": null }), json!({ "action": ["list"] }), json!({ "Action": "list" })]
        {
            assert_hides(&alice.call("tickets", arguments).await.is("VALIDATION_ERROR").text, &["close", "delete"]);
        }
        for action in ["get_other", "get_*", "*", "List", "list#delete", "", &"get_".repeat(5000)] {
            let answer = act(&alice, action).await;
            let hint = &answer.is("VALIDATION_ERROR").refusal()["hint"];
            assert_eq!(hint, r#"action must be one of "list", "get_one", "get_list", "reply"."#);
        }
        alice.call("tickets", json!({ "action": "list", "Action": "delete" })).await.is("VALIDATION_ERROR");
        alice.call("tickets#list", json!({ "action": "list" })).await.is("FORBIDDEN");
    }
    assert_eq!(mock.calls(), 2);
    gateway.audited(json!({ "name": "tickets", "operation": "get_one", "outcome": "ok", "rule": "support" })).await;
    gateway.audited(json!({ "name": "tickets", "operation": "delete", "outcome": "FORBIDDEN" })).await;
    assert_hides(gateway.admin("/metrics").await.text, &["get_one", "get_other", "tickets#"]);
}

#[tokio::test]
async fn a_caller_with_no_open_operation_learns_nothing() {
    let mock = server().await;
    // Rita's allow matches nothing that the server has.
    let rules = "rules: [{ id: a, allow: { tools: [tickets#export_*] }, to: { roles: [reporting] } }]";
    let gateway = setup(&mock, rules).start().await;
    for client in [gateway.alice(), gateway.client("rita")] {
        assert_eq!(client.tools().await, json!([]));
        let told = |answer: Answer| {
            (answer.status, answer.outcome(), answer.refusal()["message"].clone(), answer.refusal()["hint"].clone())
        };
        let of_unlisted_tool = told(client.call("other", json!({})).await);
        for action in [json!("list"), json!("nonsense"), json!("export_all"), json!(5), json!(null)] {
            assert_eq!(told(act(&client, action).await), of_unlisted_tool);
        }
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_caller_whom_no_rule_names_does_not_reach_the_server() {
    let mock = server().await;
    let gateway = setup(&mock, &format!("{RULES}  - {{ id: no, deny: {{ tools: [tickets#*] }} }}")).start().await;
    gateway.alice().tools().await;
    act(&gateway.alice(), "list").await.is("FORBIDDEN");
    act(&gateway.alice(), 5).await.is("FORBIDDEN");
    assert!(mock.seen("").is_empty());
}

#[tokio::test]
async fn without_an_enum_no_other_spelling_escapes_a_deny() {
    let mock = server_with(schema_with(json!({ "type": "string" }))).await;
    let rules = format!("{ALLOW_ALL}  - {{ id: keep, deny: {{ tools: [tickets#delete, tickets#purge_*] }} }}");
    let gateway = setup(&mock, &rules).start().await;
    let alice = gateway.alice();
    write(&alice, "delete", "k").await.is("FORBIDDEN");
    for action in
        ["DELETE", " delete", "delete\n", "delete\0", "ｄelete", "Purge-all", "get_a,delete", "a#list", "*", ""]
    {
        write(&alice, action, "k").await.is("VALIDATION_ERROR");
    }
    assert_eq!(mock.calls(), 0);
    write(&alice, "reopenAll", "k").await.is("ok");
}

#[tokio::test]
async fn the_operation_that_is_sent_is_the_one_that_was_authorized() {
    let mock = server_with(schema_with(json!({ "default": "delete" }))).await;
    let settings = "tickets: { operation: action, coerce: true, effect: read }
  tickets#5: { schema: { properties: { action: { type: integer, default: 6 } } } }";
    let gateway = Setup::new(&mock).tool(settings).start().await;
    gateway.alice().call("tickets", json!({})).await.is("VALIDATION_ERROR");
    act(&gateway.alice(), "5").await.is("VALIDATION_ERROR");

    // The server would read `action`, whatever the caller told the gateway in `acton`.
    let gateway = Setup::new(&mock).tool("tickets: { operation: acton }").start().await;
    let answer = gateway.alice().call("tickets", json!({ "acton": "list", "action": "delete" })).await;
    assert_has(answer.is("TOOL_UNAVAILABLE").refusal(), "`acton`");
    assert_eq!((gateway.alice().tools().await, mock.calls()), (json!([]), 0));
}

#[tokio::test]
async fn no_star_spans_the_hash_and_a_tools_own_hash_is_a_character() {
    let mock = Mock::start().await;
    let schema = schema_with(json!({ "enum": ["get_list", "a#list", "*"] }));
    mock.lists(json!(
        ["tickets", "c#build", "tickets#get_list"].map(|name| json!({ "name": name, "inputSchema": schema }))
    ));
    let rules =
        "rules: [{ id: a, allow: { tools: ['*_list', 'get_*', 'c#*', '*#list', tickets#a#list] }, to: anyone }]";
    let gateway = setup(&mock, rules).start().await;
    let alice = gateway.alice();
    assert_eq!(each(&alice.tools().await, "name"), ["tickets", "c#build"]);
    act(&alice, "get_list").await.is("FORBIDDEN");
    act(&alice, "*").await.is("FORBIDDEN");
    alice.call("tickets#get_list", json!({})).await.is("FORBIDDEN");
    assert_eq!(mock.calls(), 0);
    write(&alice, "a#list", "k").await.is("ok");
    alice.call("c#build", json!({})).await.is("ok");
}

#[tokio::test]
async fn limits_count_the_tool_or_its_operations() {
    for store in STORES {
        let mock = server().await;
        let limits = "rate_limits:
  - { id: whole, tools: [tickets], calls: 5, per: 1h }
  - { id: replies, tools: [tickets#reply], calls: 2, per: 1h, by: global }
budgets: [{ id: writes, tools: [tickets], except: [tickets#list], max: 1, per: 1h, when: tool == 'tickets' }]";
        let gateway = setup(&mock, &format!("{RULES}{limits}")).store(store).start().await;
        let (alice, rita) = (gateway.alice(), gateway.client("rita"));
        // Invalid and forbidden calls count for the tool, and use up nothing of an operation that is closed to the caller.
        for (action, outcome) in
            [("reply", "FORBIDDEN"), ("reply", "FORBIDDEN"), ("nonsense", "VALIDATION_ERROR"), ("list", "ok")]
        {
            act(&rita, action).await.is(outcome);
        }
        act(&rita, 5).await.is("VALIDATION_ERROR");
        act(&rita, "list").await.is("RATE_LIMITED");
        act(&rita, 5).await.is("RATE_LIMITED");

        write(&alice, "reply", "a").await.is("ok");
        write(&alice, "reply", "b").await.is("BUDGET_EXCEEDED");
        write(&alice, "reply", "c").await.is("RATE_LIMITED");
        act(&alice, "list").await.is("ok");
        assert_eq!(mock.calls(), 3);
    }
}

#[tokio::test]
async fn an_operation_can_ask_for_scopes() {
    let mock = server().await;
    let rule = "  - { id: admin, allow: { tools: [tickets#delete] }, to: { scopes: [admin] }, step_up: true }";
    let gateway = setup(&mock, &format!("{RULES}{rule}")).start().await;
    let rita = gateway.client("rita");
    assert_eq!(rita.tools().await[0]["inputSchema"]["properties"]["action"]["enum"], json!(["list", "delete"]));
    assert_has(&write(&rita, "delete", "k").await.with_status(403).text, "admin");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn people_are_shown_the_operation() {
    let mock = server().await;
    let rules = "  - { id: flag, confirm: { tools: [tickets#reply], with: flag } }
  - { id: ask, confirm: { tools: [tickets#close], with: user } }
  - { id: second, approve: { tools: [tickets#delete], by: { roles: [manager] } } }";
    let setup = setup(&mock, &format!("{ALLOW_ALL}{rules}")).console();
    let gateway = setup.config(json!({ "approvals": { "hold": "0s" } })).start().await;
    let (alice, api) = (gateway.alice(), gateway.api("auditor"));
    write(&alice, "reply", "a").await.is("CONFIRMATION_REQUIRED");
    alice.call("tickets", json!({ "action": "list", "confirm": true })).await.is("ok");
    assert_eq!(*mock.last_call().arguments(), json!({ "action": "list" }));

    let close = json!({ "name": "tickets", "arguments": { "action": "close", "idempotencyKey": "b" } });
    let asked = alice.interactive().answering("accept", "tools/call", close).await;
    asked.answer.is("ok");
    assert_has(&asked.questions[0], "tickets#close");

    let pending = write(&alice, "delete", "c").await;
    let path = format!("/approvals/{}", pending.is("APPROVAL_PENDING").refusal()["approvalId"].as_str().unwrap());
    assert_eq!(api.get(&path).await.body["tool"], "tickets#delete");
    gateway.api("manager").post(&format!("{path}/approve"), json!({})).await.with_status(200);
    write(&alice, "delete", "c").await.is("ok");
    for method in ["approvals/approve", "approvals/use"] {
        gateway.audited(json!({ "method": method, "name": "tickets", "operation": "delete" })).await;
    }

    eventually("the calls", async || api.get("/activity?tool=tickets%23delete").await.body["matched"] == 2).await;
    let tried = api.post("/access/try", json!({ "upstream": "up", "name": "tickets#delete" })).await;
    assert_eq!(tried.body["outcome"], "APPROVAL_PENDING");
    assert_has(api.get("/access").await.text, "tickets#delete");
}
