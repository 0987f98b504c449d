//! A write that the server refused before its handler ran, or whose question went unanswered, does not hold its key.

use redis::Commands;

use crate::support::questions::{ask_once, next_round};
use crate::support::*;

fn write(key: &str) -> Value {
    json!({ "name": "write", "arguments": { "idempotencyKey": key } })
}

/// Moves every record's end six minutes into the past.
fn age_records(redis: &Redis) {
    let mut connection = redis.connection();
    for key in connection.keys::<_, Vec<String>>("*").unwrap() {
        if connection.hexists(&key, "ended_at").unwrap_or(false) {
            connection.hincr::<_, _, _, i64>(&key, "ended_at", -360_000).unwrap();
        }
    }
}

#[tokio::test]
async fn an_unknown_log_level_is_refused_by_the_gateway() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    for level in [json!("warn"), json!("INFO"), json!(3)] {
        let mut params = write("k");
        params["_meta"] = json!({ "io.modelcontextprotocol/logLevel": level });
        assert_has(&gateway.alice().request("tools/call", params).await.with_status(400).is("-32602").text, "warning");
    }
    assert_eq!(mock.calls(), 0);
    gateway.alice().request("tools/call", write("k")).await.is("ok");
}

#[tokio::test]
async fn a_missing_capability_frees_the_key_and_the_budget_only_in_the_first_round() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).open_policy("budgets: [{ id: b, tools: [write], max: 1, per: 1h }]");
        let gateway = setup.store(store).start().await;
        let alice = gateway.alice().interactive();
        mock.on("tools/call", |seen| seen.error(-32021));
        alice.request("tools/call", write("k")).await.with_status(400).is("-32021");

        ask_once(&mock, "tools/call", json!({ "content": [] }));
        let asked = alice.request("tools/call", write("k")).await;
        mock.on("tools/call", |seen| seen.error(-32021));
        alice.request("tools/call", next_round(&write("k"), &asked, "accept")).await.with_status(400).is("-32021");
        alice.request("tools/call", write("k")).await.is("replayed");
        assert_eq!(mock.calls(), 3);
    }
}

#[tokio::test]
async fn after_five_minutes_an_unanswered_write_starts_again_and_a_half_answered_one_is_unknown() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    mock.on("tools/call", |seen| {
        let questions = json!({ "q": { "method": "elicitation/create", "params": {} } });
        let state = seen.number.to_string();
        seen.result(json!({ "resultType": "input_required", "inputRequests": questions, "requestState": state, "toolgate/first": true }))
    });
    let gateway = Setup::new(&mock).redis(&redis).start().await;
    let alice = gateway.alice().interactive();
    for _ in 0..2 {
        alice.request("tools/call", write("k")).await.is("input_required");
    }
    assert_eq!(mock.calls(), 1);

    age_records(&redis);
    let asked = alice.request("tools/call", write("k")).await;
    assert_eq!((mock.calls(), mock.last_call().params().get("requestState")), (2, None));
    let asked_again = alice.request("tools/call", next_round(&write("k"), &asked, "accept")).await;
    assert_eq!(mock.last_call().params()["requestState"], "2");

    age_records(&redis);
    alice.request("tools/call", write("k")).await.is("OUTCOME_UNKNOWN");
    assert_eq!(mock.calls(), 3);
    mock.on("tools/call", |seen| seen.says("done"));
    alice.request("tools/call", next_round(&write("k"), &asked_again, "accept")).await.is("ok");
}

#[tokio::test]
async fn a_question_is_kept_for_a_client_that_has_declared_it() {
    let mock = Mock::start().await;
    ask_once(&mock, "tools/call", json!({ "content": [] }));
    let gateway = Setup::new(&mock).start().await;
    for client in [gateway.alice(), gateway.alice().capable(json!({ "elicitation": { "url": {} } }))] {
        let answer = client.request("tools/call", write("k")).await;
        let data = &answer.with_status(400).is("-32021").body["error"]["data"];
        assert_eq!(data["requiredCapabilities"], json!({ "elicitation": { "form": {} } }));
    }
    gateway.alice().interactive().answering("accept", "tools/call", write("k")).await.answer.is("ok");
    assert_eq!(mock.calls(), 2);
}
