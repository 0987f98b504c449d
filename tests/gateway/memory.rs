//! The gateway's memory under load, with the limits of the manifests. These runs need 12,000 descriptors and the
//! optimized build, so they are started by hand. docs/reference/bounds.md has the commands.

use std::time::Instant;

use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;

use crate::support::mock::{notice, streams};
use crate::support::tokens::Signer;
use crate::support::*;

const MAX_PEAK_MIB: usize = 256;

/// `VmRSS` or `VmHWM` in MiB, and the open descriptors.
pub(crate) fn usage(gateway: &Gateway, field: &str) -> (usize, usize) {
    let folder = format!("/proc/{}", gateway.pid().as_raw_pid());
    let status = source(format!("{folder}/status"));
    let kibibytes = status.lines().find(|line| line.starts_with(field)).unwrap().split_whitespace().nth(1).unwrap();
    (kibibytes.parse::<usize>().unwrap() >> 10, std::fs::read_dir(format!("{folder}/fd")).unwrap().count())
}

struct Loaded {
    mock: Mock,
    signer: Signer,
    gateway: Gateway,
}

impl Loaded {
    async fn start(store: Store, streams: usize) -> Self {
        let descriptors = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
        assert_has(source("deploy/helm/toolgate/values.yaml"), "limits: { buffered: 32MiB, streams: 2500 }");
        let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
        let limits = json!({ "limits": { "buffered": "32MiB", "streams": streams } });
        let gateway = Setup::new(&mock).store(store).trusting(&signer).config(limits).start().await;
        Self { mock, signer, gateway }
    }

    fn token(&self, caller: usize) -> String {
        self.signer.token(json!({ "sub": caller.to_string() }))
    }

    /// Four callers make `calls` calls in all, at once. It prints what that took, and gives how many were served.
    async fn burst(&self, name: &str, calls: usize, tool: &str, arguments: Value) -> usize {
        let clients = [0, 1, 2, 3].map(|caller| self.gateway.client(&self.token(caller)));
        for client in &clients {
            client.call(tool, arguments.clone()).await;
        }
        let before = self.mock.calls();
        // The upstream answers none before it has them all.
        let delay = self.mock.delay("tools/call");
        let answering = async {
            let started = Instant::now();
            while tool == "read" && self.mock.calls() - before < calls && started.elapsed().as_secs() < 5 {
                sleep(50).await;
            }
            drop(delay);
        };
        let message = clients[0].message("tools/call", json!({ "name": tool, "arguments": arguments }));
        let text = bytes::Bytes::from(message.to_string());
        let calling = (0..calls).map(|number| clients[number % 4].is_served(&message, text.clone()));
        let (served, ()) = tokio::join!(join_all(calling), answering);
        let served = served.into_iter().filter(|is_served| *is_served).count();
        drop(clients);
        sleep(15_000).await;
        let [(peak, _), (idle, _)] = ["VmHWM", "VmRSS"].map(|field| usage(&self.gateway, field));
        println!("{name}: peak {peak} MiB, {served} of {calls} served, {idle} MiB after 15 idle seconds");
        assert!(peak < MAX_PEAK_MIB && idle < MAX_PEAK_MIB / 2);
        served
    }
}

#[tokio::test]
#[ignore = "it needs the optimized build"]
async fn a_thousand_large_reads_at_once() {
    for (size, as_event) in [(250_000, false), (250_000, true), (1_000_000, false), (1_000_000, true)] {
        let name = format!("reads of {size} bytes, as {}", if as_event { "events" } else { "JSON" });
        let arguments = json!({ "size": size, "as_event": as_event });
        assert!(Loaded::start(Store::Embedded, 2500).await.burst(&name, 1000, "read", arguments).await > 0);
    }
}

#[tokio::test]
#[ignore = "it needs the optimized build"]
async fn a_thousand_large_replays_at_once() {
    for store in STORES {
        let arguments = json!({ "size": 1_000_000, "idempotencyKey": "k" });
        let name = format!("replays of 1000000 bytes, on {store:?}");
        assert!(Loaded::start(store, 2500).await.burst(&name, 1000, "write", arguments).await > 0);
    }
}

