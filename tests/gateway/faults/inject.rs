//! The faults. Each one is over before the next begins.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::process::test_kill_process;

use super::gateways::Gateways;
use super::history::History;
use super::sentinel;
use super::server::{Server, Transport};
use super::stores::Store;
use crate::support::proxy::Link;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    GatewayKilled,
    UpstreamLinkCut,
    UpstreamLinkDelayed,
    Reload,
    LargeAnswers,
    StdioExits,
    /// The process answers nothing for a moment, and then goes on.
    StdioStalls,
    /// The process answers nothing until the gateway kills it.
    StdioHangs,
    RedisFull,
    RedisKilled,
    RedisLinkCut,
    RedisLinkDelayed,
    SentinelPlannedFailover,
    SentinelUnplannedFailover,
    ClusterPlannedFailover,
    ClusterUnplannedFailover,
}

/// Everything that a fault can strike.
pub(super) struct Deployment {
    pub gateways: Gateways,
    pub server: Server,
    pub upstream_link: Link,
    pub store: Store,
    pub history: Arc<Mutex<History>>,
}

impl Fault {
    /// The faults that a deployment on this store can have.
    pub(super) fn all_for(store: &Store) -> Vec<Self> {
        use Fault::*;
        let of_any = [
            GatewayKilled,
            UpstreamLinkCut,
            UpstreamLinkDelayed,
            Reload,
            LargeAnswers,
            StdioExits,
            StdioStalls,
            StdioHangs,
        ];
        let of_store: &[Self] = match store {
            Store::Embedded => &[],
            Store::Redis(..) => &[RedisFull, RedisKilled, RedisLinkCut, RedisLinkDelayed],
            Store::Sentinel(_) => &[RedisFull, SentinelPlannedFailover, SentinelUnplannedFailover],
            Store::Cluster(_) => &[RedisFull, ClusterPlannedFailover, ClusterUnplannedFailover],
        };
        [&of_any, of_store].concat()
    }

    pub(super) fn is_failover(self) -> bool {
        use Fault::*;
        matches!(
            self,
            SentinelPlannedFailover | SentinelUnplannedFailover | ClusterPlannedFailover | ClusterUnplannedFailover
        )
    }
}

impl Deployment {
    pub(super) async fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        let (millis, gateway) = (random.u64(100..4000), random.usize(..self.gateways.ports.len()));
        match (fault, &mut self.store) {
            (Fault::GatewayKilled, _) => self.gateways.kill_and_restart(gateway).await,
            (Fault::UpstreamLinkCut, _) => self.upstream_link.cut(),
            (Fault::UpstreamLinkDelayed, _) => delay(&self.upstream_link, random.bool(), millis).await,
            (Fault::Reload, _) => self.gateways.reload(gateway).await,
            (Fault::LargeAnswers, _) => self.enlarge_answers(random).await,
            (Fault::StdioExits, _) => self.end_process(json!({ "fault": "exit" })).await,
            (Fault::StdioStalls, _) => {
                self.server.order(Transport::Stdio, json!({ "fault": "block", "millis": millis })).await;
                sleep(millis).await;
            }
            (Fault::StdioHangs, _) => {
                self.end_process(json!({ "fault": "block", "millis": 2000 * PATIENCE.as_secs() })).await;
            }
            (Fault::RedisFull, _) => self.fill_redis(millis).await,
            (Fault::RedisKilled, Store::Redis(redis, _)) => redis.restart(),
            (Fault::RedisLinkCut, Store::Redis(_, link)) => link.cut(),
            (Fault::RedisLinkDelayed, Store::Redis(_, link)) => delay(link, random.bool(), millis).await,
            (Fault::SentinelPlannedFailover, Store::Sentinel(set)) => sentinel::hand_over(set).await,
            (Fault::SentinelUnplannedFailover, Store::Sentinel(set)) => sentinel::kill_primary(set).await,
            (Fault::ClusterPlannedFailover, Store::Cluster(cluster)) => cluster.hand_over(random).await,
            (Fault::ClusterUnplannedFailover, Store::Cluster(cluster)) => cluster.kill_primary(random).await,
            _ => panic!("this store cannot have the fault {fault:?}"),
        }
    }

    /// Half of the answers are too large to be kept. Together they are more than `limits.buffered`.
    async fn enlarge_answers(&self, random: &mut Rng) {
        for (transport, pairs) in [(Transport::Http, 4), (Transport::Stdio, 1)] {
            let sizes = (0..pairs).flat_map(|_| [random.u32(70_000..500_000), random.u32(1_100_000..1_500_000)]);
            self.server.order(transport, json!({ "fault": "enlarge", "sizes": Vec::from_iter(sizes) })).await;
        }
    }

    async fn end_process(&self, order: Value) {
        let process = self.server.order(Transport::Stdio, order).await;
        eventually("the server's process to end", async || test_kill_process(process).is_err()).await;
    }

    /// At first Redis is at its limit, where some changes fit and others do not. Then none fits.
    async fn fill_redis(&self, millis: u64) {
        let refusals = self.history.lock().store_refusals;
        self.store.limit_memory(|used| used);
        sleep(millis / 2).await;
        self.store.limit_memory(|_| 1);
        sleep(millis / 2).await;
        eventually("a full Redis to refuse a write", async || self.history.lock().store_refusals > refusals).await;
        self.store.limit_memory(|_| 0);
    }
}

async fn delay(link: &Link, answers: bool, millis: u64) {
    link.delay(answers, Duration::from_millis(millis));
    sleep(millis).await;
}
