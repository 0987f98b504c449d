//! A refresh token is sent at most once. The provider fails any test in which one comes twice.

use futures_util::future::join_all;

use super::*;
use crate::support::mock::body;

async fn call_200_times_at_once(hosted: &Hosted, replicas: &[Gateway]) {
    let clients = Vec::from_iter(replicas.iter().map(Gateway::alice));
    for answer in join_all(clients.iter().cycle().take(200).map(read)).await {
        answer.is("ok");
    }
    assert_eq!((hosted.provider.refreshes().len(), hosted.provider.live_grants()), (1, vec!["alice".to_owned()]));
}

async fn replicas(hosted: &Hosted, store: Store) -> Vec<Gateway> {
    let setup = hosted.setup().store(store);
    join_all((0..if matches!(store, Store::Redis) { 3 } else { 1 }).map(|_| setup.start())).await
}

#[tokio::test]
async fn simultaneous_calls_at_expiry_cause_one_refresh() {
    for store in STORES {
        let hosted = Hosted::start().await;
        let replicas = replicas(&hosted, store).await;
        hosted.connect_until_expiry(&replicas[0]).await;
        call_200_times_at_once(&hosted, &replicas).await;
        assert_eq!(hosted.server.calls(), 200);
        assert_eq!(join_all(replicas.iter().map(|it| logins(it, "refreshed"))).await.iter().sum::<f64>(), 1.0);
    }
}

#[tokio::test]
async fn simultaneous_calls_that_get_a_401_cause_one_refresh() {
    for store in STORES {
        let hosted = Hosted::start().await;
        let replicas = replicas(&hosted, store).await;
        hosted.connect(&replicas[0], "alice").await;
        for replica in &replicas {
            read(&replica.alice()).await.is("ok");
        }
        hosted.provider.expire_access_tokens();
        call_200_times_at_once(&hosted, &replicas).await;
    }
}

#[tokio::test]
async fn a_refresh_comes_before_expiry_and_uses_the_newest_token_or_the_one_that_was_not_rotated() {
    let refresh_twice = async |(changes, is_rotated)| {
        let hosted = Hosted::start().await;
        let replicas = replicas(&hosted, Store::Redis).await;
        hosted.provider.state().refresh_changes = changes;
        hosted.connect_until_expiry(&replicas[0]).await;
        read(&replicas[1].alice()).await.is("ok");
        // The refreshed token is now in the last quarter of its life.
        sleep(3050).await;
        read(&replicas[2].alice()).await.is("ok");
        let refreshes = hosted.provider.refreshes();
        assert_eq!((refreshes[0] != refreshes[1], hosted.server.calls()), (is_rotated, 2));
    };
    let answers = [(json!({ "expires_in": 4 }), true), (json!({ "expires_in": 4, "refresh_token": null }), false)];
    join_all(answers.map(refresh_twice)).await;
}

#[tokio::test]
async fn after_a_refresh_without_a_usable_answer_the_person_connects_again() {
    let answers: [fn() -> Option<Response>; 6] = [
        || None,
        || Some(status(500)),
        || Some(json_response(503, &json!({ "error": "temporarily_unavailable" }))),
        || Some(body("text/html", "<p>Welcome")),
        || Some(json_response(200, &json!({ "token_type": "Bearer" }))),
        || Some(oauth_error("invalid_grant")),
    ];
    let try_answer = async |(index, answer)| {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().store(STORES[index % 2]).start().await;
        let browser = hosted.connect_until_expiry(&gateway).await;
        hosted.provider.state().refresh_answer = Some(answer);
        for _ in 0..3 {
            read(&gateway.alice()).await.is("LOGIN_REQUIRED");
        }
        assert_eq!((hosted.provider.refreshes().len(), hosted.server.calls()), (1, 0), "answer {index}");
        assert_eq!(logins(&gateway, "ended").await, 1.0, "answer {index}");
        hosted.connect_in(&browser, "alice").await;
        read(&gateway.alice()).await.is("ok");
    };
    join_all(answers.into_iter().enumerate().map(try_answer)).await;
}

