//! With a console, the latest calls of all replicas are kept in the store.

use redis::Commands;

use crate::support::*;

fn with_console(setup: Setup) -> Setup {
    setup.config(json!({ "console": { "api_keys": [{ "subject": "auditor-1", "sha256": "0".repeat(64) }] } }))
}

/// The contents of all activity documents.
fn stored(redis: &Redis) -> String {
    let keys: Vec<String> = redis.connection().keys("*:document:activity:*").unwrap();
    keys.iter().map(|key| redis.connection().hget::<_, _, String>(key, "content").unwrap()).collect()
}

fn changes(redis: &Redis) -> String {
    redis.ask("INFO persistence").split("rdb_changes_since_last_save:").nth(1).unwrap().lines().next().unwrap().into()
}

#[tokio::test]
async fn calls_are_stored_without_arguments_or_secrets_and_an_idle_gateway_writes_nothing() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let secrets = json!({ "secrets": { "key": { "env": "KEY" } }, "audit": { "arguments": true } });
    let setup = with_console(Setup::new(&mock).redis(&redis)).config(secrets).env("KEY", "canary-4711");
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({ "text": "private" })).await.is("ok");
    gateway.alice().call(&format!("canary-4711{}", "x".repeat(5000)), json!({})).await;
    eventually("the calls", async || stored(&redis).contains("[REDACTED]")).await;
    let text = stored(&redis);
    assert!(text.len() < 1000 && !text.contains("private") && !text.contains("canary"), "{text}");

    let before = changes(&redis);
    gateway.alice().tools().await;
    gateway.client("nobody").call("read", json!({})).await.is("UNAUTHENTICATED");
    sleep(2000).await;
    assert_eq!(changes(&redis), before);

    gateway.client("bob").call("read", json!({})).await.is("ok");
    gateway.stop().await;
    assert_has(stored(&redis), "bob");
}

#[tokio::test]
async fn nothing_is_stored_without_a_console() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let mut gateway = Setup::new(&mock).redis(&redis).start().await;
    gateway.alice().call("read", json!({})).await.is("ok");
    gateway.stop().await;
    assert_eq!(stored(&redis), "");
}

#[tokio::test]
async fn an_outage_of_the_store_costs_only_activity_and_is_counted() {
    let (mock, mut redis) = (Mock::start().await, Redis::start(""));
    let gateway = with_console(Setup::new(&mock).redis(&redis)).start().await;
    redis.kill();
    for _ in 0..3 {
        gateway.alice().call("read", json!({})).await.is("ok");
    }
    eventually("the loss", async || gateway.metric(&["toolgate_activity_dropped_calls"]).await == 3.0).await;
    redis.restart();
    eventually("activity to be stored again", async || {
        gateway.client("bob").call("read", json!({})).await.is("ok");
        stored(&redis).contains("bob")
    })
    .await;
}
