//! Writes the audit log from a dedicated thread, in batches of a few milliseconds. That thread also hashes and signs.
//!
//! Lines that cannot be written are kept and retried. [`super::audit_backlog`] says which new lines find room.
//! The others are dropped and counted.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::{Value, json};

use super::AuditEntry;
use super::audit_appender::{Appender, NewLine};
use super::audit_backlog::{Backlog, Line, LineOwner};
use super::audit_event::AuditEvent;
use super::audit_keys::SigningKey;
use crate::clock::now_ms;
use crate::json::{self, Object};

/// How long the thread collects lines before it writes them.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// A checkpoint follows this long after the first line that it vouches for.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The log counts as failing while one write has taken longer than this.
const WRITE_TIMEOUT_MS: u64 = 2000;
/// One write takes whole lines up to about this size, so that a slow reader of a long backlog does not look like a hang.
const WRITE_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct AuditLog {
    queue: Arc<AuditQueue>,
}

#[derive(Default)]
struct AuditQueue {
    backlog: Mutex<Backlog>,
    has_work: Condvar,
    failing: AtomicBool,
    /// When the current write began, in Unix milliseconds. It is 0 between writes.
    writing_since: AtomicU64,
    dropped: AtomicU64,
    is_closing: AtomicBool,
    /// The writer has signed a start, and no stop since.
    owes_stop: AtomicBool,
}

struct AuditWriter {
    queue: Arc<AuditQueue>,
    appender: Appender,
    /// Set while there are lines that no checkpoint vouches for.
    checkpoint_due: Option<Instant>,
    reported_drops: u64,
}

impl AuditLog {
    /// Without a `path`, the log goes to standard output.
    pub(crate) fn open(path: Option<PathBuf>, key: Option<SigningKey>) -> Result<Self, String> {
        let name = path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default();
        let appender =
            Appender::open(path, key).map_err(|error| format!("cannot open the audit log: {name}{error}"))?;
        let queue = Arc::<AuditQueue>::default();
        let writer = AuditWriter { queue: queue.clone(), appender, checkpoint_due: None, reported_drops: 0 };
        let thread = std::thread::Builder::new().name("audit".into());
        thread.spawn(move || writer.serve()).map_err(|error| error.to_string())?;
        Ok(Self { queue })
    }

    /// Writes the line of a reload. `policies` has the digest of each upstream's policy that is in force after it.
    pub(crate) fn write_reload(&self, is_adopted: bool, policies: Value) {
        let outcome = if is_adopted { "ok" } else { "RELOAD_REFUSED" };
        let text = AuditEvent::Reload.to_line(outcome, Some(&json::into_object(json!({ "policies": policies }))));
        self.enqueue(Line { owner: LineOwner::Operator, text }, false);
    }

    /// Writes the line of an operator's command, which is never dropped.
    pub(crate) fn write(&self, entry: &AuditEntry) {
        self.write_for(LineOwner::Operator, true, entry);
    }

    /// A line that was promised room is never dropped.
    pub(crate) fn write_for(&self, owner: LineOwner, was_promised_room: bool, entry: &AuditEntry) {
        self.enqueue(Line { owner, text: entry.to_line() }, was_promised_room);
    }

    fn enqueue(&self, line: Line, was_promised_room: bool) {
        let mut backlog = self.queue.backlog.lock();
        if was_promised_room || backlog.can_spare_room(line.owner) {
            backlog.push(line);
            self.queue.has_work.notify_one();
            return;
        }
        let dropped_before = self.queue.dropped.fetch_add(1, Relaxed);
        drop(backlog);
        if dropped_before.is_multiple_of(10_000) {
            tracing::error!(dropped = self.dropped(), "the audit log is too far behind; lines are being dropped");
        }
    }

    pub(crate) fn has_used_share(&self, owner: LineOwner) -> bool {
        self.queue.backlog.lock().has_used_share(owner)
    }

