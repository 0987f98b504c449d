//! A client is told to stop asking a question whose answer can no longer be used.

use crate::support::mock::{event, notice, streams};
use crate::support::questions::response_to;
use crate::support::*;

async fn assert_withdrawn(session: &Client, question: &Value, answer: &Answer) {
    let cancelled =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": question["id"] } });
    assert_eq!(answer.events, [cancelled]);
    session.post(&response_to(question, "accept")).await.with_status(202);
}

#[tokio::test]
async fn a_servers_question_is_cancelled_at_the_client_however_its_call_ends() {
    let mock = Mock::start().await;
    let mut calls = streams(&mock, "tools/call");
    let gateway = Setup::new(&mock).upstream(json!({ "timeout": "3s", "max_duration": "3s" })).start().await;
    let session = gateway.alice().interactive().initialize().await;
    for (tool, ending, outcome) in [
        ("read", "timeout", "UPSTREAM_TIMEOUT"),
        ("read", "response", "ok"),
        ("read", "taken back", "ok"),
        ("read", "cancellation", "nothing"),
        ("write", "cancellation", "nothing"),
    ] {
        let arguments = if tool == "write" { json!({ "idempotencyKey": "k" }) } else { json!({}) };
        let call = session.message("tools/call", json!({ "name": tool, "arguments": arguments }));
        let (mut events, (seen, upstream)) = tokio::join!(session.open(&call), async {
            let opened = calls.recv().await.unwrap();
            opened.1.send(event(json!({ "jsonrpc": "2.0", "id": 7, "method": "elicitation/create" }))).unwrap();
            opened
        });
        let question = events.next_of("elicitation/create").await;
        let response = event(seen.reply(json!({ "content": [] })));
        match ending {
            "response" => upstream.send(response).unwrap(),
            "taken back" => upstream.send(notice("cancelled", json!({ "requestId": 7 })) + &response).unwrap(),
            "cancellation" => _ = session.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await,
            _ => {}
        }
        assert_withdrawn(&session, &question, events.end().await.is(outcome)).await;
    }
}

#[tokio::test]
async fn a_question_on_the_notification_stream_is_cancelled_at_max_duration_and_a_late_answer_is_ignored() {
    let mock = Mock::start().await;
    let mut gets = streams(&mock, "GET");
    let gateway = Setup::new(&mock).upstream(json!({ "timeout": "3s", "max_duration": "3s" })).start().await;
    let session = gateway.alice().interactive().initialize().await;
    let mut events = session.listen(&[]).await;
    let (_, upstream) = gets.recv().await.unwrap();
    upstream.send(event(json!({ "jsonrpc": "2.0", "id": 7, "method": "elicitation/create" }))).unwrap();
    let question = events.next_of("elicitation/create").await;
    assert_eq!(events.next_of("notifications/cancelled").await["params"]["requestId"], question["id"]);
    assert!(mock.awaits("POST", 1).await.body["error"].is_object());

    session.post(&response_to(&question, "accept")).await.with_status(202);
    gateway.audited(json!({ "outcome": "ignored" })).await;
    assert_eq!(mock.seen("POST").len(), 1);
}

#[tokio::test]
async fn a_question_from_a_process_is_cancelled_when_the_sessions_only_call_times_out() {
    let server = r#"
        const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
        const serverInfo = { name: "asks", version: "1" };
        require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
          const { id, method, params } = JSON.parse(line);
          if (method === "initialize") send({ id, result: { ...params, capabilities: { tools: {} }, serverInfo } });
          if (method === "tools/list") send({ id, result: { tools: [{ name: "read", inputSchema: {} }] } });
          if (method === "tools/call") send({ id: "q", method: "elicitation/create", params: {} });
        });"#;
    let setup = Setup::of(json!({ "timeout": "5s", "max_duration": "5s" }));
    setup.write("server.cjs", server);
    let command = json!([tool("node"), setup.path("server.cjs")]);
    let gateway = setup.upstream(json!({ "command": command })).start().await;
    let session = gateway.alice().interactive().initialize().await;
    let mut events = session.open(&session.message("tools/call", json!({ "name": "read" }))).await;
    let question = events.next_of("elicitation/create").await;
    assert_withdrawn(&session, &question, events.end().await.is("UPSTREAM_TIMEOUT")).await;
}
