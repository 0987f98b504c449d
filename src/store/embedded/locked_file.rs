//! The store file, open and locked for as long as the gateway runs.
//!
//! redb lets go of its own lock whenever a database is closed, and it must be closed after every failed write. The lock
//! is therefore taken here, and redb is given the file without any means of locking it.
//!
//! The lock does not stop `cp` or `truncate`. Every commit changes the header, so those show as a header or a length
//! that this process did not write. Nothing is written to such a file.

use std::fs::{File, Metadata};
use std::ops::Bound::Unbounded;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::header::{self, Header};

#[derive(Clone, Debug)]
pub(super) struct LockedFile {
    pub path: PathBuf,
    file: Arc<FileBackend>,
    identity: (u64, u64),
    /// As this process last left them.
    expected: Arc<Mutex<HeaderAndLength>>,
}

#[derive(Debug, PartialEq)]
struct HeaderAndLength {
    header: Header,
    len: u64,
}

/// Why the next start would not find what this process has stored.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Loss {
    #[error("the store file has been deleted, moved or replaced")]
    Missing,
    #[error("the store file has been truncated or overwritten")]
    Overwritten,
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
        let expected = Arc::new(Mutex::new(HeaderAndLength::read(&file).map_err(|error| error.to_string())?));
        Ok(Self { path: path.to_owned(), file: Arc::new(file), identity, expected })
    }

    pub(super) fn header(&self) -> Header {
        self.expected.lock().header
    }

    pub(super) fn loss(&self) -> Option<Loss> {
        if !self.path.metadata().is_ok_and(|found| identity(&found) == self.identity) {
            return Some(Loss::Missing);
        }
        // A file that cannot be read is reported by the command that fails on it.
        self.is_overwritten().unwrap_or(false).then_some(Loss::Overwritten)
    }

    fn is_overwritten(&self) -> Result<bool, BackendError> {
        Ok(HeaderAndLength::read(&self.file)? != *self.expected.lock())
    }

    fn check_not_overwritten(&self) -> Result<(), BackendError> {
        if self.is_overwritten()? { Err(std::io::Error::other(Loss::Overwritten).into()) } else { Ok(()) }
    }
}

impl HeaderAndLength {
    /// What a short file lacks of its header reads as zeros.
    fn read(file: &FileBackend) -> Result<Self, BackendError> {
        let len = file.len()?;
        let mut header = [0; header::SIZE];
        file.read(0, &mut header[..len.min(header::SIZE as u64) as usize])?;
        Ok(Self { header, len })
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
        self.check_not_overwritten()?;
        self.file.set_len(len)?;
        self.expected.lock().len = len;
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()?;
        self.check_not_overwritten()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.check_not_overwritten()?;
        let written = self.file.write(offset, data);
        // redb writes the header as a whole, and nothing past the length that it has set.
        if let (0, Some(header)) = (offset, data.first_chunk()) {
            // A write that fails may still have changed a part.
            self.expected.lock().header =
                if written.is_ok() { *header } else { HeaderAndLength::read(&self.file)?.header };
        }
        written
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
