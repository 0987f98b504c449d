//! Writes the audit log from a thread of its own, a few milliseconds of lines at a time.
//!
//! Lines that cannot be written are kept and tried again. Only when they no longer fit in memory are
//! some dropped, and those are counted.

use std::fs::File;
use std::io::{
    Write, {self},
};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::AuditEntry;
use crate::clock::now_ms;

const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(100);
/// A write that takes this long counts as failing, as does this much that is unwritten.
const HANGING_MS: u64 = 2000;
const BEHIND: usize = 16 << 20;
const FULL: usize = 2 * BEHIND;

#[derive(Clone)]
pub(crate) struct AuditLog(Arc<Shared>);

/// Where the log goes when it has no file.
pub(crate) enum StandardStream {
    Output,
    Error,
}

#[derive(Default)]
struct Shared {
    lines: Mutex<Vec<u8>>,
    arrived: Condvar,
    unwritten: AtomicUsize,
    failing: AtomicBool,
    /// In Unix milliseconds, and 0 between writes.
    writing_since: AtomicU64,
    dropped: AtomicU64,
}

struct Output {
    /// `None` for a standard stream.
    path: Option<PathBuf>,
    file: File,
}

impl AuditLog {
    pub(crate) fn open(path: Option<PathBuf>, otherwise: StandardStream) -> Result<Self, String> {
        let file = match &path {
            Some(path) => append(path).map_err(|error| format!("{}: {error}", path.display())),
            None => otherwise.open().map_err(|error| error.to_string()),
        };
        let file = file.map_err(|cause| format!("cannot open the audit log: {cause}"))?;
        let shared = Arc::<Shared>::default();
        let log = Self(shared.clone());
        let thread = std::thread::Builder::new().name("audit".into());
        thread.spawn(move || Output { path, file }.serve(&shared)).map_err(|error| error.to_string())?;
        Ok(log)
    }

    pub(crate) fn write(&self, entry: &AuditEntry) {
        if self.0.unwritten.load(Relaxed) >= FULL {
            if self.0.dropped.fetch_add(1, Relaxed).is_multiple_of(10_000) {
                tracing::error!(dropped = self.dropped(), "the audit log is too far behind; lines are being dropped");
            }
            return;
        }
        let mut lines = self.0.lines.lock();
        let before = lines.len();
        serde_json::to_writer(&mut *lines, entry).expect("an entry can be written to memory");
        lines.push(b'\n');
        self.0.unwritten.fetch_add(lines.len() - before, Relaxed);
        self.0.arrived.notify_one();
    }

    pub(crate) fn is_failing(&self) -> bool {
        let since = self.0.writing_since.load(Relaxed);
        since > 0 && now_ms() > since + HANGING_MS
            || self.0.failing.load(Relaxed)
            || self.0.unwritten.load(Relaxed) >= BEHIND
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.0.dropped.load(Relaxed)
    }

    pub(crate) async fn flush(&self, patience: Duration) -> Result<(), String> {
        let started = Instant::now();
        while self.0.unwritten.load(Relaxed) > 0 {
            if started.elapsed() > patience {
                return Err(format!("{} bytes of the audit log could not be written", self.0.unwritten.load(Relaxed)));
            }
            tokio::time::sleep(GATHER).await;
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

impl Output {
    fn serve(mut self, shared: &Shared) {
        let mut batch = Vec::new();
        loop {
            shared.arrived.wait_while(&mut shared.lines.lock(), |lines| lines.is_empty());
            std::thread::sleep(GATHER);
            std::mem::swap(&mut batch, &mut shared.lines.lock());
            let mut rest = batch.as_slice();
            while !rest.is_empty() {
                shared.writing_since.store(now_ms(), Relaxed);
                let written = self.write(rest);
                shared.writing_since.store(0, Relaxed);
                match written {
                    Ok(written) => {
                        rest = &rest[written..];
                        shared.unwritten.fetch_sub(written, Relaxed);
                    }
                    Err(error) => {
                        if !shared.failing.swap(true, Relaxed) {
                            tracing::error!(%error, "the audit log cannot be written");
                        }
                        std::thread::sleep(RETRY);
                    }
                }
            }
            if shared.failing.swap(false, Relaxed) {
                tracing::info!("the audit log is written again");
            }
            batch.clear();
            batch.shrink_to(1 << 20);
        }
    }

    /// Follows the path to a new file once the old one has been rotated away.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(path) = &self.path {
            let open = self.file.metadata()?;
            if !path.metadata().is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())) {
                self.file = append(path)?;
            }
        }
        self.file.write(bytes)
    }
}

fn append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}
