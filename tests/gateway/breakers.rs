//! Circuit breakers stop only the calls that a fault is about, and only while it lasts.

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

async fn start(upstream: Value) -> (Mock, Gateway) {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(upstream).start().await;
    gateway.alice().tools().await;
    (mock, gateway)
}

/// Calls until a breaker refuses, and gives the wait that it asks for in milliseconds.
async fn open_breaker(client: &Client, tool: &str, arguments: Value) -> u64 {
    until("the breaker", async || {
        let answer = client.call(tool, arguments.clone()).await;
        answer.refusal()["retryAfterMs"].as_u64().filter(|_| answer.outcome() == "CIRCUIT_OPEN")
    })
    .await
}

#[tokio::test]
async fn timeouts_open_one_tools_breaker_and_tool_errors_open_none() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "breaker": { "failures": 2, "open_for": "1h" } }));
    let gateway = setup.tool("read: { effect: read, timeout: 200ms }").start().await;
    for outcome in ["UPSTREAM_TIMEOUT", "UPSTREAM_TIMEOUT", "CIRCUIT_OPEN"] {
        gateway.alice().call("read", json!({ "hold": true })).await.is(outcome);
    }
    assert_eq!(mock.calls(), 2);
    for _ in 0..4 {
        gateway.alice().call("plain", json!({ "is_error": true })).await.is("tool_error");
        gateway.alice().call("plain", json!({ "rpc_error": -32603 })).await.is("-32603");
    }
    assert_eq!(gateway.metric(&["toolgate_breaker_open", "tool=\"read\""]).await, 1.0);
    assert_eq!(gateway.metric(&["toolgate_breaker_open"]).await, 1.0);
}

#[tokio::test]
async fn one_callers_failures_at_one_tool_stop_nobody_and_nothing_else() {
    for fault in [json!({ "hang_up": true }), json!({ "status": 503 }), json!({ "status": 500 })] {
        let (_mock, gateway) = start(json!({})).await;
        open_breaker(&gateway.alice(), "read", fault).await;
        gateway.client("bob").call("read", json!({})).await.is("ok");
        gateway.alice().call("plain", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn a_tool_that_fails_for_several_callers_is_stopped_for_all() {
    let (mock, gateway) = start(json!({ "breaker": { "failures": 2, "open_for": "1h" } })).await;
    for caller in ["alice", "bob"] {
        gateway.client(caller).call("read", json!({ "status": 500 })).await.is("UPSTREAM_ERROR");
    }
    gateway.client("rita").call("read", json!({})).await.is("CIRCUIT_OPEN");
    assert_eq!(mock.calls(), 2);
    gateway.client("rita").call("plain", json!({})).await.is("ok");
}

#[tokio::test]
async fn an_upstream_that_is_back_is_tried_within_a_second_and_a_slow_probe_holds_nobody_up() {
    let (mock, gateway) = start(json!({})).await;
    let (alice, port) = (gateway.alice(), mock.port);
    drop(mock);
    assert!(open_breaker(&alice, "read", json!({})).await <= 1000);
    assert_eq!(gateway.metric(&["toolgate_breaker_open", "tool=\"\""]).await, 1.0);
    let mock = Mock::listen(port, None).await;
    sleep(1100).await;
    let (probe, ()) = tokio::join!(alice.call("read", json!({ "hold": true })), async {
        mock.awaits("tools/call", 1).await;
        gateway.client("bob").call("plain", json!({})).await.is("ok");
        mock.release();
    });
    probe.is("ok");
}

#[tokio::test]
async fn an_outage_behind_a_proxy_is_tried_again_within_a_second() {
    for status in [500, 502, 503] {
        let (_mock, gateway) = start(json!({})).await;
        assert!(open_breaker(&gateway.alice(), "read", json!({ "status": status })).await <= 1000);
        sleep(1100).await;
        gateway.alice().call("read", json!({})).await.is("ok");
        assert_eq!(gateway.metric(&["toolgate_breaker_open"]).await, 0.0);
    }
}

#[tokio::test]
async fn running_out_of_descriptors_is_not_held_against_the_upstream() {
    let mock = Mock::start().await;
    mock.on("tools/call", |seen| mock::with(seen.says("done"), "connection", "close"));
    let gateway = Setup::new(&mock).upstream(json!({ "breaker": { "failures": 1 } })).start().await;
    let alice = gateway.alice();
    for _ in 0..3 {
        alice.call("read", json!({})).await.is("ok");
    }
    let limit = |current| prlimit(Some(gateway.pid()), Resource::Nofile, Rlimit { current, maximum: Some(1024) });
    limit(Some(3)).unwrap();
    for _ in 0..5 {
        alice.call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    }
    limit(Some(1024)).unwrap();
    alice.call("read", json!({})).await.is("ok");
}
