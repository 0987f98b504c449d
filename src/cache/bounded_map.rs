//! A map with a fixed capacity.

use std::hash::Hash;
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

pub(crate) type BoundedMap<K, V> = Mutex<LruCache<K, V>>;

/// Creates a map that evicts its least recently used entry once it holds `capacity` entries.
pub(crate) fn bounded_map<K: Hash + Eq, V>(capacity: usize) -> BoundedMap<K, V> {
    let capacity = NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN);
    Mutex::new(LruCache::sparse(capacity))
}

/// Evicts entries, least recently used first, until one is not stale. This keeps a lightly used map
/// from growing to its capacity over time.
pub(crate) fn evict_stale<K: Hash + Eq, V>(map: &mut LruCache<K, V>, is_stale: impl Fn(&V) -> bool) {
    while map.peek_lru().is_some_and(|(_, value)| is_stale(value)) {
        map.pop_lru();
    }
}
