//! Lookups in the running gateway.

use super::{POLICY, WITHIN_TOTAL, refund, setup};
use crate::support::mock::{notice, streams};
use crate::support::shop::{HIDDEN, Shop};
use crate::support::*;

#[tokio::test]
async fn a_rule_uses_what_the_server_knows_and_the_caller_learns_only_the_verdict() {
    let shop = Shop::start().await;
    let gateway = setup(&shop, WITHIN_TOTAL).config(json!({ "audit": { "arguments": true } })).start().await;
    for (order, client) in ["a", "b"].into_iter().zip(gateway.both().await) {
        assert_eq!(each(&client.tools().await, "name"), ["refund", "send"]);
        client.call("refund", refund(order, 60)).await.is("ok");
        for refused in [refund(order, 41), refund("none", 1), refund("bare", 1)] {
            let answer = client.call("refund", refused).await;
            assert!(!answer.is("FORBIDDEN").text.contains(HIDDEN) && !answer.text.contains("left"));
        }
        client.call("get_order", json!({ "orderId": order })).await.is("FORBIDDEN");
    }
    assert_eq!(shop.refunds_paid(), 2);

    let call = gateway.audited(json!({ "name": "refund", "outcome": "ok" })).await;
    let lookup =
        json!({ "lookup_for": call["request_id"], "lookup": "order", "name": "get_order", "subject": "alice" });
    assert_eq!(gateway.audited(lookup).await["arguments"], json!({ "orderId": "a" }));
    gateway.audited(json!({ "lookup": "order", "outcome": "tool_error" })).await;
    assert!(!gateway.setup.read("audit.jsonl").contains(HIDDEN));
    assert_eq!(gateway.metric(&["toolgate_lookups_total", "lookup=\"order\"", "outcome=\"ok\""]).await, 6.0);
    assert_eq!(gateway.metric(&["toolgate_requests_total", "tool=\"get_order\""]).await, 0.0);
}

#[tokio::test]
async fn a_lookup_is_made_once_and_only_when_nothing_else_settles_the_call() {
    let shop = Shop::start().await;
    let rules =
        "  - { id: a-total, require: { tools: [refund] }, when: args.amount <= 5 || args.amount <= lookups.order.left }
  - { id: b-again, deny: { tools: [refund] }, when: args.amount > 5 && lookups.order.left == 7 }
  - { id: z-ceiling, deny: { tools: [refund] }, when: args.amount > 1000 }
rate_limits: [{ id: rate, tools: [refund], calls: 4, per: 1h }]
";
    let gateway = setup(&shop, rules).start().await;
    gateway.client("rita").call("refund", refund("a", 50)).await.is("FORBIDDEN");
    for (arguments, outcome, lookups) in [
        (json!({ "orderId": "a" }), "VALIDATION_ERROR", 0),
        (refund("a", 1001), "FORBIDDEN", 0),
        (refund("a", 5), "ok", 0),
        (refund("a", 50), "ok", 1),
        (refund("a", 10), "RATE_LIMITED", 1),
    ] {
        gateway.alice().call("refund", arguments).await.is(outcome);
        assert_eq!(shop.calls_of("get_order").len(), lookups, "{outcome}");
    }
    gateway.audited(json!({ "outcome": "FORBIDDEN", "rule": "z-ceiling" })).await;
}

#[tokio::test]
async fn a_call_makes_at_most_eight_lookups_and_the_ninth_grants_nothing() {
    let shop = Shop::start().await;
    let lookups = String::from_iter(
        (1..=9).map(|n| format!("  l{n}: {{ tool: get_order, arguments: {{ orderId: '\"{n}\"' }} }}\n")),
    );
    let when = Vec::from_iter((1..=9).map(|n| format!("lookups.l{n}.left > 0"))).join(" && ");
    let policy = POLICY.replace("lookups:\n", &format!("lookups:\n{lookups}"));
    let setup = Setup::new(&shop.mock)
        .policy(&format!("{policy}  - {{ id: many, require: {{ tools: [refund] }}, when: {when} }}"));
    assert_has(setup.cli("check").await.out, "more than the 8 lookups");
    setup.start().await.alice().call("refund", refund("a", 1)).await.is("FORBIDDEN");
    assert_eq!((shop.calls_of("get_order").len(), shop.refunds_paid()), (8, 0));
}

