//! How a session ends, and what it keeps until then.

use crate::support::mock::{body, event, notice, status, streams};
use crate::support::*;

/// Issued by the first release to Alice, under the `seal_key` "a configured secret". The server's session is `released`.
const RELEASED_ID: &str = "-vPRC_vWgX6imwMT94qn3U1-jhQrEnPdRQv6rg7f7atwvCDuEet4PRs7B2au6xxUz-OlK5Ng4FYXphtcBdInKHZ7TTRxNRqw-FHC6LuvE4zvsdfuDiHwdPaF5r9w3jjQsRST-NxQopUX-LxOmLBGlnaBp0R4DWhe-SNOaVGIGzycljWs7alXI4xgJ7iw-a5tl12rhq8E5BUAszifRLwCmebd9d_XytqulxMBi3onZ9lbd3f8uCcwOOua4wwogA";

async fn ping(client: &Client) -> u16 {
    client.request("ping", json!({})).await.status
}

/// The server's sessions that the gateway has closed.
fn closed(mock: &Mock) -> Vec<String> {
    mock.seen("DELETE").iter().map(|seen| seen.header("mcp-session-id").unwrap().to_owned()).collect()
}

/// Opens as many sessions as one caller may have idle.
async fn crowd_out(gateway: &Gateway) {
    for _ in 0..256 {
        gateway.alice().speaking(HANDSHAKE).offer().await.is("ok");
    }
}

#[tokio::test]
async fn a_deleted_session_stays_deleted_after_a_crash() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).store(store);
        let mut gateway = setup.start().await;
        let (deleted, kept) = (gateway.alice().initialize().await, gateway.alice().initialize().await);
        deleted.verb("DELETE").await.with_status(200);
        gateway.kill();

        let gateway = setup.start().await;
        let deleted = deleted.at(gateway.url());
        let (call, stream, delete) =
            tokio::join!(deleted.call("read", json!({})), deleted.verb("GET"), deleted.verb("DELETE"));
        assert_eq!([call.status, stream.status, delete.status], [404; 3]);
        assert_eq!((mock.calls(), closed(&mock)), (0, vec!["session-1".to_owned()]));
        kept.at(gateway.url()).call("read", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn a_deleted_session_is_gone_at_once_at_a_replica_that_has_served_it_and_at_one_that_has_not() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).store(Store::Redis);
    let replicas = [setup.start().await, setup.start().await, setup.start().await];
    let session = replicas[0].alice().initialize().await;
    assert_eq!(ping(&session.at(replicas[1].url())).await, 200);
    session.verb("DELETE").await.with_status(200);
    for replica in &replicas[1..] {
        session.at(replica.url()).call("read", json!({})).await.with_status(404);
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn what_happens_to_a_session_while_redis_is_down_is_stored_when_it_is_back() {
    let (mock, mut redis) = (Mock::start().await, Redis::durable());
    let setup = Setup::new(&mock).redis(&redis);
    let replicas = [setup.start().await, setup.start().await];
    let (deleted, subscribed) = (replicas[0].alice().initialize().await, replicas[0].alice().initialize().await);
    let mut gets = streams(&mock, "GET");
    let mut events = subscribed.at(replicas[1].url()).listen(&[]).await;
    let (_, upstream) = gets.recv().await.unwrap();

    redis.kill();
    deleted.verb("DELETE").await.with_status(200);
    assert_eq!((ping(&deleted).await, closed(&mock)), (404, vec!["session-1".to_owned()]));
    subscribed.request("resources/subscribe", json!({ "uri": "x://a" })).await.is("ok");
    redis.restart();

    eventually("the deletion", async || ping(&deleted.at(replicas[1].url())).await == 404).await;
    let updating = eventually("an update to be delivered", async || {
        upstream.send(notice("resources/updated", json!({ "uri": "x://a" }))).is_err()
    });
    tokio::select! {
        _ = events.next_of("notifications/resources/updated") => {}
        () = updating => panic!("the gateway has closed the server's stream"),
    }
}

#[tokio::test]
async fn a_session_expires_unless_it_is_used_and_is_then_closed_at_the_server() {
    let expires = async |store| {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).store(store).config(json!({ "session_timeout": "4s" }));
        let mut gateway = setup.start().await;
        let used = gateway.alice().initialize().await;
        let listening = gateway.alice().initialize().await;
        let _stream = listening.listen(&[]).await;
        let idle = gateway.alice().initialize().await;
        eventually("the idle session to be closed", async || {
            assert_eq!(ping(&used).await, 200);
            !closed(&mock).is_empty()
        })
        .await;
        assert_eq!(closed(&mock), ["session-3"]);
        assert_eq!([ping(&used).await, ping(&listening).await, ping(&idle).await], [200, 200, 404]);

        gateway.kill();
        let gateway = setup.start().await;
        assert_eq!(ping(&used.at(gateway.url())).await, 200);
        idle.at(gateway.url()).call("read", json!({})).await.with_status(404);
        assert_eq!(mock.calls(), 0);
    };
    futures_util::future::join_all(STORES.map(expires)).await;
}

