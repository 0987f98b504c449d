//! Servers that ask the client for something in the middle of a call.

use crate::support::mock::{body, event, streams};
use crate::support::*;

/// Asks by `method` until a call brings answers.
fn asks(mock: &Mock, method: &'static str) {
    mock.on("tools/call", move |seen| match seen.params().get("inputResponses") {
        Some(_) => seen.says("done"),
        None => {
            let questions = json!({ "q": { "method": method, "params": {} } });
            seen.result(json!({ "resultType": "input_required", "inputRequests": questions, "requestState": "theirs" }))
        }
    });
}

fn reply(tool: &str, arguments: Value, asked: &Answer) -> Value {
    let answers = json!({ "q": { "action": "accept" }, "unasked": { "roots": [] } });
    json!({ "name": tool, "arguments": arguments, "inputResponses": answers, "requestState": asked.result()["requestState"] })
}

#[tokio::test]
async fn request_state_is_sealed_over_the_caller_and_the_call() {
    let mock = Mock::start().await;
    asks(&mock, "elicitation/create");
    let gateway = Setup::new(&mock).start().await;
    let (alice, arguments) = (gateway.alice().interactive(), json!({ "a": 1 }));
    let asked = alice.call("read", arguments.clone()).await;
    assert!(!asked.is("input_required").text.contains("theirs"));
    let good = reply("read", arguments.clone(), &asked);
    gateway.client("bob").request("tools/call", good.clone()).await.is("-32602");
    for change in [json!({ "name": "plain" }), json!({ "arguments": { "a": 2 } }), json!({ "requestState": "theirs" })]
    {
        let mut params = good.clone();
        merge(&mut params, change);
        alice.request("tools/call", params).await.is("-32602");
    }
    assert_eq!(mock.calls(), 1);
    alice.request("tools/call", good).await.is("ok");
    let sent = mock.last_call().params().clone();
    assert_eq!(
        (&sent["requestState"], &sent["inputResponses"]),
        (&json!("theirs"), &json!({ "q": { "action": "accept" } }))
    );
}

#[tokio::test]
async fn request_state_is_sealed_over_large_arguments_too() {
    let mock = Mock::start().await;
    asks(&mock, "elicitation/create");
    let gateway = Setup::new(&mock).start().await;
    let (alice, ending_in) = (gateway.alice().interactive(), |end: &str| json!({ "text": "a".repeat(100_000) + end }));
    let asked = alice.call("read", ending_in("x")).await;
    alice.request("tools/call", reply("read", ending_in("y"), &asked)).await.is("-32602");
    alice.request("tools/call", reply("read", ending_in("x"), &asked)).await.is("ok");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_keyed_write_that_asks_for_input_runs_each_round_once_and_is_paid_for_once() {
    let redis = Redis::start("");
    for on_redis in [false, true] {
        let mock = Mock::start().await;
        asks(&mock, "elicitation/create");
        let setup = Setup::new(&mock).open_policy("budgets: [{ id: b, tools: [write], max: 1, per: 1h }]");
        let gateway = if on_redis { setup.redis(&redis) } else { setup }.start().await;
        let alice = gateway.alice().interactive();
        alice.write("k", json!({})).await.is("input_required");
        let asked = alice.write("k", json!({})).await;
        alice.write("k", json!({ "other": 1 })).await.is("DUPLICATE_REQUEST");
        assert_eq!(mock.calls(), 1);
        let params = reply("write", json!({ "idempotencyKey": "k" }), asked.is("input_required"));
        let answers = futures_util::future::join_all((0..8).map(|_| alice.request("tools/call", params.clone()))).await;
        assert!(answers.iter().all(|answer| answer.said() == "done"), "{answers:?}");
        alice.write("k", json!({})).await.is("replayed");
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn after_a_url_elicitation_the_repeated_call_is_the_continuation() {
    let mock = Mock::start().await;
    mock.on("tools/call", |seen| if seen.number == 1 { seen.error(-32042) } else { seen.says("done") });
    let gateway = Setup::new(&mock).start().await;
    let session = gateway.alice().interactive().initialize().await;
    for outcome in ["-32042", "ok", "replayed"] {
        session.write("k", json!({})).await.is(outcome);
    }
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_server_is_offered_and_may_ask_for_only_its_client_features() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let able = gateway.alice().capable(json!({ "elicitation": {}, "roots": {}, "sampling": {}, "tasks": {} }));
    asks(&mock, "roots/list");
    able.call("read", json!({})).await.is("UPSTREAM_ERROR");
    assert_eq!(
        mock.last_call().params()["_meta"]["io.modelcontextprotocol/clientCapabilities"],
        json!({ "elicitation": {} })
    );

    mock.on("tools/call", |seen| {
        let question = event(json!({ "jsonrpc": "2.0", "id": 7, "method": "roots/list" }));
        body("text/event-stream", question + &event(seen.reply(json!({ "content": [] }))))
    });
    assert!(able.initialize().await.call("read", json!({})).await.is("ok").events.is_empty());
    assert_eq!(mock.awaits("initialize", 1).await.params()["capabilities"], json!({ "elicitation": {} }));
    let refusal = mock.awaits("POST", 1).await.body;
    assert_eq!((&refusal["id"], &refusal["error"]["code"]), (&json!(7), &json!(-32601)));
}

#[tokio::test]
async fn an_answer_must_match_a_question_that_is_open_in_its_own_session() {
    let mock = Mock::start().await;
    let gateway =
        Setup::new(&mock).upstream(json!({ "client_features": ["elicitation", "sampling", "roots"] })).start().await;
    let alice = gateway.alice().capable(json!({ "elicitation": {}, "roots": {}, "sampling": {} })).initialize().await;
    let (bob, mut calls) = (gateway.client("bob").initialize().await, streams(&mock, "tools/call"));
    for (index, method) in ["elicitation/create", "sampling/createMessage", "roots/list"].into_iter().enumerate() {
        let call = alice.message("tools/call", json!({ "name": "read" }));
        let (mut events, (seen, upstream)) = tokio::join!(alice.open(&call), async {
            let opened = calls.recv().await.unwrap();
            opened.1.send(event(json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": {} }))).unwrap();
            opened
        });
        let answer = json!({ "jsonrpc": "2.0", "id": events.next_of(method).await["id"], "result": { "n": index } });
        let other = json!({ "jsonrpc": "2.0", "id": answer["id"], "result": { "n": "ignored" } });
        for (client, message) in [(&bob, &other), (&alice, &answer), (&alice, &other)] {
            client.post(message).await.with_status(202);
        }
        assert_eq!(
            mock.awaits("POST", index + 1).await.body,
            json!({ "jsonrpc": "2.0", "id": 0, "result": { "n": index } })
        );
        upstream.send(event(seen.reply(json!({ "content": [] })))).unwrap();
        events.end().await.is("ok");
    }
}

#[tokio::test]
async fn writes_that_were_charged_apart_cannot_take_effect_together() {
    let mock = Mock::start().await;
    asks(&mock, "elicitation/create");
    let gateway = Setup::new(&mock).open_policy("budgets: [{ id: b, tools: [write], max: 1, per: 3s }]").start().await;
    let first = gateway.alice().interactive().write("a", json!({})).await;
    sleep(3100).await;
    gateway.alice().interactive().write("b", json!({})).await.is("input_required");
    gateway
        .alice()
        .interactive()
        .request("tools/call", reply("write", json!({ "idempotencyKey": "a" }), &first))
        .await
        .is("BUDGET_EXCEEDED");
    assert_eq!(mock.calls(), 2);
}
