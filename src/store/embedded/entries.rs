//! A key-value table of JSON values with expiry times, as one write transaction sees it.

use std::time::Duration;

use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::Access;
use super::results::Results;
use crate::clock;
use crate::store::token::SPENT_TOKEN_TTL;
use crate::store::{AttemptToken, Result, StoreError};

/// Each key's time of expiry and its value.
const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
/// The same keys in order of expiry.
const EXPIRIES: TableDefinition<(u64, &str), ()> = TableDefinition::new("expiries");
const PAGE_SIZE: usize = 500;

/// Spent tokens and when each may be forgotten. No command outlives the process, so memory is enough.
pub(crate) type SpentTokens = lru::LruCache<AttemptToken, u64>;

/// One page of a listing.
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// The key at which the next page starts, if there is one.
    pub next_key: Option<String>,
}

pub(crate) struct Entries<'t> {
    entries: Table<'t, &'static str, (u64, &'static [u8])>,
    expiries: Table<'t, (u64, &'static str), ()>,
    results: Results<'t>,
    spent: &'t mut SpentTokens,
    access: Access,
    /// When the transaction began, in Unix milliseconds.
    pub now: u64,
    /// Whether there is anything to commit.
    pub changed: bool,
}

impl<'t> Entries<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction, spent: &'t mut SpentTokens, access: Access) -> Result<Self> {
        Ok(Self {
            entries: transaction.open_table(ENTRIES).map_err(StoreError::new)?,
            expiries: transaction.open_table(EXPIRIES).map_err(StoreError::new)?,
            results: Results::open(transaction)?,
            spent,
            access,
            now: clock::now_ms(),
            changed: false,
        })
    }

    /// The time that is `duration` after `now`.
    pub(crate) fn after(&self, duration: Duration) -> u64 {
        self.now.saturating_add(clock::millis(duration))
    }

    /// Fails unless the file has room for something new. A command asks before its first change.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.check_writable()?;
        if self.access == Access::Full { Err(StoreError::new("the store file is full").unsent()) } else { Ok(()) }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.access == Access::ReadOnly {
            return Err(StoreError::new("the store file cannot be written").unsent());
        }
        Ok(())
    }

    /// The value and when it expires.
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, u64)>> {
        let Some(entry) = self.entries.get(key).map_err(StoreError::new)? else { return Ok(None) };
        let (expires, value) = entry.value();
        if expires <= self.now {
            return Ok(None);
        }
        Ok(Some((serde_json::from_slice(value).map_err(StoreError::new)?, expires)))
    }

    pub(crate) fn put(&mut self, key: &str, value: &impl Serialize, expires: u64) -> Result<()> {
        self.check_writable()?;
        self.changed = true;
        let value = serde_json::to_vec(value).map_err(StoreError::new)?;
        if let Some(old) = self.entries.insert(key, (expires, value.as_slice())).map_err(StoreError::new)? {
            self.expiries.remove((old.value().0, key)).map_err(StoreError::new)?;
            self.results.remove(key, old.value().0)?;
        }
        self.expiries.insert((expires, key), ()).map_err(StoreError::new)?;
        Ok(())
    }

    /// Like [`Self::put`], with a result that is kept until the entry is replaced or removed.
    pub(crate) fn put_with_result(
        &mut self,
        key: &str,
        value: &impl Serialize,
        result: &str,
        expires: u64,
    ) -> Result<()> {
        self.put(key, value, expires)?;
        self.results.insert(key, expires, result)
    }

    pub(crate) fn result(&self, key: &str, expires: u64) -> Result<Option<String>> {
        self.results.get(key, expires)
    }

    pub(crate) fn remove(&mut self, key: &str) -> Result<()> {
        self.check_writable()?;
        if let Some(old) = self.entries.remove(key).map_err(StoreError::new)? {
            self.changed = true;
            self.expiries.remove((old.value().0, key)).map_err(StoreError::new)?;
            self.results.remove(key, old.value().0)?;
        }
        Ok(())
    }

    /// Reads one page of the entries under `prefix`, from the key `from` on, and keeps what `select` returns.
    pub(crate) fn page<Entry: DeserializeOwned, T>(
        &self,
        prefix: &str,
        from: &str,
        select: impl Fn(Entry, u64) -> Option<T>,
    ) -> Result<Page<T>> {
        let mut items = Vec::new();
        for (index, entry) in self.entries.range(from..).map_err(StoreError::new)?.enumerate() {
            let (key, entry) = entry.map_err(StoreError::new)?;
            let (expires, value) = entry.value();
            if !key.value().starts_with(prefix) {
                break;
            } else if index == PAGE_SIZE {
                return Ok(Page { items, next_key: Some(key.value().to_owned()) });
            } else if expires > self.now {
                items.extend(select(serde_json::from_slice(value).map_err(StoreError::new)?, self.now));
            }
        }
        Ok(Page { items, next_key: None })
    }

    /// Removes up to `limit` expired entries.
    pub(crate) fn sweep(&mut self, limit: usize) -> Result<()> {
        for _ in 0..limit {
            let first = self.expiries.first().map_err(StoreError::new)?;
            let expired = first.and_then(|(entry, _)| {
                let (expires, key) = entry.value();
                (expires <= self.now).then(|| key.to_owned())
            });
            match expired {
                Some(key) => self.remove(&key)?,
                // A result outlives its entry only if an earlier version of toolgate has removed that.
                None if self.results.remove_one_expired(self.now)? => self.changed = true,
                None => break,
            }
        }
        Ok(())
    }

    pub(crate) fn mark_spent(&mut self, token: &AttemptToken) {
        let until = self.after(SPENT_TOKEN_TTL);
        self.spent.put(token.clone(), until);
    }

    pub(crate) fn is_spent(&self, token: &AttemptToken) -> bool {
        self.spent.peek(token).is_some_and(|until| *until > self.now)
    }
}