#[tokio::test]
async fn an_id_of_the_first_release_is_accepted_for_one_timeout() {
    let accepted = async |store| {
        let mock = Mock::start().await;
        let settings = json!({ "seal_key": "a configured secret", "session_timeout": "2s" });
        let setup = Setup::new(&mock).store(store).config(settings);
        let released = |gateway: &Gateway| gateway.alice().speaking(HANDSHAKE).header("mcp-session-id", RELEASED_ID);
        let mut gateway = setup.start().await;
        released(&gateway).call("read", json!({})).await.is("ok");
        assert_eq!(mock.last_call().header("mcp-session-id"), Some("released"));
        gateway.kill();

        sleep(2500).await;
        released(&setup.start().await).call("read", json!({})).await.with_status(404);
        assert_eq!(mock.calls(), 1);
    };
    futures_util::future::join_all(STORES.map(accepted)).await;
}

#[tokio::test]
async fn a_restored_session_keeps_its_subscriptions_and_log_level() {
    for store in STORES {
        let mock = Mock::start().await;
        mock.on("GET", |_| {
            let updates = ["x://dropped", "x://kept"].map(|uri| notice("resources/updated", json!({ "uri": uri })));
            let logs = ["info", "error"].map(|level| notice("message", json!({ "level": level, "data": 1 })));
            body("text/event-stream", updates.concat() + &logs.concat())
        });
        let setup = Setup::new(&mock).store(store);
        let mut gateway = setup.start().await;
        let session = gateway.alice().initialize().await;
        session.request("logging/setLevel", json!({ "level": "error" })).await.is("ok");
        for (method, uri) in [("subscribe", "x://kept"), ("subscribe", "x://dropped"), ("unsubscribe", "x://dropped")] {
            session.request(&format!("resources/{method}"), json!({ "uri": uri })).await.is("ok");
        }
        gateway.kill();

        let gateway = setup.start().await;
        let mut events = session.at(gateway.url()).listen(&[]).await;
        assert_eq!(events.next().await.unwrap()["params"]["uri"], "x://kept");
        assert_eq!(events.next().await.unwrap()["params"]["level"], "error");
    }
}

#[tokio::test]
async fn a_forgotten_session_is_closed_at_the_server_and_restored_with_a_new_one() {
    let mock = Mock::start().await;
    mock.on("tools/call", |seen| {
        let log = notice("message", json!({ "level": "info", "data": 1 }));
        body("text/event-stream", log + &event(seen.reply(json!({ "content": [] }))))
    });
    let gateway = Setup::new(&mock).start().await;
    let bobs = gateway.client("bob").initialize().await;
    let oldest = gateway.alice().initialize().await;
    oldest.request("logging/setLevel", json!({ "level": "error" })).await.is("ok");
    crowd_out(&gateway).await;
    mock.awaits("DELETE", 1).await;
    assert_eq!(closed(&mock), ["session-2"]);

    assert!(oldest.call("read", json!({})).await.is("ok").events.is_empty());
    assert_eq!(mock.last_call().header("mcp-session-id"), Some("session-259"));
    assert_eq!(mock.awaits("logging/setLevel", 2).await.header("mcp-session-id"), Some("session-259"));
    bobs.call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().header("mcp-session-id"), Some("session-1"));
}

