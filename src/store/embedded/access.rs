//! Keeps the database open for as much as the file allows, and finds out when it allows more again.

use std::fmt::Display;
use std::time::{Duration, Instant};

use redb::Database;

use super::locked_file::LockedFile;
use super::{file, spare_room};

const MIN_TRIAL_INTERVAL: Duration = Duration::from_secs(1);
/// Opening the file after a failure reads all of it, and commands wait meanwhile. So the pause before the next trial is
/// this many times as long as that took.
const PAUSE_FACTOR: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Normal,
    /// The file cannot grow. Its spare room is for ending what has begun, and nothing new is taken.
    Full,
    ReadOnly,
}

pub(super) struct OpenDatabase {
    file: LockedFile,
    /// `None` if the file cannot even be read.
    database: Option<Database>,
    access: Access,
    next_trial: Instant,
}

impl OpenDatabase {
    pub(super) fn open(file: LockedFile) -> Result<Self, String> {
        let database = file::open(&file)?;
        let spare_room = spare_room::set_aside(&database);
        let mut this = Self { file, database: Some(database), access: Access::Normal, next_trial: Instant::now() };
        if let Err(error) = spare_room {
            this.note_failure(&error);
        }
        Ok(this)
    }

    pub(super) fn get(&self) -> Option<&Database> {
        self.database.as_ref()
    }

    pub(super) fn access(&self) -> Access {
        self.access
    }

    /// Opens the database again, as redb requires after a failure, and for less than before.
    pub(super) fn note_failure(&mut self, error: &dyn Display) {
        if self.access == Access::Normal {
            tracing::error!(
                file = ?self.file.path,
                %error,
                "the store file cannot be written; new keyed writes and budgeted calls are refused until it can"
            );
        }
        self.reopen(if self.access == Access::Normal { Access::Full } else { Access::ReadOnly });
    }

    /// Goes back to normal if a trial is due and succeeds. That needs no traffic.
    pub(super) fn try_to_recover(&mut self) {
        if self.access == Access::Normal || Instant::now() < self.next_trial {
            return;
        }
        let writable = self.database.take().filter(|_| self.access == Access::Full);
        let writable = writable.or_else(|| file::reopen(&self.file).ok());
        self.database = writable.filter(|database| spare_room::regain(database).is_ok());
        if self.database.is_some() {
            self.access = Access::Normal;
            tracing::info!("the store file can be written again");
        } else {
            self.reopen(Access::Full);
        }
    }

    fn reopen(&mut self, wanted: Access) {
        let started = Instant::now();
        // The old database must be closed first.
        self.database = None;
        if wanted == Access::Full {
            self.database = file::reopen(&self.file).ok().filter(|database| spare_room::free(database).is_ok());
        }
        self.access = if self.database.is_some() { Access::Full } else { Access::ReadOnly };
        if self.database.is_none() {
            self.database = file::open_without_writing(&self.file).ok();
        }
        self.next_trial = Instant::now() + MIN_TRIAL_INTERVAL.max(started.elapsed() * PAUSE_FACTOR);
    }
}
