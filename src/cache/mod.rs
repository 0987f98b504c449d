//! In-memory caches, each with a bound.

mod bounded_map;
mod single_flight;

pub(crate) use self::bounded_map::{BoundedMap, bounded_map, evict_stale};
pub(crate) use self::single_flight::{FetchAborted, PendingFetch, SingleFlight};
