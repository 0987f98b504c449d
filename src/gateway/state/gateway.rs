//! The services that outlive a reload, and their start and stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::admission::Admission;
use super::late_lists::LateLists;
use super::running_writes::RunningWrites;
use super::seal::Seals;
use super::snapshot::Snapshot;
use crate::activity;
use crate::blocks::Blocks;
use crate::caller::Caller;
use crate::gateway::held::HeldCalls;
use crate::gateway::refusal::{Refusal, messages};
use crate::labels::LabelWriter;
use crate::limits::RateCounters;
use crate::policy::WriteFinding;
use crate::store::{self, StoreClient};
use crate::telemetry::{AuditLog, Gauges, Metrics, SigningKey, Traces};

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);
const MIN_SEAL_SYNC_INTERVAL: Duration = Duration::from_millis(100);
/// After the grace period: the time for recording the writes that were cut short, and again for the audit log.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Gateway {
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// The number of the snapshot in force, which is cheaper to read than the snapshot.
    snapshot_number: AtomicU64,
    pub store: StoreClient,
    pub audit: AuditLog,
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    pub rates: RateCounters,
    pub blocks: Blocks,
    pub(in crate::gateway) labels: LabelWriter,
    pub activity: activity::Recorder,
    pub seals: Seals,
    last_seal_sync: Mutex<SealSync>,
    pub admission: Admission,
    pub running_writes: RunningWrites,
    pub(in crate::gateway) held_calls: HeldCalls,
    pub(in crate::gateway) late_lists: LateLists,
    /// The requests in flight. Some go on without their connection, such as a write whose client has gone.
    pub tasks: TaskTracker,
    /// Fires when shutdown begins. Streams end, and so do waits for a person or for another attempt.
    pub draining: CancellationToken,
    /// Fires when the grace period is over. Calls stop waiting for their upstreams.
    pub grace_expired: CancellationToken,
    /// Fires when the last call has ended, before the store is closed.
    closing: CancellationToken,
}

/// The last time that a request made the gateway ask for the seal key.
struct SealSync {
    started: Instant,
    result: Result<(), String>,
}

