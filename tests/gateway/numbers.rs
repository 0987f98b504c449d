//! A number is forwarded digit for digit or refused, and never changed.
//!
//! A `Value` does not keep the spelling of a number. So messages are built with a placeholder, and the tests look at
//! the text that arrives.

use crate::support::mock::{Response, body, event, notice, streams};
use crate::support::questions::next_round;
use crate::support::*;

const PLACEHOLDER: &str = "<numbers>";

/// Numbers whose value the checks can see, though reading and writing them would change their spelling.
const SPELLED: &str = "[1.10,1e2,1E+2,-0,-0.0,0.10000000000000001,100000000000000000000]";

/// Numbers with more precision than the checks can see.
const TOO_PRECISE: [&str; 4] = ["1.000000000000000001", "12345678901234567.89", "9007199254740993.0", "1e-400"];

fn all_numbers() -> String {
    format!("[{SPELLED},{}]", TOO_PRECISE.join(","))
}

fn fill(text: impl ToString, numbers: &str) -> String {
    text.to_string().replace(&format!("\"{PLACEHOLDER}\""), numbers)
}

async fn send(client: &Client, method: &str, params: Value, numbers: &str) -> Answer {
    let message = client.message(method, params);
    client.post_spelled(&message, fill(&message, numbers)).await
}

async fn call(client: &Client, tool: &str, arguments: Value, numbers: &str) -> Answer {
    send(client, "tools/call", json!({ "name": tool, "arguments": arguments }), numbers).await
}

/// Asserts that `text` has the member `name` with exactly this value.
#[track_caller]
fn assert_member(text: &str, name: &str, value: &str) {
    let member = format!("\"{name}\":{value}");
    assert!([",", "}"].iter().any(|end| text.contains(&format!("{member}{end}"))), "{member} is not in:\n{text}");
}

async fn start() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    (mock, gateway)
}

#[tokio::test]
async fn arguments_keep_their_digits() {
    let (mock, gateway) = start().await;
    for client in gateway.both().await {
        for number in SPELLED.trim_matches(['[', ']']).split(',') {
            call(&client, "read", json!({ "n": PLACEHOLDER, "deep": [{ "m": PLACEHOLDER }] }), number).await.is("ok");
            assert_member(&mock.last_call().text, "n", number);
            assert_member(&mock.last_call().text, "m", number);
        }
    }
}

#[tokio::test]
async fn arguments_keep_their_digits_when_the_key_is_removed() {
    let (mock, gateway) = start().await;
    for client in gateway.both().await {
        call(&client, "write", json!({ "idempotencyKey": client.revision, "n": PLACEHOLDER }), SPELLED).await.is("ok");
        assert_member(&mock.last_call().text, "arguments", &format!("{{\"n\":{SPELLED}}}"));
    }
}

#[tokio::test]
async fn arguments_keep_their_digits_when_another_is_injected() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).tool("read: { inject: { tenant: '${caller.claims.tenant}' } }").start().await;
    for client in gateway.both().await {
        call(&client, "read", json!({ "n": PLACEHOLDER }), SPELLED).await.is("ok");
        assert_member(&mock.last_call().text, "n", SPELLED);
        assert_eq!(mock.last_call().arguments()["tenant"], "acme");
    }
}

async fn start_coercing() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let mut properties = json!({
        "n": {}, "price": { "type": "number" }, "flag": { "type": "boolean" }, "list": { "type": "array" },
    });
    properties["inner"] = json!({ "type": "object", "properties": properties });
    mock.lists(json!([{ "name": "read", "inputSchema": { "type": "object", "properties": properties } }]));
    let gateway = Setup::new(&mock).tool("read: { coerce: true }").start().await;
    (mock, gateway)
}

#[tokio::test]
async fn arguments_keep_their_digits_when_a_sibling_is_coerced() {
    let (mock, gateway) = start_coercing().await;
    let siblings = json!({ "flag": "true", "price": null, "n": PLACEHOLDER });
    for client in gateway.both().await {
        for arguments in [siblings.clone(), json!({ "inner": siblings })] {
            call(&client, "read", arguments, SPELLED).await.is("ok");
            assert_member(&mock.last_call().text, "flag", "true");
            assert_member(&mock.last_call().text, "n", SPELLED);
        }
    }
}

