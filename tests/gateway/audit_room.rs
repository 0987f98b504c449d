//! Every call that is sent has its audit line, however large or many the lines of others are.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;

use crate::support::*;

const POLICY: &str = r#"
rules:
  - { id: some, allow: { tools: [read, write] }, to: anyone }
tools:
  write: { effect: write }
"#;

/// Reads the gateway's audit pipe to its end, at a trickle while `is_slow`.
fn read_pipe(gateway: &Gateway, is_slow: Arc<AtomicBool>) -> std::thread::JoinHandle<Vec<Value>> {
    let mut pipe = std::fs::File::open(gateway.setup.path("pipe")).unwrap();
    std::thread::spawn(move || {
        let mut text = Vec::new();
        while pipe.by_ref().take(16 << 10).read_to_end(&mut text).unwrap() > 0 {
            if is_slow.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
    })
}

#[tokio::test]
async fn a_caller_past_their_share_is_refused_and_every_call_that_is_sent_has_its_lines() {
    for on_failure in ["refuse", "continue"] {
        let mock = Mock::start().await;
        let audit = json!({ "file": null, "arguments": true, "on_failure": on_failure });
        let setup = Setup::new(&mock).policy(POLICY).config(json!({ "audit": audit }));
        let mut gateway = setup.prelude("mkfifo pipe; exec 1<>pipe").start().await;
        let is_slow = Arc::new(AtomicBool::new(true));
        let reader = read_pipe(&gateway, is_slow.clone());
        let (greedy, quiet, stranger) =
            (gateway.alice(), gateway.client("bob"), gateway.client("").speaking(HANDSHAKE));
        let client = greedy.clone();
        let held = tokio::spawn(async move { client.write("held", json!({ "hold": true })).await });
        mock.awaits("tools/call", 1).await;

        // Each of these characters takes six bytes in a line.
        let long_name = "\u{7f}".repeat(2000);
        let mut sent = 0;
        while gateway.metric(&["toolgate_audit_dropped_lines_total"]).await == 0.0 {
            assert!(sent < 20_000, "no line of a stranger's was dropped");
            for answer in join_all((0..100).map(|_| stranger.call(&long_name, json!({})))).await {
                answer.is("UNAUTHENTICATED");
            }
            sent += 100;
        }
        let large = json!({ "text": "x".repeat(60_000) });
        eventually("the refusal", async || greedy.call("plain", large.clone()).await.outcome() == "OVERLOADED").await;
        greedy.write("refused", json!({})).await.is("OVERLOADED");
        for key in 0..10 {
            quiet.write(&key.to_string(), json!({})).await.is("ok");
        }
        held.abort();
        drop(greedy);
        eventually("the hang-up", async || gateway.metric(&["toolgate_requests_total", "cancelled"]).await > 0.0).await;
        mock.release();
        eventually("the write's end", async || gateway.metric(&["toolgate_calls_in_flight"]).await == 0.0).await;

        is_slow.store(false, Relaxed);
        eventually("room", async || gateway.alice().call("read", json!({})).await.outcome() == "ok").await;
        let dropped = gateway.metric(&["toolgate_audit_dropped_lines_total"]).await;
        gateway.stop().await;
        let lines = reader.join().unwrap();
        // The chain has no gap where lines were dropped, and says how many they were.
        let reports = lines.iter().filter(|line| line["event"] == "dropped");
        assert_eq!(reports.map(|line| line["lines"].as_f64().unwrap()).sum::<f64>(), dropped);
        assert!(lines.iter().zip(1..).all(|(line, seq)| line["seq"] == seq));
        let count = |subject: &str, outcome: &str| {
            let writes = lines.iter().filter(|line| line["name"] == "write");
            writes.filter(|line| line["subject"] == subject && line["outcome"] == outcome).count()
        };
        assert_eq!([count("bob", "ok"), count("alice", "cancelled"), count("alice", "ok")], [10, 1, 1]);
        assert_eq!(mock.calls(), 12);
    }
}

#[tokio::test]
async fn long_arguments_are_cut_after_they_are_masked_and_redacted() {
    let secret = "canary-".repeat(20);
    let mock = Mock::start().await;
    let config = json!({ "audit": { "arguments": true, "mask": ["card"] }, "secrets": { "key": { "env": "KEY" } } });
    let gateway = Setup::new(&mock).config(config).env("KEY", &secret).start().await;
    // The cut falls within the secret as it was sent.
    let arguments = |card: &str, secret: &str| json!({ "card": card, "text": format!("{}{secret}{}", "x".repeat(8100), "y".repeat(70_000)) });
    gateway.alice().call("read", arguments("4111", &secret)).await.is("ok");
    let line = gateway.audited(json!({ "name": "read" })).await;
    let whole = arguments("[masked]", "[REDACTED]").to_string();
    let sha256 = const_hex::encode(digest(&SHA256, whole.as_bytes()));
    assert!(line.get("arguments").is_none());
    assert_eq!(line["arguments_cut"], json!({ "prefix": whole[..8192], "bytes": whole.len(), "sha256": sha256 }));
}

#[tokio::test]
async fn simulate_cannot_tell_what_a_condition_makes_of_cut_arguments() {
    let mock = Mock::start().await;
    mock.declares(&["text", "amount"]);
    let setup = Setup::new(&mock).config(json!({ "audit": { "arguments": true, "claims": true } }));
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({ "text": "x".repeat(70_000), "amount": 5 })).await.is("ok");
    gateway.stop().await;
    let setup = setup.policy("rules: [{ id: small, allow: { tools: [read] }, to: anyone, when: args.amount < 3 }]");
    let findings = &setup.cli("simulate audit.jsonl --json").await.json()["findings"];
    assert_eq!([each(findings, "change"), each(findings, "now")], [["cannot tell"], ["`small` needs the arguments"]]);
}
