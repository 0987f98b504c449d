//! Each keyed write runs at most once: every row of the two tables in docs/reference/writes.md.

use futures_util::future::join_all;

use crate::support::*;

async fn start(settings: &str) -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "breaker": { "failures": 100 } }));
    let gateway = setup.tool(&format!("write: {{ effect: write, {settings} }}")).start().await;
    (mock, gateway)
}

async fn race(mock: &Mock, gateways: &[Gateway]) {
    let racer = async |index: usize| gateways[index % gateways.len()].alice().write("k", json!({ "sleep": 300 })).await;
    let answers = join_all((0..64).map(racer)).await;
    assert!(answers.iter().all(|answer| answer.said() == "run 1"), "{answers:?}");
    assert_eq!(answers.iter().filter(|answer| answer.outcome() == "replayed").count(), 63);
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn simultaneous_calls_run_once_on_the_embedded_store() {
    let (mock, gateway) = start("").await;
    race(&mock, &[gateway]).await;
}

#[tokio::test]
async fn simultaneous_calls_run_once_across_replicas_on_redis() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).redis(&redis);
    race(&mock, &[setup.start().await, setup.start().await]).await;
}

#[tokio::test]
async fn a_replay_is_the_first_result_with_a_note_in_any_revision() {
    let (mock, gateway) = start("").await;
    let content = json!([{ "type": "text", "text": "paid" }, { "type": "resource_link", "uri": "a:b", "name": "b" }]);
    mock.answers(
        "tools/call",
        json!({ "resultType": "complete", "content": content, "structuredContent": { "n": 1 }, "_meta": { "a": 1 } }),
    );
    gateway.alice().write("k", json!({})).await.is("ok");
    for alice in gateway.both().await {
        let request = alice.message("tools/call", json!({ "name": "write", "arguments": { "idempotencyKey": "k" } }));
        let answer = alice.post(&request).await;
        let result = answer.is("replayed").result();
        assert_eq!(
            (&answer.body["id"], &result["structuredContent"], &result["_meta"]["a"]),
            (&request["id"], &json!({ "n": 1 }), &json!(1))
        );
        assert_eq!(result["content"].as_array().unwrap()[..2], content.as_array().unwrap()[..]);
        assert_has(&result["content"][2]["text"], "was not run again");
        assert_eq!(result.get("resultType").is_some(), alice.revision == STATELESS);
    }
    let old = gateway.alice().speaking("2025-03-26").write("k", json!({})).await;
    assert_eq!(each(&old.is("replayed").result()["content"], "type"), ["text"; 3]);
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn the_key_is_required_bounded_and_may_come_in_meta() {
    let (mock, gateway) = start("").await;
    for key in [json!(null), json!(""), json!(5), json!("k".repeat(256))] {
        let answer = gateway.alice().call("write", json!({ "idempotencyKey": key })).await;
        assert_has(&answer.is("VALIDATION_ERROR").refusal()["hint"], "idempotencyKey");
    }
    assert_eq!(mock.calls(), 0);
    let params = json!({ "name": "write", "_meta": { "toolgate/idempotencyKey": "é".repeat(255) } });
    gateway.alice().request("tools/call", params).await.is("ok");
    assert!(!mock.last_call().text.contains('é'));
    gateway.alice().write(&"é".repeat(255), json!({})).await.is("replayed");
}

#[tokio::test]
async fn a_key_that_the_server_declares_is_forwarded() {
    let (mock, gateway) = start("idempotency: { argument: ref }").await;
    mock.lists(json!([{ "name": "write", "inputSchema": { "type": "object", "properties": { "ref": { "type": "string" } } } }]));
    for outcome in ["ok", "replayed"] {
        gateway.alice().call("write", json!({ "ref": "k" })).await.is(outcome);
    }
    assert_eq!(mock.last_call().arguments(), &json!({ "ref": "k" }));
}

#[tokio::test]
async fn calls_without_a_key_are_never_deduplicated() {
    for settings in ["idempotency: { key: optional }", "idempotency: { key: none }"] {
        let (mock, gateway) = start(settings).await;
        for value in ["a", "b", "a"] {
            gateway.alice().call("write", json!({ "value": value })).await.is("ok");
        }
        assert_eq!(mock.calls(), 3);
    }
}

#[tokio::test]
async fn the_fingerprint_ignores_spelling_and_a_record_is_its_callers() {
    let (mock, gateway) = start("").await;
    let send = async |arguments: &str| {
        let params = format!(r#"{{"name":"write","arguments":{{"idempotencyKey":"k",{arguments}}}}}"#);
        gateway.alice().raw(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)).await
    };
    send(r#""a":1,"b":"x","n":9007199254740993"#).await.is("ok");
    send(r#""n":9007199254740993,"b":"\u0078","a":1.0"#).await.is("replayed");
    let answer = send(r#""a":1,"b":"x","n":9007199254740992"#).await;
    assert_has(&answer.is("IDEMPOTENCY_CONFLICT").refusal()["message"], "ran at 20");
    assert_eq!(mock.calls(), 1);
    assert_eq!(gateway.client("bob").write("k", json!({})).await.is("ok").said(), "run 2");
}

#[tokio::test]
async fn a_derived_key_needs_nothing_of_the_model_and_can_be_global() {
    for (scope, bobs) in [("caller", "ok"), ("global", "DUPLICATE_REQUEST")] {
        let (mock, gateway) = start(&format!("idempotency: {{ key: {{ from: [order] }}, scope: {scope} }}")).await;
        assert!(!gateway.alice().tools().await.to_string().contains("idempotencyKey"));
        for (order, cents, outcome) in [(1, 5, "ok"), (1, 5, "replayed"), (1, 6, "DUPLICATE_REQUEST"), (2, 5, "ok")] {
            gateway.alice().call("write", json!({ "order": order, "cents": cents })).await.is(outcome);
        }
        assert_eq!(mock.calls(), 2);
        gateway.client("bob").call("write", json!({ "order": 1, "cents": 5 })).await.is(bobs);
    }
}

#[tokio::test]
async fn a_write_outlives_its_timeout_and_its_lease_is_renewed() {
    let (mock, gateway) = start("timeout: 300ms").await;
    let (alice, held) = (gateway.alice(), json!({ "hold": true }));
    alice.write("k", held.clone()).await.is("UPSTREAM_TIMEOUT");
    alice.write("k", json!({ "other": 1 })).await.is("DUPLICATE_REQUEST");
    sleep(11_000).await;
    alice.write("k", held.clone()).await.is("IN_PROGRESS");
    mock.release();
    gateway.audited(json!({ "late": true, "outcome": "ok" })).await;
    assert_eq!(alice.write("k", held).await.is("replayed").said(), "run 1");
}

#[tokio::test]
async fn a_write_outlives_a_disconnect_and_a_cancellation() {
    let (mock, gateway) = start("").await;
    let clients = gateway.both().await;
    for (index, alice) in clients.iter().enumerate() {
        let request = alice.message(
            "tools/call",
            json!({ "name": "write", "arguments": { "idempotencyKey": alice.revision, "hold": true } }),
        );
        tokio::select! {
            _ = alice.post(&request) => panic!("it is held"),
            _ = mock.awaits("tools/call", index + 1) => {}
        }
        alice.notify("notifications/cancelled", json!({ "requestId": request["id"] })).await;
        eventually("the cancellation", async || gateway.metric(&["outcome=\"cancelled\""]).await > index as f64).await;
    }
    mock.release();
    for alice in clients {
        alice.write(alice.revision, json!({ "hold": true })).await.is("replayed");
    }
    assert_eq!((mock.calls(), mock.seen("notifications/cancelled").len()), (2, 0));
}

#[tokio::test]
async fn what_was_turned_away_before_any_handler_is_released() {
    let (mock, gateway) = start("").await;
    let refusals = [401, 403, 405, 413, 429].map(|status| json!({ "status": status }));
    for (index, arguments) in refusals.into_iter().chain([json!({ "rpc_error": -32020, "status": 400 })]).enumerate() {
        assert_ne!(gateway.alice().write(&index.to_string(), arguments).await.with_status(200).outcome(), "ok");
        gateway.alice().write(&index.to_string(), json!({})).await.is("ok");
    }
    let port = mock.port;
    drop(mock);
    sleep(100).await;
    gateway.alice().write("0", json!({})).await.is("replayed");
    gateway.alice().write("down", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    let _mock = Mock::listen(port, None).await;
    gateway.alice().write("down", json!({})).await.is("ok");
    gateway.alice().write("revision", json!({ "rpc_error": -32022, "status": 400 })).await.is("UPSTREAM_ERROR");
    gateway.alice().speaking(HANDSHAKE).write("revision", json!({})).await.is("ok");
}

#[tokio::test]
async fn errors_that_may_follow_an_effect_are_kept_unless_the_policy_says_otherwise() {
    let errors = [-32602, -32601, -32600, -32603].map(|code| json!({ "rpc_error": code, "status": 400 }));
    for (settings, runs) in [("", 1), ("idempotency: { on_tool_error: release }", 2)] {
        let (mock, gateway) = start(settings).await;
        for (index, arguments) in errors.iter().chain([&json!({ "is_error": true })]).enumerate() {
            gateway.alice().write(&index.to_string(), arguments.clone()).await.with_status(200);
            let again = gateway.alice().write(&index.to_string(), arguments.clone()).await;
            assert_eq!(again.text.contains("the action may have happened"), runs == 1, "{again:?}");
        }
        assert_eq!(mock.calls(), 5 * runs);
    }
}

#[tokio::test]
async fn an_unknown_outcome_is_never_run_again_unless_the_upstream_deduplicates() {
    let (mock, gateway) = start("").await;
    for (key, arguments) in
        [("a", json!({ "hang_up": true })), ("b", json!({ "status": 500 })), ("c", json!({ "status": 404 }))]
    {
        for _ in 0..2 {
            gateway.alice().write(key, arguments.clone()).await.with_status(200).is("OUTCOME_UNKNOWN");
        }
        gateway.alice().write(key, json!({})).await.is("DUPLICATE_REQUEST");
    }
    assert_eq!((mock.calls(), gateway.metric(&["toolgate_unknown_outcomes_total"]).await), (3, 3.0));

    let (mock, gateway) = start("idempotency: { on_unknown: retry }").await;
    mock.on_async("tools/call", async |seen| (seen.number > 1).then(|| seen.says("paid")));
    for outcome in ["UPSTREAM_UNAVAILABLE", "ok", "replayed"] {
        gateway.alice().write("k", json!({})).await.is(outcome);
    }
}

#[tokio::test]
async fn a_record_is_kept_for_its_ttl() {
    let (_mock, gateway) = start("idempotency: { ttl: 2s }").await;
    gateway.alice().write("k", json!({})).await.is("ok");
    gateway.alice().write("k", json!({})).await.is("replayed");
    eventually("the record to expire", async || gateway.alice().write("k", json!({})).await.said() == "run 2").await;
}

#[tokio::test]
async fn a_result_that_is_too_large_or_past_the_quota_is_delivered_but_not_kept() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).config(json!({ "store": { "result_quota": "1MiB" } })).start().await;
    for (key, size, again) in [
        ("a", 1 << 20, "ALREADY_DONE"),
        ("b", 700_000, "replayed"),
        ("c", 700_000, "ALREADY_DONE"),
        ("d", 9, "replayed"),
    ] {
        assert!(gateway.alice().write(key, json!({ "size": size })).await.is("ok").said().len() > size);
        gateway.alice().write(key, json!({ "size": size })).await.is(again);
    }
    assert_eq!(mock.calls(), 4);
}

#[tokio::test]
async fn a_replay_is_authorized_and_rate_limited_but_spends_no_budget_and_needs_no_confirmation() {
    let mock = Mock::start().await;
    let policy = r#"
rules:
  - { id: a, allow: { tools: [write] }, to: anyone }
  - { id: c, confirm: { tools: [write], with: flag } }
tools: { write: { effect: write } }
rate_limits: [{ id: r, tools: [write], calls: 3, per: 1h }]
budgets: [{ id: b, tools: [write], max: 1, per: 1h }]"#;
    let gateway = Setup::new(&mock).policy(policy).start().await;
    gateway.alice().write("k", json!({ "confirm": true })).await.is("ok");
    for outcome in ["replayed", "replayed", "RATE_LIMITED"] {
        gateway.alice().write("k", json!({})).await.is(outcome);
    }
    gateway.setup.clone().policy("rules: []");
    gateway.reload().await;
    gateway.alice().write("k", json!({})).await.is("FORBIDDEN");
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn an_operator_settles_records_on_either_store_while_the_gateway_runs() {
    let redis = Redis::start("");
    for on_redis in [false, true] {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).upstream(json!({ "timeout": "2s", "max_duration": "4s" }));
        let setup = if on_redis { setup.redis(&redis) } else { setup };
        let mut gateway = setup.start().await;
        let (alice, lost) = (gateway.alice(), json!({ "hang_up": true }));
        let id = async |key, arguments| {
            alice.write(key, arguments).await.refusal()["requestId"].as_str().unwrap().to_owned()
        };
        let (done, not_run) = (id("a", lost.clone()).await, id("b", lost.clone()).await);
        let early = setup.cli(&format!("writes resolve {not_run} --not-run")).await;
        assert_has(&early.err, "`max_duration` has not passed");
        assert_eq!(setup.cli(&format!("writes show {done} --json")).await.json()["state"], "unknown");
        assert_has(setup.cli(&format!("writes resolve {done} --done --owner stale")).await.err, "has changed");
        assert_eq!(setup.cli(&format!("writes resolve {done} --done --note checked")).await.status, 0);
        alice.write("a", lost.clone()).await.is("ALREADY_DONE");
        gateway
            .audited(json!({ "method": "writes/resolve", "name": "write", "resolution": "done", "note": "checked" }))
            .await;

        alice.write("slow", json!({ "hold": true })).await.is("UPSTREAM_TIMEOUT");
        gateway.audited(json!({ "late": true, "outcome": "OUTCOME_UNKNOWN" })).await;
        assert_eq!(setup.cli(&format!("writes resolve {not_run} --not-run")).await.status, 0);
        alice.write("b", json!({})).await.is("ok");
        assert_has(setup.cli(&format!("writes resolve {not_run} --clear-error")).await.err, "holds no error");

        alice.write("e", json!({ "is_error": true })).await.is("tool_error");
        assert_eq!(setup.cli(&format!("writes resolve {} --clear-error", id("e", json!({})).await)).await.status, 0);
        alice.write("e", json!({})).await.is("ok");
        gateway.stop().await;
        assert_eq!(each(&setup.cli("writes list --json").await.json(), "state"), ["done", "unknown", "done", "done"]);
        assert_eq!(setup.cli("writes list --state unknown").await.out.lines().count(), 2);
        assert_eq!(setup.cli("writes show 1234").await.status, 2);
    }
}

#[tokio::test]
async fn an_error_under_the_calls_own_id_is_never_taken_for_a_lost_session() {
    for (status, forgotten) in [(404, false), (404, true), (400, true)] {
        let (mock, gateway) = start("").await;
        mock.on("ping", move |seen| if forgotten { mock::status(404) } else { seen.result(json!({})) });
        mock.on("tools/call", move |seen| {
            let error =
                json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": { "code": 1, "message": "no session" } });
            let mut response = mock::body("application/json", error.to_string());
            *response.status_mut() = status.try_into().unwrap();
            response
        });
        let session = gateway.alice().initialize().await;
        session.write("k", json!({})).await.with_status(200).is("1");
        session.write("k", json!({})).await.is("replayed");
        session.tools().await;
        assert_eq!((mock.calls(), mock.seen("initialize").len()), (1, 1 + usize::from(forgotten)));
    }
}

#[tokio::test]
async fn a_code_frees_a_key_only_in_the_revision_that_defines_it() {
    let (mock, gateway) = start("").await;
    let older = gateway.alice().speaking("2025-06-18").initialize().await;
    for (key, client, code) in [("a", &gateway.alice(), -32042), ("b", &older, -32042), ("c", &older, -32020)] {
        client.write(key, json!({ "rpc_error": code })).await.is(&code.to_string());
        client.write(key, json!({ "rpc_error": code })).await.is("replayed");
    }
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn a_duplicate_whose_client_has_left_does_not_take_over_a_released_key() {
    let (mock, gateway) = start("").await;
    let (alice, arguments) = (gateway.alice(), json!({ "hold": true, "status": 429 }));
    let (first, ()) = tokio::join!(alice.write("k", arguments.clone()), async {
        mock.awaits("tools/call", 1).await;
        tokio::select! {
            _ = alice.write("k", arguments.clone()) => panic!("it waits"),
            () = eventually("the duplicate", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 2.0) => {}
        }
        gateway.audited(json!({ "outcome": "IN_PROGRESS" })).await;
        mock.release();
    });
    first.is("RATE_LIMITED");
    assert_eq!(mock.calls(), 1);
}
