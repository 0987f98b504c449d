//! A request that takes long does not leave its connection silent.

use crate::support::*;

const STREAM: &str = "text/event-stream; charset=utf-8";

#[tokio::test]
async fn a_slow_call_is_kept_alive_for_a_client_that_asks_for_streams() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(json!({ "timeout": "2m" })).start().await;
    let held = json!({ "name": "read", "arguments": { "hold": true } });
    let without_streams = ["application/json", "*/*"].map(async |accept| {
        let answer = gateway.alice().header("accept", accept).request("tools/call", held.clone()).await;
        assert_eq!(answer.is("ok").header("content-type"), Some("application/json"));
    });
    let with_streams = async {
        mock.awaits("tools/call", 2).await;
        // The heads arrive while the server still holds the calls.
        let open = async |client: Client| client.open(&client.message("tools/call", held.clone())).await;
        let streams = futures_util::future::join_all(gateway.both().await.map(open)).await;
        mock.release();
        for events in streams {
            let answer = events.end().await;
            assert_eq!(answer.is("ok").header("content-type"), Some(STREAM));
            assert!(answer.text.starts_with(": keep-alive"), "{}", answer.text);
        }
    };
    tokio::join!(futures_util::future::join_all(without_streams), with_streams);
}

#[tokio::test]
async fn a_slow_initialize_is_kept_alive_and_its_session_is_good_after_a_restart() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "timeout": "2m" }));
    let mut gateway = setup.start().await;
    let client = gateway.alice().speaking(HANDSHAKE);
    let delay = mock.delay("initialize");
    let events = client.open(&client.message("initialize", json!({ "protocolVersion": HANDSHAKE }))).await;
    drop(delay);
    let answer = events.end().await;
    assert_eq!(answer.is("ok").header("content-type"), Some(STREAM));
    gateway.kill();

    let gateway = setup.start().await;
    let session = client.at(gateway.url()).header("mcp-session-id", answer.header("mcp-session-id").unwrap());
    session.call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().header("mcp-session-id"), Some("session-1"));
}

#[tokio::test]
async fn a_refusal_that_comes_after_the_first_keep_alive_is_an_error_on_the_stream() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(json!({ "timeout": "2m" })).start().await;
    let session = gateway.alice().initialize().await;
    let delay = mock.delay("tools/list");
    let events = session.open(&session.message("tools/call", json!({ "name": "read" }))).await;
    let others = &gateway.setup.config["auth"]["api_keys"].as_array().unwrap()[1..];
    gateway.setup.clone().config(json!({ "auth": { "api_keys": others } }));
    gateway.reload().await;
    drop(delay);
    events.end().await.with_status(200).is("UNAUTHENTICATED");
    assert_eq!(mock.calls(), 0);
}
