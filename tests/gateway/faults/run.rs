//! One run: the faults in turn, each with its share of the keys, and then the checks.

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use parking_lot::Mutex;

use super::approvals::Traffic;
use super::audit;
use super::clients::{CLIENTS, Clients};
use super::gateways::{self, Gateways};
use super::history::History;
use super::inject::{Deployment, Fault};
use super::report::Report;
use super::server::Server;
use super::stores::Store;
use crate::support::proxy::Link;
use crate::support::*;

pub(super) struct Plan {
    pub seed: u64,
    /// The tool's `idempotency.key`.
    pub key: &'static str,
    /// The run takes at least this many.
    pub keys: usize,
    pub faults: Vec<Fault>,
}

impl Plan {
    /// Each kind of fault has its turn, and by default it has one.
    pub(super) fn from_environment(store: &Store) -> Self {
        let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
        let kinds = Fault::all_for(store);
        let faults = kinds.iter().copied().cycle().take(setting("FAULT_COUNT", kinds.len())).collect();
        Self { seed: setting("FAULT_SEED", 1) as u64, key: "required", keys: setting("FAULT_KEYS", 1000), faults }
    }
}

pub(super) async fn run(store: Store, plan: Plan) -> Report {
    println!("FAULT_SEED={}", plan.seed);
    let (mut random, budget) = (Rng::with_seed(plan.seed), plan.keys as u64 / 15);
    let mut deployment = deploy(store, plan.key, budget).await;
    let history = deployment.history.clone();
    let mut clients = Clients::start(&deployment.gateways.ports, history.clone(), &mut random).await;
    let approvals = Traffic::start(&deployment.gateways.ports, random.fork());

    let started = Instant::now();
    for (number, fault) in plan.faults.iter().enumerate() {
        let successes = history.lock().successes;
        eventually("writes to succeed again", async || history.lock().successes >= successes + 5).await;
        // The fault strikes while the clients are busy with its share, and at least half of that is still to come.
        let keys_left = plan.keys.saturating_sub(history.lock().keys.len());
        let share = keys_left.div_ceil(plan.faults.len() - number).max(2 * CLIENTS);
        clients.release(share);
        clients.take_all_but(share - share * random.usize(30..50) / 100).await;
        println!("{:.1?}, key {}: {fault:?}", started.elapsed(), history.lock().keys.len());
        deployment.suffer(*fault, &mut random).await;
        clients.take_all_but(0).await;
    }
    clients.stop().await;

    // A write that ran though it was refused shows only now, since settling gives it an answer.
    history.lock().add_effects(&mut deployment.server);
    let mut broken = history.lock().broken_promises();
    println!("{:.1?}: settling", started.elapsed());
    let ((), mut cases) = tokio::join!(clients.settle(), approvals.settle());
    deployment.gateways.stop().await;

    println!("{:.1?}: checking", started.elapsed());
    let mut history = history.lock();
    history.add_effects(&mut deployment.server);
    broken.extend(history.broken_promises());
    let audit = audit::check(&history, &deployment.gateways.logs);
    cases.add_runs(&deployment.server);
    let logs = &deployment.gateways.logs;
    Report::new(&history, &plan.faults, budget, broken, audit, logs)
        .with_paths(&history, &deployment.server)
        .with_approvals(&cases, logs)
}

async fn deploy(store: Store, key: &'static str, budget: u64) -> Deployment {
    let server = Server::start().await;
    let upstream_link = Link::to(server.port).await;
    let settings = gateways::Settings {
        count: if matches!(store, Store::Embedded) { 1 } else { 3 },
        store: store.config(),
        http_port: upstream_link.port,
        stdio_command: server.stdio_command(),
        key,
        budget,
    };
    let history = Arc::new(Mutex::new(History::default()));
    Deployment { gateways: Gateways::start(settings).await, server, upstream_link, store, history }
}
