//! A client with a session, and a server that speaks only 2026-07-28.

use super::{ELICIT, LOG_LEVEL, server_of};
use crate::support::mock::{event, notice, stream, streams};
use crate::support::questions::{ask_once, response_to};
use crate::support::*;

const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

#[tokio::test]
async fn the_greeting_comes_from_discovery_and_each_request_declares_the_client() {
    let mock = server_of(STATELESS).await;
    let named = json!({ "io.modelcontextprotocol/serverInfo": { "name": "new", "version": "2" } });
    let found = json!({
        "supportedVersions": [STATELESS], "capabilities": { "tools": {} }, "instructions": "Be kind.", "_meta": named, "ttlMs": 5,
    });
    let schema =
        json!({ "type": "object", "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
    mock.answers("server/discover", found);
    mock.answers("tools/list", json!({ "tools": [{ "name": "read", "inputSchema": schema }], "ttlMs": 9000 }));
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().speaking("2025-06-18");
    let expected = json!({
        "capabilities": { "tools": { "listChanged": true } }, "instructions": "Be kind.",
        "serverInfo": { "name": "new", "version": "2" }, "protocolVersion": "2025-06-18",
    });
    assert_eq!(*client.offer().await.result(), expected);

    let client = client.initialize().await;
    assert_eq!(client.request("tools/list", json!({})).await.result().get("ttlMs"), None);
    client.call("read", json!({ "region": "eu" })).await.is("ok");
    let call = mock.last_call();
    let headers = ["mcp-method", "mcp-name", "mcp-param-region", "mcp-session-id"].map(|name| call.header(name));
    assert_eq!(headers, [Some("tools/call"), Some("read"), Some("eu"), None]);
    assert_eq!(call.params()["_meta"]["io.modelcontextprotocol/clientInfo"]["name"], "test");
    assert_eq!(mock.seen("initialize").len(), 1, "the server's generation is remembered");
    gateway.audited(json!({ "name": "read", "outcome": "ok", "translated": true })).await;
    assert!(gateway.metric(&["toolgate_translated_requests_total"]).await >= 3.0);
    client.verb("DELETE").await.with_status(200);
    assert!(mock.seen("DELETE").is_empty());
}

#[tokio::test]
async fn a_server_is_offered_only_the_capabilities_of_the_clients_revision() {
    let mock = server_of(STATELESS).await;
    let features = json!({ "client_features": ["elicitation", "sampling", "roots"] });
    let gateway = Setup::new(&mock).upstream(features).start().await;
    let all = json!({ "elicitation": { "form": {}, "url": {} }, "sampling": { "tools": {} }, "roots": { "listChanged": true } });
    for (revision, offered) in [
        ("2025-03-26", json!({ "sampling": {}, "roots": {} })),
        ("2025-06-18", json!({ "elicitation": {}, "sampling": {}, "roots": {} })),
        (HANDSHAKE, json!({ "elicitation": { "form": {}, "url": {} }, "sampling": { "tools": {} }, "roots": {} })),
    ] {
        let client = gateway.alice().speaking(revision).capable(all.clone()).initialize().await;
        client.notify("notifications/roots/list_changed", json!({})).await.with_status(202);
        client.call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().params()["_meta"][CAPABILITIES], offered, "{revision}");
    }
    assert!(mock.seen("notifications/roots/list_changed").is_empty());
}

#[tokio::test]
async fn a_result_loses_what_the_clients_revision_lacks_and_an_error_keeps_the_session() {
    let mock = server_of(STATELESS).await;
    let link = json!({ "type": "resource_link", "uri": "doc://1", "name": "one" });
    mock.answers("tools/call", json!({ "resultType": "complete", "content": [], "structuredContent": [1, 2] }));
    mock.answers("prompts/get", json!({ "resultType": "complete", "messages": [{ "role": "user", "content": link }] }));
    mock.answers(
        "resources/read",
        json!({ "resultType": "complete", "contents": [], "ttlMs": 1, "cacheScope": "public" }),
    );
    mock.on("completion/complete", |seen| {
        let mut unknown = seen.error(-32601);
        *unknown.status_mut() = http::StatusCode::NOT_FOUND;
        unknown
    });
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().speaking("2025-03-26").initialize().await;
    assert_eq!(
        *client.call("read", json!({})).await.result(),
        json!({ "content": [{ "type": "text", "text": "[1,2]" }] })
    );
    let as_text = json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": link.to_string() } }] });
    assert_eq!(*client.request("prompts/get", json!({ "name": "p" })).await.result(), as_text);
    assert_eq!(
        *client.request("resources/read", json!({ "uri": "doc://1" })).await.result(),
        json!({ "contents": [] })
    );
    let completion = json!({ "ref": { "type": "ref/prompt", "name": "p" }, "argument": { "name": "a", "value": "" } });
    client.request("completion/complete", completion).await.is("-32601").with_status(200);
}

#[tokio::test]
async fn the_sessions_log_level_goes_with_each_request_and_a_cancellation_hangs_up() {
    let mock = server_of(STATELESS).await;
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().initialize().await;
    client.call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().params()["_meta"].get(LOG_LEVEL), None);
    client.request("logging/setLevel", json!({ "level": "warning" })).await.is("ok");

    let message = client.message("tools/call", json!({ "name": "read", "arguments": { "hold": true } }));
    let cancelling = async {
        let call = mock.awaits("tools/call", 2).await;
        assert_eq!(call.params()["_meta"][LOG_LEVEL], "warning");
        client.notify("notifications/cancelled", json!({ "requestId": message["id"] })).await;
        call.abandoned.cancelled().await;
    };
    tokio::join!(client.post(&message), cancelling).0.is("nothing");
    assert!(mock.seen("logging/setLevel").is_empty() && mock.seen("notifications/cancelled").is_empty());
}

