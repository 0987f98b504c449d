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
    assert_eq!(
        question,
        "Allow the tool \"plain\" on up?\n\n[not declared by the tool] \"to\": \"a\\n\\\"amount\\\": 1\\u202e\""
    );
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

/// A gateway that asks about every call of the tool `pay` and of the prompt `greet`.
async fn asking_about_payments() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let items = json!({ "items": { "properties": { "sku": {} } } });
    let properties = json!({ "note": {}, "amount": {}, "lines": items, "labels": { "type": "object" } });
    mock.lists(json!([{ "name": "pay", "inputSchema": { "type": "object", "properties": properties } }]));
    let policy = "rules:
  - { id: all, allow: { tools: [pay], prompts: [greet], resources: ['*'] }, to: anyone }
  - { id: sure, confirm: { tools: [pay], prompts: [greet], resources: ['*'], with: user } }";
    let gateway = Setup::new(&mock).policy(policy).start().await;
    (mock, gateway)
}

async fn question_about(gateway: &Gateway, method: &str, params: Value) -> String {
    let dialogue = gateway.alice().interactive().answering("decline", method, params).await;
    dialogue.questions[0]["params"]["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn names_that_the_caller_made_up_are_marked_and_come_last() {
    let (_mock, gateway) = asking_about_payments().await;
    let arguments = json!({
        "Reviewed by security": true, "lines": [{ "sku": 1, "Approved": true }], "amount": 5, "labels": { "any": 1 },
    });
    let question = question_about(&gateway, "tools/call", json!({ "name": "pay", "arguments": arguments })).await;
    let expected = r#"Allow the tool "pay" on up?

"amount": 5
"labels": {"any":1}
[has members that the tool does not declare] "lines": [{"sku":1,"Approved":true}]
[not declared by the tool] "Reviewed by security": true"#;
    assert_eq!(question, expected);

    let prompt = json!({ "name": "greet", "arguments": { "Reviewed": "yes" } });
    assert_has(question_about(&gateway, "prompts/get", prompt).await, "[named by the caller] \"Reviewed\"");
}

#[tokio::test]
async fn a_long_question_is_cut_and_says_so_and_no_argument_crowds_out_another() {
    let (_mock, gateway) = asking_about_payments().await;
    let mut many =
        serde_json::Map::from_iter((0..500).map(|number| (format!("padding{number}"), json!("x".repeat(400)))));
    many.insert("amount".to_owned(), json!(5));
    for arguments in [json!({ "note": "é".repeat(100_000), "amount": 5 }), many.into()] {
        let question = question_about(&gateway, "tools/call", json!({ "name": "pay", "arguments": arguments })).await;
        assert!(question.len() < 12_000, "{} bytes", question.len());
        for part in ["too long to show in full", "[cut: ", "\n\"amount\": 5"] {
            assert_has(&question, part);
        }
    }
    let question =
        question_about(&gateway, "resources/read", json!({ "uri": format!("x://{}", "a".repeat(20_000)) })).await;
    assert!(question.len() < 3000 && question.contains("too long to show in full"), "{question}");

    let fitting = json!({ "name": "pay", "arguments": { "note": "a".repeat(7000), "amount": 5 } });
    assert!(!question_about(&gateway, "tools/call", fitting).await.contains("cut"));
}

#[tokio::test]
async fn nobody_is_asked_about_a_call_that_a_budget_refuses() {
    let policy = "rules:
  - { id: all, allow: { tools: [plain, read] }, to: anyone }
  - { id: sure, confirm: { tools: [plain], with: user } }
  - { id: flag, confirm: { tools: [read], with: flag } }
budgets:
  - { id: daily, tools: [plain, read], sum: args.n, max: 10, per: 24h }
  - { id: trial, tools: [plain, read], sum: args.n, max: 1, per: 24h, mode: monitor }";
    let call = |n: u32| json!({ "name": "plain", "arguments": { "n": n } });
    for store in STORES {
        let mock = Mock::start().await;
        mock.declares(&["n"]);
        let gateway = Setup::new(&mock).store(store).policy(policy).start().await;
        let alice = gateway.alice().interactive();
        // A question that is still open holds nothing of the budget.
        alice.request("tools/call", call(10)).await.is("input_required");
        alice.answering("accept", "tools/call", call(6)).await.answer.is("ok");
        for client in [alice.clone(), alice.initialize().await] {
            let dialogue = client.answering("accept", "tools/call", call(5)).await;
            assert_has(dialogue.answer.is("BUDGET_EXCEEDED").said(), "has 4 left");
            assert_eq!(dialogue.questions.len(), 0);
        }
        alice.call("read", json!({ "n": 5 })).await.is("BUDGET_EXCEEDED");
        assert_eq!(mock.calls(), 1);
        alice.answering("accept", "tools/call", call(4)).await.answer.is("ok");

        let explained = gateway.setup.cli(r#"explain up plain --args {"n":11} --json"#).await.json();
        assert_eq!(explained["decision"]["outcome"], "BUDGET_EXCEEDED");
    }
}
