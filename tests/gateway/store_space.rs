//! What a caller can make a store hold, and the stores when they are full, away or damaged.

use futures_util::future::join_all;

use crate::support::*;

async fn settles(client: &Client, key: &str, arguments: Value) -> Answer {
    let is_final = |answer: &Answer| answer.refusal()["action"] != "retry";
    until("a final answer", async || Some(client.write(key, arguments.clone()).await).filter(is_final)).await
}

/// Makes calls until the quota refuses one, and returns how many went before it.
async fn calls_until_refused(call: impl AsyncFn(usize) -> Answer) -> usize {
    for count in 0..2000 {
        if call(count).await.outcome() == "QUOTA_EXCEEDED" {
            return count;
        }
    }
    panic!("no call was refused");
}

fn info(redis: &Redis, name: &str) -> usize {
    redis::cmd("INFO").query::<redis::InfoDict>(&mut redis.connection()).unwrap().get(name).unwrap()
}

fn with_quota(mock: &Mock, quota: &str) -> Setup {
    Setup::new(mock).config(json!({ "store": { "record_quota": quota } }))
}

#[tokio::test]
async fn a_greedy_caller_is_refused_while_a_quiet_one_is_served() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = with_quota(&mock, "200KiB").store(store);
        let mut gateway = setup.start().await;
        let (greedy, quiet, arguments) = (gateway.alice(), gateway.client("bob"), json!({ "size": 3000 }));
        let sent = calls_until_refused(async |key| greedy.write(&key.to_string(), arguments.clone()).await).await;
        assert!((40..60).contains(&sent), "{sent}");
        assert_eq!(mock.calls(), sent);

        greedy.write("0", arguments.clone()).await.is("replayed");
        greedy.call("read", json!({})).await.is("ok");
        quiet.write("0", arguments.clone()).await.is("ok");
        quiet.write("0", arguments.clone()).await.is("replayed");

        // The count is in the store, so another gateway knows it.
        gateway.stop().await;
        let gateway = setup.start().await;
        gateway.alice().write("new", json!({})).await.is("QUOTA_EXCEEDED");
        assert_eq!(mock.calls(), sent + 2);
        let _raised = setup.config(json!({ "store": { "record_quota": "1MiB" } }));
        gateway.reload().await;
        gateway.alice().write("new", json!({})).await.is("ok");
    }
}

#[tokio::test]
async fn a_caller_has_room_again_when_its_records_expire() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = with_quota(&mock, "2KiB")
            .store(store)
            .tool("write: { effect: write, idempotency: { ttl: 5s } }")
            .start()
            .await;
        let alice = gateway.alice();
        calls_until_refused(async |key| alice.write(&key.to_string(), json!({})).await).await;
        eventually("room", async || alice.write("later", json!({})).await.outcome() == "ok").await;
    }
}

#[tokio::test]
async fn redis_holds_little_more_than_the_quota_whatever_fills_it() {
    const QUOTA: usize = 256 << 10;
    let budget = "budgets: [{ id: b, tools: [plain], by: args.order, max: 9, per: 1h }]";
    for way in ["small results", "results of 4 KiB", "unknown records", "released claims", "budget counters"] {
        let (mock, redis) = (Mock::start().await, Redis::start(""));
        mock.declares(&["order", "size", "hang_up", "status"]);
        let gateway = with_quota(&mock, "256KiB").redis(&redis).open_policy(budget).start().await;
        let alice = gateway.alice();
        calls_until_refused(async |count| {
            let key = count.to_string();
            match way {
                "small results" => alice.write(&key, json!({})).await,
                "results of 4 KiB" => alice.write(&key, json!({ "size": 3600 })).await,
                "unknown records" => {
                    // A success in between keeps the circuit breaker closed.
                    alice.write(&key, json!({ "hang_up": count % 2 == 0 })).await
                }
                "released claims" => alice.write(&key, json!({ "status": 429 })).await,
                _ => alice.call("plain", json!({ "order": count })).await,
            }
        })
        .await;
        let mut connection = redis.connection();
        let keys: Vec<String> = redis::cmd("KEYS").arg("*{*").query(&mut connection).unwrap();
        let size =
            |key| redis::cmd("MEMORY").arg(("USAGE", key, "SAMPLES", 0)).query::<usize>(&mut connection).unwrap();
        let held: usize = keys.iter().map(size).sum();
        assert!((QUOTA / 4..QUOTA * 5 / 4).contains(&held), "{way}: {held}");
    }
}

