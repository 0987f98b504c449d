//! Writes the audit log from a dedicated thread, in batches of a few milliseconds.
//!
//! Lines that cannot be written are kept and retried. [`super::audit_backlog`] says which new lines find room.
//! The others are dropped and counted.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::AuditEntry;
use super::audit_backlog::{Backlog, Line, LineOwner};
use crate::clock::now_ms;

/// How long the thread collects lines before it writes them.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The log counts as failing while one write has taken longer than this.
const WRITE_TIMEOUT_MS: u64 = 2000;
/// One write takes whole lines up to about this size, so that a slow reader of a long backlog does not look like a hang.
const WRITE_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct AuditLog {
    queue: Arc<AuditQueue>,
}

/// Where the log goes when it has no file.
pub(crate) enum StandardStream {
    Output,
    Error,
}

#[derive(Default)]
struct AuditQueue {
    backlog: Mutex<Backlog>,
    has_lines: Condvar,
    failing: AtomicBool,
    /// When the current write began, in Unix milliseconds. It is 0 between writes.
    writing_since: AtomicU64,
    dropped: AtomicU64,
}

struct AuditWriter {
    /// `None` for a standard stream.
    path: Option<PathBuf>,
    file: File,
}

impl AuditLog {
    pub(crate) fn open(path: Option<PathBuf>, fallback: StandardStream) -> Result<Self, String> {
        let file = match &path {
            Some(path) => open_for_append(path).map_err(|error| format!("{}: {error}", path.display())),
            None => fallback.open().map_err(|error| error.to_string()),
        };
        let file = file.map_err(|cause| format!("cannot open the audit log: {cause}"))?;
        let queue = Arc::<AuditQueue>::default();
        let log = Self { queue: queue.clone() };
        let thread = std::thread::Builder::new().name("audit".into());
        thread.spawn(move || AuditWriter { path, file }.serve(&queue)).map_err(|error| error.to_string())?;
        Ok(log)
    }

    /// Writes the line of an operator's command, which is never dropped.
    pub(crate) fn write(&self, entry: &AuditEntry) {
        self.write_for(LineOwner::Operator, true, entry);
    }

    /// A line that was promised room is never dropped.
    pub(crate) fn write_for(&self, owner: LineOwner, was_promised_room: bool, entry: &AuditEntry) {
        let line = Line { owner, text: entry.to_line() };
        let mut backlog = self.queue.backlog.lock();
        if was_promised_room || backlog.can_spare_room(owner) {
            backlog.push(line);
            self.queue.has_lines.notify_one();
            return;
        }
        drop(backlog);
        if self.queue.dropped.fetch_add(1, Relaxed).is_multiple_of(10_000) {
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

    /// Whether the lines that are queued now get written within `timeout`. Unlike a flush, it ignores later lines.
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

    pub(crate) async fn flush(&self, timeout: Duration) -> Result<(), String> {
        let started = Instant::now();
        while self.unwritten() > 0 {
            if started.elapsed() > timeout {
                return Err(format!("{} bytes of the audit log could not be written", self.unwritten()));
            }
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
        Ok(())
    }

    fn unwritten(&self) -> usize {
        self.queue.backlog.lock().bytes()
    }
}

impl StandardStream {
    fn open(self) -> io::Result<File> {
        match self {
            Self::Output => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Self::Error => io::stderr().as_fd().try_clone_to_owned().map(File::from),
        }
    }
}

impl AuditWriter {
    fn serve(mut self, queue: &AuditQueue) {
        let mut text = Vec::new();
        loop {
            let mut backlog = queue.backlog.lock();
            queue.has_lines.wait_while(&mut backlog, |backlog| backlog.bytes() == 0);
            if backlog.bytes() < WRITE_SIZE {
                MutexGuard::unlocked(&mut backlog, || std::thread::sleep(BATCH_INTERVAL));
            }
            let lines = backlog.take(WRITE_SIZE);
            drop(backlog);
            text.clear();
            for line in &lines {
                text.extend_from_slice(&line.text);
            }
            self.write_until_done(&text, queue);
            queue.backlog.lock().release(&lines);
        }
    }

    fn write_until_done(&mut self, mut rest: &[u8], queue: &AuditQueue) {
        while !rest.is_empty() {
            queue.writing_since.store(now_ms(), Relaxed);
            let written = self.write(rest);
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

    /// Reopens the path first if the open file has been rotated away.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(path) = &self.path {
            let open = self.file.metadata()?;
            if !path.metadata().is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())) {
                self.file = open_for_append(path)?;
            }
        }
        self.file.write(bytes)
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}
