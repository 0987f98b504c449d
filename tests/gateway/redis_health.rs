//! A Redis that can be reached and still refuses writes, and the commands that its ACL has to allow.

use crate::support::*;

async fn start(mock: &Mock, redis: Value) -> Gateway {
    Setup::new(mock).config(json!({ "store": { "redis": redis } })).start().await
}

async fn is_up(gateway: &Gateway) -> bool {
    gateway.metric(&["toolgate_store_up"]).await == 1.0
}

/// A write is refused for `cause`. The store shows as down until `repair`, and then as up without another write.
async fn is_down_until(gateway: &Gateway, mock: &Mock, cause: &str, repair: impl FnOnce()) {
    let calls = mock.calls();
    gateway.alice().write(cause, json!({})).await.is("STORE_UNAVAILABLE");
    // These span two health checks, which succeed.
    for _ in 0..10 {
        assert!(!is_up(gateway).await, "{cause}");
        sleep(250).await;
    }
    let log = gateway.log();
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("Redis does not take claims")));
    assert!(warnings.iter().any(|line| line.contains("WARN") && line.contains(cause)), "{log}");
    assert!(warnings.len() <= 2 && mock.calls() == calls, "{log}");
    repair();
    eventually("the store to be up", async || is_up(gateway).await).await;
    let is_final = |answer: &Answer| answer.refusal()["action"] != "retry";
    until("the key", async || Some(gateway.alice().write(cause, json!({})).await).filter(is_final)).await.is("ok");
}

