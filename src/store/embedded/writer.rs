//! The one thread that touches the file.
//!
//! Commands that arrive during a sync share the next one. None is answered before its sync.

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

const QUEUE: usize = 8192;
const BATCH: usize = 512;
const PATIENCE: Duration = Duration::from_secs(10);
const IDLE_SWEEP: Duration = Duration::from_secs(1);
const REOPEN_EVERY: Duration = Duration::from_secs(1);
const SPENT_TOKENS: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");

/// Makes its changes and gives what to call once they are synced. Dropping either is a failure.
type Command = Box<dyn FnOnce(&mut Entries) -> Result<Acknowledge> + Send>;
type Acknowledge = Box<dyn FnOnce() + Send>;

pub(crate) struct Writer {
    running: Mutex<Option<(SyncSender<Command>, JoinHandle<()>)>>,
    up: Arc<AtomicBool>,
}

struct Thread {
    path: PathBuf,
    /// After a failure redb wants the file opened again. Until then, when it failed.
    database: std::result::Result<Database, Instant>,
    spent: SpentTokens,
    up: Arc<AtomicBool>,
}

impl Writer {
    pub(crate) fn start(path: &Path) -> std::result::Result<Self, String> {
        let up = Arc::new(AtomicBool::new(true));
        let (database, spent) = (Ok(file::open_or_create(path)?), SpentTokens::sparse(SPENT_TOKENS));
        let thread = Thread { path: path.to_owned(), database, spent, up: up.clone() };
        let (sender, commands) = sync_channel(QUEUE);
        let handle = std::thread::Builder::new().name("store".into()).spawn(move || thread.serve(&commands));
        Ok(Self { running: Mutex::new(Some((sender, handle.map_err(|error| error.to_string())?))), up })
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Entries) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let command: Command = Box::new(move |entries| {
            let value = command(entries)?;
            Ok(Box::new(move || drop(reply.send(value))))
        });
        if self.running.lock().as_ref().is_none_or(|(queue, _)| queue.try_send(command).is_err()) {
            return Err(StoreError::new("the store file takes no more commands").unsent());
        }
        match tokio::time::timeout(PATIENCE, answer).await {
            Ok(answer) => answer.map_err(|_| StoreError::new("the store file cannot be written")),
            Err(_) => Err(StoreError::new("the disk does not answer")),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub(crate) async fn stop(&self) {
        let Some((queue, thread)) = self.running.lock().take() else { return };
        drop(queue);
        let _ = tokio::task::spawn_blocking(|| thread.join()).await;
    }
}

impl Thread {
    fn serve(mut self, commands: &Receiver<Command>) {
        loop {
            let batch: Vec<_> = match commands.recv_timeout(IDLE_SWEEP) {
                Ok(first) => std::iter::once(first).chain(commands.try_iter().take(BATCH)).collect(),
                Err(RecvTimeoutError::Timeout) => Vec::new(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if self.database.as_ref().is_err_and(|since| since.elapsed() >= REOPEN_EVERY) {
                self.database = file::open(&self.path).map_err(|_| Instant::now());
            }
            let Ok(database) = &self.database else { continue };
            match commit(database, &mut self.spent, batch) {
                Ok(wrote) if wrote && !self.up.swap(true, Relaxed) => tracing::info!("the store file works again"),
                Ok(_) => {}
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

/// Whether anything was written.
fn commit(database: &Database, spent: &mut SpentTokens, batch: Vec<Command>) -> Result<bool> {
    let transaction = database.begin_write().map_err(StoreError::new)?;
    let mut entries = Entries::open(&transaction, spent)?;
    // Under load, sweeping keeps ahead of what the commands add.
    entries.sweep(if batch.is_empty() { 10_000 } else { 4 * batch.len() })?;
    let waiting = batch.into_iter().map(|command| command(&mut entries)).collect::<Result<Vec<_>>>()?;
    let changed = entries.changed;
    drop(entries);
    match changed {
        true => transaction.commit().map_err(StoreError::new)?,
        false => transaction.abort().map_err(StoreError::new)?,
    }
    waiting.into_iter().for_each(|acknowledge| acknowledge());
    Ok(changed)
}
