//! Answers that do not all fit into `limits.buffered` at once.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Json,
    Events,
    SharedProcess,
}

const TRANSPORTS: [Transport; 3] = [Transport::Json, Transport::Events, Transport::SharedProcess];

impl Transport {
    async fn start(self, mock: &Mock, timeout: &str) -> Gateway {
        let setup = match self {
            Self::SharedProcess => crate::stdio::setup(&[], json!({ "isolation": "shared" })),
            Self::Json | Self::Events => Setup::new(mock),
        };
        setup.upstream(json!({ "timeout": timeout })).config(json!({ "limits": { "buffered": "4MiB" } })).start().await
    }

    fn asking_for(self, size: usize) -> Value {
        json!({ "size": size, "as_event": self == Self::Events })
    }
}

/// Makes a read whose answer is larger than a socket's buffers, and never takes it.
async fn unread_call(gateway: &Gateway, caller: &str, transport: Transport) -> TcpStream {
    let params = json!({ "name": "read", "arguments": transport.asking_for(12 * MIB) });
    let call = gateway.client(caller).speaking(HANDSHAKE).message("tools/call", params).to_string();
    let mut stream = gateway.connect().await;
    stream.write_all(format!("{}{call}", post_head(caller, call.len())).as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn large_answers_take_turns() {
    for transport in [Transport::Json, Transport::Events] {
        let mock = Mock::start().await;
        let gateway = transport.start(&mock, "30s").await;
        let alice = gateway.alice();
        let write = async |key: usize| alice.write(&key.to_string(), transport.asking_for(MIB)).await;
        for answer in join_all((0..16).map(write)).await {
            assert!(answer.is("ok").said().len() >= MIB);
        }
    }
}

#[tokio::test]
async fn a_caller_who_reads_nothing_fills_only_its_own_share_and_its_writes_are_still_done() {
    let run = async |transport: Transport| {
        let mock = Mock::start().await;
        let gateway = transport.start(&mock, "8s").await;
        let (alice, bob) = (gateway.alice().initialize().await, gateway.client("bob").initialize().await);
        let _unread = unread_call(&gateway, "alice", transport).await;
        gateway.audited(json!({ "name": "read", "outcome": "ok" })).await;

        let large = || transport.asking_for(3 * MIB);
        let (keyed, read, of_bob) =
            tokio::join!(alice.write("k", large()), alice.call("read", large()), bob.write("k", large()));
        assert_has(&keyed.is("ALREADY_DONE").text, "ran and succeeded");
        read.is("OVERLOADED");
        assert!(of_bob.is("ok").said().len() >= 3 * MIB);
        alice.write("k", large()).await.is("ALREADY_DONE");
        alice.call("read", json!({})).await.is("ok");
        assert_eq!(gateway.metric(&["toolgate_unknown_outcomes_total"]).await, 0.0);
    };
    join_all(TRANSPORTS.map(run)).await;
}

#[tokio::test]
async fn a_write_is_done_even_if_max_duration_ends_while_its_answer_waits_for_room() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).upstream(json!({ "timeout": "6s", "max_duration": "6s" }));
    let gateway = setup.config(json!({ "limits": { "buffered": "1MiB" } })).start().await;
    let _unread = unread_call(&gateway, "alice", Transport::Json).await;
    gateway.audited(json!({ "name": "read", "outcome": "ok" })).await;
    for answer in [
        gateway.alice().write("k", json!({ "size": MIB })).await,
        gateway.alice().call("plain", json!({ "size": MIB })).await,
    ] {
        answer.is("ALREADY_DONE");
    }
}

#[tokio::test]
async fn a_write_whose_answer_is_too_large_is_done() {
    for transport in TRANSPORTS {
        let mock = Mock::start().await;
        let gateway = transport.start(&mock, "50s").await;
        let alice = gateway.alice();
        for _ in 0..2 {
            alice.write("k", transport.asking_for(33 * MIB)).await.is("ALREADY_DONE");
        }
        alice.call("read", json!({})).await.is("ok");
        assert!(!gateway.log().contains("a process has ended"));
    }
}

#[tokio::test]
async fn large_replays_wait_for_room_like_any_answer() {
    let run = async |store: Store| {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).store(store).config(json!({ "limits": { "buffered": "1MiB" } }));
        let gateway = setup.start().await;
        let (alice, large) = (gateway.alice(), || json!({ "size": 700_000 }));
        alice.write("k", large()).await.is("ok");
        for replay in join_all((0..6).map(|_| alice.write("k", large()))).await {
            assert!(replay.is("replayed").said().len() > 700_000);
        }
        let unread = unread_call(&gateway, "alice", Transport::Json).await;
        gateway.audited(json!({ "name": "read", "outcome": "ok" })).await;
        alice.write("k", large()).await.is("OVERLOADED");
        drop(unread);
        alice.write("k", large()).await.is("replayed");
    };
    join_all(STORES.map(run)).await;
}

#[tokio::test]
async fn on_a_shared_process_nobody_waits_behind_a_caller_who_reads_nothing() {
    let gateway = Transport::SharedProcess.start(&Mock::start().await, "50s").await;
    let (alice, bob) = (gateway.alice().initialize().await, gateway.client("bob").initialize().await);
    let _unread = unread_call(&gateway, "alice", Transport::SharedProcess).await;
    gateway.audited(json!({ "name": "read", "outcome": "ok" })).await;
    let params = json!({ "name": "read", "arguments": { "sleep": 50_000 }, "_meta": { "progressToken": 1 } });
    let _open = bob.open(&bob.message("tools/call", params)).await;
    // If each of these waited for room, they would take over a minute together.
    for answer in join_all((0..70).map(|_| alice.call("read", json!({ "size": 2_200_000 })))).await {
        answer.is("OVERLOADED");
    }
    bob.write("k", json!({})).await.is("ok");
}

#[tokio::test]
async fn a_shutdown_leaves_no_write_unknown_whose_answer_waits_for_room() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "limits": { "buffered": "1MiB" }, "shutdown": { "grace": "1s" } }));
    let mut gateway = setup.start().await;
    let _unread = unread_call(&gateway, "alice", Transport::Json).await;
    gateway.audited(json!({ "name": "read", "outcome": "ok" })).await;
    let alice = gateway.alice();
    let (answer, ()) = tokio::join!(alice.write("k", json!({ "size": MIB })), async {
        mock.awaits("tools/call", 2).await;
        gateway.stop().await;
    });
    answer.is("ALREADY_DONE");
}

#[tokio::test]
async fn a_retry_starts_again_after_a_first_question_that_was_too_large_to_keep() {
    let mock = Mock::start().await;
    mock.answers("tools/call", json!({ "resultType": "input_required", "requestState": "x".repeat(MIB + 1) }));
    let gateway = Setup::new(&mock).start().await;
    gateway.alice().write("k", json!({})).await.is("input_required");
    mock.behaves_as_usual();
    gateway.alice().write("k", json!({})).await.is("ok");
}
