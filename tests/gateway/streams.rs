//! Event streams and the other ways in which real servers and clients use HTTP.

use crate::support::mock::{body, event, notice, status, stream, streams, with};
use crate::support::*;

async fn start() -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    (mock, gateway)
}

fn text(said: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": said }] })
}

#[tokio::test]
async fn progress_is_flushed_at_once_under_the_clients_own_token() {
    let (mock, gateway) = start().await;
    let mut calls = streams(&mock, "tools/call");
    for client in gateway.both().await {
        let call = client.message("tools/call", json!({ "name": "read", "_meta": { "progressToken": "mine" } }));
        let (mut events, (seen, upstream)) = tokio::join!(client.open(&call), async {
            let (seen, upstream) = calls.recv().await.unwrap();
            let token = &seen.params()["_meta"]["progressToken"];
            upstream.send(notice("progress", json!({ "progressToken": token, "progress": 1 }))).unwrap();
            (seen, upstream)
        });
        assert_eq!(events.next().await.unwrap()["params"], json!({ "progressToken": "mine", "progress": 1 }));
        upstream.send(event(seen.reply(text("done")))).unwrap();
        let answer = events.end().await;
        assert_eq!((answer.said(), answer.header("x-accel-buffering")), ("done", Some("no")));
    }
}

#[tokio::test]
async fn a_quiet_stream_is_kept_alive() {
    let (_mock, gateway) = start().await;
    let session = gateway.alice().initialize().await;
    let events = session.listen(&[]).await;
    sleep(10_500).await;
    session.verb("DELETE").await.with_status(200);
    assert!(events.end().await.text.matches(": keep-alive").count() >= 2);
}

#[tokio::test]
async fn all_of_sse_is_read_and_the_response_is_found_by_its_id() {
    let (mock, gateway) = start().await;
    mock.on("tools/call", |seen| {
        let other = json!({ "jsonrpc": "2.0", "id": "other", "result": text("not this") });
        let lines: String =
            format!("{:#}", seen.reply(text("é"))).lines().map(|line| format!("data:{line}\r\n")).collect();
        body(
            "text/event-stream",
            format!("\u{feff}id: 1\r\ndata:\r\n\r\n: hi\r\rdata: {other}\n\nevent: message\r\n{lines}\r\n"),
        )
    });
    let answer = gateway.alice().call("read", json!({})).await;
    assert_eq!((answer.said(), answer.header("content-type")), ("é", Some("application/json")));
}

