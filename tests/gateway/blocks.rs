//! An operator cuts a caller off, on every replica and for good.

use redis::Commands;

use crate::support::questions::next_round;
use crate::support::tokens::{AUDIENCE, ISSUER, Signer};
use crate::support::*;

async fn run(setup: &Setup, arguments: &str) -> Ran {
    let ran = setup.cli(&format!("callers {arguments}")).await;
    assert_eq!(ran.status, 0, "{}", ran.err);
    ran
}

async fn has_blocks(gateway: &Gateway, count: u8) {
    eventually("the list", async || gateway.metric(&["toolgate_blocked_callers"]).await == f64::from(count)).await;
}

async fn block_alice(gateway: &Gateway) {
    run(&gateway.setup, "block alice").await;
    has_blocks(gateway, 1).await;
}

fn document_key(redis: &Redis) -> Option<String> {
    redis.connection().keys::<_, Vec<String>>("*:document:blocks:*").unwrap().pop()
}

#[tokio::test]
async fn a_block_refuses_requests_ends_streams_and_survives_a_restart() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).store(store).env("SUDO_USER", "operator-1");
        let mut gateway = setup.start().await;
        let clients = gateway.both().await;
        let streams = [clients[0].listen(&[]).await, clients[1].listen(&[]).await];
        let _bobs = gateway.client("bob").listen(&[]).await;
        assert_eq!(streams.each_ref().map(Events::status), [200, 200]);

        assert_has(run(&setup, "block alice --note leaked").await.out, "under every issuer");
        for stream in streams {
            stream.end().await;
        }
        for client in &clients {
            client.call("read", json!({})).await.with_status(403).is("FORBIDDEN");
            client.request("tools/list", json!({})).await.is("FORBIDDEN");
            assert_eq!(client.listen(&[]).await.status(), 403);
        }
        gateway.alice().offer().await.is("FORBIDDEN");
        eventually("one open stream", async || gateway.metric(&["toolgate_open_streams"]).await == 1.0).await;
        gateway.audited(json!({ "subject": "alice", "name": "read", "rule": "(blocked)" })).await;
        let line = json!({ "method": "callers/block", "subject": "operator-1", "name": "alice", "note": "leaked" });
        assert_eq!(gateway.audited(line).await["outcome"], "ok");

        gateway.stop().await;
        let listed = run(&setup, "list --json").await.json();
        assert_eq!([each(&listed, "subject"), each(&listed, "by")], [["alice"], ["operator-1"]]);
        let gateway = setup.start().await;
        gateway.alice().call("read", json!({})).await.is("FORBIDDEN");
        assert_eq!(mock.calls(), 0);
        gateway.client("bob").call("read", json!({})).await.is("ok");

        run(&setup, "unblock alice").await;
        has_blocks(&gateway, 0).await;
        gateway.alice().call("read", json!({})).await.is("ok");
        gateway.audited(json!({ "method": "callers/unblock", "name": "alice", "outcome": "ok" })).await;
        assert_eq!(run(&setup, "list --json").await.json(), json!([]));
    }
}

#[tokio::test]
async fn calls_that_wait_are_not_sent_and_a_write_that_was_sent_is_recorded() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "concurrency": 1, "timeout": "5m" }));
    let gateway = setup.start().await;
    let [stateless, handshake] = gateway.both().await;
    handshake.tools().await;
    let write = |client: &Client, key: &'static str| {
        let client = client.clone();
        tokio::spawn(async move { client.write(key, json!({ "hold": true })).await.outcome() })
    };
    let sent = write(&stateless, "sent");
    mock.awaits("tools/call", 1).await;
    let waiting = [write(&stateless, "queued"), write(&handshake, "queued too"), write(&stateless, "sent")];
    eventually("the calls", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 4.0).await;

    block_alice(&gateway).await;
    mock.release();
    assert_eq!(sent.await.unwrap(), "ok");
    for call in waiting {
        assert_eq!(call.await.unwrap(), "FORBIDDEN");
    }
    assert_eq!(mock.calls(), 1);
    assert_eq!(each(&setup.cli("writes list --json").await.json(), "state"), ["done"]);
}

