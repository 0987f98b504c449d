//! The results of finished writes, compressed and apart from their records.
//!
//! Records are in the order of their random ids, which leaves each page of the file about a third empty, and a record
//! of over 2 KiB has a page to itself. Results are in the order of their expiry, so new ones fill page after page.
//!
//! A version of toolgate that does not know this table sees a write that is done and has no result.

use std::io::{self, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::store::{Result, StoreError};

/// A result up to this size stays in its record, where it costs less than a second entry would.
pub(super) const MAX_BYTES_IN_RECORD: usize = 512;

/// By the time of expiry and the key of their record.
const RESULTS: TableDefinition<(u64, &str), &[u8]> = TableDefinition::new("results");

pub(super) struct Results<'t>(Table<'t, (u64, &'static str), &'static [u8]>);

impl<'t> Results<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        transaction.open_table(RESULTS).map(Self).map_err(StoreError::new)
    }

    pub(super) fn get(&self, key: &str, expires: u64) -> Result<Option<String>> {
        let found = self.0.get((expires, key)).map_err(StoreError::new)?;
        let text = found.map(|compressed| io::read_to_string(DeflateDecoder::new(compressed.value())));
        text.transpose().map_err(StoreError::new)
    }

    pub(super) fn insert(&mut self, key: &str, expires: u64, result: &str) -> Result<()> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let compressed =
            encoder.write_all(result.as_bytes()).and_then(|()| encoder.finish()).map_err(StoreError::new)?;
        self.0.insert((expires, key), compressed.as_slice()).map_err(StoreError::new)?;
        Ok(())
    }

    pub(super) fn remove(&mut self, key: &str, expires: u64) -> Result<()> {
        self.0.remove((expires, key)).map_err(StoreError::new)?;
        Ok(())
    }

    /// Removes the oldest result if it has expired, and returns whether it had.
    pub(super) fn remove_one_expired(&mut self, now: u64) -> Result<bool> {
        let has_expired = self.0.first().map_err(StoreError::new)?.is_some_and(|(key, _)| key.value().0 <= now);
        if has_expired {
            self.0.pop_first().map_err(StoreError::new)?;
        }
        Ok(has_expired)
    }
}
