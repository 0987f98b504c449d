//! One interface to a single Redis and to a Cluster.

use std::sync::Arc;

use redis::{Arg, Cmd, FromRedisValue, InfoDict, Pipeline, RedisResult, Value};

use super::cluster::Cluster;
use super::node::{Lane, Node};
use super::replicas;
use super::script::ScriptCall;
use crate::config::store::WaitReplicas;

const REPLICA_TIMEOUT_MS: u64 = 1000;

pub(crate) enum RedisConnection {
    Single(Arc<Node>),
    Cluster(Box<Cluster>),
}

impl RedisConnection {
    /// Sends a command whose first argument is its key.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let key = match command.args_iter().nth(1) {
            Some(Arg::Simple(key)) => key,
            _ => &[],
        };
        self.send_one(key, command.clone()).await
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &ScriptCall) -> RedisResult<T> {
        match self.send_one(call.first_key(), call.by_hash()).await {
            Err(error) if error.code() == Some("NOSCRIPT") => self.send_one(call.first_key(), call.by_source()).await,
            result => result,
        }
    }

    /// Returns the call's result and how many replicas have acknowledged it. The call and its `WAIT` travel together,
    /// also when they are redirected or repeated, so the count is always that of the node which ran the call.
    pub(crate) async fn run_and_wait<T: FromRedisValue>(
        &self,
        call: &ScriptCall,
        replicas: usize,
    ) -> RedisResult<(T, usize)> {
        let mut commands = redis::pipe();
        commands.add_command(call.by_source()).cmd("WAIT").arg(replicas).arg(REPLICA_TIMEOUT_MS);
        let replies = self.send(call.first_key(), &commands, Lane::Exclusive).await?;
        Ok(redis::from_redis_value(Value::Array(replies))?)
    }

    pub(crate) fn primaries(&self) -> Vec<Arc<Node>> {
        match self {
            Self::Single(node) => vec![node.clone()],
            Self::Cluster(cluster) => cluster.primaries(),
        }
    }

    /// Logs a warning if this Redis can lose records, because the write of a lost record can run twice.
    pub(crate) async fn warn_if_not_durable(&self, wait_replicas: Option<WaitReplicas>) -> RedisResult<()> {
        for node in self.primaries() {
            let info: InfoDict = node.query(redis::cmd("INFO")).await?;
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
            if let Some(WaitReplicas::Count(count)) = wait_replicas {
                replicas::warn_if_too_few(count, replicas::acknowledging(&info));
            }
        }
        Ok(())
    }

    async fn send_one<T: FromRedisValue>(&self, key: &[u8], command: Cmd) -> RedisResult<T> {
        let mut replies = self.send(key, redis::pipe().add_command(command), Lane::Shared).await?;
        Ok(redis::from_redis_value(replies.pop().unwrap_or(Value::Nil))?)
    }

    async fn send(&self, key: &[u8], commands: &Pipeline, lane: Lane) -> RedisResult<Vec<Value>> {
        match self {
            Self::Single(node) => node.send(commands, lane).await,
            Self::Cluster(cluster) => cluster.send(key, commands, lane).await,
        }
    }
}
