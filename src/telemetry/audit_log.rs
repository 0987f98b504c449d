//! Writes the audit log from a dedicated thread, in batches of a few milliseconds.
//!
//! Lines that cannot be written are kept and retried. New lines are dropped only when the backlog is
//! full, and those are counted.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::AuditEntry;
use crate::clock::now_ms;

/// How long the thread collects lines before it writes them.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The log counts as failing while one write has taken longer than this.
const WRITE_TIMEOUT_MS: u64 = 2000;
/// The log counts as failing while this many bytes are unwritten.
const FAILING_BACKLOG: usize = 16 << 20;
/// New lines are dropped while this many bytes are unwritten.
const MAX_BACKLOG: usize = 2 * FAILING_BACKLOG;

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
    lines: Mutex<Vec<u8>>,
    has_lines: Condvar,
    /// The bytes in `lines` and in the batch that is being written.
    unwritten: AtomicUsize,
    /// The bytes that have ever been written.
    written: AtomicU64,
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

    pub(crate) fn write(&self, entry: &AuditEntry) {
        if self.queue.unwritten.load(Relaxed) >= MAX_BACKLOG {
            if self.queue.dropped.fetch_add(1, Relaxed).is_multiple_of(10_000) {
                tracing::error!(dropped = self.dropped(), "the audit log is too far behind; lines are being dropped");
            }
            return;
        }
        let mut lines = self.queue.lines.lock();
        let before = lines.len();
        entry.write_to(&mut lines);
        self.queue.unwritten.fetch_add(lines.len() - before, Relaxed);
        // The writer thread waits only while there are no lines.
        if before == 0 {
            self.queue.has_lines.notify_one();
        }
    }

    pub(crate) fn is_failing(&self) -> bool {
        let since = self.queue.writing_since.load(Relaxed);
        let is_hanging = since > 0 && now_ms() > since + WRITE_TIMEOUT_MS;
        is_hanging || self.queue.failing.load(Relaxed) || self.queue.unwritten.load(Relaxed) >= FAILING_BACKLOG
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    /// Whether the lines that are queued now get written within `timeout`. Unlike a flush, it ignores later lines.
    pub(crate) async fn catches_up(&self, timeout: Duration) -> bool {
        let started = Instant::now();
        let unwritten = || self.queue.unwritten.load(Acquire) as u64;
        // In this order, the bytes of a write that is just ending may be counted twice, but are never missed.
        let target = unwritten() + self.queue.written.load(Relaxed);
        while unwritten() > 0 && self.queue.written.load(Relaxed) < target {
            if started.elapsed() > timeout {
                return false;
            }
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
        true
    }

    pub(crate) async fn flush(&self, timeout: Duration) -> Result<(), String> {
        let started = Instant::now();
        while self.queue.unwritten.load(Relaxed) > 0 {
            if started.elapsed() > timeout {
                return Err(format!(
                    "{} bytes of the audit log could not be written",
                    self.queue.unwritten.load(Relaxed)
                ));
            }
            tokio::time::sleep(BATCH_INTERVAL).await;
        }
        Ok(())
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
        let mut batch = Vec::new();
        loop {
            queue.has_lines.wait_while(&mut queue.lines.lock(), |lines| lines.is_empty());
            std::thread::sleep(BATCH_INTERVAL);
            std::mem::swap(&mut batch, &mut queue.lines.lock());
            let mut rest = batch.as_slice();
            while !rest.is_empty() {
                queue.writing_since.store(now_ms(), Relaxed);
                let written = self.write(rest);
                queue.writing_since.store(0, Relaxed);
                match written {
                    Ok(written) => {
                        rest = &rest[written..];
                        queue.written.fetch_add(written as u64, Relaxed);
                        queue.unwritten.fetch_sub(written, Release);
                    }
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
            batch.clear();
            batch.shrink_to(1 << 20);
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
