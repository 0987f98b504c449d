//! In-memory caches, each with a bound.

mod bounded_map;

pub(crate) use self::bounded_map::{BoundedMap, bounded_map, forget_stale};