#[tokio::test]
async fn a_new_listen_is_open_before_the_old_one_is_closed() {
    let mock = server_of(STATELESS).await;
    let mut listens = streams(&mock, "subscriptions/listen");
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().initialize().await;
    let mut notices = client.listen(&[]).await;
    let (asked, first) = listens.recv().await.unwrap();
    assert_eq!(asked.params()["notifications"]["toolsListChanged"], true);
    first.send(notice("subscriptions/acknowledged", json!({}))).unwrap();

    let serving = async {
        let (asked, second) = listens.recv().await.unwrap();
        assert_eq!(asked.params()["notifications"]["resourceSubscriptions"], json!(["doc://1"]));
        first.send(notice("tools/list_changed", json!({}))).unwrap();
        assert_eq!(notices.next().await.unwrap()["method"], "notifications/tools/list_changed");
        second.send(notice("subscriptions/acknowledged", json!({}))).unwrap();
        second
    };
    let (subscribed, second) =
        tokio::join!(client.request("resources/subscribe", json!({ "uri": "doc://1" })), serving);
    subscribed.is("ok");
    first.closed().await;
    for uri in ["doc://2", "doc://1"] {
        let params = json!({ "uri": uri, "_meta": { "io.modelcontextprotocol/subscriptionId": 7 } });
        second.send(notice("resources/updated", params)).unwrap();
    }
    assert_eq!(notices.next().await.unwrap()["params"], json!({ "uri": "doc://1" }));
    drop(notices);
    second.closed().await;
}

