//! A stateless client, and a server that needs a session.

use super::{ELICIT, LOG_LEVEL, server_of};
use crate::support::mock::{body, event, notice, stream, streams};
use crate::support::questions::next_round;
use crate::support::*;

#[tokio::test]
async fn discovery_is_translated_only_where_the_config_says_so_and_other_requests_always() {
    let mock = server_of(HANDSHAKE).await;
    let gateway = Setup::new(&mock).start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    gateway.alice().request("server/discover", json!({})).await.is("-32601").with_status(400);

    let gateway = Setup::new(&mock).upstream(json!({ "translate": true })).start().await;
    let found = gateway.alice().request("server/discover", json!({})).await;
    assert_eq!(found.result()["supportedVersions"], json!([STATELESS]));
    assert_eq!(found.result()["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "mock");
    assert_eq!(found.result()["capabilities"]["resources"]["subscribe"], true);
}

#[tokio::test]
async fn each_caller_and_set_of_capabilities_has_a_session_that_is_reopened_when_lost_and_deleted_when_idle() {
    let mock = server_of(HANDSHAKE).await;
    let mut gateway = Setup::new(&mock).start().await;
    let session_of = async |client: Client| {
        client.call("read", json!({})).await.is("ok");
        mock.last_call().header("mcp-session-id").unwrap().to_owned()
    };
    let mut sessions = Vec::new();
    for client in [gateway.alice(), gateway.client("bob"), gateway.alice().interactive(), gateway.alice()] {
        sessions.push(session_of(client).await);
    }
    assert_eq!(sessions, ["session-1", "session-2", "session-3", "session-1"]);
    assert_eq!(mock.seen("initialize")[2].params()["capabilities"], json!({ "elicitation": {} }));
    assert_eq!(mock.last_call().params().get("_meta"), None);
    assert_eq!(mock.last_call().header("mcp-method"), None);

    mock.before_handlers(|seen| (seen.header("mcp-session-id") == Some("session-1")).then(|| mock::status(404)));
    assert_eq!(session_of(gateway.alice()).await, "session-4");
    gateway.stop().await;
    assert_eq!(mock.seen("DELETE").len(), 3, "a shutdown ends them");

    let mock = server_of(HANDSHAKE).await;
    let gateway = Setup::new(&mock).upstream(json!({ "idle_timeout": "1ms" })).start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    assert_eq!(mock.awaits("DELETE", 1).await.header("mcp-session-id"), Some("session-1"));
}

#[tokio::test]
async fn results_and_errors_are_those_of_the_stateless_revision() {
    let mock = server_of(HANDSHAKE).await;
    mock.on("resources/read", |seen| match seen.params()["uri"] == "doc://1" {
        true => seen.result(json!({ "contents": [], "resultType": "mine" })),
        false => seen.error(-32002),
    });
    let gateway = Setup::new(&mock).start().await;
    let read = async |uri| gateway.alice().request("resources/read", json!({ "uri": uri })).await;
    let complete = json!({ "contents": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private" });
    assert_eq!(*read("doc://1").await.result(), complete);
    read("doc://2").await.is("-32602");
    for code in [-32020, -32021, -32022] {
        gateway.alice().call("plain", json!({ "rpc_error": code })).await.is("-32603").with_status(200);
    }
}

#[tokio::test]
async fn a_request_gets_only_its_own_logs_at_its_own_level_and_a_hang_up_cancels_it() {
    let mock = server_of(HANDSHAKE).await;
    mock.on("prompts/get", |seen| {
        let logs = ["info", "error"].map(|level| notice("message", json!({ "level": level, "data": level }))).concat();
        body("text/event-stream", logs + &event(seen.reply(json!({ "messages": [] }))))
    });
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice();
    for (meta, expected) in [
        (json!({}), vec![]),
        (json!({ LOG_LEVEL: "warning" }), vec!["error"]),
        (json!({ LOG_LEVEL: "debug" }), vec!["info", "error"]),
    ] {
        let answer = client.request("prompts/get", json!({ "name": "p", "_meta": meta })).await;
        assert_eq!(Vec::from_iter(answer.events.iter().map(|log| log["params"]["data"].as_str().unwrap())), expected);
    }
    let levels = Vec::from_iter(mock.seen("logging/setLevel").iter().map(|seen| seen.params()["level"].clone()));
    assert_eq!(levels, ["debug"]);

    let call = tokio::select! {
        answer = client.call("read", json!({ "hold": true })) => panic!("{answer:?}"),
        call = mock.awaits("tools/call", 1) => call,
    };
    assert_eq!(mock.awaits("notifications/cancelled", 1).await.params()["requestId"], call.body["id"]);
}

#[tokio::test]
async fn a_callers_listens_share_one_stream_and_count_their_subscriptions() {
    let mock = server_of(HANDSHAKE).await;
    let mut gets = streams(&mock, "GET");
    mock.on("resources/subscribe", |seen| match seen.params()["uri"] == "doc://refused" {
        true => seen.error(-32002),
        false => seen.result(json!({})),
    });
    let gateway = Setup::new(&mock).start().await;
    let promised = async |events: &mut Events| {
        events.next().await.unwrap()["params"]["notifications"]["resourceSubscriptions"].clone()
    };
    let mut first = gateway.alice().listen(&["doc://1", "doc://2"]).await;
    assert_eq!(promised(&mut first).await, json!(["doc://1", "doc://2"]));
    let mut second = gateway.alice().listen(&["doc://2", "doc://refused"]).await;
    assert_eq!(promised(&mut second).await, json!(["doc://2"]));
    assert_eq!([mock.seen("GET").len(), mock.seen("resources/subscribe").len()], [1, 3]);

    let (_, server) = gets.recv().await.unwrap();
    server.send(notice("message", json!({ "level": "error", "data": "for nobody" }))).unwrap();
    server.send(event(json!({ "jsonrpc": "2.0", "id": "outside", "method": ELICIT, "params": {} }))).unwrap();
    for uri in ["doc://1", "doc://2"] {
        server.send(notice("resources/updated", json!({ "uri": uri }))).unwrap();
    }
    assert_eq!(first.next().await.unwrap()["params"]["uri"], "doc://1");
    assert_eq!(second.next().await.unwrap()["params"]["uri"], "doc://2");
    assert!(mock.awaits("POST", 1).await.body["error"].is_object(), "a question outside any call is refused");

    drop(first);
    assert_eq!(mock.awaits("resources/unsubscribe", 1).await.params()["uri"], "doc://1");
    server.send(notice("tools/list_changed", json!({}))).unwrap();
    second.next_of("notifications/tools/list_changed").await;
    assert_eq!(mock.seen("resources/unsubscribe").len(), 1);
    drop(second);
    assert_eq!(mock.awaits("resources/unsubscribe", 2).await.params()["uri"], "doc://2");
    server.closed().await;
}

#[tokio::test]
async fn an_error_that_needs_a_url_becomes_a_question_and_the_call_is_then_sent_afresh() {
    let mock = server_of(HANDSHAKE).await;
    mock.on("tools/call", |seen| {
        let link = json!({ "mode": "url", "elicitationId": "e", "url": "https://example.com/pay", "message": "Pay." });
        let error = json!({ "code": -32042, "message": "Open it.", "data": { "elicitations": [link] } });
        let (events, response) = stream("text/event-stream");
        let needs_url = json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": error });
        events.send(event(if seen.number == 1 { needs_url } else { seen.reply(json!({ "content": [] })) })).unwrap();
        response
    });
    let gateway = Setup::new(&mock).start().await;
    let client = gateway.alice().capable(json!({ "elicitation": { "url": {} } }));
    let write = json!({ "name": "write", "arguments": { "idempotencyKey": "k" } });
    let asked = client.request("tools/call", write.clone()).await;
    let question =
        json!({ "method": ELICIT, "params": { "mode": "url", "url": "https://example.com/pay", "message": "Pay." } });
    assert_eq!(asked.result()["inputRequests"], json!({ "url-0": question }));

    client.request("tools/call", next_round(&write, &asked, "decline")).await.is("CONFIRMATION_DECLINED");
    assert_eq!(mock.calls(), 1);
    client.request("tools/call", next_round(&write, &asked, "accept")).await.is("ok");
    assert_eq!(mock.last_call().params().get("inputResponses"), None);
    client.request("tools/call", next_round(&write, &asked, "accept")).await.is("replayed");
    assert_eq!(mock.calls(), 2);
}
