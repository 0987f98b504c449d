//! Long runs, started by hand against a release build. docs/operations.md has the commands.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;

use crate::support::mock::streams;
use crate::support::tokens::Signer;
use crate::support::*;

/// `VmRSS` or `VmHWM` in MiB, and the open descriptors.
fn usage(gateway: &Gateway, field: &str) -> (usize, usize) {
    let folder = format!("/proc/{}", gateway.pid().as_raw_pid());
    let status = source(format!("{folder}/status"));
    let kibibytes = status.lines().find(|line| line.starts_with(field)).unwrap().split_whitespace().nth(1).unwrap();
    (kibibytes.parse::<usize>().unwrap() >> 10, std::fs::read_dir(format!("{folder}/fd")).unwrap().count())
}

/// A bit of everything, in a session of its own.
async fn visit(gateway: &Gateway, token: &str, number: usize) {
    let (client, key) = (gateway.client(token), number.to_string());
    let session = client.initialize().await;
    let stream = session.listen(&[]).await;
    for (client, outcome) in [(&client, "ok"), (&session, "replayed")] {
        client.tools().await;
        client.call("read", json!({ "size": fastrand::usize(..200_000) })).await.is("ok");
        client.call("write", json!({})).await.is("VALIDATION_ERROR");
        client.write(&key, json!({})).await.is(outcome);
    }
    client.call("plain", json!({ "hang_up": true })).await.is("OUTCOME_UNKNOWN");
    gateway.client("stranger").call("read", json!({})).await.is("UNAUTHENTICATED");
    client.at(format!("{}/mcp/child", gateway.base)).call("read", json!({})).await.is("ok");
    let _ = tokio::time::timeout(Duration::from_millis(20), client.call("read", json!({ "sleep": 100 }))).await;
    session.verb("DELETE").await;
    stream.end().await;
}

#[tokio::test]
#[ignore = "it takes 20 minutes"]
async fn a_mixed_soak_leaves_memory_and_descriptors_flat() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let child = json!({ "command": node("stdio-server.js"), "isolation": "shared" });
    let upstreams = json!({ "up": { "breaker": { "failures": 1000 } }, "child": child });
    let gateway = Setup::new(&mock).trusting(&signer).config(json!({ "upstreams": upstreams })).start().await;
    let (until, visits) = (Instant::now() + Duration::from_secs(1205), AtomicUsize::new(0));
    let clients = (0..8).map(async |_| {
        while Instant::now() < until {
            let number = visits.fetch_add(1, Relaxed);
            visit(&gateway, &signer.token(json!({ "sub": (number % 500).to_string(), "jti": number })), number).await;
            sleep(100).await;
        }
    });
    let watch = async {
        let mut samples = Vec::new();
        for _ in 0..20 {
            gateway.reload().await;
            sleep(60_000).await;
            samples.push(usage(&gateway, "VmRSS"));
        }
        samples
    };
    let (_, samples) = tokio::join!(join_all(clients), watch);
    println!(
        "{} requests; MiB and descriptors each minute: {samples:?}",
        gateway.metric(&["toolgate_requests_total"]).await
    );
    let most =
        |samples: &[(usize, usize)]| samples.iter().fold((0, 0), |most, it| (most.0.max(it.0), most.1.max(it.1)));
    let (earlier, later) = (most(&samples[10..15]), most(&samples[15..]));
    assert!(later.0 * 10 <= earlier.0 * 11 && later.1 <= earlier.1 + 20);
}

/// With `UPSTREAM_STREAMS` set, the upstream holds a stream of its own for each of them.
#[tokio::test]
#[ignore = "it needs 12,000 descriptors and a release build"]
async fn five_thousand_streams_and_slow_senders_fit_in_256_mib() {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let _held = std::env::var_os("UPSTREAM_STREAMS")
        .map(|_| ["GET", "subscriptions/listen"].map(|method| streams(&mock, method)));
    let setup = Setup::new(&mock).trusting(&signer).config(json!({ "limits": { "buffered": "32MiB" } }));
    let gateway = setup.start().await;
    let token = |number: usize| signer.token(json!({ "sub": (number % 100).to_string() }));
    let mut open = Vec::new();
    for batch in 0..50 {
        let opening = (0..100).map(async |number| {
            let client = gateway.client(&token(number));
            if batch % 2 == 0 { client.initialize().await } else { client }.listen(&[]).await
        });
        open.extend(join_all(opening).await);
    }
    let senders = (0..500).map(async |number| {
        let mut stream = gateway.connect().await;
        let length = [60_000, 600_000, 8_000_000][number % 3];
        let _ = stream.write_all(post_head(&token(number), length).as_bytes()).await;
        for _ in 0..35 {
            let _ = stream.write_all(&vec![b' '; length / 36]).await;
            sleep(1000).await;
        }
    });
    let calls = async {
        let (alice, mut times) = (gateway.alice(), Vec::new());
        for _ in 0..3000 {
            let started = Instant::now();
            alice.call("read", json!({})).await.is("ok");
            times.push(started.elapsed());
            sleep(10).await;
        }
        times.sort();
        times
    };
    let (_, times) = tokio::join!(join_all(senders), calls);
    let (peak, descriptors) = usage(&gateway, "VmHWM");
    println!(
        "peak {peak} MiB, {descriptors} descriptors; ordinary calls: p50 {:?}, p99 {:?}",
        times[1500], times[2970]
    );
    assert!(peak < 256 && gateway.metric(&["toolgate_open_streams"]).await == 5000.0);
}