#[tokio::test]
async fn a_write_that_asks_is_one_write_with_one_charge() {
    for store in STORES {
        let mock = server_of(STATELESS).await;
        ask_once(&mock, "tools/call", json!({ "content": [] }));
        let limits = "rate_limits: [{ id: once, tools: [write], calls: 2, per: 1h }]\nbudgets: [{ id: one, tools: [write], max: 1, per: 24h }]";
        let gateway = Setup::new(&mock).store(store).open_policy(limits).start().await;
        let client = gateway.alice().interactive().initialize().await;
        let write = json!({ "name": "write", "arguments": { "idempotencyKey": "k" } });
        let dialogue = client.answering("accept", "tools/call", write.clone()).await;
        dialogue.answer.is("ok");
        assert_eq!(dialogue.questions.len(), 1);
        let params = mock.last_call().params().clone();
        assert_eq!(
            [&params["requestState"], &params["inputResponses"]],
            [&json!("theirs"), &json!({ "q": { "action": "accept" } })]
        );
        client.request("tools/call", write).await.is("replayed");
        assert_eq!(mock.calls(), 2, "{store:?}");
    }
}

#[tokio::test]
async fn a_write_whose_client_left_at_the_question_gives_a_retry_that_question() {
    let mock = server_of(STATELESS).await;
    ask_once(&mock, "tools/call", json!({ "content": [] }));
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().interactive().initialize().await;
    let write = json!({ "name": "write", "arguments": { "idempotencyKey": "k" } });
    client.open(&client.message("tools/call", write.clone())).await.next_of(ELICIT).await;
    gateway.audited(json!({ "name": "write", "outcome": "cancelled" })).await;

    gateway.alice().initialize().await.request("tools/call", write.clone()).await.is("UPSTREAM_ERROR");
    client.answering("accept", "tools/call", write).await.answer.is("ok");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_question_that_comes_after_the_timeout_is_kept_for_a_retry_and_nothing_waits_for_its_answer() {
    let mock = server_of(STATELESS).await;
    let mut calls = streams(&mock, "tools/call");
    let gateway = Setup::new(&mock).tool("write: { effect: write, timeout: 500ms }").start().await;
    let client = gateway.alice().interactive().initialize().await;
    let write = json!({ "name": "write", "arguments": { "idempotencyKey": "k" } });
    client.request("tools/call", write.clone()).await.is("UPSTREAM_TIMEOUT");

    let (call, stream) = calls.recv().await.unwrap();
    let asks = json!({ "resultType": "input_required", "inputRequests": { "q": { "method": ELICIT, "params": {} } } });
    stream.send(event(call.reply(asks))).unwrap();
    gateway.audited(json!({ "name": "write", "late": true, "outcome": "cancelled" })).await;

    mock.answers("tools/call", json!({ "content": [] }));
    client.answering("accept", "tools/call", write).await.answer.is("ok");
    assert_eq!(mock.calls(), 2);
    assert_eq!(mock.last_call().params()["inputResponses"], json!({ "q": { "action": "accept" } }));
}

#[tokio::test]
async fn rounds_are_bounded_and_their_progress_keeps_rising() {
    let mock = server_of(STATELESS).await;
    mock.on("tools/call", |seen| {
        let (events, response) = stream("text/event-stream");
        events.send(notice("progress", json!({ "progressToken": seen.body["id"], "progress": 1 }))).unwrap();
        let questions = json!({ "q": { "method": ELICIT, "params": {} } });
        events.send(event(seen.reply(json!({ "resultType": "input_required", "inputRequests": questions })))).unwrap();
        response
    });
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().interactive().initialize().await;
    let mut events =
        client.open(&client.message("tools/call", json!({ "name": "read", "_meta": { "progressToken": "p" } }))).await;
    let mut progress = Vec::new();
    let response = loop {
        let message = events.next().await.unwrap();
        match message["method"].as_str() {
            Some(ELICIT) => _ = client.post(&response_to(&message, "accept")).await,
            Some(_) => progress.push(message["params"]["progress"].as_f64().unwrap()),
            None => break message,
        }
    };
    assert_eq!(response["result"]["_meta"]["toolgate/error"]["error"], "UPSTREAM_ERROR");
    assert_eq!(progress, Vec::from_iter((1..=33).map(f64::from)));
}
