//! A long run, started by hand against the optimized build. docs/reference/bounds.md has the commands.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::memory::usage;
use crate::support::tokens::Signer;
use crate::support::*;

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
    // A tool that did nothing but fail would open its circuit breaker.
    client.call("plain", json!({})).await.is("ok");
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