#[tokio::test]
async fn a_grant_that_the_provider_has_revoked_ends_the_connection_at_every_replica() {
    let hosted = Hosted::start().await;
    let replicas = replicas(&hosted, Store::Redis).await;
    hosted.connect(&replicas[0], "alice").await;
    for replica in &replicas {
        read(&replica.alice()).await.is("ok");
    }
    hosted.provider.revoke_grants();
    for replica in &replicas {
        read(&replica.alice()).await.is("LOGIN_REQUIRED");
    }
    assert_eq!(hosted.provider.refreshes().len(), 1);
}

#[tokio::test]
async fn a_token_that_cannot_be_refreshed_ends_with_its_life() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    hosted.provider.state().code_changes = json!({ "refresh_token": null, "expires_in": null });
    hosted.connect(&gateway, "alice").await;
    read(&gateway.alice()).await.is("ok");
    hosted.provider.expire_access_tokens();
    read(&gateway.alice()).await.is("LOGIN_REQUIRED");
    assert_eq!(hosted.provider.posts("/token").len(), 1);
}

#[tokio::test]
async fn a_provider_that_cannot_be_reached_keeps_the_connection() {
    for (store, is_expired) in [(Store::Embedded, true), (Store::Redis, true), (Store::Embedded, false)] {
        let mut hosted = Hosted::start().await;
        let gateway = hosted.setup().store(store).start().await;
        if is_expired {
            hosted.connect_until_expiry(&gateway).await;
        } else {
            hosted.connect(&gateway, "alice").await;
            read(&gateway.alice()).await.is("ok");
            hosted.provider.expire_access_tokens();
        }
        hosted.provider.stop_listening().await;
        for answer in [read(&gateway.alice()).await, gateway.alice().write("k", json!({})).await] {
            assert_eq!(answer.is("UPSTREAM_UNAVAILABLE").refusal()["action"], "retry");
        }
        for answer in join_all(vec![gateway.alice(); 20].iter().map(read)).await {
            answer.is("UPSTREAM_UNAVAILABLE");
        }
        hosted.provider.listen().await;
        eventually("the refresh", async || read(&gateway.alice()).await.outcome() == "ok").await;
        gateway.alice().write("k", json!({})).await.is("ok");
        assert_eq!((hosted.provider.refreshes().len(), logins(&gateway, "ended").await), (1, 0.0));
    }
}

#[tokio::test]
async fn a_refresh_that_a_crash_cut_short_is_never_repeated() {
    let crash = async |store| {
        let mut hosted = Hosted::start().await;
        let setup = hosted.setup().store(store);
        let mut gateway = setup.start().await;
        hosted.connect_until_expiry(&gateway).await;
        // An earlier outage must not make the loss of the token look like another one.
        hosted.provider.stop_listening().await;
        read(&gateway.alice()).await.is("UPSTREAM_UNAVAILABLE");
        hosted.provider.listen().await;
        let (delay, alice) = (hosted.provider.delay_refreshes(), gateway.alice());
        let call = alice.message("tools/call", json!({ "name": "read" }));
        let calling = eventually("the crash", async || alice.try_post(&call).await.is_err());
        let kill = async {
            hosted.provider.awaits_refreshes(1).await;
            gateway.kill();
        };
        tokio::join!(calling, kill);
        drop(delay);

        let gateway = setup.start().await;
        let outcome = until("an answer that is not to retry", async || {
            let answer = read(&gateway.alice()).await;
            (answer.refusal()["action"] != "retry").then(|| answer.outcome())
        });
        assert_eq!(outcome.await, "LOGIN_REQUIRED");
        assert_eq!(gateway.api("console-alice").get("/connections").await.body["connections"][0]["state"], "ended");
        hosted.connect(&gateway, "alice").await;
        read(&gateway.alice()).await.is("ok");
        assert_eq!(hosted.provider.refreshes().len(), 1);
    };
    join_all(STORES.map(crash)).await;
}

