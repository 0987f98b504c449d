//! Writes and approvals under seeded faults, checked from their history.
//!
//! `FAULT_SEED`, `FAULT_KEYS` and `FAULT_COUNT` make a longer run, and `tests/prove` makes several at once. The seed
//! fixes the faults and each client's choices, but not how the machine schedules them.

mod approvals;
mod audit;
mod clients;
mod cluster;
mod dialogue;
mod gateways;
mod history;
mod inject;
mod paths;
mod ports;
mod report;
mod requests;
mod run;
mod sentinel;
mod server;
mod stores;
mod wire;

use self::cluster::Cluster;
use self::inject::Fault;
use self::run::{Plan, run};
use self::stores::Store;
use crate::support::{SentinelSet, assert_has};

async fn keeps_the_promise(start_store: impl Future<Output = Store>) {
    ports::reserve_block();
    let store = start_store.await;
    let plan = Plan::from_environment(&store);
    run(store, plan).await.assert_promises_kept();
}

#[tokio::test(flavor = "multi_thread")]
async fn three_gateways_on_redis_keep_the_promise() {
    keeps_the_promise(Store::redis()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_gateways_on_a_sentinel_set_keep_the_promise() {
    keeps_the_promise(async { Store::Sentinel(SentinelSet::start().into()) }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_gateways_on_a_cluster_keep_the_promise() {
    keeps_the_promise(async { Store::Cluster(Cluster::start().await) }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_gateway_on_the_embedded_store_keeps_the_promise() {
    keeps_the_promise(async { Store::Embedded }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_keys_the_same_run_reports_duplicates() {
    ports::reserve_block();
    let faults = vec![Fault::GatewayKilled, Fault::UpstreamLinkCut, Fault::UpstreamLinkDelayed];
    let report = run(Store::redis().await, Plan { seed: 1, key: "none", keys: 300, faults }).await;
    assert!(report.ran_twice > 0);
    assert_has(report.broken, "ran twice");
}
