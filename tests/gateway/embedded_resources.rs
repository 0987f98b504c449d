//! The contents of a resource that a rule refuses are left out wherever they appear.

use crate::support::mock::{body, event, notice};
use crate::support::*;

const ALLOW: &str = r#"
tools: { write: { effect: write } }
rules:
  - { id: all, allow: { tools: ["*"], prompts: ["*"], resources: ["x://help/*"] }, to: anyone }
"#;

/// Continues [`ALLOW`].
const RESTRICT: &str = r#"
  - { id: no-secret, deny: { resources: ["file:///data/secret.txt", "x://help/draft"] } }
  - { id: acme-only, require: { resources: ["x://acme/*"] }, when: 'caller.claims.tenant == "acme"' }
  - { id: trial, deny: { resources: ["x://trial/*"] }, mode: monitor }
"#;

const DENIED: &str = "file:///data/secret.txt";
/// The contents of each resource that should be left out. It is also valid Base64, for a `blob`.
const CANARY: &str = "canary00";

async fn start() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).policy(&format!("{ALLOW}{RESTRICT}")).start().await;
    (mock, gateway)
}

fn contents(uri: &str) -> Value {
    json!({ "uri": uri, "text": CANARY })
}

fn harmless() -> Value {
    json!({ "uri": "x://help/a", "text": "harmless" })
}

fn block(contents: Value) -> Value {
    json!({ "type": "resource", "resource": contents })
}

#[track_caller]
fn assert_withheld(answer: &Answer, count: usize) {
    assert!(!answer.text.contains(CANARY), "the contents were delivered: {}", answer.text);
    assert_eq!(answer.result()["_meta"]["toolgate/withheld"], count, "{}", answer.text);
}

#[track_caller]
fn assert_is_notice(block: &Value) {
    assert_eq!((&block["type"], block.get("resource")), (&json!("text"), None), "{block}");
    assert!(block["text"].as_str().is_some_and(|text| !text.is_empty()), "{block}");
}

#[track_caller]
fn assert_delivered(answer: &Answer, block: &Value) {
    assert_eq!(answer.result()["content"][0], *block);
    assert_eq!(answer.result()["_meta"].get("toolgate/withheld"), None);
}

#[tokio::test]
async fn a_denied_resource_in_a_tool_result_is_replaced_by_a_notice_and_counted() {
    let (mock, gateway) = start().await;
    let text = json!({ "type": "text", "text": "Found three files." });
    let blocks =
        json!([text, block(contents(DENIED)), block(harmless()), block(json!({ "uri": DENIED, "blob": CANARY }))]);
    mock.answers("tools/call", json!({ "content": blocks, "_meta": { "theirs": 1 } }));
    for client in gateway.both().await {
        for answer in [client.call("read", json!({})).await, client.write(client.revision, json!({})).await] {
            assert_withheld(answer.is("ok"), 2);
            let content = answer.result()["content"].as_array().unwrap();
            assert_eq!((content.len(), &content[0], &content[2]), (4, &blocks[0], &blocks[2]));
            assert_is_notice(&content[1]);
            assert_is_notice(&content[3]);
            assert_eq!(answer.result()["_meta"]["theirs"], 1);
        }
    }
    for tool in ["read", "write"] {
        gateway.audited(json!({ "name": tool, "outcome": "ok", "withheld": 2 })).await;
    }
    assert_eq!(gateway.metric(&["toolgate_withheld_resources_total"]).await, 8.0);
}

#[tokio::test]
async fn a_denied_resource_is_left_out_of_a_tool_error() {
    let (mock, gateway) = start().await;
    mock.answers("tools/call", json!({ "content": [block(contents(DENIED))], "isError": true }));
    for client in gateway.both().await {
        assert_withheld(client.call("read", json!({})).await.is("tool_error"), 1);
    }
}

#[tokio::test]
async fn a_denied_resource_is_left_out_of_structured_content_at_any_depth() {
    let (mock, gateway) = start().await;
    let structured = json!({
        "total": 4,
        "file": contents(DENIED),
        "pages": [{ "files": [harmless(), { "blob": CANARY, "uri": DENIED }] }],
        "content": [block(contents(DENIED))],
    });
    for client in gateway.both().await {
        mock.answers("tools/call", json!({ "content": [], "structuredContent": structured }));
        let answer = client.call("read", json!({})).await;
        assert_withheld(&answer, 3);
        let delivered = &answer.result()["structuredContent"];
        assert_eq!((&delivered["total"], &delivered["pages"][0]["files"][0]), (&json!(4), &harmless()));

        mock.answers("tools/call", json!({ "content": [], "structuredContent": contents(DENIED) }));
        assert_withheld(&client.call("read", json!({})).await, 1);
    }
}