#[tokio::test]
async fn a_refresh_is_finished_although_its_caller_hangs_up_and_the_gateway_is_told_to_stop() {
    let hosted = Hosted::start().await;
    let mut gateway = hosted.setup().start().await;
    hosted.connect_until_expiry(&gateway).await;
    let (delay, alice) = (hosted.provider.delay_refreshes(), gateway.alice());
    tokio::select! {
        answer = read(&alice) => panic!("the call did not wait: {answer:?}"),
        () = hosted.provider.awaits_refreshes(1) => {}
    }
    gateway.signal(rustix::process::Signal::TERM);
    sleep(500).await;
    drop(delay);
    assert_eq!(gateway.exit_code().await, Some(0));
    read(&hosted.setup().start().await.alice()).await.is("ok");
    assert_eq!(hosted.provider.refreshes().len(), 1);
}

#[tokio::test]
async fn a_disconnect_during_a_refresh_stands() {
    for store in STORES {
        let hosted = Hosted::start().await;
        let replicas = replicas(&hosted, store).await;
        let browser = hosted.connect_until_expiry(replicas.last().unwrap()).await;
        let (delay, alice) = (hosted.provider.delay_refreshes(), replicas[0].alice());
        let disconnect = async {
            hosted.provider.awaits_refreshes(1).await;
            browser.submit(DISCONNECT, &[]).await.with_status(303);
            drop(delay);
        };
        tokio::join!(read(&alice), disconnect).0.is("LOGIN_REQUIRED");
        for replica in &replicas {
            read(&replica.alice()).await.is("LOGIN_REQUIRED");
        }
        eventually("the revocation", async || hosted.provider.live_grants().is_empty()).await;
        assert_eq!(hosted.server.calls(), 0);
    }
}

#[tokio::test]
async fn a_login_during_a_refresh_stands_however_the_refresh_ends() {
    for answer in [None, Some((|| Some(status(500))) as fn() -> _)] {
        let hosted = Hosted::start().await;
        let gateway = hosted.setup().start().await;
        let browser = hosted.connect_until_expiry(&gateway).await;
        hosted.provider.state().refresh_answer = answer;
        let (delay, alice) = (hosted.provider.delay_refreshes(), gateway.alice());
        let connect = async {
            hosted.provider.awaits_refreshes(1).await;
            hosted.connect_in(&browser, "second").await;
            drop(delay);
        };
        tokio::join!(read(&alice), connect).0.is("ok");
        assert_eq!(hosted.account_used_by(&alice).await, "second");
    }
}

#[tokio::test]
async fn one_persons_slow_refresh_holds_up_nobody_else() {
    let hosted = Hosted::start().await;
    let gateway = hosted.setup().start().await;
    hosted.connect_until_expiry(&gateway).await;
    hosted.connect(&gateway, "bob").await;
    let (delay, alice) = (hosted.provider.delay_refreshes(), gateway.alice());
    let meanwhile = async {
        hosted.provider.awaits_refreshes(1).await;
        assert_eq!(hosted.account_used_by(&gateway.client("bob")).await, "bob");
        gateway.reload().await;
        drop(delay);
    };
    tokio::join!(read(&alice), meanwhile).0.is("ok");
    assert_eq!(hosted.provider.refreshes().len(), 1);
}

#[tokio::test]
async fn no_refresh_is_sent_while_the_store_is_down_and_one_under_way_survives_a_short_outage() {
    let (hosted, mut redis) = (Hosted::start().await, Redis::durable());
    let gateway = hosted.setup().redis(&redis).start().await;
    hosted.connect_until_expiry(&gateway).await;
    redis.kill();
    assert_eq!(read(&gateway.alice()).await.is("STORE_UNAVAILABLE").refusal()["action"], "retry");
    assert!(hosted.provider.refreshes().is_empty());
    redis.restart();

    let (delay, alice) = (hosted.provider.delay_refreshes(), gateway.alice());
    let outage = async {
        hosted.provider.awaits_refreshes(1).await;
        redis.kill();
        drop(delay);
        sleep(500).await;
        redis.restart();
    };
    let is_served = async || {
        let answer = read(&alice).await;
        assert_ne!(answer.outcome(), "LOGIN_REQUIRED");
        answer.outcome() == "ok"
    };
    tokio::join!(eventually("a call to succeed", is_served), outage);
    assert_eq!(hosted.provider.refreshes().len(), 1);
}