#[tokio::test]
async fn a_call_that_waits_for_a_person_is_not_sent() {
    let mock = Mock::start().await;
    let policy = "rules:
  - { id: all, allow: { tools: [plain] }, to: anyone }
  - { id: ask, confirm: { tools: [plain], with: user } }";
    let gateway = Setup::new(&mock).policy(policy).start().await;
    let params = json!({ "name": "plain", "arguments": {} });
    let stateless = gateway.alice().interactive();
    let asked = stateless.request("tools/call", params.clone()).await;
    let handshake = stateless.initialize().await;
    let mut call = handshake.open(&handshake.message("tools/call", params.clone())).await;
    call.next_of("elicitation/create").await;

    block_alice(&gateway).await;
    call.next_of("notifications/cancelled").await;
    assert_has(call.next().await.unwrap(), "FORBIDDEN");
    stateless.request("tools/call", next_round(&params, &asked, "accept")).await.is("FORBIDDEN");
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_block_under_one_issuer_spares_the_others_and_outlasts_a_new_name() {
    let (mock, signer) = (Mock::start().await, Signer::new("ES256", "k"));
    let named = |name: &str| {
        let provider = json!({ "name": name, "issuer": ISSUER, "audiences": [AUDIENCE], "jwks_file": "jwks.json" });
        json!({ "auth": { "jwt": [provider] } })
    };
    let setup = Setup::new(&mock).trusting(&signer).config(named("corp"));
    let gateway = setup.start().await;
    let with_token = gateway.client(&signer.token(json!({ "sub": "alice" })));
    run(&setup, "block alice --issuer corp").await;
    has_blocks(&gateway, 1).await;
    with_token.call("read", json!({})).await.is("FORBIDDEN");
    gateway.alice().call("read", json!({})).await.is("ok");

    let setup = setup.config(named("company"));
    gateway.reload().await;
    with_token.call("read", json!({})).await.is("FORBIDDEN");
    run(&setup, "unblock alice --issuer company").await;
    has_blocks(&gateway, 0).await;
    with_token.call("read", json!({})).await.is("ok");
    gateway.audited(json!({ "issuer": "company", "outcome": "ok" })).await;
}

#[tokio::test]
async fn a_command_that_would_not_do_what_it_says_is_refused() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut gateway = setup.start().await;
    run(&setup, &format!("block alice --note \u{1b}[2J{}", "x".repeat(5000))).await;
    for (arguments, message) in [
        ("block bob --issuer corp", "there is no issuer"),
        ("block ", "the subject is empty"),
        ("unblock bob", "is not blocked"),
        ("unblock alice --issuer api-key", "is blocked under every issuer"),
    ] {
        let ran = setup.cli(&format!("callers {arguments}")).await;
        assert_eq!(ran.status, 1, "{arguments}");
        assert_has(ran.err, message);
    }
    let table = run(&setup, "list").await.out;
    assert!(table.lines().count() == 2 && table.contains("(every)") && !table.contains('\u{1b}'), "{table}");
    assert!(table.len() < 3000 && table.contains('…'), "{table}");
    gateway.stop().await;
    assert_eq!(each(&gateway.audit().into_iter().filter(|it| it["issuer"] == "operator").collect(), "name"), ["alice"]);
}

#[tokio::test]
async fn replicas_keep_the_list_while_redis_is_down_and_put_it_back_when_redis_has_lost_it() {
    let (mock, mut redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).redis(&redis);
    let gateways = [setup.start().await, setup.start().await];
    block_alice(&gateways[0]).await;
    has_blocks(&gateways[1], 1).await;
    let days_left = redis.connection().ttl::<_, i64>(document_key(&redis).unwrap()).unwrap() / 86_400;
    assert!(days_left > 30_000, "{days_left}");

    redis.kill();
    for gateway in &gateways {
        gateway.logs("the block list cannot be kept in step").await;
        gateway.alice().call("read", json!({})).await.is("FORBIDDEN");
        gateway.client("bob").call("read", json!({})).await.is("ok");
    }
    redis.restart();
    redis.ask("FLUSHALL");
    eventually("the list to be back", async || document_key(&redis).is_some()).await;
    let newcomer = setup.start().await;
    for gateway in gateways.iter().chain([&newcomer]) {
        gateway.alice().call("read", json!({})).await.is("FORBIDDEN");
    }
}

