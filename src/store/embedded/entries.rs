//! JSON values that expire, inside one transaction.

use std::time::Duration;

use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clock;
use crate::store::{AttemptToken, Result, SPENT_FOR, StoreError};

/// Each key's time of expiry and its value.
const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
/// The same keys in order of expiry.
const EXPIRIES: TableDefinition<(u64, &str), ()> = TableDefinition::new("expiries");
const PAGE: usize = 500;

/// Until when each token is spent. No command outlives the process, so this needs no disk.
pub(crate) type SpentTokens = lru::LruCache<AttemptToken, u64>;

pub(crate) struct Entries<'t> {
    entries: Table<'t, &'static str, (u64, &'static [u8])>,
    expiries: Table<'t, (u64, &'static str), ()>,
    spent: &'t mut SpentTokens,
    pub now: u64,
    /// Whether there is anything to commit.
    pub changed: bool,
}

impl<'t> Entries<'t> {
    pub(crate) fn open(transaction: &'t WriteTransaction, spent: &'t mut SpentTokens) -> Result<Self> {
        Ok(Self {
            entries: transaction.open_table(ENTRIES).map_err(StoreError::new)?,
            expiries: transaction.open_table(EXPIRIES).map_err(StoreError::new)?,
            spent,
            now: clock::now_ms(),
            changed: false,
        })
    }

    pub(crate) fn after(&self, span: Duration) -> u64 {
        self.now.saturating_add(clock::millis(span))
    }

    /// The value and when it expires.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, u64)>> {
        let Some(entry) = self.entries.get(key).map_err(StoreError::new)? else { return Ok(None) };
        let (expires, value) = entry.value();
        (expires > self.now).then(|| Ok((serde_json::from_slice(value).map_err(StoreError::new)?, expires))).transpose()
    }

    pub(crate) fn put(&mut self, key: &str, value: &impl Serialize, expires: u64) -> Result<()> {
        self.changed = true;
        let value = serde_json::to_vec(value).map_err(StoreError::new)?;
        if let Some(old) = self.entries.insert(key, (expires, value.as_slice())).map_err(StoreError::new)? {
            self.expiries.remove((old.value().0, key)).map_err(StoreError::new)?;
        }
        self.expiries.insert((expires, key), ()).map(drop).map_err(StoreError::new)
    }

    pub(crate) fn remove(&mut self, key: &str) -> Result<()> {
        if let Some(old) = self.entries.remove(key).map_err(StoreError::new)? {
            self.changed = true;
            self.expiries.remove((old.value().0, key)).map_err(StoreError::new)?;
        }
        Ok(())
    }

    /// What `pick` makes of the entries from the key `from` on, and where the next page starts.
    pub(crate) fn page<Entry: DeserializeOwned, T>(
        &self,
        prefix: &str,
        from: &str,
        pick: impl Fn(Entry, u64) -> Option<T>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let mut picked = Vec::new();
        for (index, entry) in self.entries.range(from..).map_err(StoreError::new)?.enumerate() {
            let (key, entry) = entry.map_err(StoreError::new)?;
            let (expires, value) = entry.value();
            if !key.value().starts_with(prefix) {
                break;
            } else if index == PAGE {
                return Ok((picked, Some(key.value().to_owned())));
            } else if expires > self.now {
                picked.extend(pick(serde_json::from_slice(value).map_err(StoreError::new)?, self.now));
            }
        }
        Ok((picked, None))
    }

    /// Removes up to `most` expired entries.
    pub(crate) fn sweep(&mut self, most: usize) -> Result<()> {
        for _ in 0..most {
            let first = self.expiries.first().map_err(StoreError::new)?;
            let due = first.and_then(|(entry, _)| {
                let (expires, key) = entry.value();
                (expires <= self.now).then(|| key.to_owned())
            });
            let Some(key) = due else { break };
            self.remove(&key)?;
        }
        Ok(())
    }

    pub(crate) fn spend(&mut self, token: &AttemptToken) {
        let until = self.after(SPENT_FOR);
        self.spent.put(token.clone(), until);
    }

    pub(crate) fn is_spent(&self, token: &AttemptToken) -> bool {
        self.spent.peek(token).is_some_and(|until| *until > self.now)
    }
}