#[tokio::test]
async fn a_number_that_is_coerced_from_text_keeps_its_digits() {
    let (mock, gateway) = start_coercing().await;
    for client in gateway.both().await {
        client.call("read", json!({ "price": "1.10" })).await.is("ok");
        assert_member(&mock.last_call().text, "price", "1.10");
        client.call("read", json!({ "list": SPELLED })).await.is("ok");
        assert_member(&mock.last_call().text, "list", SPELLED);
    }
}

#[tokio::test]
async fn text_is_not_coerced_to_a_number_that_is_too_precise() {
    let (mock, gateway) = start_coercing().await;
    for number in TOO_PRECISE {
        let answer = gateway.alice().call("read", json!({ "price": number })).await;
        assert_eq!(each(&answer.is("VALIDATION_ERROR").refusal()["violations"], "path"), ["/price"]);
        gateway.alice().call("read", json!({ "list": format!("[{number}]") })).await.is("VALIDATION_ERROR");
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn an_argument_that_is_too_precise_is_refused_by_its_path() {
    let (mock, gateway) = start().await;
    for client in gateway.both().await {
        for number in TOO_PRECISE {
            for (tool, arguments, path) in [
                ("read", json!({ "n": PLACEHOLDER }), "/n"),
                ("plain", json!({ "order": { "amounts": [1.5, PLACEHOLDER] } }), "/order/amounts/1"),
                ("write", json!({ "idempotencyKey": "k", "n": PLACEHOLDER }), "/n"),
            ] {
                let answer = call(&client, tool, arguments, number).await;
                assert_eq!(each(&answer.is("VALIDATION_ERROR").refusal()["violations"], "path"), [path], "{number}");
            }
        }
    }
    assert_eq!(mock.calls(), 0);
    gateway.alice().write("k", json!({ "n": 2 })).await.is("ok");
}

/// Version 0.1.0 rounded such a number and stored the write under the rounded value.
#[tokio::test]
async fn a_write_that_is_too_precise_is_replayed_if_its_rounded_form_has_a_record() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = Setup::new(&mock).store(store).start().await;
        for client in gateway.both().await {
            let write = async |key: &str, number| {
                call(&client, "write", json!({ "idempotencyKey": key, "n": PLACEHOLDER }), number).await
            };
            let first = write(client.revision, "1.0").await;
            assert_eq!(write(client.revision, "1.000000000000000001").await.is("replayed").said(), first.said());
            write("unused", "1.000000000000000001").await.is("VALIDATION_ERROR");
        }
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn meta_keeps_its_digits_however_precise() {
    let (mock, gateway) = start().await;
    let numbers = all_numbers();
    let meta = json!({ "example.com/n": PLACEHOLDER, "toolgate/removed": 1, "progressToken": "replaced" });
    mock.answers("prompts/get", json!({ "messages": [] })).answers("resources/read", json!({ "contents": [] }));
    for client in gateway.both().await {
        for (method, mut params) in [
            ("tools/call", json!({ "name": "read", "arguments": {} })),
            ("tools/call", json!({ "name": "write", "arguments": { "idempotencyKey": client.revision } })),
            ("prompts/get", json!({ "name": "greet" })),
            ("resources/read", json!({ "uri": "x://a" })),
        ] {
            params["_meta"] = meta.clone();
            send(&client, method, params, &numbers).await.is("ok");
            assert_member(&mock.seen(method).pop().unwrap().text, "example.com/n", &numbers);
        }
    }
}

/// A server's response with all the numbers in place of the placeholder.
fn respond(message: Value) -> Response {
    body("application/json", fill(message, &all_numbers()))
}

fn question() -> Value {
    json!({ "method": "elicitation/create", "params": { "requestedSchema": { "enum": PLACEHOLDER } } })
}

fn ask_in_rounds(mock: &Mock) {
    mock.on("tools/call", |seen| {
        if seen.params().get("inputResponses").is_some() {
            return seen.says("done");
        }
        respond(seen.reply(json!({ "resultType": "input_required", "inputRequests": { "q": question() } })))
    });
}

#[tokio::test]
async fn input_responses_keep_their_digits() {
    let (mock, gateway) = start().await;
    ask_in_rounds(&mock);
    let alice = gateway.alice().interactive();
    for params in [json!({ "name": "read" }), json!({ "name": "write", "arguments": { "idempotencyKey": "k" } })] {
        let mut round = next_round(&params, &alice.request("tools/call", params.clone()).await, "accept");
        round["inputResponses"]["q"]["content"] = json!({ "n": PLACEHOLDER });
        round["inputResponses"]["unasked"] = json!({});
        send(&alice, "tools/call", round, &all_numbers()).await.is("ok");
        assert_member(&mock.last_call().text, "n", &all_numbers());
    }
}

#[tokio::test]
async fn a_stateless_question_keeps_its_digits_also_when_it_is_repeated_from_a_record() {
    let (mock, gateway) = start().await;
    ask_in_rounds(&mock);
    let alice = gateway.alice().interactive();
    for asked in
        [alice.call("read", json!({})).await, alice.write("k", json!({})).await, alice.write("k", json!({})).await]
    {
        assert_member(&asked.is("input_required").text, "enum", &all_numbers());
    }
    assert_eq!(mock.calls(), 2);
}

/// Has the server ask a handshake client a question, which the client answers. Gives the text that the client got and
/// the text that the server got.
async fn ask_on_stream() -> (String, String) {
    let (mock, gateway) = start().await;
    let session = gateway.alice().interactive().initialize().await;
    let mut calls = streams(&mock, "tools/call");
    let request = session.message("tools/call", json!({ "name": "read" }));
    let (mut events, (seen, upstream)) = tokio::join!(session.open(&request), async {
        let (seen, upstream) = calls.recv().await.unwrap();
        let mut asked = question();
        merge(&mut asked, json!({ "jsonrpc": "2.0", "id": 0 }));
        upstream.send(fill(event(asked), &all_numbers())).unwrap();
        (seen, upstream)
    });
    let id = events.next_of("elicitation/create").await["id"].clone();
    let answer =
        json!({ "jsonrpc": "2.0", "id": id, "result": { "action": "accept", "content": { "n": PLACEHOLDER } } });
    session.post_spelled(&answer, fill(&answer, &all_numbers())).await.with_status(202);
    let answered = mock.awaits("POST", 1).await.text;
    upstream.send(event(seen.reply(json!({ "content": [] })))).unwrap();
    (events.end().await.text, answered)
}

#[tokio::test]
async fn a_question_on_a_stream_keeps_its_digits() {
    let (asked, _) = ask_on_stream().await;
    assert_member(&asked, "enum", &all_numbers());
}

#[tokio::test]
async fn a_handshake_clients_answer_keeps_its_digits() {
    let (_, answered) = ask_on_stream().await;
    assert_member(&answered, "n", &all_numbers());
}

#[tokio::test]
async fn results_and_their_replays_keep_their_digits() {
    for store in STORES {
        let mock = Mock::start().await;
        let result = json!({ "content": [], "structuredContent": { "n": PLACEHOLDER }, "_meta": { "m": PLACEHOLDER } });
        mock.on("tools/call", move |seen| respond(seen.reply(result.clone())));
        let gateway = Setup::new(&mock).store(store).start().await;
        for client in gateway.both().await {
            for (answer, outcome) in [
                (client.call("read", json!({})).await, "ok"),
                (client.write(client.revision, json!({})).await, "ok"),
                (client.write(client.revision, json!({})).await, "replayed"),
            ] {
                assert_member(&answer.is(outcome).text, "n", &all_numbers());
                assert_member(&answer.text, "m", &all_numbers());
            }
        }
    }
}

#[tokio::test]
async fn the_results_of_other_methods_keep_their_digits() {
    let (mock, gateway) = start().await;
    let item = json!({ "uri": "x://a", "name": "a", "_meta": { "n": PLACEHOLDER } });
    let completed =
        json!({ "ref": { "type": "ref/resource", "uri": "x://{a}" }, "argument": { "name": "a", "value": "" } });
    for client in gateway.both().await {
        for (method, params, result) in [
            ("resources/read", json!({ "uri": "x://a" }), json!({ "contents": [item] })),
            ("resources/list", json!({}), json!({ "resources": [item] })),
            ("prompts/list", json!({}), json!({ "prompts": [item] })),
            ("prompts/get", json!({ "name": "a" }), json!({ "messages": [], "_meta": { "n": PLACEHOLDER } })),
            ("completion/complete", completed.clone(), json!({ "completion": { "values": [], "n": PLACEHOLDER } })),
        ] {
            mock.on(method, move |seen| respond(seen.reply(result.clone())));
            assert_member(&client.request(method, params).await.is("ok").text, "n", &all_numbers());
        }
    }
}

#[tokio::test]
async fn error_data_keeps_its_digits_also_in_a_replay() {
    let (mock, gateway) = start().await;
    mock.on("tools/call", |seen| {
        let error = json!({ "code": -32000, "message": "it went wrong", "data": { "n": PLACEHOLDER } });
        respond(json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": error }))
    });
    for client in gateway.both().await {
        assert_member(&client.call("read", json!({})).await.is("-32000").text, "n", &all_numbers());
        assert_member(&client.write(client.revision, json!({})).await.is("-32000").text, "n", &all_numbers());
        assert_member(client.write(client.revision, json!({})).await.is("replayed").said(), "n", &all_numbers());
    }
}

#[tokio::test]
async fn notifications_during_a_call_keep_their_digits() {
    let (mock, gateway) = start().await;
    mock.on("tools/call", |seen| {
        let token = &seen.params()["_meta"]["progressToken"];
        let events = [
            fill(notice("progress", json!({ "progressToken": token, "progress": PLACEHOLDER })), "0.10"),
            fill(notice("message", json!({ "level": "error", "data": PLACEHOLDER })), &all_numbers()),
            event(seen.reply(json!({ "content": [] }))),
        ];
        body("text/event-stream", events.concat())
    });
    for client in gateway.both().await {
        let meta = json!({ "progressToken": "mine", "io.modelcontextprotocol/logLevel": "info" });
        let answer = client.request("tools/call", json!({ "name": "read", "_meta": meta })).await;
        assert_member(&answer.is("ok").text, "progress", "0.10");
        assert_member(&answer.text, "data", &all_numbers());
    }
}

#[tokio::test]
async fn change_notifications_keep_their_digits() {
    for method in ["subscriptions/listen", "GET"] {
        let (mock, mut gateway) = start().await;
        let client = if method == "GET" { gateway.alice().initialize().await } else { gateway.alice() };
        let mut opened = streams(&mock, method);
        let (mut events, _upstream) = tokio::join!(client.listen(&[]), async {
            let (_, upstream) = opened.recv().await.unwrap();
            let changed = notice("tools/list_changed", json!({ "_meta": { "n": PLACEHOLDER } }));
            upstream.send(fill(changed, &all_numbers())).unwrap();
            upstream
        });
        events.next_of("notifications/tools/list_changed").await;
        gateway.stop().await;
        assert_member(&events.end().await.text, "n", &all_numbers());
    }
}

#[tokio::test]
async fn the_bounds_in_a_listed_schema_keep_their_digits() {
    let mock = Mock::start().await;
    let bounds = [("minimum", "1.10"), ("maximum", "12345678901234567.89"), ("exclusiveMaximum", "1E+30")];
    mock.on("tools/list", move |seen| {
        let amount = bounds.map(|(name, bound)| format!("\"{name}\":{bound}")).join(",");
        let schema = json!({ "type": "object", "properties": { "amount": PLACEHOLDER, "count": {} } });
        let tools = json!({ "tools": [{ "name": "t", "inputSchema": schema }] });
        body("application/json", fill(seen.reply(tools), &format!("{{{amount}}}")))
    });
    // The gateway lists the first schema as it is, adds a key to the second, and tightens the third.
    for settings in
        ["{ effect: read }", "{ effect: write }", "{ schema: { properties: { amount: { type: number } } } }"]
    {
        let gateway = Setup::new(&mock).tool(&format!("t: {settings}")).start().await;
        for client in gateway.both().await {
            let listed = client.request("tools/list", json!({})).await;
            for (name, bound) in bounds {
                assert_member(&listed.text, name, bound);
            }
        }
    }
}