#[tokio::test]
async fn a_retry_gets_its_record_although_the_write_has_changed_the_lookup_or_the_server_is_down() {
    for store in STORES {
        let shop = Shop::start().await;
        let gateway = setup(&shop, WITHIN_TOTAL).store(store).start().await;
        let keyed = |key: &str| json!({ "orderId": "a", "amount": 100, "idempotencyKey": key });
        let alice = gateway.alice();
        let copies = futures_util::future::join_all((0..8).map(|_| alice.call("refund", keyed("k")))).await;
        assert!(copies.iter().all(|copy| ["ok", "replayed"].contains(&copy.outcome().as_str())), "{copies:?}");
        alice.call("refund", keyed("other")).await.is("FORBIDDEN");

        shop.set_down(true);
        let lookups = shop.calls_of("get_order").len();
        alice.call("refund", keyed("k")).await.is("replayed");
        assert_eq!(shop.calls_of("get_order").len(), lookups);
        let refused = alice.call("refund", keyed("new")).await;
        assert_eq!(refused.is("UPSTREAM_UNAVAILABLE").refusal()["action"], "retry");
        assert_has(&refused.refusal()["hint"], "was not sent");

        // A rule that reads no lookup still applies to a retry.
        gateway
            .setup
            .clone()
            .policy(&format!("{POLICY}  - {{ id: stop, deny: {{ tools: [refund] }}, when: args.amount > 9 }}"));
        gateway.reload().await;
        alice.call("refund", keyed("k")).await.is("FORBIDDEN");
        assert_eq!(shop.refunds_paid(), 1);
    }
}

#[tokio::test]
async fn a_lookup_at_another_upstream_has_the_callers_credential_and_its_tools_settings() {
    let (shop, ledger) = (Shop::start().await, Shop::start().await);
    let upstream = json!({ "url": ledger.mock.url, "headers": { "x-user": "${caller.subject}" } });
    let endpoints = json!({ "all": { "upstreams": ["up", "ledger"] } });
    let setup = Setup::new(&shop.mock).config(json!({ "upstreams": { "ledger": upstream }, "endpoints": endpoints }));
    let policy = POLICY.replace("tool: get_order,", "tool: get_order, upstream: ledger, cache: 1h,") + WITHIN_TOTAL;
    setup.write("policies/up.yaml", &format!("version: 1\nupstream: up\n{policy}"));
    let settings = "get_order: { effect: read, inject: { tenant: '${caller.claims.tenant}' }, schema: { properties: { orderId: { maxLength: 3 } } } }";
    setup.write("policies/ledger.yaml", &format!("version: 1\nupstream: ledger\ntools: {{ {settings} }}"));
    assert_eq!(setup.cli("pin").await.status, 0);
    let gateway = setup.start().await;

    let merged = gateway.client("bob").at(format!("{}/mcp/all", gateway.base)).initialize().await;
    merged.call("up__refund", refund("a", 1)).await.is("ok");
    for (order, client) in ["a", "b"].into_iter().zip(gateway.both().await) {
        // The second call is decided by the cached value, which is for this caller and this order alone.
        client.call("refund", refund(order, 1)).await.is("ok");
        client.call("refund", refund(order, 1)).await.is("ok");
        client.call("refund", refund("too long", 1)).await.is("FORBIDDEN");
    }
    let asked =
        ledger.calls_of("get_order").into_iter().map(|seen| json!([seen.header("x-user"), seen.arguments()["tenant"]]));
    assert_eq!(Value::from_iter(asked), json!([["bob", "globex"], ["alice", "acme"], ["alice", "acme"]]));
    assert!(shop.calls_of("get_order").is_empty());
    gateway.audited(json!({ "upstream": "ledger", "lookup": "order", "outcome": "VALIDATION_ERROR" })).await;

    ledger.mock.lists(json!([{ "name": "get_order", "description": "changed", "inputSchema": { "type": "object" } }]));
    let mut gateway = gateway;
    gateway.stop().await;
    setup.start().await.alice().call("refund", refund("c", 1)).await.is("TOOL_UNAVAILABLE");
    assert_eq!(ledger.calls_of("get_order").len(), 3);
}

