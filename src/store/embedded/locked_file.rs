//! The store file, open and locked for as long as the gateway runs.
//!
//! redb lets go of its own lock whenever a database is closed, and it must be closed after every failed write. The lock
//! is therefore taken here, and redb is given the file without any means of locking it.

use std::fs::{File, Metadata};
use std::ops::Bound::Unbounded;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

#[derive(Clone, Debug)]
pub(super) struct LockedFile {
    pub path: PathBuf,
    file: Arc<FileBackend>,
    identity: (u64, u64),
}

impl LockedFile {
    /// The lock covers the whole file, so it also conflicts with each lock that redb takes in another process.
    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let file = File::options().read(true).write(true).open(path).map_err(|error| error.to_string())?;
        let identity = identity(&file.metadata().map_err(|error| error.to_string())?);
        let file = FileBackend::new(file);
        match file.try_lock_range(Unbounded, Unbounded) {
            Ok(true) => {}
            Ok(false) => {
                let advice = "give each its own `store.file`, or let them share a Redis";
                return Err(format!("another toolgate is using it; {advice}"));
            }
            Err(BackendError::Unsupported) => {
                tracing::warn!(file = ?path, "the store file cannot be locked; make sure that only one toolgate uses it");
            }
            Err(error) => return Err(format!("it cannot be locked: {error}")),
        }
        Ok(Self { path: path.to_owned(), file: Arc::new(file), identity })
    }

    /// Whether the next start would open this same file.
    pub(super) fn is_in_place(&self) -> bool {
        self.path.metadata().is_ok_and(|found| identity(&found) == self.identity)
    }
}

impl StorageBackend for LockedFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.file.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.file.write(offset, data)
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
