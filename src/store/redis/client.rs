//! Keeps a connection to Redis open and reconnects when it breaks. While disconnected, commands fail at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult, Value};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use super::connection::RedisConnection;
use super::connector::Connector;
use super::node::{COMMAND_TIMEOUT, Node};
use super::primary::Primary;
use super::refusals::{CommandKind, Refusals};
use super::releases::RecentReleases;
use super::script::ScriptCall;
use crate::clock::Backoff;
use crate::config::store::WaitReplicas;
use crate::store::{Result, StoreError};

const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the store is reported as down after Redis has rejected a write for lack of memory or disk, unless a
/// trial succeeds sooner.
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
    state: watch::Receiver<ConnectionState>,
    history: Arc<History>,
    _supervisor: AbortOnDropHandle<()>,
}

/// What outlasts a connection.
struct History {
    refused_claims: Refusals,
    refused_charges: Refusals,
    releases: RecentReleases,
}

struct LiveConnection {
    connection: RedisConnection,
    /// `None` without sentinels.
    primary: Option<Primary>,
    wait_replicas: WaitReplicas,
    broken: CancellationToken,
    /// Redis has refused a write because it is a replica.
    is_read_only: AtomicBool,
    /// When Redis last rejected a write for lack of memory or disk.
    write_rejected_at: Mutex<Option<Instant>>,
}

impl RedisClient {
    pub(crate) fn start(connector: Connector) -> Self {
        let (publisher, state) = watch::channel(None);
        let history = Arc::new(History {
            refused_claims: Refusals::new(CommandKind::Claim),
            refused_charges: Refusals::new(CommandKind::Charge),
            releases: RecentReleases::default(),
        });
        let supervisor = tokio::spawn(supervise(Arc::new(connector), publisher, history.clone()));
        Self { state, history, _supervisor: AbortOnDropHandle::new(supervisor) }
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(&*self.state.borrow(), Some(Ok(live)) if !live.rejects_writes())
            && self.history.refused_claims.is_empty()
            && self.history.refused_charges.is_empty()
    }

    /// Reports the store as down, for a command that a write needed and that failed, until `trial` succeeds.
    pub(crate) fn report_refusal(&self, kind: CommandKind, error: &StoreError, trial: ScriptCall) {
        // The lack of a connection has been reported already, and ends with the next one.
        if error.sent || matches!(&*self.state.borrow(), Some(Ok(_))) {
            match kind {
                CommandKind::Claim => self.history.refused_claims.add(error, trial),
                CommandKind::Charge => self.history.refused_charges.add(error, trial),
            }
        }
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, call: &ScriptCall) -> Result<T> {
        let live = self.live().await?;
        live.execute(live.connection.run(call)).await
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let live = self.live().await?;
        live.execute(live.connection.query(command)).await
    }

    /// Runs a script, and waits until as many replicas as `wait_replicas` requires have the change.
    pub(crate) async fn run_replicated<T: FromRedisValue>(&self, call: &ScriptCall) -> Result<Replicated<T>> {
        self.live().await?.run_replicated(call).await
    }

    /// Runs a script that undoes a claim. With sentinels, it is run again if a failover follows.
    pub(crate) async fn run_release(&self, call: ScriptCall) -> Result<()> {
        let live = self.live().await?;
        if live.primary.is_some() {
            self.history.releases.add(call.clone());
        }
        live.execute(live.connection.run(&call)).await
    }

    /// The matching keys of all primaries, a page at a time. A key may be on more than one page.
    pub(crate) async fn scan(&self, pattern: String) -> Result<BoxStream<'static, Result<BTreeSet<String>>>> {
        let live = self.live().await?;
        let nodes = live.connection.primaries();
        let pages = stream::try_unfold((nodes, 0), move |(mut nodes, cursor)| {
            let live = live.clone();
            let mut command = redis::cmd("SCAN");
            command.arg((cursor, "MATCH", &pattern, "COUNT", 1000));
            async move {
                let Some(node) = nodes.last() else { return Ok(None) };
                let (next, page): (u64, Vec<String>) = live.execute(node.query(command)).await?;
                if next == 0 {
                    nodes.pop();
                }
                Ok(Some((BTreeSet::from_iter(page), (nodes, next))))
            }
        });
        Ok(Box::pin(pages))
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
    async fn connect(connector: &Arc<Connector>) -> Result<Arc<Self>> {
        let settings = &connector.settings;
        let (connection, primary) = if let Some(sentinel) = &settings.sentinel {
            let primary = Primary::find(connector, sentinel).await?;
            (RedisConnection::Single(primary.node.clone()), Some(primary))
        } else if let Some(urls) = &settings.cluster {
            let seeds = urls.iter().map(|url| url.as_str().into_connection_info()).collect::<RedisResult<_>>()?;
            (RedisConnection::Cluster(Box::new(Cluster::connect(connector.clone(), seeds).await?)), None)
        } else {
            let node =
                Node::new(connector.clone(), settings.url.as_deref().unwrap_or_default().into_connection_info()?);
            echo(&node).await?;
            (RedisConnection::Single(node), None)
        };
        Ok(Arc::new(Self {
            connection,
            primary,
            wait_replicas: settings.wait_replicas,
            broken: CancellationToken::new(),
            is_read_only: AtomicBool::default(),
            write_rejected_at: Mutex::default(),
        }))
    }

