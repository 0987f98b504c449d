//! A map with a fixed capacity.

use std::num::NonZeroUsize;

/// A map that forgets its least recently used entry once it holds `capacity`.
pub(crate) fn bounded_map<K: std::hash::Hash + Eq, V>(capacity: usize) -> parking_lot::Mutex<lru::LruCache<K, V>> {
    let capacity = NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN);
    parking_lot::Mutex::new(lru::LruCache::sparse(capacity))
}

pub(crate) type BoundedMap<K, V> = parking_lot::Mutex<lru::LruCache<K, V>>;

/// Forgets the least recently used entries for as long as they are stale, so that a map's size
/// follows its use and not its age.
pub(crate) fn forget_stale<K: std::hash::Hash + Eq, V>(map: &mut lru::LruCache<K, V>, is_stale: impl Fn(&V) -> bool) {
    while map.peek_lru().is_some_and(|(_, value)| is_stale(value)) {
        map.pop_lru();
    }
}
