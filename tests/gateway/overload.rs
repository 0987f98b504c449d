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

/// A request gives its place back a moment after its client has the answer.
async fn until_idle(gateway: &Gateway) {
    eventually("no call in flight", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 0.0).await;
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
    until_idle(&gateway).await;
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
    until_idle(&gateway).await;
    let _open = [alice.listen(&[]).await, gateway.client("bob").listen(&[]).await];
    alice.listen(&[]).await.end().await.is("OVERLOADED");
    session.listen(&[]).await.end().await.with_status(503);
    until_idle(&gateway).await;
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

#[tokio::test]
async fn a_body_counts_as_what_it_takes_once_it_is_parsed() {
    let (_mock, gateway) = start(json!({ "buffered": "8MiB" })).await;
    let nested = vec![(0..20).fold(json!(1), |inner, _| json!({ "a": inner })); 800];
    let refused = gateway.alice().call("read", json!({ "nested": nested })).await;
    assert_has(&refused.with_status(413).text, "limits.buffered");
    gateway.alice().call("read", json!({ "text": json!(nested).to_string().repeat(20) })).await.is("ok");
}

#[tokio::test]
async fn writes_that_hang_stop_only_their_own_callers_writes_at_that_upstream() {
    let (mock, gateway) = start(json!({ "calls_per_caller": 3, "calls_per_upstream": 3 })).await;
    let (alice, hanging) = (gateway.alice(), || json!({ "hold": true }));
    for count in 1..=3 {
        let key = count.to_string();
        tokio::select! {
            answer = alice.write(&key, hanging()) => panic!("{answer:?}"),
            _ = mock.awaits("tools/call", count) => {}
        }
    }
    eventually("room for a read", async || alice.call("read", json!({})).await.outcome() == "ok").await;
    alice.write("4", json!({})).await.is("OVERLOADED");
    alice.at(format!("{}/mcp/other", gateway.base)).write("4", json!({})).await.is("ok");
    gateway.client("bob").write("4", json!({})).await.is("ok");
    mock.release();
    alice.write("1", hanging()).await.is("replayed");
    eventually("room for a write", async || alice.write("4", json!({})).await.outcome() == "ok").await;
}

#[tokio::test]
async fn unread_events_count_against_their_callers_share() {
    let (mock, gateway) = start(json!({ "buffered": "1MiB" })).await;
    let mut opened = mock::streams(&mock, "GET");
    let session = gateway.alice().initialize().await;
    let unread = session.listen(&[]).await;
    let (_, upstream) = opened.recv().await.unwrap();
    let log = mock::notice("message", json!({ "level": "error", "data": "x".repeat(100_000) }));
    let large = json!({ "text": "x".repeat(150_000) });
    eventually("the share to fill", async || {
        (0..10).for_each(|_| upstream.send(log.clone()).unwrap());
        sleep(200).await;
        session.call("read", large.clone()).await.outcome() == "OVERLOADED"
    })
    .await;
    gateway.client("bob").call("read", large.clone()).await.is("ok");
    drop(unread);
    eventually("the share to empty", async || session.call("read", large.clone()).await.outcome() == "ok").await;
}