#[tokio::test]
async fn a_budget_that_only_monitors_refuses_no_caller_past_its_quota() {
    let mock = Mock::start().await;
    let budget = "budgets: [{ id: b, tools: [plain], by: args.order, max: 9, per: 1h, mode: monitor }]";
    let gateway = with_quota(&mock, "4KiB").open_policy(budget).start().await;
    for order in 0..30 {
        gateway.alice().call("plain", json!({ "order": order })).await.is("ok");
    }
    let counters = gateway.setup.cli("budgets show --json").await.json().as_array().unwrap().len();
    assert!((1..10).contains(&counters), "{counters}");
}

#[test]
fn four_callers_at_their_quotas_fit_in_the_stores_of_the_manifests() {
    let number = |file: &str, before: &str| -> usize {
        let text = source(format!("deploy/kubernetes/{file}.yaml"));
        let digits = text.split_once(before).unwrap().1.chars().take_while(char::is_ascii_digit);
        String::from_iter(digits).parse().unwrap()
    };
    let quotas = |config: &str| number(config, "record_quota: ") + number(config, "result_quota: ");
    assert!(4 * quotas("replicas/toolgate") * 5 / 4 < number("replicas/redis", "--maxmemory, "));
    assert!(4 * quotas("sidecar/toolgate") * 2 < number("sidecar/volume", "storage: ") * 1024);
}

#[tokio::test]
async fn a_full_redis_ends_running_writes_and_replays_and_is_sent_no_releases() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let budget = "budgets: [{ id: b, tools: [plain], max: 99, per: 1h }]";
    let gateway = Setup::new(&mock).redis(&redis).open_policy(budget).start().await;
    let alice = gateway.alice();
    alice.write("before", json!({})).await.is("ok");
    let keys = redis.ask("DBSIZE");
    alice.write("before", json!({})).await.is("replayed");
    assert_eq!(redis.ask("DBSIZE"), keys);

    let (large, small) = (json!({ "hold": true, "size": 500_000 }), json!({ "hold": true }));
    let (first, second, ()) =
        tokio::join!(alice.write("large", large.clone()), alice.write("small", small.clone()), async {
            mock.awaits("tools/call", 3).await;
            redis.ask("CONFIG SET maxmemory 1");
            mock.release();
        });
    assert!(first.is("ok").said().len() > 500_000);
    second.is("ok");
    alice.write("large", large).await.is("ALREADY_DONE");
    alice.write("small", small).await.is("replayed");
    alice.write("before", json!({})).await.is("replayed");
    for key in 0..20 {
        alice.write(&key.to_string(), json!({})).await.is("STORE_UNAVAILABLE");
        alice.call("plain", json!({})).await.is("STORE_UNAVAILABLE");
    }
    assert_eq!((mock.calls(), gateway.metric(&["toolgate_store_retrying"]).await), (3, 0.0));
    // Each refused call costs one script, and nothing is sent to undo it.
    assert!(info(&redis, "total_error_replies") < 100);
}

#[tokio::test]
async fn a_callers_results_that_wait_for_the_store_are_bounded_and_leave_room_for_others() {
    let (mock, mut redis) = (Mock::start().await, Redis::durable());
    let gateway = Setup::new(&mock).redis(&redis).start().await;
    let (alice, bob, arguments) = (gateway.alice(), gateway.client("bob"), json!({ "hold": true, "size": 1_000_000 }));
    let keys = Vec::from_iter((0..20).map(|key| key.to_string()));
    let writes = join_all(keys.iter().map(|key| alice.write(key, arguments.clone())));
    let (answers, other, ()) = tokio::join!(writes, bob.write("k", arguments.clone()), async {
        mock.awaits("tools/call", 21).await;
        redis.kill();
        mock.release();
    });
    assert!(answers.iter().chain([&other]).all(|answer| answer.outcome() == "ok"));
    redis.restart();
    let mut outcomes = Vec::new();
    for key in &keys {
        outcomes.push(settles(&alice, key, arguments.clone()).await.outcome());
    }
    let count = |wanted: &str| outcomes.iter().filter(|outcome| *outcome == wanted).count();
    assert_eq!((count("replayed"), count("ALREADY_DONE")), (16, 4), "{outcomes:?}");
    settles(&bob, "k", arguments).await.is("replayed");
}

