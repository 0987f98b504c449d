//! Keeps a connection to Redis open and reconnects when it breaks. While disconnected, commands fail at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::RedisConnection;
use super::connector::{Connector, PrimaryAddress};
use super::script::ScriptCall;
use crate::clock::Backoff;
use crate::store::{Result, StoreError};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How many claims may wait for replicas at once. Each needs a connection of its own.
const MAX_WAITING_CLAIMS: usize = 16;
/// How long the store is reported as down after Redis has rejected a write for lack of memory or disk.
const REJECTED_WRITE_WINDOW: Duration = Duration::from_secs(30);

/// The current connection, or why there is none. `None` until the first attempt to connect has ended.
type ConnectionState = Option<Result<Arc<LiveConnection>>>;

/// The result of a script call that was followed by a wait for replicas.
pub(crate) struct Replicated<T> {
    pub value: T,
    /// An error if fewer replicas acknowledged the call than `wait_replicas` requires.
    pub replication: Result<()>,
}

pub(crate) struct RedisClient {
    connector: Arc<Connector>,
    state: watch::Receiver<ConnectionState>,
    waiting_claims: Semaphore,
    _supervisor: AbortOnDropHandle<()>,
}

struct LiveConnection {
    connection: RedisConnection,
    primary: Option<PrimaryAddress>,
    /// Idle connections for claims that wait for replicas.
    spare: Mutex<Vec<RedisConnection>>,
    broken: CancellationToken,
    /// When Redis last rejected a write for lack of memory or disk.
    write_rejected_at: Mutex<Option<Instant>>,
}

impl RedisClient {
    pub(crate) fn start(connector: Connector) -> Self {
        let connector = Arc::new(connector);
        let (publisher, state) = watch::channel(None);
        let supervisor = AbortOnDropHandle::new(tokio::spawn(supervise(connector.clone(), publisher)));
        Self { connector, state, waiting_claims: Semaphore::new(MAX_WAITING_CLAIMS), _supervisor: supervisor }
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(&*self.state.borrow(), Some(Ok(live)) if !live.rejects_writes())
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &ScriptCall) -> Result<T> {
        let live = self.live().await?;
        live.execute(live.connection.clone().run(call)).await
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let live = self.live().await?;
        live.execute(live.connection.clone().query(command)).await
    }

    /// Runs a script, and waits until as many replicas as `wait_replicas` requires have the change.
    pub(crate) async fn run_replicated<T: FromRedisValue>(&self, call: &ScriptCall) -> Result<Replicated<T>> {
        let wanted = self.connector.wait_replicas();
        if wanted == 0 {
            return Ok(Replicated { value: self.run(call).await?, replication: Ok(()) });
        }
        let live = self.live().await?;
        let _permit = timeout(COMMAND_TIMEOUT, self.waiting_claims.acquire()).await.map_err(|_| timeout_error())?;
        let spare = live.spare.lock().pop();
        let mut connection = match spare {
            Some(connection) => connection,
            None => timeout(COMMAND_TIMEOUT, self.connector.connect(live.primary.as_ref()))
                .await
                .map_err(|_| timeout_error())??,
        };
        let (value, replicas) = live.execute(connection.run_and_wait(call, wanted)).await?;
        live.spare.lock().push(connection);
        let replication = if replicas >= wanted.into() {
            Ok(())
        } else {
            Err(StoreError::new(format!("{replicas} of {wanted} Redis replicas acknowledged a claim")))
        };
        Ok(Replicated { value, replication })
    }