#[tokio::test]
async fn an_older_or_unreadable_list_in_the_store_undoes_nothing() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).redis(&redis);
    let gateway = setup.start().await;
    run(&setup, "block bob").await;
    let key = document_key(&redis).unwrap();
    let older: Vec<(String, String)> = redis.connection().hgetall(&key).unwrap();
    run(&setup, "unblock bob").await;
    run(&setup, "block alice").await;
    eventually("the block", async || gateway.alice().call("read", json!({})).await.outcome() == "FORBIDDEN").await;

    // This is what a failover to a replica that was behind leaves.
    redis.connection().hset_multiple::<_, _, _, ()>(&key, &older).unwrap();
    eventually("the repair", async || gateway.metric(&["toolgate_block_list_restorations"]).await == 1.0).await;
    assert_eq!(each(&run(&setup, "list --json").await.json(), "subject"), ["alice"]);

    redis.connection().hset_multiple::<_, _, _, ()>(&key, &[("version", "other"), ("content", "{")]).unwrap();
    gateway.logs("the block list in the store cannot be read").await;
    gateway.alice().call("read", json!({})).await.is("FORBIDDEN");
    gateway.client("bob").call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_gateway_that_has_never_read_the_list_serves_only_without_a_console() {
    let (mock, mut redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).redis(&redis);
    redis.kill();
    let plain = setup.start().await;
    plain.admin("/readyz").await.with_status(200);
    plain.alice().call("read", json!({})).await.is("ok");
    assert_eq!(plain.metric(&["toolgate_block_list_read_timestamp_seconds"]).await, 0.0);
    drop(plain);

    let keys = json!([{ "subject": "operator-1", "sha256": "0".repeat(64) }]);
    let gateway = setup.config(json!({ "console": { "api_keys": keys } })).start().await;
    gateway.admin("/healthz").await.with_status(200);
    assert_has(&gateway.admin("/readyz").await.with_status(503).text, "block list");
    gateway.alice().call("read", json!({})).await.is("STORE_UNAVAILABLE");
    assert_eq!(mock.calls(), 1);

    redis.restart();
    eventually("readiness", async || gateway.admin("/readyz").await.text == "ok\n").await;
    redis.kill();
    gateway.admin("/readyz").await.with_status(200);
    gateway.alice().call("read", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_subject_that_looks_mistyped_is_refused_or_warned_of() {
    for store in STORES {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).store(store);
        let _gateway = setup.start().await;
        let block =
            async |arguments: &[&str]| toolgate(&setup.path(""), &[&["callers", "block"], arguments].concat()).await;
        for subject in ["bob ", " bob", "bob\r", "\u{feff}bob", "bob\u{a0}"] {
            let ran = block(&[subject]).await;
            assert_eq!(ran.status, 1, "{subject:?}");
            assert_has(ran.err, "the config has the similar subject `bob`");
        }
        assert_eq!(run(&setup, "list --json").await.json(), json!([]));
        assert_eq!(block(&["bob ", "--exact"]).await.status, 0);
        assert_has(run(&setup, "list").await.out, "\"bob \"");
        for subject in ["Alice", "alcie"] {
            assert_has(run(&setup, &format!("block {subject}")).await.err, "similar subject `alice`");
        }
        for arguments in ["alice", "someone-else", "Alice --issuer client-certificate"] {
            assert_eq!(run(&setup, &format!("block {arguments} --json")).await.json()["warning"], Value::Null);
        }
    }
}
