//! Upstreams that are slow, down, broken or hostile.

use futures_util::stream::{self, StreamExt};

use crate::support::mock::{body, event, notice, streamed};
use crate::support::*;

async fn start(upstream: Value) -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(upstream).start().await;
    gateway.alice().tools().await;
    (mock, gateway)
}

#[tokio::test]
async fn retry_is_said_only_where_it_cannot_double_an_effect() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).open_policy("  \"*\": { timeout: 200ms }").start().await;
    let answer = gateway.alice().call("read", json!({ "hold": true })).await;
    assert!(answer.is("UPSTREAM_TIMEOUT").refusal()["retryAfterMs"].as_u64() > Some(0));
    for arguments in [json!({ "hold": true }), json!({ "hang_up": true }), json!({ "status": 502 })] {
        let answer = gateway.alice().call("plain", arguments).await;
        assert_eq!(answer.with_status(200).is("OUTCOME_UNKNOWN").refusal().get("retryAfterMs"), None);
    }
    assert_eq!(mock.calls(), 4);
    gateway.alice().call("read", json!({ "hang_up": true })).await.is("UPSTREAM_UNAVAILABLE");
}

#[tokio::test]
async fn the_upstreams_own_refusals_are_translated_and_show_no_address() {
    let (mock, gateway) = start(json!({})).await;
    let answer = gateway.alice().call("read", json!({ "status": 401 })).await;
    assert_eq!(answer.with_status(200).is("UPSTREAM_ERROR").header("www-authenticate"), None);
    assert_eq!(
        gateway.alice().call("plain", json!({ "status": 429 })).await.is("RATE_LIMITED").refusal()["retryAfterMs"],
        7000
    );
    gateway.alice().call("plain", json!({ "rpc_error": -32602, "status": 400 })).await.with_status(200).is("-32602");
    gateway.alice().call("plain", json!({ "rpc_error": -32021, "status": 400 })).await.with_status(400).is("-32021");
    let port = mock.port.to_string();
    drop(mock);
    sleep(100).await;
    let answer = gateway.alice().call("plain", json!({})).await;
    assert!(!answer.with_status(200).is("UPSTREAM_UNAVAILABLE").said().contains(&format!(":{port}")));
}

#[tokio::test]
async fn garbage_and_endless_answers_give_a_typed_error() {
    let (mock, gateway) = start(json!({ "breaker": { "failures": 100 } })).await;
    let answers: [fn(Seen) -> mock::Response; 8] = [
        |_| body("application/json", "<html>"),
        |_| body("text/html", "<html>"),
        |_| body("application/json", ""),
        |_| body("application/json", r#"{"jsonrpc":"2.0","id":"another","result":{}}"#),
        |seen| seen.result(json!({ "resultType": "task" })),
        |_| {
            streamed(
                "application/json",
                stream::once(async { "{\"a\":\"".into() }).chain(stream::repeat("x".repeat(1 << 20))),
            )
        },
        |_| streamed("text/event-stream", stream::repeat("x".repeat(1 << 20))),
        |_| mock::with(mock::status(307), "location", "/elsewhere"),
    ];
    for answer in answers {
        mock.on("tools/call", answer);
        gateway.alice().call("read", json!({})).await.with_status(200).is("UPSTREAM_ERROR");
    }
    assert!(mock.seen("").iter().all(|seen| seen.uri == "/mcp"));
}

#[tokio::test]
async fn a_stall_and_a_flood_end_in_time_and_leave_other_upstreams_alone() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    let upstreams = json!({ "up": { "timeout": "1s", "max_duration": "2s" }, "other": { "url": other.url } });
    let gateway = Setup::new(&mock).config(json!({ "upstreams": upstreams })).start().await;
    mock.on("tools/call", |_| streamed("text/event-stream", stream::pending()));
    gateway.alice().call("read", json!({})).await.is("UPSTREAM_TIMEOUT");

    mock.on("tools/call", |seen| {
        let progress =
            notice("progress", json!({ "progressToken": seen.params()["_meta"]["progressToken"], "progress": 1 }));
        streamed("text/event-stream", stream::repeat(progress))
    });
    let (alice, neighbour) = (gateway.alice(), gateway.alice().at(format!("{}/mcp/other", gateway.base)));
    let flooded =
        alice.open(&alice.message("tools/call", json!({ "name": "read", "_meta": { "progressToken": 1 } }))).await;
    neighbour.call("read", json!({})).await.is("ok");
    let events = flooded.end().await.is("UPSTREAM_TIMEOUT").events.len();
    assert!((1..=3010).contains(&events), "{events}");
}

#[tokio::test]
async fn progress_restarts_the_timeout() {
    let (mock, gateway) = start(json!({ "timeout": "2s" })).await;
    mock.on("tools/call", |seen| {
        let progress =
            notice("progress", json!({ "progressToken": seen.params()["_meta"]["progressToken"], "progress": 1 }));
        let events =
            stream::repeat(progress).take(11).chain(stream::iter([event(seen.reply(json!({ "content": [] })))]));
        streamed("text/event-stream", events.then(async |event| (sleep(250).await, event).1))
    });
    gateway.alice().request("tools/call", json!({ "name": "read", "_meta": { "progressToken": 1 } })).await.is("ok");
}
