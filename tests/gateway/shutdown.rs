//! Stopping and restarting without losing a call.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn sigterm_turns_unready_ends_streams_and_lets_calls_and_detached_writes_finish() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock)
        .tool("write: { effect: write, timeout: 200ms }")
        .config(json!({ "shutdown": { "delay": "2s" } }));
    let mut gateway = setup.start().await;
    let (alice, held) = (gateway.alice(), json!({ "hold": true }));
    let stream = alice.listen(&[]).await;
    alice.write("k", held.clone()).await.is("UPSTREAM_TIMEOUT");
    let (in_flight, ()) = tokio::join!(alice.call("read", held.clone()), async {
        mock.awaits("tools/call", 2).await;
        gateway.signal(Signal::TERM);
        eventually("unreadiness", async || gateway.admin("/readyz").await.status == 503).await;
        stream.end().await;
        mock.release();
    });
    in_flight.is("ok");
    assert_eq!(gateway.exit_code().await, Some(0));
    gateway.audited(json!({ "name": "write", "outcome": "ok", "late": true })).await;
    setup.start().await.alice().write("k", held).await.is("replayed");
}

#[tokio::test]
async fn a_write_that_outlasts_the_grace_period_is_recorded_as_unknown() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "shutdown": { "grace": "200ms" } }));
    let mut gateway = setup.start().await;
    let alice = gateway.alice();
    let (answer, ()) = tokio::join!(alice.write("k", json!({ "hold": true })), async {
        mock.awaits("tools/call", 1).await;
        gateway.stop().await;
    });
    answer.is("OUTCOME_UNKNOWN");
    assert_eq!(setup.cli("writes list --json").await.json()[0]["state"], "unknown");
}

/// The clients follow readiness, as a load balancer does, and never retry.
#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_with_reloads_under_load_loses_nothing() {
    let (mock, redis) = (Mock::start().await, Redis::start(""));
    let setup = Setup::new(&mock).redis(&redis).config(json!({ "shutdown": { "delay": "1s" } }));
    let mut replicas = [setup.start().await, setup.start().await];
    let (ready, done) = (Mutex::new(replicas.each_ref().map(|it| Some(it.url()))), AtomicBool::new(false));
    let session = replicas[0].alice().initialize().await;
    let load = (0..8).map(async |worker| {
        let (client, mut sent) = (if worker % 2 == 0 { session.clone() } else { Client::new("", "bob") }, 0);
        while !done.load(Relaxed) {
            for outcome in ["ok", "replayed"] {
                let url = fastrand::choice(Vec::from_iter(ready.lock().iter().flatten().cloned())).unwrap();
                let key = format!("{worker}-{}", sent / 2);
                client.at(url).write(&key, json!({ "sleep": 50, "key": key })).await.is(outcome);
                sent += 1;
            }
        }
        sent
    });
    let (sent, ()) = tokio::join!(join_all(load), async {
        for index in [0, 1, 0, 1] {
            setup.clone().open_policy(&format!("  tool-{}: {{ effect: read }}", fastrand::u32(..)));
            join_all(replicas.iter().map(Gateway::reload)).await;
            replicas[index].signal(Signal::TERM);
            eventually("unreadiness", async || replicas[index].admin("/readyz").await.status == 503).await;
            ready.lock()[index] = None;
            assert_eq!(replicas[index].exit_code().await, Some(0));
            replicas[index] = setup.start().await;
            ready.lock()[index] = Some(replicas[index].url());
        }
        done.store(true, Relaxed);
    });
    join_all(replicas.iter_mut().map(Gateway::stop)).await;
    let sent: usize = sent.iter().sum();
    let keys: HashSet<_> = mock.seen("tools/call").iter().map(|seen| seen.arguments()["key"].clone()).collect();
    assert!(sent > 50);
    let requests = replicas[0].audit().iter().filter(|line| line.get("event").is_none()).count();
    assert_eq!((mock.calls(), keys.len(), requests), (sent / 2, sent / 2, sent + 2));
}
