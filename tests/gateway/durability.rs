//! The stores when things break, and Redis as ops runs it.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use crate::support::pki::Authority;
use crate::support::proxy::Link;
use crate::support::*;

fn documented_acl() -> String {
    let manual = source("docs/reference/stores.md");
    manual.lines().find(|line| line.starts_with("user toolgate ")).unwrap().replace("PASSWORD", "open-sesame")
}

async fn settles(client: &Client, key: &str, arguments: Value) -> Answer {
    let is_final = |answer: &Answer| answer.refusal()["action"] != "retry";
    until("a final answer", async || Some(client.write(key, arguments.clone()).await).filter(is_final)).await
}

#[tokio::test]
async fn a_kill_loses_no_acknowledged_record_and_leaves_a_running_one_unknown() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut gateway = setup.start().await;
    let alice = gateway.alice();
    for key in 0..20 {
        alice.write(&key.to_string(), json!({})).await.is("ok");
    }
    tokio::select! {
        _ = alice.write("cut", json!({ "hold": true })) => panic!("it is held"),
        _ = mock.awaits("tools/call", 21) => gateway.kill(),
    }
    let gateway = setup.start().await;
    for key in 0..20 {
        gateway.alice().write(&key.to_string(), json!({})).await.is("replayed");
    }
    gateway.alice().write("cut", json!({ "hold": true })).await.is("OUTCOME_UNKNOWN");
    assert_eq!(mock.calls(), 21);
    for file in ["toolgate.db", "toolgate.db.sock"] {
        assert_eq!(setup.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn a_file_that_is_in_use_or_damaged_is_named_and_left_as_it_was() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut gateway = setup.start().await;
    gateway.alice().write("k", json!({})).await.is("ok");
    assert_has(setup.cli("run").await.err, "another toolgate is using it");
    assert_eq!(setup.cli("writes list --json").await.json()[0]["state"], "done");
    gateway.stop().await;

    let good = std::fs::read(setup.path("toolgate.db")).unwrap();
    let mut flipped = good.clone();
    memchr::memmem::find_iter(&good, b"fingerprint").for_each(|at| flipped[at + 20] ^= 1);
    for damaged in [flipped, good[..good.len() / 3].to_vec(), vec![7; 10_000], Vec::new()] {
        std::fs::write(setup.path("toolgate.db"), &damaged).unwrap();
        let ran = setup.cli("run").await;
        assert!(ran.status == 1 && ran.err.contains("toolgate.db: it is damaged"), "{}", ran.err);
        assert!(std::fs::read(setup.path("toolgate.db")).unwrap() == damaged);
    }
}

#[tokio::test]
async fn a_full_disk_refuses_writes_until_there_is_room() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": "/dev/null" } })).prelude("trap '' XFSZ");
    let gateway = setup.start().await;
    gateway.alice().write("before", json!({})).await.is("ok");
    gateway.limit_files(Some(4096));
    gateway.alice().write("during", json!({})).await.is("STORE_UNAVAILABLE");
    gateway.alice().call("read", json!({})).await.is("ok");
    assert_eq!((mock.calls(), gateway.metric(&["toolgate_store_up"]).await), (2, 0.0));
    gateway.limit_files(None);
    settles(&gateway.alice(), "during", json!({})).await.is("ok");
    gateway.alice().write("before", json!({})).await.is("replayed");
}

#[tokio::test]
async fn the_gateway_starts_without_redis_and_finds_it_later() {
    let (mock, mut redis) = (Mock::start().await, Redis::start("maxmemory 50mb\nmaxmemory-policy allkeys-lru"));
    redis.kill();
    let limits = "rate_limits: [{ id: r, tools: [read], calls: 1, per: 1h }]\nbudgets: [{ id: b, tools: [plain], max: 9, per: 1h }]";
    let gateway = Setup::new(&mock).redis(&redis).open_policy(limits).start().await;
    gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
    gateway.alice().call("plain", json!({})).await.is("STORE_UNAVAILABLE");
    assert_eq!(mock.calls(), 0);
    let session = gateway.alice().initialize().await;
    session.call("read", json!({})).await.is("ok");
    session.call("read", json!({})).await.is("RATE_LIMITED");
    gateway.admin("/readyz").await.with_status(200);
    assert!(
        gateway.metric(&["toolgate_store_up"]).await == 0.0 && gateway.metric(&["toolgate_store_errors"]).await > 0.0
    );
    redis.restart();
    settles(&session, "k", json!({})).await.is("ok");
    gateway.logs("Redis may evict write records").await;
    gateway.logs("Redis keeps no append-only file").await;
}

