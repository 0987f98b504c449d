//! Writes while a Sentinel set or a Cluster changes its primary, or loses a node.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use futures_util::future::join_all;
use tokio::task::block_in_place;

use crate::support::*;

async fn start(mock: &Mock, redis: Value) -> Gateway {
    Setup::new(mock).config(json!({ "store": { "redis": redis } })).start().await
}

async fn settles(client: &Client, key: &str) -> Answer {
    let is_final = |answer: &Answer| answer.refusal()["action"] != "retry";
    until("a final answer", async || Some(client.write(key, json!({ "tag": key })).await).filter(is_final)).await
}

/// Writes new keys from before `failover` until after it, and then retries each. No key may have run twice, and one that
/// was refused must be free.
async fn write_through<T: Send + 'static>(
    mock: &Mock,
    gateway: &Gateway,
    failover: impl FnOnce() -> T + Send + 'static,
) {
    let (alice, is_over, outcomes) = (gateway.alice(), Cell::new(false), RefCell::new(Vec::new()));
    let writers = (0..8).map(async |writer| {
        for key in (0..).map(|number| format!("{writer}-{number}")).take_while(|_| !is_over.get()) {
            let outcome = alice.write(&key, json!({ "tag": key })).await.outcome();
            outcomes.borrow_mut().push((key, outcome));
            sleep(40).await;
        }
    });
    let (_, _servers) = tokio::join!(join_all(writers), async {
        eventually("the first writes", async || mock.calls() >= 20).await;
        let servers = tokio::task::spawn_blocking(failover).await.unwrap();
        let before = mock.calls();
        eventually("writes to resume", async || mock.calls() >= before + 20).await;
        is_over.set(true);
        servers
    });
    let mut retries = Vec::new();
    for (key, outcome) in outcomes.take() {
        retries.push((alice.write(&key, json!({ "tag": key })).await.outcome(), outcome, key));
    }
    let calls = mock.seen("tools/call");
    let keys: HashSet<_> = calls.iter().map(|call| call.arguments()["tag"].to_string()).collect();
    assert_eq!(calls.len() - keys.len(), 0, "some keys ran twice");
    for (_, _, key) in retries.iter().filter(|(retry, first, _)| first != "ok" && retry != "ok") {
        settles(&alice, key).await.is("ok");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_sentinel_failover_doubles_no_write_and_leaves_no_refused_key_stuck() {
    let (mock, set) = (Mock::start().await, SentinelSet::start());
    let gateway = Setup::new(&mock).tool("write: { effect: write, timeout: 1s }");
    let gateway = gateway.config(json!({ "store": { "redis": set.settings() } })).start().await;
    write_through(&mock, &gateway, move || {
        set.fail_over();
        set.settle();
        set
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_all_writes_resume_with_any_one_node_down_and_stop_with_two() {
    let (mock, mut set) = (Mock::start().await, SentinelSet::start());
    let gateway = start(&mock, set.settings()).await;
    let alice = gateway.alice();
    settles(&alice, "all up").await.is("ok");
    set.nodes[1].kill();
    settles(&alice, "a replica down").await.is("ok");
    set.nodes[1].restart();
    block_in_place(|| set.settle());
    settles(&alice, "all up again").await.is("ok");

    set.nodes[0].kill();
    settles(&alice, "the primary down").await.is("ok");
    settles(&alice, "a replica down").await.is("replayed");
    let replica = 3 - block_in_place(|| set.primary());
    set.nodes[replica].kill();
    let is_down = |sentinel: &Redis| sentinel.ask("SENTINEL REPLICAS main").matches("s_down").count() == 2;
    eventually("both to be down", async || set.sentinels.iter().all(is_down)).await;
    for _ in 0..3 {
        alice.write("alone", json!({})).await.is("STORE_UNAVAILABLE");
    }
    assert_eq!(mock.calls(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_only_the_old_primary_got_is_repeated_at_the_new_one() {
    let (mock, primary) = (Mock::start().await, Redis::start(""));
    let replica = primary.replica();
    let sentinel = Redis::start(&format!("sentinel monitor main 127.0.0.1 {} 2", primary.port));
    let settings = json!({ "sentinel": { "master": "main", "urls": [sentinel.url()] }, "wait_replicas": 1 });
    let gateway = start(&mock, settings).await;
    let alice = gateway.alice();
    settles(&alice, "first").await.is("ok");
    // The replica has the claim, and is promoted before the upstream turns the call away.
    let promoted = redis::Client::open(replica.url()).unwrap();
    mock.on("tools/call", move |_| {
        redis::cmd("REPLICAOF").arg("NO").arg("ONE").exec(&mut promoted.clone()).unwrap();
        mock::status(429)
    });
    alice.write("k", json!({ "tag": "k" })).await.is("RATE_LIMITED");
    mock.behaves_as_usual();
    primary.ask(&format!("REPLICAOF 127.0.0.1 {}", replica.port));
    sentinel.ask("SENTINEL REMOVE main");
    sentinel.ask(&format!("SENTINEL MONITOR main 127.0.0.1 {} 2", replica.port));
    settles(&alice, "k").await.is("ok");
}

#[tokio::test]
async fn a_stale_sentinel_is_passed_over() {
    let (mock, primary) = (Mock::start().await, Redis::start(""));
    let replica = primary.replica();
    let naming = |port: u16| Redis::start(&format!("sentinel monitor main 127.0.0.1 {port} 2"));
    let mut dead = Redis::start("");
    dead.kill();
    let good = naming(primary.port);
    for (key, stale) in [("a replica", naming(replica.port)), ("a dead node", naming(dead.port))] {
        let gateway =
            start(&mock, json!({ "sentinel": { "master": "main", "urls": [stale.url(), good.url()] } })).await;
        gateway.alice().write(key, json!({})).await.is("ok");
        // It stays with the primary through its health checks.
        sleep(2500).await;
        gateway.alice().write(key, json!({})).await.is("replayed");
        assert!(!gateway.log().contains("Redis is unavailable"), "{}", gateway.log());
    }
}

#[tokio::test]
async fn a_number_needs_only_the_primarys_address_from_a_sentinel_and_all_says_what_it_lacks() {
    let (mock, set) = (Mock::start().await, SentinelSet::start());
    let mut settings = set.settings();
    for sentinel in &set.sentinels {
        sentinel.ask("ACL SETUSER toolgate on >open-sesame +sentinel|get-master-addr-by-name");
    }
    merge(&mut settings, json!({ "sentinel": { "username": "toolgate", "password": "open-sesame" } }));
    let gateway = start(&mock, settings.clone()).await;
    gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
    gateway.logs("needs most sentinels to answer SENTINEL MASTER").await;

    merge(&mut settings, json!({ "wait_replicas": 1 }));
    let gateway = start(&mock, settings).await;
    settles(&gateway.alice(), "k").await.is("ok");
    gateway.logs("`wait_replicas` is lower than the number of Redis replicas").await;
}

#[tokio::test]
async fn check_refuses_all_without_three_sentinels() {
    let urls = |ports: &[u16]| Vec::from_iter(ports.iter().map(|port| format!("redis://127.0.0.1:{port}")));
    let sentinels = |ports: &[u16]| json!({ "sentinel": { "master": "main", "urls": urls(ports) } });
    for (mut redis, wait_replicas, problem) in [
        (json!({ "url": urls(&[1])[0] }), json!("all"), "`all` needs `sentinel`"),
        (json!({ "cluster": urls(&[1]) }), json!("all"), "`all` needs `sentinel`"),
        (sentinels(&[1, 2]), json!("all"), "at least three sentinels"),
        (sentinels(&[1, 2, 2]), json!("all"), "each named once"),
        (sentinels(&[1, 2, 3]), json!("most"), "wait_replicas"),
        (sentinels(&[1, 2, 3]), json!(256), "wait_replicas"),
    ] {
        redis["wait_replicas"] = wait_replicas;
        let setup = Setup::of(json!({ "url": "http://127.0.0.1:1/mcp" }));
        let ran = setup.config(json!({ "store": { "redis": redis } })).cli("check").await;
        assert_ne!(ran.status, 0);
        assert_has(ran.out + &ran.err, problem);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_cluster_failover_doubles_no_write() {
    let (mock, primaries) = (Mock::start().await, Redis::cluster());
    let replicas = primaries.each_ref().map(Redis::cluster_replica);
    let knows_all = |node: &Redis| node.ask("CLUSTER NODES").matches("slave").count() == 3;
    eventually("the replicas to be known", async || primaries.iter().chain(&replicas).all(knows_all)).await;
    let gateway = start(&mock, json!({ "cluster": [primaries[0].url()], "wait_replicas": 1 })).await;
    write_through(&mock, &gateway, move || {
        for (primary, replica) in primaries.iter().zip(&replicas) {
            replica.ask("CLUSTER FAILOVER");
            wait_for("the old primary to follow the new one", || primary.is_replicating());
        }
        (primaries, replicas)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_cluster_node_holds_up_only_its_own_keys() {
    for wait_replicas in [0, 1] {
        let (mock, nodes) = (Mock::start().await, Redis::cluster());
        let replicas = (wait_replicas > 0).then(|| nodes.each_ref().map(Redis::cluster_replica));
        for node in nodes.iter().chain(replicas.iter().flatten()) {
            node.ask("CONFIG SET cluster-node-timeout 600000");
        }
        let urls = nodes.each_ref().map(Redis::url);
        let gateway = start(&mock, json!({ "cluster": urls, "wait_replicas": wait_replicas })).await;
        let alice = gateway.alice();
        let (mut hung, mut healthy) = (Vec::new(), Vec::new());
        for key in (0..60).map(|key| key.to_string()) {
            let records = || nodes[0].ask("KEYS toolgate:write:*").matches("toolgate:write:").count();
            let before = records();
            settles(&alice, &key).await.is("ok");
            if records() > before { &mut hung } else { &mut healthy }.push(key);
        }
        nodes[0].freeze();
        let is_over = Cell::new(false);
        let to_hung = async {
            for _ in 0..2 {
                let writes = hung.iter().chain(&hung).map(|key| alice.write(key, json!({ "tag": key })));
                join_all(writes).await.iter().for_each(|answer| _ = answer.is("STORE_UNAVAILABLE"));
            }
            is_over.set(true);
        };
        tokio::join!(to_hung, async {
            for key in healthy.iter().cycle().take_while(|_| !is_over.get()) {
                alice.write(key, json!({ "tag": key })).await.is("replayed");
                sleep(50).await;
            }
        });
        assert_eq!(gateway.metric(&["toolgate_store_up"]).await, 0.0);
        nodes[0].thaw();
        eventually("the store to be up", async || gateway.metric(&["toolgate_store_up"]).await == 1.0).await;
    }
}
