//! One interface to a single Redis and to a Cluster.

use std::collections::BTreeSet;

use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{Cmd, FromRedisValue, InfoDict, RedisResult, Value};

use super::script::ScriptCall;

const REPLICA_TIMEOUT_MS: u64 = 1000;

#[derive(Clone)]
pub(crate) enum RedisConnection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A primary's host and port in a Cluster. `None` stands for the node of a single Redis.
pub(crate) type NodeAddress = Option<(String, u16)>;

impl RedisConnection {
    pub(crate) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    pub(crate) async fn run<T: FromRedisValue>(&mut self, call: &ScriptCall) -> RedisResult<T> {
        match self.query(&call.by_hash()).await {
            Err(error) if error.code() == Some("NOSCRIPT") => self.query(&call.by_source()).await,
            result => result,
        }
    }

    /// Returns the call's result and how many replicas have acknowledged it. `WAIT` blocks the whole connection.
    pub(crate) async fn run_and_wait<T: FromRedisValue>(
        &mut self,
        call: &ScriptCall,
        replicas: u8,
    ) -> RedisResult<(T, u32)> {
        let mut pipeline = redis::pipe();
        pipeline.add_command(call.by_source()).cmd("WAIT").arg(replicas).arg(REPLICA_TIMEOUT_MS);
        match self {
            Self::Single(connection) => pipeline.query_async(connection).await,
            Self::Cluster(connection) => pipeline.query_async(connection).await,
        }
    }

    pub(crate) async fn primaries(&mut self) -> RedisResult<BTreeSet<NodeAddress>> {
        if let Self::Single(_) = self {
            return Ok([None].into());
        }
        // Each range is its first slot, its last slot, its primary and its replicas.
        let ranges: Vec<Vec<Value>> = self.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let primaries = ranges.iter().filter_map(|range| range.get(2)?.as_sequence()?.get(..2));
        primaries.map(|address| Ok(Some(redis::from_redis_value(Value::Array(address.to_vec()))?))).collect()
    }

    pub(crate) async fn query_node<T: FromRedisValue>(&mut self, node: &NodeAddress, command: &Cmd) -> RedisResult<T> {
        let Self::Cluster(connection) = self else { return self.query(command).await };
        let Some((host, port)) = node.clone() else { return self.query(command).await };
        let route = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
        Ok(redis::from_redis_value(connection.route_command(command.clone(), route).await?.extract_error()?)?)
    }

    /// Logs a warning if this Redis can lose records, because the write of a lost record can run twice.
    pub(crate) async fn warn_if_not_durable(&mut self) -> RedisResult<()> {
        for node in self.primaries().await? {
            let info: InfoDict = self.query_node(&node, &redis::cmd("INFO")).await?;
            let policy = info.get::<String>("maxmemory_policy").filter(|policy| policy != "noeviction");
            let has_memory_limit = info.get::<u64>("maxmemory") != Some(0);
            if has_memory_limit && let Some(policy) = policy {
                tracing::warn!(policy, "Redis may evict write records; set `maxmemory-policy noeviction`");
            }
            if info.get::<u8>("aof_enabled") == Some(0) {
                tracing::warn!(
                    "Redis keeps no append-only file, so a restart loses write records; set `appendonly yes`"
                );
            }
        }
        Ok(())
    }
}