    pub(crate) fn is_failing(&self) -> bool {
        let since = self.queue.writing_since.load(Relaxed);
        let is_hanging = since > 0 && now_ms() > since + WRITE_TIMEOUT_MS;
        is_hanging || self.queue.failing.load(Relaxed) || self.queue.backlog.lock().is_full()
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    /// Whether the lines that are queued now get written within `timeout`. Unlike [`Self::close`], it ignores later lines.
    pub(crate) async fn catches_up(&self, timeout: Duration) -> bool {
        let started = Instant::now();
        let queued = self.queue.backlog.lock().bytes_ever_queued();
        while self.queue.backlog.lock().bytes_ever_written() < queued {
            if started.elapsed() > timeout {
                return false;
            }
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
        true
    }

    /// Writes the lines that wait, and the last checkpoint.
    pub(crate) async fn close(&self, timeout: Duration) -> Result<(), String> {
        let started = Instant::now();
        self.queue.is_closing.store(true, Relaxed);
        loop {
            let unwritten = {
                let backlog = self.queue.backlog.lock();
                if backlog.bytes() == 0 && !self.queue.owes_stop.load(Relaxed) {
                    return Ok(());
                }
                self.queue.has_work.notify_one();
                backlog.bytes()
            };
            if started.elapsed() > timeout {
                return Err(match unwritten {
                    0 => "the last checkpoint of the audit log could not be written".to_owned(),
                    _ => format!("{unwritten} bytes of the audit log could not be written"),
                });
            }
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
    }
}

impl AuditWriter {
    fn serve(mut self) {
        loop {
            let lines = self.wait_for_work();
            if !lines.is_empty() {
                self.write_lines(&lines);
            }
            if self.checkpoint_due.is_some_and(|due| due <= Instant::now()) {
                self.write_event(AuditEvent::Checkpoint, None);
                self.checkpoint_due = None;
            }
            if lines.is_empty() && self.must_stop() {
                self.write_event(AuditEvent::Stop, None);
                self.checkpoint_due = None;
                self.queue.owes_stop.store(false, Relaxed);
            }
            self.queue.backlog.lock().release(&lines);
        }
    }

    /// Returns the next lines to write, or none if only a checkpoint is due.
    fn wait_for_work(&self) -> Vec<Line> {
        let mut backlog = self.queue.backlog.lock();
        let is_idle = |backlog: &mut Backlog| backlog.bytes() == 0 && !self.must_stop();
        match self.checkpoint_due {
            Some(due) => _ = self.queue.has_work.wait_while_until(&mut backlog, is_idle, due),
            None => self.queue.has_work.wait_while(&mut backlog, is_idle),
        }
        if (1..WRITE_SIZE).contains(&backlog.bytes()) {
            MutexGuard::unlocked(&mut backlog, || std::thread::sleep(BATCH_INTERVAL));
        }
        backlog.take(WRITE_SIZE)
    }

    fn must_stop(&self) -> bool {
        self.queue.is_closing.load(Relaxed) && self.queue.owes_stop.load(Relaxed)
    }

    fn write_lines(&mut self, lines: &[Line]) {
        if self.appender.can_sign() {
            if !self.queue.owes_stop.swap(true, Relaxed) {
                self.write_event(AuditEvent::Start, None);
            }
            self.checkpoint_due.get_or_insert_with(|| Instant::now() + CHECKPOINT_DELAY);
        }
        self.write_until_done(&Vec::from_iter(lines.iter().map(|line| NewLine { text: &line.text, is_signed: false })));
        // A dropped line never had a place in the chain, so only this line shows that it is missing.
        let dropped = self.queue.dropped.load(Relaxed);
        if dropped > self.reported_drops {
            let count = json::into_object(json!({ "lines": dropped - self.reported_drops }));
            self.write_event(AuditEvent::Dropped, Some(&count));
            self.reported_drops = dropped;
        }
    }

    fn write_event(&mut self, event: AuditEvent, details: Option<&Object>) {
        self.write_until_done(&[NewLine { text: &event.to_line("ok", details), is_signed: event.is_signed() }]);
    }

    fn write_until_done(&mut self, mut rest: &[NewLine]) {
        let queue = &self.queue;
        while !rest.is_empty() {
            queue.writing_since.store(now_ms(), Relaxed);
            let written = self.appender.append(rest);
            queue.writing_since.store(0, Relaxed);
            match written {
                Ok(written) => rest = &rest[written..],
                Err(error) => {
                    if !queue.failing.swap(true, Relaxed) {
                        tracing::error!(%error, "the audit log cannot be written");
                    }
                    std::thread::sleep(RETRY_INTERVAL);
                }
            }
        }
        if queue.failing.swap(false, Relaxed) {
            tracing::info!("the audit log can be written again");
        }
    }
}