impl Gateway {
    pub(crate) async fn start(snapshot: Snapshot) -> Result<Arc<Self>, String> {
        let config = &snapshot.config;
        let gateway = Arc::new(Self {
            store: StoreClient::new(store::open(config, &snapshot.secrets)?),
            audit: AuditLog::open(config.audit.file.as_ref().map(|file| config.path(file)), SigningKey::of(config)?)?,
            metrics: Metrics::default(),
            traces: Traces::from_env()?,
            rates: RateCounters::default(),
            blocks: Blocks::default(),
            labels: LabelWriter::default(),
            activity: activity::Recorder::default(),
            seals: Seals::default(),
            last_seal_sync: Mutex::new(SealSync { started: Instant::now(), result: Ok(()) }),
            admission: Admission::default(),
            running_writes: RunningWrites::default(),
            held_calls: HeldCalls::default(),
            late_lists: LateLists::default(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            grace_expired: CancellationToken::new(),
            closing: CancellationToken::new(),
            snapshot_number: AtomicU64::new(snapshot.number),
            snapshot: watch::Sender::new(Arc::new(snapshot)),
        });
        gateway.snapshot().vault.fill(Arc::<Self>::downgrade(&gateway));
        gateway.prepare(&gateway.snapshot());
        let _ = tokio::join!(gateway.sync_seals(), gateway.blocks.refresh(&gateway.store));
        tokio::spawn(gateway.clone().follow_blocks());
        tokio::spawn(gateway.clone().store_activity());
        tokio::spawn(gateway.clone().run_housekeeping());
        Ok(gateway)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Whether no reload has replaced `snapshot`.
    pub(crate) fn is_in_force(&self, snapshot: &Snapshot) -> bool {
        self.snapshot_number.load(Ordering::Acquire) == snapshot.number
    }

    /// Whether callers must wait for the block list to be read. Without a console they need not, so that a gateway which
    /// starts during an outage of the store still serves reads.
    pub(crate) fn lacks_block_list(&self) -> bool {
        !self.blocks.has_been_read() && self.snapshot.borrow().config.console.is_some()
    }

    /// Refuses a caller who is blocked, or who may be.
    pub(crate) fn check_not_blocked(&self, caller: &Caller) -> Result<(), Box<Refusal>> {
        if self.lacks_block_list() {
            return Err(messages::block_list_unread());
        }
        if self.blocks.is_blocked(&caller.issuer, &caller.subject) { Err(messages::blocked()) } else { Ok(()) }
    }

    pub(crate) fn watch_reloads(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    /// Puts a reloaded snapshot in force. A call that has not been sent yet is decided again under it.
    pub(crate) fn adopt(&self, snapshot: Snapshot) {
        self.prepare(&snapshot);
        snapshot.live_secrets.replace(snapshot.secrets.clone());
        for backend in snapshot.backends() {
            backend.upstream.use_secrets(snapshot.secrets.clone());
        }
        self.snapshot.send_modify(|in_force| {
            self.snapshot_number.store(snapshot.number, Ordering::Release);
            *in_force = Arc::new(snapshot);
        });
    }

    /// Takes up the seal key that all replicas use. The error says why it cannot be had just now.
    async fn sync_seals(&self) -> Result<(), String> {
        self.seals.sync(&self.snapshot(), &self.store).await
    }

    /// Like [`Self::sync_seals`], for a seal that does not open. Any caller can send one, so the store is asked at a
    /// bounded rate, and the requests that wait meanwhile share its answer.
    pub(crate) async fn sync_seals_on_demand(&self) -> Result<(), String> {
        let wanted_at = Instant::now();
        let mut last = self.last_seal_sync.lock().await;
        if last.started <= wanted_at {
            tokio::time::sleep_until(last.started + MIN_SEAL_SYNC_INTERVAL).await;
            let started = Instant::now();
            *last = SealSync { started, result: self.sync_seals().await };
        }
        last.result.clone()
    }

    pub(crate) fn render_metrics(&self) -> Result<String, std::fmt::Error> {
        self.metrics.render(self.gauges())
    }

    /// The state of this replica just now.
    pub(crate) fn gauges(&self) -> Gauges {
        let load = self.admission.total();
        let mut gauges = Gauges {
            store_up: self.store.backend.is_up(),
            store_errors: self.store.errors(),
            store_retrying: self.store.retry_tasks.len(),
            audit_failing: self.audit.is_failing(),
            audit_dropped: self.audit.dropped(),
            calls: load.in_flight(),
            streams: load.streams,
            blocks: self.blocks.gauges(),
            held_calls: self.held_calls.len(),
            activity_dropped: self.activity.dropped(),
            ..Gauges::default()
        };
        for backend in self.snapshot().backends() {
            let label = backend.name.label();
            let states = backend.upstream.breakers.states().into_iter();
            gauges.breakers.extend(states.map(|(tool, open)| (label.clone(), tool, open)));
            for budget in &backend.policy.budgets {
                let owner = budget.limit.counter_owner(&backend.name);
                gauges.budgets.push((owner.clone(), budget.limit.id.clone(), budget.max));
            }
            gauges.processes.push((label.clone(), backend.upstream.processes()));
            if backend.settings().command.is_some() {
                gauges.sandboxed.push((label.clone(), backend.settings().sandbox.is_some().into()));
            }
            gauges.tools_withheld.push((label.clone(), backend.mismatches.withheld_tools().len()));
            gauges.instructions_withheld.push((label.clone(), backend.mismatches.has_description().into()));
        }
        gauges
    }

    /// Ends the streams, and gives calls and detached writes `grace` to finish and be recorded.
    /// `connections` ends when the last client connection has.
    pub(crate) async fn stop(&self, grace: Duration, connections: impl Future<Output = ()>) -> Result<(), String> {
        self.draining.cancel();
        let mut settled = std::pin::pin!(async {
            connections.await;
            for tasks in [&self.tasks, &self.store.retry_tasks] {
                tasks.close();
                tasks.wait().await;
            }
        });
        if tokio::time::timeout(grace, &mut settled).await.is_err() {
            let calls = self.admission.total().in_flight();
            let unrecorded = self.store.retry_tasks.len();
            tracing::warn!(calls, unrecorded, "the grace period is over; writes that are cut short end as unknown");
            self.grace_expired.cancel();
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, settled).await;
        }
        self.closing.cancel();
        let traces = OptionFuture::from(self.traces.as_ref().map(Traces::flush));
        let snapshot = self.snapshot();
        let store = async {
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.activity.flush(&self.store)).await;
            self.store.backend.close().await;
        };
        let closing = snapshot.backends().map(|backend| backend.upstream.close_hidden_sessions(Duration::ZERO));
        let sessions = tokio::time::timeout(FLUSH_TIMEOUT, join_all(closing));
        let (flushed, ..) =
            tokio::join!(self.audit.close(FLUSH_TIMEOUT), snapshot.children.stop(), store, traces, sessions);
        flushed
    }

    /// Starts fetching signing keys, and starts each upstream's counts at zero so that a first change shows as one.
    fn prepare(&self, snapshot: &Snapshot) {
        snapshot.auth.warm_up();
        self.blocks.use_issuers(&snapshot.config.auth);
        for backend in snapshot.backends() {
            let (label, policy) = (backend.name.label(), &backend.policy);
            self.metrics.add_upstream(label);
            let budgets = policy.budgets.iter().map(|it| (it.limit.counter_owner(&backend.name), &*it.limit.id));
            self.metrics.policy.add(label, policy.monitor_ids(), budgets);
            if backend.login.is_some() {
                self.metrics.logins.add_upstream(label);
            }
            for filter in policy.filters.iter().filter(|filter| !filter.monitor) {
                self.metrics.policy.add_filter(label, &filter.id);
            }
            for lookup in &policy.lookups {
                self.metrics.lookups.count_lookups(lookup.upstream_for(label), &lookup.name, "ok", 0);
            }
            for stated in &policy.labels {
                self.metrics.lookups.count_labelled(label, &stated.name, 0);
            }
            if policy.tool_entries.iter().any(|entry| entry.verify.is_some()) {
                for finding in WriteFinding::ALL {
                    self.metrics.lookups.count_verifications(label, finding.as_str(), 0);
                }
            }
            if policy.rules.iter().any(|rule| rule.approvers.is_some()) {
                self.metrics.approvals.add_upstream(label);
            }
        }
        for receiver in &snapshot.receivers {
            self.metrics.approvals.add_receiver(receiver.kind());
        }
    }

    /// It goes on through the grace period, in which a queued call can still be sent.
    async fn follow_blocks(self: Arc<Self>) {
        self.closing.run_until_cancelled(self.blocks.follow(&self.store)).await;
    }

    async fn store_activity(self: Arc<Self>) {
        self.activity.run(&self.store, &self.closing).await;
    }

    async fn run_housekeeping(self: Arc<Self>) {
        while tokio::time::timeout(HOUSEKEEPING_INTERVAL, self.draining.cancelled()).await.is_err() {
            self.rates.sweep();
            for backend in self.snapshot().backends() {
                tokio::spawn(backend.upstream.close_hidden_sessions(backend.settings().idle_timeout()));
            }
            let _ = self.sync_seals().await;
        }
    }
}
