//! The values of lookups that have `cache`. Each gateway has its own, and a reload empties it.

use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::crypto::digest::Digest;

const MAX_BYTES: usize = 32 << 20;
/// What an entry takes beside its value.
const ENTRY_BYTES: usize = 256;

pub(in crate::gateway) struct LookupCache(Mutex<CachedValues>);

struct CachedValues {
    by_key: LruCache<Digest, CachedValue>,
    bytes: usize,
}

struct CachedValue {
    value: Arc<Value>,
    bytes: usize,
    fetched: Instant,
    keep: Duration,
}

impl Default for LookupCache {
    fn default() -> Self {
        Self(Mutex::new(CachedValues { by_key: LruCache::unbounded(), bytes: 0 }))
    }
}

impl LookupCache {
    pub(in crate::gateway) fn get(&self, key: &Digest) -> Option<Arc<Value>> {
        self.0.lock().by_key.get(key).filter(|cached| cached.is_fresh()).map(|cached| cached.value.clone())
    }

    /// `bytes` is the memory that the value takes, and `fetched` is when its lookup began.
    pub(in crate::gateway) fn put(
        &self,
        key: Digest,
        value: Arc<Value>,
        bytes: usize,
        fetched: Instant,
        keep: Duration,
    ) {
        let bytes = bytes + ENTRY_BYTES;
        let mut values = self.0.lock();
        let replaced = values.by_key.put(key, CachedValue { value, bytes, fetched, keep });
        values.bytes = values.bytes + bytes - replaced.map_or(0, |replaced| replaced.bytes);
        while values.bytes > MAX_BYTES || values.by_key.peek_lru().is_some_and(|(_, oldest)| !oldest.is_fresh()) {
            let Some((_, evicted)) = values.by_key.pop_lru() else { break };
            values.bytes -= evicted.bytes;
        }
    }
}

impl CachedValue {
    fn is_fresh(&self) -> bool {
        self.fetched.elapsed() < self.keep
    }
}
