//! Who shares a server's process, how many there are, and what becomes of one that hangs.

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};

use crate::stdio::{ask, ends, pid, setup};
use crate::support::tokens::Signer;
use crate::support::*;

/// A server of the handshake revisions that starts in a moment.
const SMALL_SERVER: &str = r#"
while read -r line; do
    id=${line#*\"id\":} && id=${id%%,*}
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"read","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) result='{"content":[]}' ;;
    *) continue ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
"#;

fn signal(pid: &Value, signal: Signal) {
    kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn three_hundred_connected_callers_each_get_a_process_in_turn() {
    let signer = Signer::new("EdDSA", "k");
    let setup = Setup::of(json!({ "command": ["sh", "server.sh"] })).trusting(&signer);
    setup.write("server.sh", &format!("echo >> starts\n{SMALL_SERVER}"));
    let gateway = setup.start().await;
    let mut connected = Vec::new();
    for number in 0..300 {
        let session = gateway.client(&signer.token(json!({ "sub": format!("person-{number}") }))).initialize().await;
        let stream = session.listen(&[]).await;
        session.call("read", json!({})).await.is("ok");
        connected.push((session, stream));
    }
    sleep(1500).await;
    assert_eq!(setup.read("starts").lines().count(), 300, "a stream alone starts no process in a full pool");
    assert_eq!(gateway.metric(&["toolgate_child_processes"]).await, 32.0);

    let (first, stream) = &mut connected[0];
    first.call("read", json!({})).await.is("ok");
    stream.next_of("notifications/tools/list_changed").await;
}

#[tokio::test]
async fn a_shared_process_serves_every_handshake_revision_in_the_clients_own() {
    let gateway = setup(&[], json!({ "isolation": "shared" })).start().await;
    let mut pids = Vec::new();
    for (caller, revision) in [("alice", "2025-03-26"), ("bob", HANDSHAKE), ("rita", "2025-06-18")] {
        let client = gateway.client(caller).speaking(revision);
        assert_eq!(client.offer().await.result()["protocolVersion"], revision);
        pids.push(pid(&client.initialize().await).await);
    }
    assert!(pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");
}

#[tokio::test]
async fn each_group_has_a_process_and_a_caller_without_a_group_has_none() {
    for (by, is_shared) in [("caller.claims.team", true), ("caller.claims.tenant", false)] {
        let gateway = setup(&[], json!({ "isolation": { "by": by } })).start().await;
        assert_eq!(pid(&gateway.alice()).await == pid(&gateway.client("bob")).await, is_shared);
        gateway.client("rita").call("read", json!({})).await.is("FORBIDDEN");
        gateway.logs("`isolation.by` has no value").await;
        assert_eq!(gateway.metric(&["toolgate_child_processes"]).await, if is_shared { 1.0 } else { 2.0 });
    }
    for by in ["args.team", "'blue'", "caller.claims.team +"] {
        let checked = setup(&[], json!({ "isolation": { "by": by } })).cli("check").await;
        assert_eq!(checked.status, 1, "{by}");
        assert_has(checked.out + &checked.err, by);
    }
}

#[tokio::test]
async fn a_hung_process_is_replaced_and_only_its_own_caller_notices() {
    let gateway = setup(&[], json!({ "timeout": "2s" })).start().await;
    let (alice, bob) = (gateway.alice(), gateway.client("bob"));
    let (hung, healthy) = (pid(&alice).await, pid(&bob).await);
    signal(&hung, Signal::STOP);
    alice.write("unread", json!({})).await.is("UPSTREAM_TIMEOUT");
    eventually("a new process", async || {
        let answers = join_all((0..6).map(|_| alice.call("read", json!({})))).await;
        assert_eq!(pid(&bob).await, healthy);
        answers.iter().any(|answer| answer.outcome() == "ok")
    })
    .await;
    ends(&hung).await;
    gateway.logs("stopped answering").await;
    alice.write("unread", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_process_that_is_busy_with_a_call_within_its_timeout_is_left_alone() {
    let setup = setup(&[], json!({ "timeout": "1s" })).open_policy("  \"w*\": { timeout: 1m }");
    let gateway = setup.start().await;
    let alice = gateway.alice();
    eventually("the start", async || alice.call("read", json!({})).await.outcome() == "ok").await;
    let (long, ()) = tokio::join!(alice.write("k", json!({ "block": 11_000 })), async {
        sleep(500).await;
        alice.call("read", json!({})).await.is("UPSTREAM_TIMEOUT");
    });
    long.is("ok");
}

#[tokio::test]
async fn the_writes_that_a_killed_process_never_read_can_be_retried() {
    let gateway = setup(&[], json!({})).start().await;
    let alice = gateway.alice();
    let doomed = pid(&alice).await;
    signal(&doomed, Signal::STOP);
    // Some of these fit into the pipe, and the others wait in the gateway.
    let write = async |number: usize| alice.write(&number.to_string(), json!({ "pad": "x".repeat(4000) })).await;
    let (answers, ()) = tokio::join!(join_all((0..60).map(write)), async {
        let running = async || gateway.setup.cli("writes list --state running --json").await.out;
        eventually("the claims", async || running().await.matches("\"running\"").count() == 60).await;
        signal(&doomed, Signal::KILL);
    });
    for answer in answers {
        answer.is("UPSTREAM_UNAVAILABLE");
    }
    gateway.logs("SIGKILL").await;
    for answer in join_all((0..60).map(write)).await {
        answer.is("ok");
    }
    let heard = ask(&alice, json!({})).await["heard"].to_string();
    assert_eq!(heard.matches("tools/call").count(), 61);
}

#[tokio::test]
async fn calls_take_turns_under_concurrency_and_one_that_waits_too_long_is_not_sent() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "concurrency": 2 }));
    let gateway = setup.open_policy("  \"w*\": { timeout: 300ms }").start().await;
    let alice = gateway.alice();
    let (answers, ()) = tokio::join!(join_all((0..5).map(|_| alice.call("read", json!({ "hold": true })))), async {
        mock.awaits("tools/call", 2).await;
        alice.write("k", json!({})).await.is("OVERLOADED");
        alice.tools().await;
        assert_eq!(mock.calls(), 2);
        mock.release();
    });
    assert!(answers.iter().all(|answer| answer.outcome() == "ok"));
    alice.write("k", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_cancelled_write_keeps_its_turn_until_the_server_has_answered() {
    let mock = Mock::start().await;
    let gateway = Setup::new(&mock).upstream(json!({ "concurrency": 1 })).start().await;
    let alice = gateway.alice();
    tokio::select! {
        answer = alice.call("plain", json!({ "hold": true })) => panic!("{answer:?}"),
        _ = mock.awaits("tools/call", 1) => {}
    }
    gateway.audited(json!({ "outcome": "cancelled" })).await;
    let (next, ()) = tokio::join!(alice.call("plain", json!({})), async {
        sleep(500).await;
        assert_eq!(mock.calls(), 1);
        mock.release();
    });
    next.is("ok");
}

#[tokio::test]
async fn a_call_that_keeps_ending_a_shared_process_does_not_delay_its_restart() {
    let gateway = setup(&[], json!({ "isolation": "shared" })).start().await;
    for _ in 0..5 {
        gateway.alice().call("read", json!({ "exit": true })).await.is("UPSTREAM_UNAVAILABLE");
        gateway.client("bob").call("read", json!({})).await.is("ok");
    }
}