#[tokio::test]
async fn the_store_shows_as_down_while_too_few_replicas_acknowledge() {
    let (mock, primary) = (Mock::start().await, Redis::start(""));
    let gateway = start(&mock, json!({ "url": primary.url(), "wait_replicas": 1 })).await;
    let mut replica = None;
    is_down_until(&gateway, &mock, "0 of 1 Redis replicas", || replica = Some(primary.replica())).await;
    assert_eq!(gateway.setup.cli("writes list --json").await.json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_store_shows_as_down_while_redis_rejects_claims() {
    let (mock, other) = (Mock::start().await, Redis::start(""));
    let follow = format!("REPLICAOF 127.0.0.1 {}", other.port);
    for (wait_replicas, damage, cause, repair) in [
        (1, "ACL SETUSER default -wait", "'wait' command", "ACL SETUSER default +wait"),
        (0, "ACL SETUSER default -hset", "can't run this command", "ACL SETUSER default +hset"),
        (0, "ACL SETUSER default -pexpire", "can't run this command", "ACL SETUSER default +pexpire"),
        (0, "ACL SETUSER default resetkeys", "keys", "ACL SETUSER default allkeys"),
        (0, "CONFIG SET min-replicas-to-write 2", "NOREPLICAS", "CONFIG SET min-replicas-to-write 0"),
        (0, &follow, "read only replica", "REPLICAOF NO ONE"),
    ] {
        let redis = Redis::start("");
        let _replica = (wait_replicas > 0).then(|| redis.replica());
        let gateway = start(&mock, json!({ "url": redis.url(), "wait_replicas": wait_replicas })).await;
        redis.ask(damage);
        is_down_until(&gateway, &mock, cause, || _ = redis.ask(repair)).await;
    }
}

#[tokio::test]
async fn the_store_shows_as_down_while_redis_rejects_budget_charges() {
    for command in ["set", "pexpireat"] {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        let budget = "budgets: [{ id: b, tools: [plain], max: 9, per: 1h }]";
        let gateway = Setup::new(&mock).redis(&redis).open_policy(budget).start().await;
        redis.ask(&format!("ACL SETUSER default -{command}"));
        gateway.alice().call("plain", json!({})).await.is("STORE_UNAVAILABLE");
        for _ in 0..10 {
            assert!(!is_up(&gateway).await, "{command}");
            sleep(250).await;
        }
        gateway.logs("Redis does not take budget charges; budgeted calls are refused").await;
        assert!(!gateway.log().contains("keyed writes") && mock.calls() == 0, "{}", gateway.log());
        redis.ask(&format!("ACL SETUSER default +{command}"));
        eventually("the store to be up", async || is_up(&gateway).await).await;
        gateway.alice().call("plain", json!({})).await.is("ok");
        eventually("the trials' entries to expire", async || !redis.ask("KEYS *").contains("trial")).await;
    }
}

#[tokio::test]
async fn the_store_shows_as_up_once_a_full_redis_takes_claims_again() {
    for tool in ["write", "read"] {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        let limit = "rate_limits: [{ id: r, tools: [read], calls: 9, per: 1h }]";
        let gateway = Setup::new(&mock).redis(&redis).open_policy(limit).start().await;
        redis.ask("CONFIG SET maxmemory 1");
        match tool {
            "write" => _ = gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE"),
            _ => _ = gateway.alice().call(tool, json!({})).await.is("ok"),
        }
        for _ in 0..10 {
            sleep(250).await;
            assert!(!is_up(&gateway).await, "{tool}");
        }
        redis.ask("CONFIG SET maxmemory 0");
        gateway.logs("Redis takes claims again").await;
        assert!(is_up(&gateway).await, "{tool}");
    }
}

#[tokio::test]
async fn the_store_shows_as_down_while_its_url_is_one_node_of_a_cluster() {
    let (mock, nodes) = (Mock::start().await, Redis::cluster());
    let gateway = start(&mock, json!({ "url": nodes[0].url() })).await;
    let mut outcomes = Vec::new();
    for key in 0..30 {
        outcomes.push(gateway.alice().write(&key.to_string(), json!({})).await.outcome());
        assert_eq!(is_up(&gateway).await, outcomes.iter().all(|outcome| outcome == "ok"));
    }
    assert!(outcomes.contains(&"ok".to_owned()) && !is_up(&gateway).await, "{outcomes:?}");
    assert_has(gateway.log().to_uppercase(), "MOVED");
}

#[tokio::test]
async fn a_write_succeeds_after_redis_has_closed_idle_connections() {
    let (mock, single, cluster) = (Mock::start().await, Redis::start(""), Redis::cluster());
    let _replicas = (single.replica(), cluster.each_ref().map(Redis::cluster_replica));
    let on_single = start(&mock, json!({ "url": single.url(), "wait_replicas": 1 })).await;
    let on_cluster = start(&mock, json!({ "cluster": [cluster[0].url()], "wait_replicas": 1 })).await;
    let servers = || cluster.iter().chain([&single]);
    for gateway in [&on_single, &on_cluster] {
        for key in 0..10 {
            eventually("a write", async || {
                gateway.alice().write(&format!("a{key}"), json!({})).await.outcome() == "ok"
            })
            .await;
        }
    }
    servers().for_each(|redis| _ = redis.ask("CONFIG SET timeout 3"));
    eventually("idle connections to close", async || servers().all(|it| !it.ask("CLIENT LIST").contains("cmd=wait")))
        .await;
    for gateway in [&on_single, &on_cluster] {
        for key in 0..10 {
            gateway.alice().write(&format!("b{key}"), json!({})).await.is("ok");
        }
    }
}

/// Sets the user of the manual, with the `extra` commands that its text adds, and returns the settings to log in.
fn allow_documented_user(redis: &Redis, extra: &[&str]) -> Value {
    let manual = source("docs/reference/stores.md");
    let acl = manual.lines().find(|line| line.starts_with("user toolgate ")).unwrap();
    redis.ask(&format!("ACL SET{}", acl.replace("PASSWORD", "open-sesame")));
    for command in extra {
        assert_has(&manual, &format!("`{command}`"));
        redis.ask(&format!("ACL SETUSER toolgate {command}"));
    }
    json!({ "username": "toolgate", "password": "open-sesame", "prefix": "prod" })
}

#[tokio::test]
async fn the_documented_acl_allows_a_database_number() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let mut settings = allow_documented_user(&redis, &[]);
    settings["url"] = json!(redis.url() + "/3");
    start(&mock, settings).await.alice().write("k", json!({})).await.is("ok");
    assert_has(redis.ask("INFO keyspace"), "db3:");
}

#[tokio::test]
async fn the_documented_acl_allows_following_a_slot_that_is_being_moved() {
    let (mock, nodes) = (Mock::start().await, Redis::cluster());
    let [mut settings, ..] = nodes.each_ref().map(|node| allow_documented_user(node, &["+cluster|slots"]));
    settings["cluster"] = json!([nodes[0].url()]);
    let ids = nodes.each_ref().map(Redis::cluster_id);
    for (node, state, other) in [(&nodes[1], "IMPORTING", &ids[0]), (&nodes[0], "MIGRATING", &ids[1])] {
        let mut commands = redis::pipe();
        (0..=5000).for_each(|slot| _ = commands.cmd("CLUSTER").arg(("SETSLOT", slot, state, other)));
        commands.exec(&mut node.connection()).unwrap();
    }
    // The seal key is in one of those slots. Redis defers a command with several keys, such as a claim, until they move.
    let gateway = start(&mock, settings).await;
    eventually("the key at the importing node", async || nodes[1].ask("KEYS *").contains("prod:seal")).await;
    assert_eq!(gateway.metric(&["toolgate_store_errors"]).await, 0.0);
}