#[tokio::test]
async fn nothing_that_a_server_sends_during_a_lookup_reaches_the_client() {
    let shop = Shop::start().await;
    let mut calls = streams(&shop.mock, "tools/call");
    let gateway = setup(&shop, WITHIN_TOTAL).start().await;
    for client in gateway.both().await {
        let serve = async {
            let (lookup, events) = calls.recv().await.unwrap();
            events.send(notice("message", json!({ "level": "error", "data": HIDDEN }))).unwrap();
            let error = json!({ "jsonrpc": "2.0", "id": lookup.body["id"], "error": { "code": 1, "message": HIDDEN } });
            events.send(mock::event(error)).unwrap();
        };
        let (answer, ()) = tokio::join!(client.call("refund", refund("a", 1)), serve);
        assert!(!answer.is("FORBIDDEN").text.contains(HIDDEN), "{}", answer.text);
    }
}

#[tokio::test]
async fn a_monitor_whose_lookup_fails_stops_nothing() {
    let shop = Shop::start().await;
    let gateway = setup(&shop, &WITHIN_TOTAL.replace("when:", "mode: monitor, when:")).start().await;
    gateway.alice().call("refund", refund("a", 1)).await.is("ok");
    assert!(gateway.audited(json!({ "name": "refund" })).await.get("monitored").is_none());
    shop.set_down(true);
    gateway.alice().call("refund", refund("a", 1)).await.is("ok");
    gateway.audited(json!({ "outcome": "ok", "monitored": ["within-total"] })).await;
}

#[tokio::test]
async fn only_an_approver_is_shown_the_values_that_the_rules_used() {
    let shop = Shop::start().await;
    let rule = "  - { id: over, approve: { tools: [refund], by: { roles: [manager] } }, when: args.amount > lookups.order.left }";
    let gateway = setup(&shop, rule).console().config(json!({ "approvals": { "hold": "0s" } })).start().await;
    let pending = gateway.alice().call("refund", refund("a", 101)).await;
    let path = format!("/approvals/{}", pending.is("APPROVAL_PENDING").refusal()["approvalId"].as_str().unwrap());
    assert_eq!(
        gateway.api("manager").get(&path).await.body["lookups"],
        json!({ "order": { "left": 100, "note": HIDDEN } })
    );
    assert_has(gateway.signed_in("manager").await.get(&format!("/console{path}")).await.text, HIDDEN);
    let command = format!("approvals show {} --url {}", path.rsplit('/').next().unwrap(), gateway.base);
    let manager = gateway.setup.clone().env("TOOLGATE_CONSOLE_KEY", "manager");
    assert_has(manager.cli(&command).await.out, HIDDEN);
    assert_eq!(gateway.api("auditor").get(&path).await.body["lookups"], json!({}));
    assert!(!pending.text.contains(HIDDEN));

    gateway.api("manager").post(&format!("{path}/approve"), json!({})).await.with_status(200);
    gateway.alice().call("refund", refund("a", 101)).await.is("ok");
}

#[tokio::test]
async fn a_list_that_is_spread_over_text_blocks_has_no_value() {
    let shop = Shop::start().await;
    let rule =
        "  - { id: locked, deny: { tools: [refund] }, when: lookups.order == 'locked' || size(lookups.order) > 9 }";
    let gateway = setup(&shop, rule).start().await;
    for (texts, outcome) in [
        (&["free"][..], "ok"),
        (&["free", "locked"], "FORBIDDEN"),
        (&[r#"{"id":1}"#, r#"{"id":2}"#], "FORBIDDEN"),
        (&[r#"{"id":1}"#, "Found one order."], "ok"),
    ] {
        let content = Vec::from_iter(texts.iter().map(|text| json!({ "type": "text", "text": text })));
        shop.mock.on("tools/call", move |seen| seen.result(json!({ "content": content })));
        gateway.alice().call("refund", refund("a", 1)).await.is(outcome);
    }
}

#[tokio::test]
async fn a_masked_argument_stays_masked_under_the_name_that_a_lookup_gives_it() {
    let shop = Shop::start().await;
    let policy = format!(
        "{}{WITHIN_TOTAL}",
        super::POLICY.replace("args.orderId }", "args.orderId, tenant: string(args.amount) }")
    );
    let audit = json!({ "audit": { "arguments": true, "mask": ["AMOUNT"] } });
    let gateway = Setup::new(&shop.mock).config(audit).policy(&policy).start().await;
    gateway.alice().call("refund", refund("a", 1)).await.is("ok");
    let line = gateway.audited(json!({ "name": "get_order" })).await;
    assert_eq!(line["arguments"], json!({ "orderId": "a", "tenant": "[masked]" }));
}
