//! The only thread that accesses the store file.
//!
//! Commands that arrive during one fsync are committed together by the next. None is acknowledged before that.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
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
use crate::store::{Result, StoreError};

const QUEUE_CAPACITY: usize = 8192;
const MAX_BATCH_SIZE: usize = 512;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SPENT_TOKENS: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");

/// Makes its changes, and returns the callback to run once they are on disk. If the command or the
/// callback is dropped, its sender gets an error.
type WriterCommand = Box<dyn FnOnce(&mut Entries) -> Result<Acknowledge> + Send>;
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
    path: PathBuf,
    /// The open database, or the time of its last failure. redb requires a reopen after a failure.
    database: std::result::Result<Database, Instant>,
    spent: SpentTokens,
    up: Arc<AtomicBool>,
}

impl Writer {
    pub(crate) fn start(path: &Path) -> std::result::Result<Self, String> {
        let up = Arc::new(AtomicBool::new(true));
        let database = Ok(file::open_or_create(path)?);
        let spent = SpentTokens::sparse(MAX_SPENT_TOKENS);
        let thread = WriterThread { path: path.to_owned(), database, spent, up: up.clone() };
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
            let value = command(entries)?;
            Ok(Box::new(move || {
                let _ = sender.send(value);
            }))
        });
        if self.running.lock().as_ref().is_none_or(|running| running.queue.try_send(command).is_err()) {
            return Err(StoreError::new("the store file is closed, or its command queue is full").unsent());
        }
        match tokio::time::timeout(COMMAND_TIMEOUT, receiver).await {
            Ok(result) => result.map_err(|_| StoreError::new("the store file cannot be written")),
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
            if self.database.as_ref().is_err_and(|since| since.elapsed() >= REOPEN_INTERVAL) {
                self.database = file::open(&self.path).map_err(|_| Instant::now());
            }
            let Ok(database) = &self.database else { continue };
            match commit(database, &mut self.spent, batch) {
                Ok(wrote) => {
                    if wrote && !self.up.swap(true, Relaxed) {
                        tracing::info!("the store file can be written again");
                    }
                }
                Err(error) => {
                    if self.up.swap(false, Relaxed) {
                        tracing::error!(file = ?self.path, %error, "the store file cannot be written");
                    }
                    self.database = Err(Instant::now());
                }
            }
        }
    }
}

/// Runs a batch in one transaction, and returns whether anything was written.
fn commit(database: &Database, spent: &mut SpentTokens, batch: Vec<WriterCommand>) -> Result<bool> {
    let transaction = database.begin_write().map_err(StoreError::new)?;
    let mut entries = Entries::open(&transaction, spent)?;
    // Under load, each batch removes more expired entries than its commands can add.
    entries.sweep(if batch.is_empty() { 10_000 } else { 4 * batch.len() })?;
    let callbacks = batch.into_iter().map(|command| command(&mut entries)).collect::<Result<Vec<_>>>()?;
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
