//! Writes under seeded faults, checked from their history.
//!
//! `FAULT_SEED`, `FAULT_KEYS` and `FAULT_COUNT` make a longer run. The seed fixes the faults and
//! each client's choices, but not how the machine schedules them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::proxy::Link;
use crate::support::*;

const CLIENTS: u64 = 48;
/// The refusals that say that this request was not run.
const NOT_RUN: [&str; 6] =
    ["RATE_LIMITED", "UPSTREAM_UNAVAILABLE", "CIRCUIT_OPEN", "STORE_UNAVAILABLE", "OVERLOADED", "BUDGET_EXCEEDED"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[derive(Default, Debug)]
struct History {
    /// What the upstream said each time that it ran the key.
    effects: Vec<String>,
    /// The outcome of each call, with its text. A call that got no answer is `lost`.
    calls: Vec<(String, String)>,
}

struct Run {
    seed: u64,
    history: Arc<Mutex<HashMap<u64, History>>>,
    replicas: Vec<Client>,
    next_key: AtomicU64,
    is_calm: AtomicBool,
}

/// Every tenth key costs 1 of a budget that runs out.
fn cost(key: u64) -> u64 {
    key.is_multiple_of(10).into()
}

impl Run {
    /// Whether the answer is one that a client would not retry.
    async fn call(&self, key: u64, random: &mut Rng, patience: Duration) -> bool {
        let client = &self.replicas[random.usize(..self.replicas.len())];
        let arguments = json!({ "idempotencyKey": key.to_string(), "key": key, "cost": cost(key) });
        let message = client.message("tools/call", json!({ "name": "write", "arguments": arguments }));
        let answer = tokio::time::timeout(patience, client.try_post(&message)).await.ok().and_then(Result::ok);
        let call =
            answer.as_ref().map_or(("lost".into(), String::new()), |it| (it.outcome(), format!("{:.20}", it.said())));
        self.history.lock().entry(key).or_default().calls.push(call);
        answer.is_some_and(|answer| answer.refusal()["action"] != "retry")
    }

    /// Takes key after key, and now and then hangs up early, sends twice at once, or gives up.
    async fn be_client(&self, number: u64, keys: u64) {
        let mut random = Rng::with_seed(self.seed.wrapping_add(number + 1));
        while !self.is_calm.load(Relaxed) || self.next_key.load(Relaxed) < keys {
            let key = self.next_key.fetch_add(1, Relaxed);
            for _ in 0..random.u32(1..8) {
                let patience = Duration::from_millis(if random.u32(..10) == 0 { random.u64(..30) } else { 2000 });
                let mut copies = Vec::from_iter((0..1 + u32::from(random.u32(..5) == 0)).map(|_| random.fork()));
                if join_all(copies.iter_mut().map(|random| self.call(key, random, patience))).await.contains(&true) {
                    break;
                }
                sleep(random.u64(..200)).await;
            }
        }
    }

    /// Asks for each key until its answer is final.
    async fn settle(&self, number: u64) {
        let mut random = Rng::with_seed(number);
        for key in (number..self.next_key.load(Relaxed)).step_by(CLIENTS as usize) {
            eventually(&format!("key {key} to settle"), async || self.call(key, &mut random, PATIENCE).await).await;
        }
    }

    /// The keys for which a promise is broken, by promise.
    fn broken(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for (key, history @ History { effects, calls }) in &*self.history.lock() {
            let mut results = calls.iter().filter(|(outcome, _)| outcome == "ok" || outcome == "replayed");
            let promises = [
                ("ran twice", effects.len() > 1),
                ("got another result", results.any(|(_, said)| Some(said) != effects.first())),
                (
                    "ran though refused",
                    !effects.is_empty() && calls.iter().all(|(outcome, _)| NOT_RUN.contains(&&**outcome)),
                ),
            ];
            broken.extend(
                promises
                    .iter()
                    .filter(|(_, is_broken)| *is_broken)
                    .map(|(promise, _)| format!("{key} {promise}: {history:?}")),
            );
        }
        broken
    }
}

/// Counts effects and deduplicates nothing.
async fn upstream(history: Arc<Mutex<HashMap<u64, History>>>) -> Mock {
    let mock = Mock::start().await;
    mock.on_async("tools/call", move |seen| {
        let (key, said) = (seen.arguments()["key"].as_u64().unwrap(), format!("run {}", seen.number));
        history.lock().entry(key).or_default().effects.push(said.clone());
        async move {
            sleep(key % 20).await;
            Some(seen.says(&said))
        }
    });
    mock
}

/// Gives what went wrong.
async fn torment(on_redis: bool, key: &str, keys: u64, faults: u64) -> Vec<String> {
    let (seed, history, budget) = (setting("FAULT_SEED", 1), Arc::<Mutex<_>>::default(), keys / 15);
    println!("FAULT_SEED={seed}");
    let (mock, mut redis) = (upstream(history.clone()).await, Redis::durable());
    let links = [Link::to(mock.port).await, Link::to(redis.port).await];
    let store = if on_redis {
        json!({ "redis": { "url": format!("redis://127.0.0.1:{}", links[1].port) } })
    } else {
        json!({})
    };
    let mut gateways = Vec::new();
    for _ in 0..if on_redis { 3 } else { 1 } {
        let upstream = json!({ "url": format!("http://127.0.0.1:{}/mcp", links[0].port), "timeout": "1s", "breaker": { "open_for": "200ms" } });
        let setup =
            Setup::of(upstream).config(json!({ "listen": format!("127.0.0.1:{}", free_port()), "store": store }));
        let limit =
            format!("budgets: [{{ id: b, tools: [write], by: global, sum: args.cost, max: {budget}, per: 1d }}]");
        gateways.push(
            setup.tool(&format!("write: {{ closed: false, idempotency: {{ key: {key} }} }}\n{limit}")).start().await,
        );
    }
    let replicas = gateways.iter().map(Gateway::alice).collect();
    let run = Arc::new(Run { seed, history, replicas, next_key: 0.into(), is_calm: false.into() });
    let clients = (0..CLIENTS)
        .map(|number| (number, run.clone()))
        .map(|(number, run)| tokio::spawn(async move { run.be_client(number, keys).await }));
    let (clients, mut random) = (Vec::from_iter(clients), Rng::with_seed(seed));

    for fault in 0..faults {
        // The faults are spread over the keys, and each kind has its turn.
        eventually("progress", async || run.next_key.load(Relaxed) >= fault * keys / faults).await;
        sleep(random.u64(100..600)).await;
        let (victim, span) = (random.usize(..gateways.len()), Duration::from_millis(random.u64(100..4000)));
        match fault % if on_redis { 6 } else { 3 } {
            0 => {
                gateways[victim].kill();
                gateways[victim] = gateways[victim].setup.start().await;
            }
            kind @ (1 | 4) => links[kind as usize / 3].cut(),
            kind @ (2 | 5) => links[kind as usize / 3].delay(random.bool(), span),
            _ => tokio::task::block_in_place(|| redis.restart()),
        }
    }
    run.is_calm.store(true, Relaxed);
    join_all(clients).await.into_iter().for_each(Result::unwrap);
    let mut broken = run.broken();
    join_all((0..CLIENTS).map(|number| run.settle(number))).await;
    broken.extend(run.broken());

    let history = run.history.lock();
    let spent: u64 = history.iter().map(|(key, it)| cost(*key) * it.effects.len() as u64).sum();
    let ended =
        |outcomes: &[&str]| history.values().filter(|it| outcomes.contains(&&*it.calls.last().unwrap().0)).count();
    let [done, unknown, over_budget] = [&["ok", "replayed"][..], &["OUTCOME_UNKNOWN"], &["BUDGET_EXCEEDED"]].map(ended);
    let (calls, twice) = (
        history.values().map(|it| it.calls.len()).sum::<usize>(),
        history.values().filter(|it| it.effects.len() > 1).count(),
    );
    println!(
        "{} keys, {calls} calls, {faults} faults: {twice} ran twice, {done} done, {unknown} unknown, {over_budget} over budget",
        history.len()
    );
    assert!(spent <= budget && over_budget > 0, "{spent} of {budget} spent");
    assert!(done + unknown + over_budget == history.len() && done > history.len() / 2);
    broken
}

#[tokio::test(flavor = "multi_thread")]
async fn three_gateways_on_redis_keep_the_promise() {
    assert_eq!(torment(true, "required", setting("FAULT_KEYS", 1000), setting("FAULT_COUNT", 12)).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_gateway_on_the_embedded_store_keeps_the_promise() {
    assert_eq!(torment(false, "required", setting("FAULT_KEYS", 500), setting("FAULT_COUNT", 6)).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_keys_the_same_run_reports_duplicates() {
    assert!(torment(true, "none", 300, 3).await.iter().any(|broken| broken.contains("ran twice")));
}