    pub(crate) async fn scan(&self, pattern: &str) -> Result<BTreeSet<String>> {
        let live = self.live().await?;
        let mut connection = live.connection.clone();
        let mut keys = BTreeSet::new();
        for node in live.execute(connection.primaries()).await? {
            let mut cursor = 0;
            loop {
                let mut command = redis::cmd("SCAN");
                command.arg((cursor, "MATCH", pattern, "COUNT", 1000));
                let (next, page): (u64, Vec<String>) = live.execute(connection.query_node(&node, &command)).await?;
                keys.extend(page);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }

    /// The current connection. Only the first attempt to connect is waited for.
    async fn live(&self) -> Result<Arc<LiveConnection>> {
        if let Some(state) = &*self.state.borrow() {
            return state.clone().map_err(StoreError::unsent);
        }
        let mut state = self.state.clone();
        let first = timeout(COMMAND_TIMEOUT, state.wait_for(Option::is_some)).await;
        let first = first.ok().and_then(|state| state.ok()?.clone());
        first.unwrap_or_else(|| Err(timeout_error())).map_err(StoreError::unsent)
    }
}

impl LiveConnection {
    async fn connect(connector: &Connector) -> Result<Arc<Self>> {
        let primary = connector.primary().await?;
        let connection =
            timeout(COMMAND_TIMEOUT, connector.connect(primary.as_ref())).await.map_err(|_| timeout_error())??;
        let live = Self {
            connection,
            primary,
            spare: Mutex::default(),
            broken: CancellationToken::new(),
            write_rejected_at: Mutex::default(),
        };
        live.check_health(connector).await?;
        Ok(Arc::new(live))
    }

    async fn check_health(&self, connector: &Connector) -> Result<()> {
        // In a Cluster, ECHO goes to one node. PING would go to all of them, and fail if any is down.
        let result = self.execute(self.connection.clone().query::<()>(redis::cmd("ECHO").arg("toolgate"))).await;
        match connector.primary().await {
            Ok(primary) if primary != self.primary => Err(StoreError::new("the sentinels report a new primary")),
            _ => result,
        }
    }

    /// Runs a command under the timeout, and marks the connection as broken if the error is fatal to it.
    async fn execute<T>(&self, command: impl Future<Output = RedisResult<T>>) -> Result<T> {
        let error = match timeout(COMMAND_TIMEOUT, command).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => {
                self.mark_broken();
                return Err(timeout_error());
            }
        };
        if ["OOM", "MISCONF"].iter().any(|code| error.to_string().contains(code)) {
            if !self.rejects_writes() {
                tracing::error!(
                    %error,
                    "Redis takes no changes, for lack of memory or disk; keyed writes and budgeted calls are refused"
                );
            }
            *self.write_rejected_at.lock() = Some(Instant::now());
        }
        if error.is_unrecoverable_error() || error.code() == Some("READONLY") {
            self.mark_broken();
        }
        Err(error.into())
    }

    fn mark_broken(&self) {
        // A Cluster connection reconnects node by node, and its other nodes still work.
        if matches!(self.connection, RedisConnection::Single(_)) {
            self.broken.cancel();
        }
    }

    fn rejects_writes(&self) -> bool {
        self.write_rejected_at.lock().is_some_and(|at| at.elapsed() < REJECTED_WRITE_WINDOW)
    }

    async fn until_broken(&self, connector: &Connector) -> StoreError {
        loop {
            if timeout(HEALTH_CHECK_INTERVAL, self.broken.cancelled()).await.is_ok() {
                return StoreError::new("the connection to Redis broke");
            }
            if let Err(error) = self.check_health(connector).await {
                return error;
            }
        }
    }
}

/// Connects, publishes the connection, and reconnects with backoff whenever it fails.
async fn supervise(connector: Arc<Connector>, publisher: watch::Sender<ConnectionState>) {
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    loop {
        let error = match LiveConnection::connect(&connector).await {
            Err(error) => error,
            Ok(live) => {
                publisher.send_replace(Some(Ok(live.clone())));
                tracing::info!("connected to Redis");
                if let Err(error) = live.execute(live.connection.clone().warn_if_not_durable()).await {
                    tracing::warn!(%error, "cannot tell whether Redis evicts keys or keeps an append-only file");
                }
                backoff.reset();
                live.until_broken(&connector).await
            }
        };
        let previous = publisher.send_replace(Some(Err(error.clone())));
        let was_down = matches!(previous, Some(Err(_)));
        if !was_down {
            tracing::error!(
                %error,
                "Redis is unavailable; keyed writes and budgeted calls are refused until it is back"
            );
        }
        backoff.wait().await;
    }
}

fn timeout_error() -> StoreError {
    StoreError::new("Redis did not respond in time")
}