#[tokio::test]
async fn a_result_that_cannot_be_stored_is_delivered_and_stored_later() {
    let (mock, mut redis) = (Mock::start().await, Redis::durable());
    let gateway = Setup::new(&mock).redis(&redis).start().await;
    let (alice, held) = (gateway.alice(), json!({ "hold": true }));
    let (first, ()) = tokio::join!(alice.write("k", held.clone()), async {
        mock.awaits("tools/call", 1).await;
        redis.kill();
        mock.release();
    });
    first.is("ok");
    redis.restart();
    settles(&alice, "k", held).await.is("replayed");
}

#[tokio::test]
async fn a_claim_that_timed_out_is_released_whether_it_or_its_answer_was_late() {
    for answers in [true, false] {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        let link = Link::to(redis.port).await;
        let store = json!({ "store": { "redis": { "url": format!("redis://127.0.0.1:{}", link.port) } } });
        let gateway = Setup::new(&mock).config(store).start().await;
        gateway.alice().write("first", json!({})).await.is("ok");
        sleep(600).await;
        link.delay(answers, Duration::from_secs(5));
        gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
        sleep(2500).await;
        assert_eq!(settles(&gateway.alice(), "k", json!({})).await.is("ok").said(), "run 2");
    }
}

#[tokio::test]
async fn redis_works_over_tls_with_the_documented_acl_and_a_prefix() {
    let (mock, authority, secure) = (Mock::start().await, Authority::new(), free_port());
    let (setup, identity) = (Setup::new(&mock), authority.issue("redis"));
    for (name, text) in [("ca.pem", &authority.pem()), ("cert.pem", &identity.certificate), ("key.pem", &identity.key)]
    {
        setup.write(name, text);
    }
    let acl = documented_acl();
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| setup.path(name).display().to_string());
    let redis = Redis::start(&format!(
        "tls-port {secure}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n{acl}"
    ));
    let settings = json!({
        "url": format!("rediss://localhost:{secure}"), "username": "toolgate", "password": "${secrets.redis}", "prefix": "prod",
        "tls": { "ca_file": "ca.pem", "cert_file": "cert.pem", "key_file": "key.pem" },
    });
    let limits = "rate_limits: [{ id: r, tools: [write], calls: 9, per: 1h }]\nbudgets: [{ id: b, tools: [write], max: 9, per: 1h }]";
    let config = json!({ "store": { "redis": settings }, "secrets": { "redis": { "env": "PASSWORD" } } });
    let setup = setup.config(config).env("PASSWORD", "open-sesame").open_policy(limits);
    let gateway = setup.start().await;
    gateway.alice().write("k", json!({ "status": 429 })).await.is("RATE_LIMITED");
    gateway.alice().write("k", json!({})).await.is("ok");
    gateway.alice().write("k", json!({})).await.is("replayed");
    assert_eq!(setup.cli("writes list --json").await.json()[0]["state"], "done");
    assert_eq!(setup.cli("budgets reset up b --all").await.status, 0);
    assert_eq!(gateway.metric(&["toolgate_store_errors"]).await, 0.0);
    assert_has(redis.ask("KEYS *"), "prod:write:");
    assert_has(setup.env("PASSWORD", "wrong-password").cli("writes list").await.err, "Redis");
}

#[tokio::test]
async fn wait_replicas_sends_no_write_whose_claim_is_on_the_primary_alone() {
    let (mock, primary) = (Mock::start().await, Redis::start(""));
    let gateway =
        Setup::new(&mock).redis(&primary).config(json!({ "store": { "redis": { "wait_replicas": 1 } } })).start().await;
    gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
    assert_eq!(mock.calls(), 0);
    let replica = primary.replica();
    settles(&gateway.alice(), "k", json!({})).await.is("ok");
    assert_has(replica.ask("KEYS *"), "toolgate:write:");
}

