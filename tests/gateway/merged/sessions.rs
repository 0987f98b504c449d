//! One client session, or one listen, across several members.

use super::{client_of_all, two_members, with_own_resources};
use crate::support::mock::{notice, status, streams};
use crate::support::*;

#[tokio::test]
async fn replicas_share_each_members_session_and_its_settings_and_end_them_together() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let setup = with_own_resources(two_members(&up, &other)).store(Store::Redis);
    assert_eq!(setup.cli("pin").await.status, 0);
    let before = [&up, &other].map(|mock| (mock.seen("initialize").len(), mock.seen("DELETE").len()));
    let gateways = [setup.start().await, setup.start().await];
    let first = client_of_all(&gateways[0], "alice").initialize().await;
    let second = first.at(format!("{}/mcp/all", gateways[1].base));
    assert_eq!(up.seen("initialize").len(), before[0].0, "the greeting comes from the lock files");

    for client in [&first, &second] {
        client.call("up__read", json!({})).await.is("ok");
    }
    first.request("logging/setLevel", json!({ "level": "error" })).await.is("ok");
    for tool in ["up__read", "other__read"] {
        second.call(tool, json!({})).await.is("ok");
    }
    first.request("resources/subscribe", json!({ "uri": "other://1" })).await.is("ok");
    second.verb("DELETE").await.with_status(200);
    first.call("up__read", json!({})).await.with_status(404);

    for (mock, (opened, deleted)) in [&up, &other].into_iter().zip(before) {
        assert_eq!([mock.seen("initialize").len(), mock.seen("DELETE").len()], [opened + 1, deleted + 1]);
        assert_eq!(mock.seen("logging/setLevel")[0].params()["level"], "error");
    }
    assert!(up.seen("resources/subscribe").is_empty());
}

#[tokio::test]
async fn a_sessions_stream_carries_the_notices_of_members_of_both_generations() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let (mut gets, mut listens) = (streams(&up, "GET"), streams(other.speaks_only(STATELESS), "subscriptions/listen"));
    let gateway = with_own_resources(two_members(&up, &other)).start().await;
    let client = client_of_all(&gateway, "alice").initialize().await;
    for uri in ["up://1", "other://1"] {
        client.request("resources/subscribe", json!({ "uri": uri })).await.is("ok");
    }
    let mut notices = client.listen(&[]).await;
    let servers = [gets.recv().await.unwrap().1, listens.recv().await.unwrap().1];
    for (server, [foreign, own]) in servers.iter().zip([["other://1", "up://1"], ["up://1", "other://1"]]) {
        for uri in [foreign, own] {
            server.send(notice("resources/updated", json!({ "uri": uri }))).unwrap();
        }
        assert_eq!(notices.next_of("notifications/resources/updated").await["params"]["uri"], own);
    }
    client.request("resources/unsubscribe", json!({ "uri": "up://1" })).await.is("ok");
    assert_eq!(up.seen("resources/unsubscribe").len(), 1);
}

#[tokio::test]
async fn a_listen_is_promised_the_resources_of_the_members_that_work() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let mut gets = streams(up.speaks_only(HANDSHAKE), "GET");
    other.before_handlers(|_| Some(status(503)));
    let gateway = with_own_resources(two_members(&up, &other)).start().await;
    let mut notices = client_of_all(&gateway, "alice").listen(&["up://1", "other://1", "both://1"]).await;
    assert_eq!(notices.next().await.unwrap()["params"]["notifications"]["resourceSubscriptions"], json!(["up://1"]));
    let (_, server) = gets.recv().await.unwrap();
    server.send(notice("resources/updated", json!({ "uri": "up://1" }))).unwrap();
    assert_eq!(notices.next_of("notifications/resources/updated").await["params"]["uri"], "up://1");
}

#[tokio::test]
async fn a_reload_that_changes_the_members_tells_the_client_and_keeps_its_session() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let gateway = two_members(&up, &other).start().await;
    let client = client_of_all(&gateway, "alice").initialize().await;
    let mut notices = client.listen(&[]).await;
    let _ = gateway.setup.clone().config(json!({ "endpoints": { "all": { "upstreams": ["other"] } } }));
    gateway.reload().await;
    notices.next_of("notifications/tools/list_changed").await;
    client.call("up__read", json!({})).await.is("FORBIDDEN");
    client.call("other__read", json!({})).await.is("ok");
    client.verb("DELETE").await.with_status(200);
    assert_eq!([up.seen("DELETE").len(), other.seen("DELETE").len()], [1, 1]);
}

#[tokio::test]
async fn a_new_name_is_announced_on_a_stream_that_stays_open() {
    let (up, other) = (Mock::start().await, Mock::start().await);
    let gateway = two_members(&up, &other).start().await;
    let mut notices = client_of_all(&gateway, "alice").listen(&[]).await;
    notices.next_of("notifications/subscriptions/acknowledged").await;
    for name in ["look", "see"] {
        let _ = gateway.setup.clone().config(json!({ "endpoints": { "all": { "rename": { "up__read": name } } } }));
        gateway.reload().await;
        notices.next_of("notifications/tools/list_changed").await;
    }
}