#[tokio::test]
async fn a_denied_resource_in_a_prompt_is_replaced_by_a_notice() {
    let (mock, gateway) = start().await;
    let messages = [contents(DENIED), harmless()].map(|contents| json!({ "role": "user", "content": block(contents) }));
    mock.answers("prompts/get", json!({ "messages": messages }));
    for client in gateway.both().await {
        let answer = client.request("prompts/get", json!({ "name": "greet" })).await;
        assert_withheld(&answer, 1);
        let delivered = &answer.result()["messages"];
        assert_is_notice(&delivered[0]["content"]);
        assert_eq!((&delivered[0]["role"], &delivered[1]), (&json!("user"), &messages[1]));
    }
    gateway.audited(json!({ "method": "prompts/get", "withheld": 1 })).await;
}

#[tokio::test]
async fn a_resource_is_left_out_for_the_callers_who_fail_its_require() {
    let (mock, gateway) = start().await;
    let plan = block(contents("x://acme/plan"));
    mock.answers("tools/call", json!({ "content": [plan] }));
    assert_delivered(&gateway.alice().call("read", json!({})).await, &plan);
    // Bob has another tenant, and Rita has none.
    for caller in ["bob", "rita"] {
        assert_withheld(&gateway.client(caller).call("read", json!({})).await, 1);
    }
}

#[tokio::test]
async fn another_spelling_of_the_uri_does_not_escape() {
    let (mock, gateway) = start().await;
    for uri in [
        "file:///data/%73ecret.txt",
        "FILE:///data//secret.txt",
        "file://localhost/data/secret.txt?x",
        "file:/data/secret.txt#y",
        "file:///data/secret.txt/",
        "file:///data/./secret.txt",
        "file:///data/public/../secret.txt",
        "file:///data/public/%2e%2e/secret.txt",
    ] {
        mock.answers("tools/call", json!({ "content": [block(contents(uri))] }));
        assert_withheld(&gateway.alice().call("read", json!({})).await, 1);
    }
}