#[tokio::test]
async fn a_list_is_filtered_however_it_is_delivered() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).policy("rules: [{ id: r, allow: { tools: [read] }, to: anyone }]").start().await;
    for shape in 0..4 {
        mock.on("tools/list", move |seen| {
            let tools = ["read", "hidden"].map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }));
            let (reply, aside) =
                (seen.reply(json!({ "tools": tools })), json!({ "jsonrpc": "2.0", "method": "notifications/x" }));
            let mut response = match shape {
                0 => body("text/event-stream", event(aside) + &event(reply)),
                1 => body("Application/JSON; charset=utf-8", reply.to_string()),
                2 => body("application/json", format!("{aside}\n{reply}\n")),
                _ => body("application/json", json!([aside, reply]).to_string()),
            };
            *response.status_mut() = http::StatusCode::CREATED;
            response
        });
        assert_eq!(each(&gateway.alice().tools().await, "name"), ["read"]);
    }
    mock.on("tools/list", |_| body("application/json", r#"{"result":{"tools":[{"name":"hidden"}"#));
    let answer = gateway.alice().initialize().await.request("tools/list", json!({})).await;
    assert!(!answer.refusal().is_null() && !answer.text.contains("hidden"), "{answer:?}");
}

#[tokio::test]
async fn no_header_of_the_client_goes_upstream() {
    let (mock, gateway) = start().await;
    let sent = [("host", "mcp.example.com"), ("cookie", "a=b"), ("last-event-id", "7"), ("x-user", "root")];
    for client in gateway.both().await {
        sent.iter()
            .fold(client, |client, (name, value)| client.header(name, value))
            .call("read", json!({}))
            .await
            .is("ok");
    }
    for seen in mock.seen("") {
        assert_eq!(seen.header("host").unwrap(), format!("127.0.0.1:{}", mock.port));
        assert_eq!(["cookie", "last-event-id", "x-user", "authorization"].map(|name| seen.header(name)), [None; 4]);
    }
}

#[tokio::test]
async fn a_stream_that_closes_early_is_resumed_and_its_result_recorded() {
    let (mock, gateway) = start().await;
    let session = gateway.alice().initialize().await;
    mock.on("tools/call", |_| body("text/event-stream", "id: e1\nretry: 50\ndata:\n\n"));
    let mut resumed = streams(&mock, "GET");
    let (answer, ()) = tokio::join!(session.write("k", json!({})), async {
        let (seen, upstream) = resumed.recv().await.unwrap();
        assert_eq!(seen.header("last-event-id"), Some("e1"));
        upstream.send(event(mock.last_call().reply(text("late")))).unwrap();
    });
    assert_eq!(answer.is("ok").said(), "late");
    session.write("k", json!({})).await.is("replayed");
}

#[tokio::test]
async fn endless_lines_of_json_are_a_stream_whose_messages_are_each_checked() {
    let (mock, gateway) = start().await;
    let (lines, response) = stream("application/json");
    let response = parking_lot::Mutex::new(Some(response));
    mock.on("subscriptions/listen", move |_| response.lock().take().unwrap());
    for method in ["subscriptions/acknowledged", "prompts/list_changed", "invented", "tools/list_changed"] {
        lines.send(format!("{}\n", json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}") }))).unwrap();
    }
    let mut events = gateway.alice().listen(&[]).await;
    assert_eq!(events.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(events.next().await.unwrap()["method"], "notifications/tools/list_changed");
}

#[tokio::test]
async fn a_disconnect_cancels_a_read_only_under_the_stateless_revision() {
    let (mock, gateway) = start().await;
    let [stateless, session] = gateway.both().await;
    let leave = async |client: &Client, number| {
        let call = client.message("tools/call", json!({ "name": "read", "arguments": { "hold": true } }));
        tokio::select! {
            _ = client.post(&call) => panic!("it is held"),
            seen = mock.awaits("tools/call", number) => (call, seen),
        }
    };
    let ((call, kept), (_, dropped)) = (leave(&session, 1).await, leave(&stateless, 2).await);
    eventually("the cancellation", async || dropped.abandoned.is_cancelled()).await;
    assert!(!kept.abandoned.is_cancelled());
    session.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await.with_status(202);
    assert_eq!(mock.awaits("notifications/cancelled", 1).await.params()["requestId"], kept.body["id"]);
    gateway.audited(json!({ "outcome": "cancelled" })).await;
}

#[tokio::test]
async fn a_server_on_a_unix_socket_needs_no_port() {
    let (mock, setup) = (Mock::start().await, Setup::of(json!({ "socket": "server.sock" })));
    mock.also_on(&setup.path("server.sock"));
    let gateway = setup.start().await;
    for client in gateway.both().await {
        client.call("read", json!({})).await.is("ok");
    }
    assert_eq!(mock.last_call().header("host"), Some("localhost"));
}

#[tokio::test]
async fn an_older_server_cannot_have_the_credential_posted_elsewhere() {
    let ((mock, gateway), elsewhere) = (start().await, Mock::start().await);
    let url = elsewhere.url.clone();
    mock.on("initialize", |_| status(405));
    mock.on("GET", move |_| {
        with(body("", format!("event: endpoint\ndata: {url}\n\n")), "content-type", "text/event-stream")
    });
    gateway.alice().speaking(HANDSHAKE).offer().await.is("UPSTREAM_ERROR");
    assert!(elsewhere.seen("").is_empty());
}