    async fn check_health(&self) -> Result<()> {
        match (&self.primary, &self.connection) {
            (Some(primary), _) => primary.check().await,
            (None, RedisConnection::Single(node)) => self.execute(echo(node)).await,
            (None, RedisConnection::Cluster(cluster)) => Ok(cluster.refresh().await?),
        }
    }

    async fn run_replicated<T: FromRedisValue>(&self, call: &ScriptCall) -> Result<Replicated<T>> {
        let wanted = self.wanted_replicas().map_err(StoreError::unsent)?;
        if wanted == 0 {
            return Ok(Replicated { value: self.execute(self.connection.run(call)).await?, replication: Ok(()) });
        }
        // These calls have connections of their own, so their failure says nothing of the shared one.
        let (value, replicas) = self.connection.run_and_wait(call, wanted).await.map_err(|error| self.note(error))?;
        // The count can have risen during the wait.
        let wanted = wanted.max(self.wanted_replicas()?);
        let replication = if replicas >= wanted {
            Ok(())
        } else {
            Err(StoreError::new(format!("{replicas} of {wanted} Redis replicas acknowledged a change")))
        };
        Ok(Replicated { value, replication })
    }

    fn wanted_replicas(&self) -> Result<usize> {
        match self.wait_replicas {
            WaitReplicas::Count(count) => Ok(count.into()),
            WaitReplicas::All(_) => self.primary.as_ref().and_then(Primary::replica_count).ok_or_else(|| {
                StoreError::new(
                    "`wait_replicas: all` needs most sentinels to answer SENTINEL MASTER and SENTINEL REPLICAS",
                )
            }),
        }
    }

    /// Runs a command on the shared connection, and marks that as broken if the error is fatal to it.
    async fn execute<T>(&self, command: impl Future<Output = RedisResult<T>>) -> Result<T> {
        command.await.map_err(|error| {
            if error.is_unrecoverable_error() || error.is_timeout() {
                self.mark_broken();
            }
            self.note(error)
        })
    }

    /// Takes note of what an error says about the server.
    fn note(&self, error: RedisError) -> StoreError {
        if ["OOM", "MISCONF"].iter().any(|code| error.to_string().contains(code)) {
            if !self.rejects_writes() {
                tracing::error!(
                    %error,
                    "Redis takes no changes, for lack of memory or disk; keyed writes and budgeted calls are refused"
                );
            }
            *self.write_rejected_at.lock() = Some(Instant::now());
        }
        // After a failover, the same name may lead to the new primary.
        if error.code() == Some("READONLY") {
            self.is_read_only.store(true, Relaxed);
            self.mark_broken();
        }
        error.into()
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

    async fn warn_if_not_durable(&self) {
        // With sentinels, `Primary` compares `wait_replicas` to the replicas at each health check.
        let wait_replicas = self.primary.is_none().then_some(self.wait_replicas);
        if let Err(error) = self.execute(self.connection.warn_if_not_durable(wait_replicas)).await {
            tracing::warn!(%error, "cannot tell whether Redis evicts keys or keeps an append-only file");
        }
    }

    async fn until_broken(&self, history: &History) -> StoreError {
        let health_checks = async {
            loop {
                tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
                if let Err(error) = self.check_health().await {
                    return error;
                }
            }
        };
        let repairs = async {
            history.releases.repeat(|call| async move { self.execute(self.connection.run(&call)).await }).await;
            let note_success = |()| *self.write_rejected_at.lock() = None;
            let try_claim =
                |call| async move { self.run_replicated::<Value>(&call).await?.replication.map(note_success) };
            let try_charge = |call| async move { self.execute(self.connection.run(&call)).await.map(note_success) };
            loop {
                history.refused_claims.run_trials(try_claim).await;
                history.refused_charges.run_trials(try_charge).await;
                tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            () = self.broken.cancelled() => StoreError::new("the connection to Redis broke"),
            error = health_checks => error,
            error = repairs => error,
        }
    }
}

/// Connects, publishes the connection, and reconnects with backoff whenever it fails.
async fn supervise(connector: Arc<Connector>, publisher: watch::Sender<ConnectionState>, history: Arc<History>) {
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    let mut was_read_only = false;
    loop {
        let error = match LiveConnection::connect(&connector).await {
            Err(error) => error,
            Ok(live) => {
                publisher.send_replace(Some(Ok(live.clone())));
                if was_read_only {
                    // A replica is reconnected to after each refusal. That must neither spin nor fill the log.
                    tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
                } else {
                    tracing::info!("connected to Redis");
                    live.warn_if_not_durable().await;
                }
                backoff.reset();
                let error = live.until_broken(&history).await;
                was_read_only = live.is_read_only.load(Relaxed) && live.primary.is_none();
                if was_read_only {
                    continue;
                }
                error
            }
        };
        was_read_only = false;
        let previous = publisher.send_replace(Some(Err(error.clone())));
        let was_down = matches!(previous, Some(Err(_)));
        if !was_down {
            tracing::error!(
                %error,
                "Redis is unavailable; keyed writes and other calls that need the store are refused until it is back"
            );
        }
        backoff.wait().await;
    }
}

async fn echo(node: &Node) -> RedisResult<()> {
    let mut command = redis::cmd("ECHO");
    command.arg("toolgate");
    node.query(command).await
}

fn timeout_error() -> StoreError {
    StoreError::new("Redis did not respond in time")
}
