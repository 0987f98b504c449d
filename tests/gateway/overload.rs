//! More work than the gateway takes on, and clients that are slow.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

async fn start(limits: Value) -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock)
        .config(json!({ "limits": limits, "upstreams": { "other": { "url": mock.url } } }))
        .start()
        .await;
    (mock, gateway)
}

#[tokio::test]
async fn calls_are_bounded_for_each_caller_for_each_upstream_and_in_all() {
    let (mock, gateway) = start(json!({ "calls_per_caller": 2, "calls_per_upstream": 3, "calls": 4 })).await;
    let other = |name| gateway.client(name).at(format!("{}/mcp/other", gateway.base));
    let mut held = Vec::new();
    for (admitted, refused) in [
        (vec![gateway.alice(), gateway.alice()], other("alice")),
        (vec![gateway.client("bob")], gateway.client("rita")),
        (vec![other("bob")], other("rita")),
    ] {
        held.extend(
            admitted
                .into_iter()
                .map(|client| tokio::spawn(async move { client.call("read", json!({ "hold": true })).await })),
        );
        mock.awaits("tools/call", held.len()).await;
        refused.call("read", json!({})).await.is("OVERLOADED");
    }
    mock.release();
    assert!(join_all(held).await.into_iter().all(|answer| answer.unwrap().outcome() == "ok") && mock.calls() == 4);
    gateway.alice().call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_caller_at_its_limit_can_still_cancel() {
    let (mock, gateway) = start(json!({ "calls_per_caller": 1 })).await;
    let session = gateway.alice().initialize().await;
    let call = session.message("tools/call", json!({ "name": "read", "arguments": { "hold": true } }));
    tokio::join!(session.post(&call), async {
        mock.awaits("tools/call", 1).await;
        session.call("read", json!({})).await.is("OVERLOADED");
        session.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await.with_status(202);
    });
    mock.awaits("notifications/cancelled", 1).await;
}

#[tokio::test]
async fn streams_are_bounded_and_take_no_room_from_calls() {
    let (_mock, gateway) = start(json!({ "streams_per_caller": 1, "calls_per_caller": 1 })).await;
    let [alice, session] = gateway.both().await;
    let _open = [alice.listen(&[]).await, gateway.client("bob").listen(&[]).await];
    alice.listen(&[]).await.end().await.is("OVERLOADED");
    session.listen(&[]).await.end().await.with_status(503);
    alice.call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn one_caller_cannot_take_all_the_buffered_bytes() {
    let (mock, gateway) = start(json!({ "buffered": "2MiB" })).await;
    let (alice, large) = (gateway.alice(), json!({ "text": "x".repeat(700_000) }));
    let mut slow = gateway.connect().await;
    slow.write_all(format!("{}{}", post_head("alice", 1_000_000), " ".repeat(900_000)).as_bytes()).await.unwrap();
    eventually("the slow call", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 1.0).await;
    alice.call("read", large.clone()).await.is("OVERLOADED");
    alice.call("read", json!({})).await.is("ok");
    gateway.client("bob").call("read", large.clone()).await.is("ok");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn connections_are_bounded_and_silent_or_slow_ones_are_closed() {
    let (mock, gateway) = start(json!({ "connections": 3 })).await;
    let mut open = [gateway.connect().await, gateway.connect().await, gateway.connect().await, gateway.connect().await];
    open[1].write_all(b"POST /mcp/up HTTP/1.1\r\nhost: slow").await.unwrap();
    open[2].write_all(post_head("alice", 100).as_bytes()).await.unwrap();
    for (stream, start) in open.iter_mut().zip(["", "", "HTTP/1.1 408", "HTTP/1.1 503"]) {
        let mut said = String::new();
        tokio::time::timeout(PATIENCE, stream.read_to_string(&mut said)).await.unwrap().unwrap();
        assert_eq!(said.get(..12).unwrap_or_default(), start);
    }
    assert!(mock.seen("").is_empty());
    gateway.alice().call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_client_that_never_reads_holds_its_place_only_for_a_while() {
    let (mock, gateway) = start(json!({ "calls_per_caller": 1 })).await;
    let call = gateway
        .alice()
        .speaking(HANDSHAKE)
        .message("tools/call", json!({ "name": "read", "arguments": { "size": 30_000_000 } }));
    let mut deaf = gateway.connect().await;
    deaf.write_all(format!("{}{call}", post_head("alice", call.to_string().len())).as_bytes()).await.unwrap();
    mock.awaits("tools/call", 1).await;
    gateway.audited(json!({ "outcome": "ok" })).await;
    gateway.alice().call("read", json!({})).await.is("OVERLOADED");
    gateway.client("bob").call("read", json!({})).await.is("ok");
    eventually("the stall to end", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 0.0).await;
}