#[tokio::test]
async fn another_spelling_of_the_json_does_not_escape() {
    let (mock, gateway) = start().await;
    for (usual, other) in [
        (r#""uri":"#, r#""\u0075ri":"#),
        (r#""uri":"#, "\"uri\" :\t"),
        (r#""text":"#, r#""t\u0065xt":"#),
        ("/data/secret", r"\/data\/\u0073ecret"),
    ] {
        mock.on("tools/call", move |seen| {
            let reply = seen.reply(json!({ "content": [block(contents(DENIED))] }));
            body("application/json", reply.to_string().replace(usual, other))
        });
        assert_withheld(&gateway.alice().call("read", json!({})).await, 1);
    }
}

#[tokio::test]
async fn what_no_rule_refuses_is_delivered_even_without_an_allow() {
    let (mock, gateway) = start().await;
    gateway.alice().request("resources/read", json!({ "uri": "x://unlisted/a" })).await.is("FORBIDDEN");
    let link = json!({ "type": "resource_link", "uri": DENIED, "name": "a link has no contents" });
    for delivered in [block(contents("x://unlisted/a")), block(contents("x://trial/a")), link] {
        mock.answers("tools/call", json!({ "content": [delivered] }));
        for client in gateway.both().await {
            assert_delivered(&client.call("read", json!({})).await, &delivered);
        }
    }
    assert_eq!(gateway.audited(json!({ "name": "read", "outcome": "ok" })).await.get("withheld"), None);
}

#[tokio::test]
async fn a_read_says_how_many_of_its_contents_were_left_out() {
    let (mock, gateway) = start().await;
    let returned = [harmless(), contents("x://help/draft"), contents("x://unlisted/a")];
    mock.answers("resources/read", json!({ "contents": returned }));
    for client in gateway.both().await {
        let answer = client.request("resources/read", json!({ "uri": "x://help/a" })).await;
        assert_eq!(answer.result()["contents"], json!([harmless()]));
        assert_withheld(&answer, 2);
    }
    gateway.audited(json!({ "method": "resources/read", "withheld": 2 })).await;
    assert_eq!(gateway.metric(&["toolgate_withheld_resources_total"]).await, 4.0);
}

#[tokio::test]
async fn a_denied_resource_is_left_out_of_a_log_message() {
    let (mock, gateway) = start().await;
    mock.on("tools/call", |seen| {
        let logs = [contents(DENIED), json!({ "loaded": [block(contents(DENIED))] }), harmless()]
            .map(|data| notice("message", json!({ "level": "error", "data": data })));
        body("text/event-stream", logs.concat() + &event(seen.reply(json!({ "content": [] }))))
    });
    for client in gateway.both().await {
        let params = json!({ "name": "read", "_meta": { "io.modelcontextprotocol/logLevel": "info" } });
        let answer = client.request("tools/call", params).await;
        assert_eq!(answer.is("ok").events.last().unwrap()["params"]["data"], harmless());
        assert!(!answer.text.contains(CANARY), "the contents were delivered: {}", answer.text);
    }
}

#[tokio::test]
async fn a_replay_is_filtered_by_the_policy_in_force_at_the_replay() {
    for store in STORES {
        let mock = Mock::start().await;
        let embedded = block(contents(DENIED));
        mock.answers("tools/call", json!({ "content": [embedded] }));
        let setup = Setup::new(&mock).store(store).policy(ALLOW);
        let gateway = setup.start().await;
        let clients = gateway.both().await;
        assert_delivered(&clients[0].write("before", json!({})).await, &embedded);

        setup.clone().policy(&format!("{ALLOW}{RESTRICT}"));
        gateway.reload().await;
        for client in &clients {
            let replay = client.write("before", json!({})).await;
            assert_withheld(replay.is("replayed"), 1);
            assert_is_notice(&replay.result()["content"][0]);
        }
        gateway.audited(json!({ "outcome": "replayed", "withheld": 1 })).await;
        assert_withheld(clients[0].write("during", json!({})).await.is("ok"), 1);
        assert_withheld(clients[0].write("during", json!({})).await.is("replayed"), 1);

        setup.policy(ALLOW);
        gateway.reload().await;
        assert_delivered(clients[0].write("during", json!({})).await.is("replayed"), &embedded);
        assert_eq!(mock.calls(), 2);
    }
}

#[tokio::test]
async fn a_replay_is_redacted_with_a_secret_that_a_reload_has_added() {
    const SECRET: &str = "canary-token-of-the-server";
    for store in STORES {
        let mock = Mock::start().await;
        mock.on("tools/call", |seen| seen.says(&format!("Logged in with {SECRET}.")));
        let setup = Setup::new(&mock).store(store);
        let gateway = setup.start().await;
        assert_has(gateway.alice().write("k", json!({})).await.said(), SECRET);

        setup.write("key", SECRET);
        let upstreams = json!({ "up": { "headers": { "X-Key": "${secrets.key}" } } });
        setup.config(json!({ "secrets": { "key": { "file": "key" } }, "upstreams": upstreams }));
        gateway.reload().await;
        for client in gateway.both().await {
            let replay = client.write("k", json!({})).await;
            assert_has(replay.is("replayed").said(), "Logged in with ");
            assert!(!replay.text.contains(SECRET), "the secret was delivered: {}", replay.text);
        }
        assert_eq!(mock.calls(), 1);
    }
}

#[tokio::test]
async fn a_denied_resource_is_left_out_of_a_replayed_json_rpc_error() {
    let (mock, gateway) = start().await;
    mock.on("tools/call", |seen| {
        let error = json!({ "code": 1, "message": "failed", "data": block(contents(DENIED)) });
        body(
            "application/json",
            json!({ "jsonrpc": "2.0", "id": seen.reply(json!({}))["id"], "error": error }).to_string(),
        )
    });
    for client in gateway.both().await {
        for outcome in ["1", "replayed"] {
            let answer = client.write(client.revision, json!({})).await;
            assert!(!answer.is(outcome).text.contains(CANARY), "{}", answer.text);
        }
    }
}

#[tokio::test]
async fn links_that_no_restriction_could_name_keep_their_text() {
    let (mock, gateway) = start().await;
    let uris = ["../README.md", "./a.md", "https://example.com/a?q=x%0Ay"];
    let links = json!({ "links": uris.map(|uri| json!({ "uri": uri, "text": "Read me" })) });
    mock.answers("tools/call", json!({ "content": [], "structuredContent": links }));
    assert_eq!(gateway.alice().call("read", json!({})).await.result()["structuredContent"], links);

    mock.answers("tools/call", json!({ "content": [block(contents("fi\tle:///data/a/../secret.txt"))] }));
    assert_withheld(&gateway.alice().call("read", json!({})).await, 1);
}
