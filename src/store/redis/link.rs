//! Keeps a connection to Redis. While there is none, commands fail at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::script::Call;
use super::target::{Primary, Target};
use crate::clock::Backoff;
use crate::store::{Result, StoreError};

const PATIENCE: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Claims that wait for replicas at once. Each needs a connection to itself.
const WAITING_CLAIMS: usize = 16;

pub(crate) struct Link {
    target: Arc<Target>,
    /// `None` until the first attempt to connect has ended.
    state: watch::Receiver<Option<Result<Arc<Up>>>>,
    waiting_claims: Semaphore,
    _supervisor: AbortOnDropHandle<()>,
}

struct Up {
    connection: Connection,
    primary: Option<Primary>,
    spare: Mutex<Vec<Connection>>,
    broken: CancellationToken,
    /// When Redis last turned a change away for lack of memory or disk.
    full: Mutex<Option<Instant>>,
}

impl Link {
    pub(crate) fn start(target: Target) -> Self {
        let (target, (publish, state)) = (Arc::new(target), watch::channel(None));
        let supervisor = AbortOnDropHandle::new(tokio::spawn(supervise(target.clone(), publish)));
        Self { target, state, waiting_claims: Semaphore::new(WAITING_CLAIMS), _supervisor: supervisor }
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(&*self.state.borrow(), Some(Ok(up)) if !up.is_full())
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &Call) -> Result<T> {
        let up = self.up().await?;
        up.attempt(up.connection.clone().run(call)).await
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let up = self.up().await?;
        up.attempt(up.connection.clone().query(command)).await
    }

    /// The answer, and whether as many replicas as `wait_replicas` asks for have the change.
    pub(crate) async fn run_replicated<T: FromRedisValue>(&self, call: &Call) -> Result<(T, Result<()>)> {
        let wanted = self.target.wait_replicas();
        if wanted == 0 {
            return Ok((self.run(call).await?, Ok(())));
        }
        let up = self.up().await?;
        let _turn = timeout(PATIENCE, self.waiting_claims.acquire()).await.map_err(|_| silent())?;
        let spare = up.spare.lock().pop();
        let mut connection = match spare {
            Some(connection) => connection,
            None => timeout(PATIENCE, self.target.connect(up.primary.as_ref())).await.map_err(|_| silent())??,
        };
        let (answer, replicas) = up.attempt(connection.run_and_wait(call, wanted)).await?;
        up.spare.lock().push(connection);
        let short = || StoreError::new(format!("{replicas} of {wanted} Redis replicas acknowledged a claim"));
        Ok((answer, if replicas >= wanted.into() { Ok(()) } else { Err(short()) }))
    }

    pub(crate) async fn scan(&self, pattern: &str) -> Result<BTreeSet<String>> {
        let up = self.up().await?;
        let (mut connection, mut keys) = (up.connection.clone(), BTreeSet::new());
        for node in up.attempt(connection.primaries()).await? {
            let mut cursor = 0;
            loop {
                let mut command = redis::cmd("SCAN");
                command.arg((cursor, "MATCH", pattern, "COUNT", 1000));
                let (next, page): (u64, Vec<String>) = up.attempt(connection.query_node(&node, &command)).await?;
                keys.extend(page);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys)
    }

    async fn up(&self) -> Result<Arc<Up>> {
        if let Some(state) = &*self.state.borrow() {
            return state.clone().map_err(StoreError::unsent);
        }
        let mut state = self.state.clone();
        let first = timeout(PATIENCE, state.wait_for(Option::is_some)).await;
        first.ok().and_then(|state| state.ok()?.clone()).unwrap_or_else(|| Err(silent())).map_err(StoreError::unsent)
    }
}

impl Up {
    async fn connect(target: &Target) -> Result<Arc<Self>> {
        let primary = target.primary().await?;
        let connection = timeout(PATIENCE, target.connect(primary.as_ref())).await.map_err(|_| silent())??;
        let up = Self {
            connection,
            primary,
            spare: Mutex::default(),
            broken: CancellationToken::new(),
            full: Mutex::default(),
        };
        up.check(target).await.map(|()| Arc::new(up))
    }

    async fn check(&self, target: &Target) -> Result<()> {
        // ECHO goes to one node of a Cluster, where PING would go to all and fail with any.
        let answer = self.attempt(self.connection.clone().query::<()>(redis::cmd("ECHO").arg("toolgate"))).await;
        match target.primary().await {
            Ok(primary) if primary != self.primary => Err(StoreError::new("the sentinels name a new primary")),
            _ => answer,
        }
    }

    async fn attempt<T>(&self, command: impl Future<Output = RedisResult<T>>) -> Result<T> {
        let (error, for_good) = match timeout(PATIENCE, command).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => {
                if ["OOM", "MISCONF"].iter().any(|code| error.to_string().contains(code)) {
                    if !self.is_full() {
                        tracing::error!(%error, "Redis takes no changes; keyed writes and budgeted calls are refused");
                    }
                    *self.full.lock() = Some(Instant::now());
                }
                let for_good = error.is_unrecoverable_error() || error.code() == Some("READONLY");
                (error.into(), for_good)
            }
            Err(_) => (silent(), true),
        };
        // A Cluster connection mends itself node by node, and its other nodes still work.
        if for_good && matches!(self.connection, Connection::Single(_)) {
            self.broken.cancel();
        }
        Err(error)
    }

    fn is_full(&self) -> bool {
        self.full.lock().is_some_and(|at| at.elapsed() < Duration::from_secs(30))
    }

    async fn until_broken(&self, target: &Target) -> StoreError {
        loop {
            if timeout(CHECK_EVERY, self.broken.cancelled()).await.is_ok() {
                return StoreError::new("the connection to Redis broke");
            } else if let Err(error) = self.check(target).await {
                return error;
            }
        }
    }
}

async fn supervise(target: Arc<Target>, publish: watch::Sender<Option<Result<Arc<Up>>>>) {
    let mut pause = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    loop {
        let error = match Up::connect(&target).await {
            Err(error) => error,
            Ok(up) => {
                publish.send_replace(Some(Ok(up.clone())));
                tracing::info!("connected to Redis");
                if let Err(error) = up.attempt(up.connection.clone().warn_of_forgetting()).await {
                    tracing::warn!(%error, "cannot tell whether Redis evicts keys or keeps an append-only file");
                }
                pause.reset();
                up.until_broken(&target).await
            }
        };
        if !matches!(publish.send_replace(Some(Err(error.clone()))), Some(Err(_))) {
            tracing::error!(%error, "Redis is unavailable; keyed writes and budgeted calls are refused until it is back");
        }
        pause.wait().await;
    }
}

fn silent() -> StoreError {
    StoreError::new("Redis does not answer")
}
