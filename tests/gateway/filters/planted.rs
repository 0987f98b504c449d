//! Values are planted in generated messages of every shape, and none may be in any byte that a client receives.

use super::generate::{FILTER, Generator, readings};
use crate::support::mock::{body, event, notice};
use crate::support::*;

const CASES: u64 = 400;

/// A request, and what the server sends for it.
struct Exchange {
    method: &'static str,
    params: Value,
    /// The response's `result` or `error`.
    response: Value,
}

fn generate(generator: &mut Generator, key: &str, revision: &str) -> Exchange {
    let data = generator.data().value;
    let [json, plain] = [generator.json_text(&data), generator.plain_text(&data)];
    let call = json!({ "name": "write", "arguments": { "idempotencyKey": key } });
    let shapes = ["structured", "text", "meta", "error", "prompt", "resource", "completion", "question"];
    let (method, params, response) = match generator.pick(&shapes) {
        "structured" => {
            let content = [generator.block(plain), generator.block(json)];
            ("tools/call", call, json!({ "result": { "content": content, "structuredContent": data } }))
        }
        "meta" => {
            let result =
                json!({ "content": [generator.block(plain)], "isError": true, "toolResult": data, "_meta": data });
            ("tools/call", call, json!({ "result": result }))
        }
        "error" => ("tools/call", call, json!({ "error": { "code": 1, "message": plain, "data": data } })),
        "prompt" => {
            let messages = [plain, json].map(|text| json!({ "role": "user", "content": generator.block(text) }));
            let result = json!({ "description": generator.sentence(), "messages": messages });
            ("prompts/get", json!({ "name": "p" }), json!({ "result": result }))
        }
        "resource" => {
            let contents = [plain, json].map(|text| generator.contents(text));
            ("resources/read", json!({ "uri": "x://a" }), json!({ "result": { "contents": contents } }))
        }
        "completion" => {
            let params =
                json!({ "ref": { "type": "ref/prompt", "name": "p" }, "argument": { "name": "a", "value": "" } });
            let values = [generator.sentence(), json];
            ("completion/complete", params, json!({ "result": { "completion": { "values": values } } }))
        }
        "question" if revision == STATELESS => {
            let choice = json!({ "type": "string", "enum": [generator.sentence()], "title": generator.sentence() });
            let form = json!({ "type": "object", "properties": { "who": choice } });
            let question =
                json!({ "method": "elicitation/create", "params": { "message": json, "requestedSchema": form } });
            (
                "tools/call",
                call,
                json!({ "result": { "resultType": "input_required", "inputRequests": { "q": question } } }),
            )
        }
        _ => ("tools/call", call, json!({ "result": { "content": [generator.block(json), generator.block(plain)] } })),
    };
    Exchange { method, params, response }
}

#[tokio::test]
async fn no_planted_value_is_in_any_byte_of_a_result_a_replay_or_a_notification() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).open_policy(FILTER).start().await;
    let stateless = gateway.alice().interactive();
    let clients = [stateless.initialize().await, stateless];
    clients[0].request("logging/setLevel", json!({ "level": "debug" })).await.is("ok");
    let (mut planted, mut replays, mut notifications) = (0, 0, 0);
    for seed in 0..CASES {
        let client = &clients[seed as usize % 2];
        let mut generator = Generator::new(seed);
        let Exchange { method, mut params, response } =
            generate(&mut generator, &format!("key-{seed}"), client.revision);
        let [progress, log, logger] = [(); 3].map(|()| generator.sentence());
        let sent = response.to_string();
        mock.on(method, move |seen| {
            let token = &seen.params()["_meta"]["progressToken"];
            let mut reply = json!({ "jsonrpc": "2.0", "id": seen.body["id"] });
            reply.as_object_mut().unwrap().extend(response.as_object().unwrap().clone());
            let events = [
                notice("progress", json!({ "progressToken": token, "progress": 1, "message": progress })),
                notice("message", json!({ "level": "error", "logger": logger, "data": { "lines": [log] } })),
                event(reply),
            ];
            body("text/event-stream", events.concat())
        });
        params["_meta"] = json!({ "progressToken": "t", "io.modelcontextprotocol/logLevel": "debug" });

        for _ in 0..if method == "tools/call" { 2 } else { 1 } {
            let answer = client.request(method, params.clone()).await;
            assert!(answer.refusal().is_null(), "seed {seed}: {}\nfor {sent}", answer.text);
            let received = readings(&answer.text);
            for value in &generator.planted {
                assert!(!received.contains(value), "seed {seed} shows {value}:\n{}\nfor {sent}", answer.text);
            }
            for value in &generator.harmless {
                assert!(received.contains(value), "seed {seed} lost {value}:\n{}\nfor {sent}", answer.text);
            }
            replays += usize::from(answer.outcome() == "replayed");
            notifications += answer.events.len();
        }
        planted += generator.planted.len();
    }
    println!("{CASES} messages, {planted} planted values, {replays} replays, {notifications} notifications");
    assert!(replays > 150 && notifications == 2 * CASES as usize, "{replays} replays, {notifications} notifications");
}

/// The check above could pass because it cannot read what it is given.
#[test]
fn every_planted_value_is_found_in_what_the_server_sends() {
    for seed in 0..CASES {
        let mut generator = Generator::new(seed);
        let sent = readings(&generate(&mut generator, "key", STATELESS).response.to_string());
        let missing = Vec::from_iter(generator.planted.iter().filter(|value| !sent.contains(*value)));
        // Some shapes have no place for the text with one more sentence, which was generated all the same.
        assert!(missing.len() <= 1, "seed {seed}: {missing:?}");
    }
}
