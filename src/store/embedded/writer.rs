//! The only thread that accesses the store file.
//!
//! Commands that arrive during one commit go into the next one together. None is acknowledged before that.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redb::Database;
use tokio::sync::oneshot;

use super::entries::{Entries, SpentTokens};
use super::file;
use super::locked_file::LockedFile;
use crate::store::{Result, StoreError};

const QUEUE_CAPACITY: usize = 8192;
const MAX_BATCH_SIZE: usize = 512;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SPENT_TOKENS: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");

/// Makes its changes, and returns the callback to run once they are on disk. A command that cannot be run is given the
/// reason instead of the entries. If the command or the callback is dropped, its sender gets an error.
type WriterCommand = Box<dyn FnOnce(Result<&mut Entries>) -> Result<Acknowledge> + Send>;
type Acknowledge = Box<dyn FnOnce() + Send>;

pub(crate) struct Writer {
    /// `None` once the writer has been stopped.
    running: Mutex<Option<RunningWriter>>,
    up: Arc<AtomicBool>,
}

struct RunningWriter {
    queue: SyncSender<WriterCommand>,
    thread: JoinHandle<()>,
}

struct WriterThread {
    file: LockedFile,
    /// The file is no longer at its path.
    is_missing: bool,
    /// The open database, or the time of its last failure. redb requires a reopen after a failure.
    database: std::result::Result<Database, Instant>,
    spent: SpentTokens,
    up: Arc<AtomicBool>,
}

impl Writer {
    pub(crate) fn start(path: &Path) -> std::result::Result<Self, String> {
        let up = Arc::new(AtomicBool::new(true));
        let file = file::lock_or_create(path)?;
        let database = Ok(file::open(&file)?);
        let spent = SpentTokens::sparse(MAX_SPENT_TOKENS);
        let thread = WriterThread { file, is_missing: false, database, spent, up: up.clone() };
        let (queue, commands) = sync_channel(QUEUE_CAPACITY);
        let handle = std::thread::Builder::new().name("store".into()).spawn(move || thread.serve(&commands));
        let thread = handle.map_err(|error| error.to_string())?;
        Ok(Self { running: Mutex::new(Some(RunningWriter { queue, thread })), up })
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Entries) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let command: WriterCommand = Box::new(move |entries| {
            let value = match entries {
                Ok(entries) => Ok(command(entries)?),
                Err(refusal) => Err(refusal),
            };
            Ok(Box::new(move || {
                let _ = sender.send(value);
            }))
        });
        if self.running.lock().as_ref().is_none_or(|running| running.queue.try_send(command).is_err()) {
            return Err(StoreError::new("the store file is closed, or its command queue is full").unsent());
        }
        match tokio::time::timeout(COMMAND_TIMEOUT, receiver).await {
            Ok(result) => result.map_err(|_| StoreError::new("the store file cannot be written"))?,
            Err(_) => Err(StoreError::new("a write to the store file timed out")),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub(crate) async fn stop(&self) {
        let Some(RunningWriter { queue, thread }) = self.running.lock().take() else { return };
        drop(queue);
        let _ = tokio::task::spawn_blocking(|| thread.join()).await;
    }
}

impl WriterThread {
    fn serve(mut self, commands: &Receiver<WriterCommand>) {
        loop {
            let batch: Vec<_> = match commands.recv_timeout(IDLE_SWEEP_INTERVAL) {
                Ok(first) => std::iter::once(first).chain(commands.try_iter().take(MAX_BATCH_SIZE)).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if self.check_missing() {
                refuse(batch, "the store file has been deleted, moved or replaced");
                continue;
            }
            if self.database.as_ref().is_err_and(|since| since.elapsed() >= REOPEN_INTERVAL) {
                self.database = file::open(&self.file).map_err(|_| Instant::now());
            }
            let Ok(database) = &self.database else {
                refuse(batch, "the store file cannot be written");
                continue;
            };
            match commit(database, &mut self.spent, batch) {
                Ok(wrote) => {
                    if wrote && !self.up.swap(true, Relaxed) {
                        tracing::info!("the store file can be written again");
                    }
                }
                Err(error) => {
                    if self.up.swap(false, Relaxed) {
                        tracing::error!(file = ?self.file.path, %error, "the store file cannot be written");
                    }
                    self.database = Err(Instant::now());
                }
            }
        }
    }

    /// A claim in a file that the next start will not find would let its write run again.
    fn check_missing(&mut self) -> bool {
        let is_missing = !self.file.is_in_place();
        if is_missing && !self.is_missing {
            self.up.store(false, Relaxed);
            tracing::error!(
                file = ?self.file.path,
                "the store file has been deleted, moved or replaced; keyed writes and budgeted calls are refused until \
                 it is back, and a restart without it loses its write records"
            );
        } else if self.is_missing && !is_missing {
            self.up.store(self.database.is_ok(), Relaxed);
            tracing::info!(file = ?self.file.path, "the store file is back");
        }
        self.is_missing = is_missing;
        is_missing
    }
}

/// Tells each command's sender that it has had no effect.
fn refuse(batch: Vec<WriterCommand>, cause: &str) {
    for acknowledge in batch.into_iter().flat_map(|command| command(Err(StoreError::new(cause).unsent()))) {
        acknowledge();
    }
}

/// Runs a batch in one transaction, and returns whether anything was written.
fn commit(database: &Database, spent: &mut SpentTokens, batch: Vec<WriterCommand>) -> Result<bool> {
    let mut transaction = database.begin_write().map_err(StoreError::new)?;
    // After a crash, redb takes damage in a commit of one phase for a commit that never completed, and silently goes back
    // to the one before. A commit of two phases is known to have completed, so damage in it is an error.
    transaction.set_two_phase_commit(true);
    let mut entries = Entries::open(&transaction, spent)?;
    // Under load, each batch removes more expired entries than its commands can add.
    entries.sweep(if batch.is_empty() { 10_000 } else { 4 * batch.len() })?;
    let callbacks = batch.into_iter().map(|command| command(Ok(&mut entries))).collect::<Result<Vec<_>>>()?;
    let changed = entries.changed;
    drop(entries);
    if changed {
        transaction.commit().map_err(StoreError::new)?;
    } else {
        transaction.abort().map_err(StoreError::new)?;
    }
    for acknowledge in callbacks {
        acknowledge();
    }
    Ok(changed)
}