#[tokio::test]
async fn an_outage_of_redis_makes_only_a_dead_gateways_write_unknown() {
    let (mock, mut redis) = (Mock::start().await, Redis::durable());
    let setup = Setup::new(&mock).redis(&redis).upstream(json!({ "timeout": "2m" }));
    let (living, mut dying, held) = (setup.start().await, setup.start().await, json!({ "hold": true }));
    let doomed = dying.alice();
    tokio::select! {
        _ = doomed.write("dead", held.clone()) => panic!("it is held"),
        _ = mock.awaits("tools/call", 1) => dying.kill(),
    }
    let alice = living.alice();
    let (original, ()) = tokio::join!(alice.write("slow", held.clone()), async {
        mock.awaits("tools/call", 2).await;
        redis.kill();
        sleep(11_000).await;
        // The owner is kept from reconnecting until another replica has found the lapsed lease.
        living.signal(rustix::process::Signal::STOP);
        redis.restart();
        let other = setup.start().await;
        let retrying = other.alice();
        let (retry, ()) = tokio::join!(settles(&retrying, "slow", held.clone()), async {
            eventually("the retry", async || redis.ask("KEYS *spent*").contains(":spent:")).await;
            living.signal(rustix::process::Signal::CONT);
            settles(&retrying, "dead", held.clone()).await.is("OUTCOME_UNKNOWN");
            mock.release();
        });
        retry.is("replayed");
    });
    original.is("ok");
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn damage_in_the_last_commit_before_a_kill_stops_start_up() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut gateway = setup.start().await;
    let alice = gateway.alice();
    tokio::select! {
        _ = alice.write("k", json!({ "hold": true })) => panic!("it is held"),
        _ = mock.awaits("tools/call", 1) => gateway.kill(),
    }
    let good = std::fs::read(setup.path("toolgate.db")).unwrap();
    let mut damaged = good.clone();
    memchr::memmem::find_iter(&good, b"fingerprint").for_each(|at| damaged[at + 20] ^= 1);
    std::fs::write(setup.path("toolgate.db"), &damaged).unwrap();
    for command in ["writes list", "run"] {
        let ran = setup.cli(command).await;
        assert!(ran.status == 1 && ran.err.contains("toolgate.db: it is damaged"), "{}", ran.err);
        assert!(std::fs::read(setup.path("toolgate.db")).unwrap() == damaged);
    }
}

#[tokio::test]
async fn a_store_file_that_is_deleted_or_replaced_refuses_writes() {
    for is_replaced in [false, true] {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock);
        let gateway = setup.start().await;
        std::fs::copy(setup.path("toolgate.db"), setup.path("copy")).unwrap();
        std::fs::remove_file(setup.path("toolgate.db")).unwrap();
        if is_replaced {
            std::fs::rename(setup.path("copy"), setup.path("toolgate.db")).unwrap();
        }
        gateway.alice().write("k", json!({})).await.is("STORE_UNAVAILABLE");
        gateway.logs("the store file has been deleted, moved or replaced").await;
        assert_eq!((mock.calls(), gateway.metric(&["toolgate_store_up"]).await), (0, 0.0));
        assert_eq!(gateway.metric(&["toolgate_store_retrying"]).await, 0.0);
    }
}

#[tokio::test]
async fn a_gateway_at_its_file_size_limit_lives_and_keeps_the_lock() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": "/dev/null" } }));
    let gateway = setup.start().await;
    gateway.alice().write("before", json!({})).await.is("ok");
    gateway.limit_files(Some(4096));
    gateway.alice().write("during", json!({})).await.is("STORE_UNAVAILABLE");
    assert_has(setup.cli("run").await.err, "another toolgate is using it");
    gateway.limit_files(None);
    settles(&gateway.alice(), "during", json!({})).await.is("ok");
    gateway.alice().write("before", json!({})).await.is("replayed");
}
