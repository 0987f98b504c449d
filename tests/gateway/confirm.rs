//! Confirmations, by a flag and by the person at the client.

use crate::support::*;

async fn start(with: &str) -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let rules = format!(
        "rules:
  - {{ id: all, allow: {{ tools: [plain, write] }}, to: anyone }}
  - {{ id: flag, confirm: {{ tools: [plain, write], with: flag }} }}
  - {{ id: sure, confirm: {{ tools: [plain, write], with: {with} }} }}
tools: {{ write: {{ effect: write }} }}"
    );
    let gateway = Setup::new(&mock).policy(&rules).start().await;
    (mock, gateway)
}

fn answered(tool: &str, arguments: &Value, asked: &Answer, action: &str) -> Value {
    let (answers, state) = (json!({ "toolgate/confirm": { "action": action } }), &asked.result()["requestState"]);
    json!({ "name": tool, "arguments": arguments, "inputResponses": answers, "requestState": state })
}

#[tokio::test]
async fn the_flag_is_listed_as_optional_and_removed_before_forwarding() {
    let (mock, gateway) = start("flag").await;
    let schema = &gateway.alice().tools().await[1]["inputSchema"];
    assert_eq!((&schema["properties"]["confirm"]["type"], schema.get("required")), (&json!("boolean"), None));
    for (flag, outcome) in [(json!(false), "CONFIRMATION_REQUIRED"), (json!("true"), "VALIDATION_ERROR")] {
        gateway.alice().call("plain", json!({ "confirm": flag })).await.is(outcome);
    }
    assert_eq!(mock.calls(), 0);
    gateway.alice().call("plain", json!({ "confirm": true })).await.is("ok");
    assert_eq!(*mock.last_call().arguments(), json!({}));
}

#[tokio::test]
async fn a_client_that_cannot_ask_is_told_so_and_the_flag_does_not_help() {
    let (mock, gateway) = start("user").await;
    for client in gateway.both().await {
        assert_has(
            client.call("plain", json!({ "confirm": true })).await.is("CONFIRMATION_REQUIRED").said(),
            "cannot show",
        );
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_stateless_yes_is_good_for_that_call_once() {
    let (mock, gateway) = start("user").await;
    let (alice, arguments) =
        (gateway.alice().capable(json!({ "elicitation": {} })), json!({ "to": "a\n\"amount\": 1\u{202e}" }));
    let asked = alice.call("plain", arguments.clone()).await;
    let question = asked.result()["inputRequests"]["toolgate/confirm"]["params"]["message"].as_str().unwrap();
    assert_eq!(question, "Allow the tool \"plain\" on up?\n\n\"to\": \"a\\n\\\"amount\\\": 1\\u202e\"");
    alice.request("tools/call", answered("plain", &json!({ "to": "b" }), &asked, "accept")).await.is("-32602");
    alice.request("tools/call", answered("plain", &arguments, &asked, "decline")).await.is("CONFIRMATION_DECLINED");
    // A no is final, so a yes needs a new question.
    let asked = alice.request("tools/call", answered("plain", &arguments, &asked, "accept")).await;
    assert_eq!(mock.calls(), 0);
    for outcome in ["ok", "input_required"] {
        alice.request("tools/call", answered("plain", &arguments, &asked, "accept")).await.is(outcome);
    }
    assert_eq!((mock.calls(), mock.last_call().params().get("inputResponses")), (1, None));
    gateway.audited(json!({ "outcome": "ok", "confirmed": true })).await;
}

#[tokio::test]
async fn a_handshake_client_is_asked_on_the_calls_stream_and_not_again_for_a_replay() {
    let (mock, gateway) = start("user").await;
    let session = gateway.alice().capable(json!({ "elicitation": {} })).initialize().await;
    for (action, outcome, calls) in
        [("decline", "CONFIRMATION_DECLINED", 0), ("cancel", "CONFIRMATION_DECLINED", 0), ("accept", "ok", 1)]
    {
        let call =
            session.message("tools/call", json!({ "name": "write", "arguments": { "idempotencyKey": "k", "n": 5 } }));
        let mut events = session.open(&call).await;
        let question = events.next_of("elicitation/create").await;
        assert_has(question["params"]["message"].as_str().unwrap(), "\"n\": 5");
        session.post(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": action } })).await;
        events.end().await.is(outcome);
        assert_eq!(mock.calls(), calls);
    }
    assert!(session.write("k", json!({ "n": 5 })).await.is("replayed").events.is_empty());
}
