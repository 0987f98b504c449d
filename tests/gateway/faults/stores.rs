//! The stores on which the gateways run.

use super::cluster::Cluster;
use crate::support::proxy::Link;
use crate::support::*;

pub(super) enum Store {
    Embedded,
    /// One server that syncs every change, behind a link that can fail.
    Redis(Redis, Link),
    Sentinel(Box<SentinelSet>),
    Cluster(Cluster),
}

impl Store {
    pub(super) async fn redis() -> Self {
        let redis = Redis::durable();
        let link = Link::to(redis.port).await;
        Self::Redis(redis, link)
    }

    /// The gateways' `store`.
    pub(super) fn config(&self) -> Value {
        let redis = match self {
            Self::Embedded => return json!({}),
            Self::Redis(_, link) => json!({ "url": format!("redis://127.0.0.1:{}", link.port) }),
            Self::Sentinel(set) => set.settings(),
            Self::Cluster(cluster) => {
                json!({ "cluster": Vec::from_iter(cluster.nodes().map(Redis::url)), "wait_replicas": 1 })
            }
        };
        json!({ "redis": redis })
    }

    /// Sets `maxmemory` to what `limit` makes of the bytes in use. 0 is no limit. Redis evicts nothing by default.
    pub(super) fn limit_memory(&self, limit: impl Fn(u64) -> u64) {
        let nodes = match self {
            Self::Embedded => Vec::new(),
            Self::Redis(redis, _) => vec![redis],
            Self::Sentinel(set) => set.nodes.iter().collect(),
            Self::Cluster(cluster) => cluster.nodes().collect(),
        };
        for node in nodes {
            let mut connection = node.connection();
            let memory: redis::InfoDict = redis::cmd("INFO").arg("memory").query(&mut connection).unwrap();
            let bytes = limit(memory.get("used_memory").unwrap());
            redis::cmd("CONFIG").arg(("SET", "maxmemory", bytes)).exec(&mut connection).unwrap();
        }
    }
}
