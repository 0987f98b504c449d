//! The store file with all changes kept in memory, so that redb can repair and read it without writing to it.
//!
//! Nothing is committed here but redb's own repair and shutdown, which take a few pages.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{Error, ErrorKind};
use std::ops::Range;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::locked_file::LockedFile;

const BLOCK_SIZE: u64 = 4096;

#[derive(Debug)]
pub(super) struct Overlay {
    file: LockedFile,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    /// The blocks that have been written to, by their offsets.
    blocks: BTreeMap<u64, Vec<u8>>,
    len: u64,
    /// How much of the file has not been cut off.
    file_len: u64,
}

impl Overlay {
    pub(super) fn new(file: &LockedFile) -> Result<Self, BackendError> {
        let len = file.len()?;
        Ok(Self { file: file.clone(), changes: Mutex::new(Changes { blocks: BTreeMap::new(), len, file_len: len }) })
    }

    /// What lies past `file_len` reads as zeros.
    fn read_file(&self, file_len: u64, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (inside, outside) = out.split_at_mut(file_len.saturating_sub(offset).min(out.len() as u64) as usize);
        outside.fill(0);
        self.file.read(offset, inside)
    }
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let changes = self.changes.lock();
        if offset.saturating_add(out.len() as u64) > changes.len {
            return Err(Error::from(ErrorKind::UnexpectedEof).into());
        }
        self.read_file(changes.file_len, offset, out)?;
        for (start, in_block, in_range) in blocks(offset, out.len()) {
            if let Some(block) = changes.blocks.get(&start) {
                out[in_range].copy_from_slice(&block[in_block]);
            }
        }
        Ok(())
    }

    /// redb sets only lengths of whole blocks.
    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        changes.blocks.retain(|start, _| *start < len);
        changes.file_len = changes.file_len.min(len);
        changes.len = len;
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        let file_len = changes.file_len;
        for (start, in_block, in_range) in blocks(offset, data.len()) {
            let block = match changes.blocks.entry(start) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut block = vec![0; BLOCK_SIZE as usize];
                    self.read_file(file_len, start, &mut block)?;
                    entry.insert(block)
                }
            };
            block[in_block].copy_from_slice(&data[in_range]);
        }
        Ok(())
    }
}

/// For each block that a range of bytes touches: its offset, and where their common part lies in it and in the range.
fn blocks(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + len as u64;
    (offset - offset % BLOCK_SIZE..end).step_by(BLOCK_SIZE as usize).map(move |start| {
        let from = |base: u64| (start.max(offset) - base) as usize..(end.min(start + BLOCK_SIZE) - base) as usize;
        (start, from(start), from(offset))
    })
}
