//! The gateway as an MCP server: the request path, and the one refusal type.
//!
//! A request is admitted in [`entry`], read in [`intake`], routed in [`dispatch`], and a tool call goes down [`call`].

mod admission;
mod body;
mod call;
pub(crate) mod checks;
mod confirm;
mod context;
mod continuation;
mod dispatch;
mod entry;
mod explain;
mod forward;
mod handshake;
mod intake;
mod lists;
mod login;
mod refusal;
mod relay;
mod resources;
mod responder;
mod roster;
mod seal;
mod session;
mod snapshot;
mod streams;
mod subscription;
mod visit;
mod write;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::admission::Admission;
pub(crate) use self::body::Body;
pub(crate) use self::refusal::Code;
use self::roster::Roster;
use self::seal::Seals;
pub(crate) use self::snapshot::Snapshot;
use crate::limits::Rates;
use crate::store::{
    Ledger, {self},
};
use crate::telemetry::{AuditLog, Gauges, Metrics, StandardStream, Traces};

const HOUSEKEEPING: Duration = Duration::from_secs(5);
/// After the grace period: for recording what was cut short, and then for the audit log.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Everything that outlives a reload.
pub(crate) struct Gateway {
    snapshot: watch::Sender<Arc<Snapshot>>,
    pub ledger: Ledger,
    pub audit: AuditLog,
    pub metrics: Metrics,
    traces: Option<Traces>,
    rates: Rates,
    seals: Seals,
    sessions: Roster,
    admission: Admission,
    /// Each request is a task, so that a write outlives its client's connection.
    requests: TaskTracker,
    /// Streams end.
    draining: CancellationToken,
    /// Calls stop waiting for their upstreams.
    out_of_time: CancellationToken,
}

impl Gateway {
    pub(crate) async fn start(snapshot: Snapshot) -> Result<Arc<Self>, String> {
        let config = &snapshot.config;
        let gateway = Arc::new(Self {
            ledger: Ledger::new(store::open(config, &snapshot.secrets)?),
            audit: AuditLog::open(config.audit.file.as_ref().map(|file| config.path(file)), StandardStream::Output)?,
            metrics: Metrics::default(),
            traces: Traces::from_env()?,
            rates: Rates::default(),
            seals: Seals::default(),
            sessions: Roster::default(),
            admission: Admission::default(),
            requests: TaskTracker::new(),
            draining: CancellationToken::new(),
            out_of_time: CancellationToken::new(),
            snapshot: watch::Sender::new(Arc::new(snapshot)),
        });
        gateway.snapshot().auth.warm_up();
        gateway.sync_seals().await;
        let keeper = gateway.clone();
        tokio::spawn(async move {
            while tokio::time::timeout(HOUSEKEEPING, keeper.draining.cancelled()).await.is_err() {
                keeper.rates.sweep();
                keeper.sessions.sweep();
                keeper.sync_seals().await;
            }
        });
        Ok(gateway)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Requests in flight keep the snapshot that they started with.
    pub(crate) fn adopt(&self, snapshot: Snapshot) {
        snapshot.auth.warm_up();
        snapshot.in_force.replace(snapshot.secrets.clone());
        snapshot.endpoints().for_each(|endpoint| endpoint.upstream.use_secrets(snapshot.secrets.clone()));
        self.snapshot.send_replace(Arc::new(snapshot));
    }

    pub(crate) fn render_metrics(&self) -> Result<String, std::fmt::Error> {
        let (calls, streams) = self.admission.totals();
        let mut now = Gauges {
            store_up: self.ledger.store.is_up(),
            store_errors: self.ledger.errors(),
            store_retrying: self.ledger.retrying.len(),
            audit_failing: self.audit.is_failing(),
            audit_dropped: self.audit.dropped(),
            calls,
            streams,
            ..Gauges::default()
        };
        for endpoint in self.snapshot().endpoints() {
            let states = endpoint.upstream.breakers.states().into_iter();
            now.breakers.extend(states.map(|(tool, open)| (endpoint.name.clone(), tool, open)));
            now.processes.push((endpoint.name.clone(), endpoint.upstream.processes()));
        }
        self.metrics.render(now)
    }

    /// Ends the streams, and gives calls and detached writes `grace` to finish and be recorded.
    /// `connections` ends when the last client connection has.
    pub(crate) async fn stop(&self, grace: Duration, connections: impl Future<Output = ()>) -> Result<(), String> {
        self.draining.cancel();
        let mut settled = std::pin::pin!(async {
            connections.await;
            for tasks in [&self.requests, &self.ledger.retrying] {
                tasks.close();
                tasks.wait().await;
            }
        });
        if tokio::time::timeout(grace, &mut settled).await.is_err() {
            let (calls, unrecorded) = (self.requests.len(), self.ledger.retrying.len());
            tracing::warn!(calls, unrecorded, "the grace period is over; writes that are cut short end as unknown");
            self.out_of_time.cancel();
            let _ = tokio::time::timeout(LAST_WORDS, settled).await;
        }
        let traces = futures_util::future::OptionFuture::from(self.traces.as_ref().map(Traces::flush));
        let snapshot = self.snapshot();
        tokio::join!(self.audit.flush(LAST_WORDS), snapshot.children.stop(), self.ledger.store.close(), traces).0
    }

    async fn sync_seals(&self) -> bool {
        self.seals.sync(&self.snapshot(), &self.ledger).await
    }
}