/// The fixtures hold a record in each state and a budget, as format 1 stored them, with their
/// expiry moved far ahead. They never change.
#[tokio::test]
async fn what_format_1_stored_still_opens() {
    let redis = Redis::start("");
    let dump = source("tests/fixtures/format-1/redis.json");
    for (key, fields) in serde_json::from_str::<serde_json::Map<_, _>>(&dump).unwrap() {
        let fields =
            Vec::from_iter(fields.as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
        redis::cmd("HSET").arg(key).arg(fields).exec(&mut redis.connection()).unwrap();
    }
    for on_redis in [false, true] {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).policy(&source("tests/fixtures/format-1/policy.txt"));
        std::fs::copy(repository("tests/fixtures/format-1/up.lock.json"), setup.path("policies/up.lock.json")).unwrap();
        std::fs::copy(repository("tests/fixtures/format-1/toolgate.db"), setup.path("toolgate.db")).unwrap();
        let gateway = if on_redis { setup.redis(&redis) } else { setup }.start().await;
        let alice = gateway.alice();
        let arguments = json!({ "a": [1, 2.5, "é", null, true], "b": { "c": 9007199254740993u64 } });
        assert_eq!(alice.write("done", arguments).await.is("replayed").said(), "run 1");
        assert_has(&alice.write("error", json!({ "rpc_error": -32603 })).await.is("replayed").text, "it went wrong");
        alice.write("unknown", json!({ "hang_up": true })).await.is("OUTCOME_UNKNOWN");
        alice.write("running", json!({ "hold": true })).await.is("OUTCOME_UNKNOWN");
        alice.write("waiting", json!({})).await.is("OUTCOME_UNKNOWN");
        assert_has(gateway.setup.cli("writes list --state waiting").await.out, "waiting");
        alice.call("plain", json!({ "order": 7 })).await.is("replayed");
        alice.write("new", json!({})).await.is("BUDGET_EXCEEDED");
        assert_eq!(mock.calls(), 0);
    }
}

#[tokio::test]
async fn a_store_file_that_goes_missing_is_not_replaced_by_an_empty_one() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": "/dev/null" } })).prelude("trap '' XFSZ");
    let gateway = setup.start().await;
    gateway.alice().write("k", json!({})).await.is("ok");
    std::fs::rename(setup.path("toolgate.db"), setup.path("moved")).unwrap();
    gateway.limit_files(Some(4096));
    gateway.alice().write("other", json!({})).await.is("STORE_UNAVAILABLE");
    gateway.limit_files(None);
    sleep(2500).await;
    gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
    std::fs::rename(setup.path("moved"), setup.path("toolgate.db")).unwrap();
    settles(&gateway.alice(), "k", json!({})).await.is("replayed");
}

#[tokio::test]
async fn a_full_redis_refuses_writes_and_shows_as_down() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let gateway = Setup::new(&mock).redis(&redis).start().await;
    redis.ask("CONFIG SET maxmemory 1");
    gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
    gateway.logs("Redis takes no changes").await;
    assert_eq!((mock.calls(), gateway.metric(&["toolgate_store_up"]).await), (0, 0.0));
    redis.ask("CONFIG SET maxmemory 0");
    settles(&gateway.alice(), "k", json!({})).await.is("ok");
}

#[tokio::test]
async fn the_documented_acl_also_serves_a_cluster_and_a_sentinel_set() {
    let (mock, cluster, primary) = (Mock::start().await, Redis::cluster(), Redis::start(""));
    let (_replica, sentinels) = (primary.replica(), primary.sentinels());
    for node in cluster.iter().chain([&primary]) {
        node.ask(&format!("ACL SET{} +cluster|slots", documented_acl()));
    }
    let sentinel = json!({ "master": "main", "urls": sentinels.each_ref().map(Redis::url) });
    for mut redis in [json!({ "cluster": [cluster[0].url()] }), json!({ "sentinel": sentinel, "wait_replicas": 1 })] {
        merge(&mut redis, json!({ "username": "toolgate", "password": "open-sesame", "prefix": "prod" }));
        let gateway = Setup::new(&mock).config(json!({ "store": { "redis": redis } })).start().await;
        for outcome in ["ok", "replayed"] {
            for key in 0..10 {
                gateway.alice().write(&key.to_string(), json!({})).await.is(outcome);
            }
        }
        assert_eq!(gateway.setup.cli("writes list --json").await.json().as_array().unwrap().len(), 10);
    }
}