#[tokio::test]
#[ignore = "it needs the optimized build"]
async fn bodies_of_nested_objects() {
    let nested = (0..50).fold(json!(1), |inner, _| json!({ "a": inner }));
    for (bytes, calls) in [(549_000, 4), (200_000, 4), (30_000, 1000)] {
        let arguments = json!({ "nested": vec![&nested; bytes / (nested.to_string().len() + 1)] });
        let name = format!("nested bodies of {bytes} bytes");
        Loaded::start(Store::Embedded, 2500).await.burst(&name, calls, "read", arguments).await;
    }
}

enum Stream {
    /// A listen for list changes. Equal ones share a stream at the upstream.
    EqualListen,
    /// A listen for a resource of its own, for which the upstream holds a stream.
    OwnListen,
    /// A session's GET, for which the upstream holds a stream.
    Session,
}

#[tokio::test]
#[ignore = "it needs the optimized build"]
async fn five_thousand_listens_that_all_differ() {
    let peaks = hold_streams("5000 listens that all differ", &[Stream::OwnListen], 5000).await;
    assert!(peaks.with_streams < MAX_PEAK_MIB);
}

#[tokio::test]
#[ignore = "it needs the optimized build"]
async fn five_thousand_streams_of_both_generations() {
    let peaks =
        hold_streams("2500 equal listens and 2500 sessions", &[Stream::EqualListen, Stream::Session], 5000).await;
    assert!(peaks.with_senders < MAX_PEAK_MIB);
}

/// `STREAMS` replaces the manifests' number.
#[tokio::test]
#[ignore = "it needs the optimized build"]
async fn sessions_with_streams() {
    let count = std::env::var("STREAMS").map_or(2500, |count| count.parse().unwrap());
    assert!(hold_streams(&format!("{count} sessions"), &[Stream::Session], count).await.with_senders < MAX_PEAK_MIB);
}

/// In MiB.
struct Peaks {
    with_streams: usize,
    with_senders: usize,
}

/// A hundred callers open `count` streams. Then 500 slow senders come, and 3,000 ordinary calls that must all succeed.
async fn hold_streams(name: &str, kinds: &[Stream], count: usize) -> Peaks {
    let loaded = Loaded::start(Store::Embedded, count).await;
    let gateway = &loaded.gateway;
    let _sessions_at_upstream = streams(&loaded.mock, "GET");
    let mut listens = streams(&loaded.mock, "subscriptions/listen");
    tokio::spawn(async move {
        let mut held = Vec::new();
        while let Some((seen, events)) = listens.recv().await {
            let meta = json!({ "io.modelcontextprotocol/subscriptionId": seen.body["id"] });
            let params = json!({ "_meta": meta, "notifications": seen.params()["notifications"] });
            events.send(notice("subscriptions/acknowledged", params)).unwrap();
            held.push(events);
        }
    });
    let mut open = Vec::new();
    for (batch, kind) in kinds.iter().cycle().take(count / 100).enumerate() {
        let opening = (0..100).map(async |caller| {
            let client = gateway.client(&loaded.token(caller));
            match kind {
                Stream::EqualListen => client.listen(&[]).await,
                Stream::OwnListen => client.listen(&[&format!("x://{batch}/{caller}")]).await,
                Stream::Session => client.initialize().await.listen(&[]).await,
            }
        });
        open.extend(join_all(opening).await);
    }
    sleep(1000).await;
    let (with_streams, _) = usage(gateway, "VmHWM");

    let senders = (0..500).map(async |number| {
        let mut stream = gateway.connect().await;
        let length = [60_000, 600_000, 8_000_000][number % 3];
        let _ = stream.write_all(post_head(&loaded.token(number % 100), length).as_bytes()).await;
        for _ in 0..35 {
            let _ = stream.write_all(&vec![b' '; length / 36]).await;
            sleep(1000).await;
        }
    });
    let calls = async {
        let alice = gateway.alice();
        for _ in 0..3000 {
            alice.call("read", json!({})).await.is("ok");
            sleep(10).await;
        }
    };
    tokio::join!(join_all(senders), calls);
    let (with_senders, descriptors) = usage(gateway, "VmHWM");
    println!("{name}: peak {with_streams} MiB, {with_senders} MiB with slow senders, {descriptors} descriptors");
    assert_eq!(gateway.metric(&["toolgate_open_streams"]).await, count as f64);
    Peaks { with_streams, with_senders }
}