#[tokio::test]
async fn only_the_last_replica_to_forget_a_session_closes_it() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).store(Store::Redis);
    let replicas = [setup.start().await, setup.start().await];
    let shared = replicas[0].alice().initialize().await;
    assert_eq!(ping(&shared.at(replicas[1].url())).await, 200);
    replicas[0].alice().initialize().await;

    crowd_out(&replicas[0]).await;
    mock.awaits("DELETE", 1).await;
    shared.at(replicas[1].url()).call("read", json!({})).await.is("ok");
    assert_eq!(mock.last_call().header("mcp-session-id"), Some("session-1"));
    assert_eq!(closed(&mock), ["session-2"]);

    crowd_out(&replicas[1]).await;
    assert_eq!(mock.awaits("DELETE", 2).await.header("mcp-session-id"), Some("session-1"));
}

#[tokio::test]
async fn a_restored_session_that_the_server_has_lost_gets_a_new_one_with_its_settings() {
    for code in [404, 400, 401, 500] {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock);
        let mut gateway = setup.start().await;
        let session = gateway.alice().initialize().await;
        session.request("logging/setLevel", json!({ "level": "error" })).await.is("ok");
        session.request("resources/subscribe", json!({ "uri": "x://a" })).await.is("ok");
        gateway.kill();
        for method in ["logging/setLevel", "resources/subscribe", "ping", "tools/call"] {
            mock.on(method, move |seen| match seen.header("mcp-session-id").unwrap() {
                "session-1" => status(code),
                session => seen.says(session),
            });
        }

        let gateway = setup.start().await;
        assert_eq!(session.at(gateway.url()).call("read", json!({})).await.is("ok").said(), "session-2", "{code}");
        for method in ["logging/setLevel", "resources/subscribe"] {
            assert_eq!(mock.seen(method).last().unwrap().header("mcp-session-id"), Some("session-2"));
        }
    }
}

#[tokio::test]
async fn a_replica_that_starts_without_redis_keeps_sessions_apart_and_reports_no_false_success() {
    let (mock, mut redis) = (Mock::start().await, Redis::durable());
    mock.on("tools/call", |seen| seen.says(seen.header("mcp-session-id").unwrap()));
    let setup = Setup::new(&mock).redis(&redis);
    let warm = setup.start().await;
    let sessions = [warm.alice().initialize().await, warm.alice().initialize().await];
    redis.kill();
    let cold = setup.start().await;
    let [one, other] = sessions.map(|session| session.at(cold.url()));
    for (client, at_server) in [(&one, "session-3"), (&other, "session-4"), (&one, "session-3")] {
        assert_eq!(client.call("read", json!({})).await.is("ok").said(), at_server);
    }
    one.verb("DELETE").await.with_status(503).is("STORE_UNAVAILABLE");
    one.request("logging/setLevel", json!({ "level": "error" })).await.is("STORE_UNAVAILABLE");
    assert_eq!(ping(&cold.alice().speaking(HANDSHAKE).header("mcp-session-id", "abc")).await, 404);
    let opened_meanwhile = cold.alice().initialize().await.at(warm.url());

    redis.restart();
    for (client, at_server) in [(&one, "session-1"), (&opened_meanwhile, "session-5")] {
        eventually(at_server, async || {
            let answer = client.call("read", json!({})).await;
            answer.status == 200 && answer.said() == at_server
        })
        .await;
    }
}

#[tokio::test]
async fn a_session_in_use_outlives_an_outage_of_redis_and_the_loss_of_its_data() {
    let outlives = async |mut redis: Redis| {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).redis(&redis).config(json!({ "session_timeout": "4s" }));
        let replicas = [setup.start().await, setup.start().await];
        let session = replicas[0].alice().initialize().await;
        let _stream = session.listen(&[]).await;
        redis.kill();
        sleep(6000).await;
        redis.restart();
        for replica in &replicas {
            eventually("the store", async || replica.metric(&["toolgate_store_up"]).await == 1.0).await;
        }
        assert_eq!([ping(&session.at(replicas[1].url())).await, ping(&session).await], [200; 2]);
        assert!(closed(&mock).is_empty());
    };
    tokio::join!(outlives(Redis::durable()), outlives(Redis::start("")));
}

#[tokio::test]
async fn a_replica_that_starts_after_redis_has_lost_its_data_learns_of_the_sessions_of_the_others() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).redis(&redis).config(json!({ "session_timeout": "4s" }));
    let older = setup.start().await;
    let session = older.alice().initialize().await;
    let _stream = session.listen(&[]).await;
    // Past the date in the session's id.
    sleep(5500).await;
    redis.ask("FLUSHALL");
    let newer = setup.start().await;
    eventually("the session", async || ping(&session.at(newer.url())).await == 200).await;
}
