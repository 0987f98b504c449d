//! The connections to one Redis server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, ConnectionInfo, ErrorKind, FromRedisValue, Pipeline, RedisError, RedisResult, Value};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connector::Connector;

pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);
/// How many claims may wait for one server's replicas at once.
const MAX_EXCLUSIVE_CONNECTIONS: usize = 16;

/// Which kind of connection carries a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    Shared,
    /// A connection that carries nothing else meanwhile. `WAIT` needs one: it covers only the writes that came on its
    /// own connection, and it holds up every command behind it.
    Exclusive,
}

/// Each server has its own connections and limits, so one that hangs holds up no request to another.
pub(crate) struct Node {
    connector: Arc<Connector>,
    pub target: ConnectionInfo,
    /// Opened when it is first needed, and again after it has failed.
    shared: tokio::sync::Mutex<Option<MultiplexedConnection>>,
    idle: Mutex<Vec<MultiplexedConnection>>,
    exclusive_permits: Semaphore,
}

impl Node {
    pub(crate) fn new(connector: Arc<Connector>, target: ConnectionInfo) -> Arc<Self> {
        let exclusive_permits = Semaphore::new(MAX_EXCLUSIVE_CONNECTIONS);
        Arc::new(Self { connector, target, shared: Default::default(), idle: Mutex::default(), exclusive_permits })
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: Cmd) -> RedisResult<T> {
        let mut replies = self.send(redis::pipe().add_command(command), Lane::Shared).await?;
        Ok(redis::from_redis_value(replies.pop().unwrap_or(Value::Nil))?)
    }

    /// Sends the commands together on one connection. Returns their replies, or the first error among them.
    pub(crate) async fn send(&self, commands: &Pipeline, lane: Lane) -> RedisResult<Vec<Value>> {
        let replies = match lane {
            Lane::Shared => self.send_shared(commands).await?,
            Lane::Exclusive => self.send_exclusive(commands).await?,
        };
        replies.into_iter().map(Value::extract_error).collect()
    }

    async fn send_shared(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        let result = in_time(async { exchange(&mut self.shared_connection().await?, commands).await }).await;
        // Whoever holds the lock is already opening a new connection.
        if let (Err(_), Ok(mut shared)) = (&result, self.shared.try_lock()) {
            *shared = None;
        }
        result
    }

    async fn shared_connection(&self) -> RedisResult<MultiplexedConnection> {
        let mut shared = self.shared.lock().await;
        match &*shared {
            Some(connection) => Ok(connection.clone()),
            None => Ok(shared.insert(self.connector.connect(&self.target).await?).clone()),
        }
    }

    async fn send_exclusive(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        let permit = timeout(COMMAND_TIMEOUT, self.exclusive_permits.acquire()).await;
        let _permit = permit.map_err(|_| (ErrorKind::Client, "too many claims are waiting for replicas"))?;
        let idle = self.idle.lock().pop();
        if let Some(connection) = idle {
            match self.send_and_keep(connection, commands).await {
                // Redis closes connections that idle for longer than its `timeout`. A claim is safe to repeat, because
                // it carries a token.
                Err(error) if error.is_connection_dropped() => {}
                result => return result,
            }
        }
        self.send_and_keep(in_time(self.connector.connect(&self.target)).await?, commands).await
    }

    async fn send_and_keep(
        &self,
        mut connection: MultiplexedConnection,
        commands: &Pipeline,
    ) -> RedisResult<Vec<Value>> {
        let result = in_time(exchange(&mut connection, commands)).await;
        match result {
            Ok(_) => self.idle.lock().push(connection),
            // The other idle connections are older, and have most likely failed too.
            Err(_) => self.idle.lock().clear(),
        }
        result
    }
}

/// Fails only if the connection does. An error that Redis returns for a command is among the replies.
async fn exchange(connection: &mut MultiplexedConnection, commands: &Pipeline) -> RedisResult<Vec<Value>> {
    connection.send_packed_commands(commands, 0, commands.len()).await
}

async fn in_time<T>(work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    let late = |_| RedisError::from(io::Error::new(io::ErrorKind::TimedOut, "it did not respond in time"));
    timeout(COMMAND_TIMEOUT, work).await.map_err(late)?
}
