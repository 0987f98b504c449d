//! `subscriptions/listen` promises only what the upstream does, and never goes deaf in silence.

use crate::support::mock::{event, notice, streams};
use crate::support::tokens::{Signer, now};
use crate::support::*;

const LISTEN: &str = "subscriptions/listen";
const UPDATED: &str = "notifications/resources/updated";

fn acknowledgement(uris: &[&str]) -> String {
    notice("subscriptions/acknowledged", json!({ "notifications": { "resourceSubscriptions": uris } }))
}

fn update(uri: &str) -> String {
    notice("resources/updated", json!({ "uri": uri }))
}

async fn promised(events: &mut Events) -> Value {
    events.next().await.unwrap()["params"]["notifications"]["resourceSubscriptions"].clone()
}

#[tokio::test]
async fn a_slow_servers_choice_is_waited_for() {
    let mock = Mock::start().await;
    let mut opened = streams(&mock, LISTEN);
    let gateway = Setup::new(&mock).start().await;
    let mut events = gateway.alice().listen(&["x://a", "x://b"]).await;
    let (_, upstream) = opened.recv().await.unwrap();
    upstream.send(acknowledgement(&["x://b"]) + &update("x://a") + &update("x://b")).unwrap();
    assert_eq!(promised(&mut events).await, json!(["x://b"]));
    assert_eq!(events.next().await.unwrap()["params"]["uri"], "x://b");
}

#[tokio::test]
async fn a_stream_recovers_from_an_error_and_ends_without_a_result_if_its_promise_is_broken() {
    let mock = Mock::start().await;
    let mut opened = streams(&mock, LISTEN);
    let gateway = Setup::new(&mock).start().await;
    let alice = gateway.alice();
    let (mut events, (seen, upstream)) = tokio::join!(alice.listen(&["x://a"]), async {
        let (seen, upstream) = opened.recv().await.unwrap();
        upstream.send(acknowledgement(&["x://a"])).unwrap();
        (seen, upstream)
    });
    assert_eq!(promised(&mut events).await, json!(["x://a"]));
    let error = json!({ "jsonrpc": "2.0", "id": seen.body["id"], "error": { "code": -32603, "message": "" } });
    upstream.send(event(error)).unwrap();

    let (_, upstream) = opened.recv().await.unwrap();
    upstream.send(acknowledgement(&["x://a"]) + &update("x://a/part")).unwrap();
    assert_eq!(events.next().await.unwrap()["method"], "notifications/tools/list_changed");
    for uri in ["x://a", "x://a/part"] {
        assert_eq!(events.next().await.unwrap()["params"]["uri"], uri);
    }
    drop(upstream);

    let (_, upstream) = opened.recv().await.unwrap();
    upstream.send(acknowledgement(&[])).unwrap();
    events.end().await.is("nothing");
}

#[tokio::test]
async fn a_server_that_keeps_refusing_is_reported_and_nothing_is_acknowledged() {
    let mock = Mock::start().await;
    mock.on(LISTEN, |seen| seen.error(-32603));
    let gateway = Setup::new(&mock).start().await;
    assert!(gateway.alice().listen(&["x://a"]).await.end().await.is("UPSTREAM_ERROR").events.is_empty());
}

#[tokio::test]
async fn a_stream_that_a_process_tears_down_is_opened_again() {
    let gateway = crate::stdio::setup(&[], json!({})).start().await;
    let mut events = gateway.alice().listen(&["x://a"]).await;
    assert_eq!(promised(&mut events).await, json!(["x://a"]));
    assert_eq!(events.next_of(UPDATED).await["params"]["uri"], "x://a");
}

#[tokio::test]
async fn a_tokens_expiry_ends_the_stream_without_a_result() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).start().await;
    let client = gateway.client(&signer.token(json!({ "sub": "alice", "exp": now() + 3 })));
    assert_eq!(client.listen(&[]).await.end().await.is("nothing").events.len(), 1);
}

#[tokio::test]
async fn equal_listens_share_a_stream_unless_their_credentials_differ() {
    for (headers, expected) in [(json!({}), 1), (json!({ "x-user": "${caller.subject}" }), 2)] {
        let mock = Mock::start().await;
        let upstreams = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
        let opened = upstreams.clone();
        mock.on(LISTEN, move |_| {
            let (upstream, response) = mock::stream("text/event-stream");
            upstream.send(acknowledgement(&["x://a"])).unwrap();
            opened.lock().push(upstream);
            response
        });
        let gateway = Setup::new(&mock).upstream(json!({ "headers": headers })).start().await;
        let mut listeners = Vec::new();
        for caller in ["alice", "alice", "bob"] {
            let mut events = gateway.client(caller).listen(&["x://a"]).await;
            assert_eq!(promised(&mut events).await, json!(["x://a"]));
            listeners.push(events);
        }
        assert_eq!(mock.seen(LISTEN).len(), expected);

        drop(listeners.remove(0));
        sleep(100).await;
        upstreams.lock().iter().for_each(|upstream| upstream.send(update("x://a")).unwrap());
        for mut events in listeners {
            assert_eq!(events.next().await.unwrap()["method"], UPDATED);
        }
        eventually("the streams to close", async || upstreams.lock().iter().all(|it| it.is_closed())).await;
    }
}

#[tokio::test]
async fn a_subscriber_hears_of_a_resources_parts_and_not_of_its_neighbours() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).start().await;
    let [stateless, session] = gateway.both().await;
    session.request("resources/subscribe", json!({ "uri": "doc://1" })).await.is("ok");
    for (client, method) in [(stateless, LISTEN), (session, "GET")] {
        let mut opened = streams(&mock, method);
        let (mut events, _upstream) = tokio::join!(client.listen(&["doc://1"]), async {
            let (_, upstream) = opened.recv().await.unwrap();
            upstream.send(["doc://10", "doc://1.bak", "doc://1/a", "doc://1#b"].map(update).concat()).unwrap();
            upstream
        });
        for uri in ["doc://1/a", "doc://1#b"] {
            assert_eq!(events.next_of(UPDATED).await["params"]["uri"], uri);
        }
    }
}
