//! The rows of a listing. A store yields them in no order, and the command that prints them sorts them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde_json::Value;

use super::AdminCommand;
use crate::store::Counter;

/// Further rows go to a temporary file, and only their sort keys stay in memory.
const ROWS_IN_MEMORY: usize = 1000;

/// Takes rows one at a time.
#[async_trait::async_trait]
pub(crate) trait RowSink: Send {
    async fn push(&mut self, row: Value) -> Result<(), String>;
}

pub(crate) struct Rows {
    sort_key: fn(&Value) -> Box<str>,
    rows: Vec<(Box<str>, StoredRow)>,
    file: Option<File>,
    file_length: u64,
}

/// A row's JSON text.
enum StoredRow {
    InMemory(Box<[u8]>),
    InFile { offset: u64, length: usize },
}

impl Rows {
    pub(crate) fn of(command: &AdminCommand) -> Self {
        let sort_key = if matches!(command, AdminCommand::List(_)) { record_key } else { counter_key };
        Self { sort_key, rows: Vec::new(), file: None, file_length: 0 }
    }

    /// Puts the rows in order, and drops repeated ones: a scan of Redis can find a key twice.
    pub(crate) fn sort(&mut self) {
        self.rows.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        self.rows.dedup_by(|(left, _), (right, _)| left == right);
    }

    pub(crate) fn count(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = io::Result<Value>> + Clone + Send {
        self.rows.iter().map(|(_, row)| self.read(row))
    }

    fn read(&self, row: &StoredRow) -> io::Result<Value> {
        match row {
            StoredRow::InMemory(text) => Ok(serde_json::from_slice(text)?),
            StoredRow::InFile { offset, length } => {
                let mut text = vec![0; *length];
                self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut text, *offset)?;
                Ok(serde_json::from_slice(&text)?)
            }
        }
    }

    /// A row stays in memory if the file cannot take it, because an operator needs listings also when the disk is full.
    fn store(&mut self, text: Vec<u8>) -> StoredRow {
        if self.rows.len() == ROWS_IN_MEMORY {
            self.file = tempfile::tempfile().ok();
        }
        let offset = self.file_length;
        if self.file.as_ref().is_some_and(|file| file.write_all_at(&text, offset).is_ok()) {
            self.file_length += text.len() as u64;
            return StoredRow::InFile { offset, length: text.len() };
        }
        StoredRow::InMemory(text.into())
    }
}

#[async_trait::async_trait]
impl RowSink for Rows {
    async fn push(&mut self, row: Value) -> Result<(), String> {
        let stored = self.store(row.to_string().into_bytes());
        self.rows.push(((self.sort_key)(&row), stored));
        Ok(())
    }
}

/// Oldest first. The times all have one length, so they sort as text.
fn record_key(row: &Value) -> Box<str> {
    [text(row, "claimed_at"), text(row, "id")].concat().into()
}

/// By upstream, budget and holder.
fn counter_key(row: &Value) -> Box<str> {
    let [upstream, id, label, holder] = ["upstream", "id", "holder", "key"].map(|name| text(row, name).to_owned());
    let counter = Counter { upstream, id, holder, label };
    [counter.upstream.as_str(), &counter.id, &counter.label, &counter.name()].join("\0").into()
}

fn text<'a>(row: &'a Value, member: &str) -> &'a str {
    row[member].as_str().unwrap_or_default()
}
