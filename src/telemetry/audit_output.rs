//! The file or the stream that audit lines go to. A file may be rotated, and other processes may append to it.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A pipe keeps a write of up to this size in one piece when several processes write to it.
const ATOMIC_PIPE_WRITE: usize = 4096;
/// A writer goes on without the file's lock after this many tries, since any reader could hold it for ever.
const LOCK_TRIES: usize = 20;
const LOCK_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct AuditOutput {
    /// `None` for standard output.
    path: Option<PathBuf>,
    file: File,
    is_pipe: bool,
    /// The length of the file after this process last wrote to it.
    known_length: Option<u64>,
}

/// What the next write will follow.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputEnd {
    /// This process's last write.
    OwnWrite,
    /// A line ending, or the start of the file.
    WholeLine,
    /// A line that a crash or a full disk has cut short.
    TornLine,
}

impl AuditOutput {
    pub(super) fn open(path: Option<PathBuf>) -> io::Result<Self> {
        let file = match &path {
            Some(path) => File::options().append(true).create(true).mode(0o640).open(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let is_pipe = file.metadata()?.file_type().is_fifo();
        Ok(Self { path, file, is_pipe, known_length: None })
    }

    /// How many bytes of whole lines one write should take at most.
    pub(super) fn write_limit(&self) -> usize {
        if self.is_pipe { ATOMIC_PIPE_WRITE } else { usize::MAX }
    }

    /// Comes before each [`Self::write`]. It opens the path again if the file has been rotated away, and locks the file, so
    /// that a write in which another gateway is engaged does not look like a torn line.
    pub(super) fn prepare(&mut self) -> io::Result<OutputEnd> {
        let Some(path) = self.path.clone() else { return Ok(OutputEnd::OwnWrite) };
        let open = self.file.metadata()?;
        if !path.metadata().is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())) {
            *self = Self::open(Some(path.clone()))?;
        }
        if !open.is_file() {
            return Ok(OutputEnd::OwnWrite);
        }
        self.lock();
        let length = self.file.metadata()?.len();
        Ok(if self.known_length.replace(length) == Some(length) {
            OutputEnd::OwnWrite
        } else if ends_in_torn_line(&path, length) {
            OutputEnd::TornLine
        } else {
            OutputEnd::WholeLine
        })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes);
        if let Some(length) = &mut self.known_length {
            *length += *written.as_ref().unwrap_or(&0) as u64;
            let _ = self.file.unlock();
        }
        written
    }

    fn lock(&self) {
        for _ in 0..LOCK_TRIES {
            if !matches!(self.file.try_lock(), Err(TryLockError::WouldBlock)) {
                return;
            }
            std::thread::sleep(LOCK_INTERVAL);
        }
    }
}

/// It is false for a file that this process may write but not read.
pub(super) fn ends_in_torn_line(path: &Path, length: u64) -> bool {
    let mut last = [0];
    length > 0 && File::open(path).and_then(|file| file.read_exact_at(&mut last, length - 1)).is_ok() && last != *b"\n"
}
