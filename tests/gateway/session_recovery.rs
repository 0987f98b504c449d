//! An upstream session outlives what it can: restarts, load balancers and broken streams.

use std::time::Instant;

use crate::support::mock::{Response, body, event, notice, status, streams, with};
use crate::support::*;

fn in_session(seen: &Seen, id: &str) -> bool {
    seen.header("mcp-session-id") == Some(id)
}

#[tokio::test]
async fn a_session_that_keeps_failing_is_replaced_and_no_write_is_sent_twice() {
    let failures: [fn(&Seen) -> Response; 5] =
        [|_| status(401), |_| status(500), |_| status(503), |seen| seen.error(-32000), |_| body("text/html", "gone")];
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    for (number, failure) in failures.into_iter().enumerate() {
        let session = gateway.alice().initialize().await;
        session.request("resources/subscribe", json!({ "uri": "x://a" })).await.is("ok");
        session.tools().await;
        let old = format!("session-{}", mock.seen("initialize").len());
        for method in ["tools/call", "ping"] {
            let old = old.clone();
            mock.on(method, move |seen| if in_session(&seen, &old) { failure(&seen) } else { seen.says("done") });
        }
        let before = mock.calls();
        let mut outcomes = Vec::new();
        for attempt in 0..3 {
            outcomes.push(session.write(&format!("{number} {attempt}"), json!({})).await.outcome());
        }
        assert!(outcomes[0] != "ok" && outcomes[2] == "ok", "{number}: {outcomes:?}");
        assert_eq!(mock.calls() - before, 3);
        assert!(!in_session(mock.seen("resources/subscribe").last().unwrap(), &old));
    }
}

#[tokio::test]
async fn a_session_outlives_a_failing_tool_and_an_outage() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let session = gateway.alice().initialize().await;
    for arguments in [json!({ "status": 500 }), json!({ "rpc_error": -32000 }), json!({ "rpc_error": -32000 })] {
        session.call("read", arguments).await;
    }
    session.call("read", json!({})).await.is("ok");
    assert_eq!(mock.seen("initialize").len(), 1);

    for method in ["initialize", "ping", "tools/call"] {
        mock.on(method, |_| status(503));
    }
    sleep(1100).await;
    for _ in 0..3 {
        session.call("read", json!({})).await.is("UPSTREAM_UNAVAILABLE");
    }
    mock.behaves_as_usual();
    session.call("read", json!({})).await.is("ok");
    assert!(in_session(&mock.last_call(), "session-1") && mock.seen("DELETE").is_empty());
}

#[tokio::test]
async fn each_session_gets_its_own_cookies_back_at_every_replica() {
    let mock = Mock::start().await;
    mock.on("initialize", |seen| {
        let hello =
            json!({ "protocolVersion": HANDSHAKE, "capabilities": {}, "serverInfo": { "name": "m", "version": "1" } });
        let response = with(seen.result(hello), "mcp-session-id", &seen.number.to_string());
        with(response, "set-cookie", &format!("node={}; Path=/; HttpOnly", seen.number))
    });
    mock.on("tools/call", |seen| with(seen.says("done"), "set-cookie", "visited=yes"));
    let setup = Setup::new(&mock).store(Store::Redis);
    let (first, second) = (setup.start().await, setup.start().await);
    let [alice, bob] = [first.alice().initialize().await, first.client("bob").initialize().await];
    for (client, cookie) in [
        (&alice, Some("node=1")),
        (&alice, Some("node=1; visited=yes")),
        (&bob.at(second.url()), Some("node=2")),
        (&first.alice(), None),
        (&first.client("bob"), None),
    ] {
        client.call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().header("cookie"), cookie);
    }
    assert_eq!(mock.seen("notifications/initialized")[0].header("cookie"), Some("node=1"));
    assert!(mock.seen("initialize").iter().all(|seen| seen.header("cookie").is_none()));
}

#[tokio::test]
async fn the_notification_stream_is_resumed_no_sooner_than_the_server_asks() {
    let mock = Mock::start().await;
    let mut opened = streams(&mock, "GET");
    let gateway = Setup::new(&mock).start().await;
    let mut events = gateway.alice().initialize().await.listen(&[]).await;
    let (_, mut upstream) = opened.recv().await.unwrap();
    upstream.send("id: first\nretry: 1200\ndata:\n\n".to_owned()).unwrap();
    // The id and the pause also hold for a connection that sets neither.
    for _ in 0..2 {
        drop(upstream);
        let ended = Instant::now();
        let (seen, next) = opened.recv().await.unwrap();
        assert!(ended.elapsed().as_millis() >= 1200);
        assert_eq!(seen.header("last-event-id"), Some("first"));
        upstream = next;
    }
    sleep(1200).await;
    upstream.send(notice("message", json!({ "level": "error", "data": "missed" }))).unwrap();
    assert_eq!(events.next().await.unwrap()["params"]["data"], "missed");

    // A server that no longer has the event is asked afresh, and the client hears that it may have missed something.
    mock.on("GET", |seen| match seen.header("last-event-id") {
        Some(_) => status(400),
        None => mock::streamed("text/event-stream", futures_util::stream::pending()),
    });
    drop(upstream);
    events.next_of("notifications/tools/list_changed").await;
}

#[tokio::test]
async fn a_calls_stream_is_polled_at_the_pace_that_the_server_set_once() {
    let mock = Mock::start().await;
    mock.on("tools/call", |_| body("text/event-stream", "id: 1\nretry: 700\ndata:\n\n"));
    let mut opened = streams(&mock, "GET");
    let gateway = Setup::new(&mock).start().await;
    let session = gateway.alice().initialize().await;
    let (answer, ()) = tokio::join!(session.call("read", json!({})), async {
        drop(opened.recv().await);
        let ended = Instant::now();
        let (_, upstream) = opened.recv().await.unwrap();
        assert!(ended.elapsed().as_millis() >= 700);
        upstream.send(event(mock.last_call().reply(json!({ "content": [] })))).unwrap();
    });
    answer.is("ok");
}

#[tokio::test]
async fn a_passing_fault_costs_neither_the_session_nor_its_running_write() {
    let mock = Mock::start().await;
    mock.on("ping", |seen| if seen.number == 1 { status(503) } else { seen.result(json!({})) });
    let gateway = Setup::new(&mock).start().await;
    let session = gateway.alice().initialize().await;
    let (write, ()) = tokio::join!(session.write("k", json!({ "hold": true })), async {
        mock.awaits("tools/call", 1).await;
        session.call("read", json!({ "status": 503 })).await.is("UPSTREAM_UNAVAILABLE");
        session.call("read", json!({})).await.is("ok");
        assert!(in_session(&mock.last_call(), "session-1") && in_session(&mock.awaits("DELETE", 1).await, "session-2"));
        mock.release();
    });
    write.is("ok");
}

#[tokio::test]
async fn a_session_in_which_the_server_is_silent_is_replaced() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(json!({ "timeout": "3s" })).start().await;
    let session = gateway.alice().initialize().await;
    session.tools().await;
    for method in ["tools/call", "ping"] {
        mock.on_async(method, async |seen| {
            if in_session(&seen, "session-1") {
                std::future::pending::<()>().await;
            }
            Some(seen.says("done"))
        });
    }
    session.call("read", json!({})).await.is("UPSTREAM_TIMEOUT");
    eventually("a new session", async || session.call("read", json!({})).await.outcome() == "ok").await;
}
