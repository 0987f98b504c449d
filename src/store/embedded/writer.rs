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
use std::time::Duration;

use parking_lot::Mutex;
use redb::Database;
use tokio::sync::oneshot;

use super::access::{Access, OpenDatabase};
use super::entries::{Entries, SpentTokens};
use super::file;
use super::locked_file::{LockedFile, Loss};
use crate::store::{Result, StoreError};

const QUEUE_CAPACITY: usize = 8192;
const MAX_BATCH_SIZE: usize = 512;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Removing entries takes room too, so a full file is swept in small steps.
const FULL_SWEEP_LIMIT: usize = 16;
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
    loss: Option<Loss>,
    database: OpenDatabase,
    spent: SpentTokens,
    up: Arc<AtomicBool>,
}

impl Writer {
    pub(crate) fn start(path: &Path) -> std::result::Result<Self, String> {
        let file = file::lock_or_create(path)?;
        let database = OpenDatabase::open(file.clone())?;
        let up = Arc::new(AtomicBool::new(database.access() == Access::Normal));
        let spent = SpentTokens::sparse(MAX_SPENT_TOKENS);
        let thread = WriterThread { file, loss: None, database, spent, up: up.clone() };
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
            // A refusal has changed nothing, so the rest of the batch goes on.
            let value = match entries.and_then(command) {
                Err(error) if error.sent => return Err(error),
                value => value,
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
            self.check_loss();
            if let Some(loss) = self.loss {
                refuse(batch, &loss.to_string());
                continue;
            }
            self.database.try_to_recover();
            self.publish_health();
            if self.database.access() == Access::Normal {
                // Under load, each batch removes more expired entries than its commands can add.
                let sweep_limit = if batch.is_empty() { 10_000 } else { 4 * batch.len() };
                self.run(batch, sweep_limit);
                continue;
            }
            // Each command runs alone, so that one that does not fit fails no other.
            for command in batch {
                self.run(vec![command], 0);
            }
            if self.database.access() == Access::Full {
                self.run(Vec::new(), FULL_SWEEP_LIMIT);
            }
        }
    }

    fn run(&mut self, batch: Vec<WriterCommand>, sweep_limit: usize) {
        let Some(database) = self.database.get() else { return refuse(batch, "the store file cannot be read") };
        if let Err(error) = commit(database, self.database.access(), &mut self.spent, batch, sweep_limit) {
            self.up.store(false, Relaxed);
            self.database.note_failure(&error);
        }
    }

    /// A claim in a file that the next start will not find would let its write run again.
    fn check_loss(&mut self) {
        let loss = self.file.loss();
        if std::mem::replace(&mut self.loss, loss) == loss {
            return;
        }
        self.publish_health();
        match loss {
            Some(loss) => tracing::error!(
                file = ?self.file.path,
                "{loss}; keyed writes and budgeted calls are refused until it is back, and a restart without it loses \
                 its write records"
            ),
            None => tracing::info!(file = ?self.file.path, "the store file is back"),
        }
    }

    fn publish_health(&self) {
        self.up.store(self.loss.is_none() && self.database.access() == Access::Normal, Relaxed);
    }
}

/// Tells each command's sender that it has had no effect.
fn refuse(batch: Vec<WriterCommand>, cause: &str) {
    for acknowledge in batch.into_iter().flat_map(|command| command(Err(StoreError::new(cause).unsent()))) {
        acknowledge();
    }
}

/// Runs a batch in one transaction, after removing up to `sweep_limit` expired entries.
fn commit(
    database: &Database,
    access: Access,
    spent: &mut SpentTokens,
    batch: Vec<WriterCommand>,
    sweep_limit: usize,
) -> Result<()> {
    let transaction = file::begin_write(database).map_err(StoreError::new)?;
    let mut entries = Entries::open(&transaction, spent, access)?;
    entries.sweep(sweep_limit)?;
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
    Ok(())
}
