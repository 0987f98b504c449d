//! The ids of the gateway's requests. All are positive and fit in 31 bits, since some servers keep an id in an `int`.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::crypto::random;

/// Streams have the ids from here up to [`END`], and other requests have those below.
const FIRST_STREAM_ID: u64 = END - (1 << 26);
const END: u64 = 1 << 31;

/// One entry for each [`StreamId`] that exists.
static STREAM_IDS_IN_USE: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// The id of a request that may stay open for any length of time. No other request gets it until this is dropped.
pub(super) struct StreamId(u64);

/// The id of a request that has a deadline. An id comes round again only after two billion other requests. The
/// sequence starts at a random place, so that replicas which share an upstream session are far apart in it.
pub(super) fn next_request_id() -> u64 {
    static COUNT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(random_number() >> 1));
    id_at(COUNT.fetch_add(1, Relaxed))
}

fn id_at(count: u64) -> u64 {
    1 + count % (FIRST_STREAM_ID - 1)
}

fn random_number() -> u64 {
    u64::from_be_bytes(random::bytes())
}

impl StreamId {
    pub(super) fn reserve() -> Self {
        loop {
            let id = FIRST_STREAM_ID + random_number() % (END - FIRST_STREAM_ID);
            if STREAM_IDS_IN_USE.lock().insert(id) {
                return Self(id);
            }
        }
    }

    pub(super) fn get(&self) -> u64 {
        self.0
    }
}

impl Drop for StreamId {
    fn drop(&mut self) {
        STREAM_IDS_IN_USE.lock().remove(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_wrap_without_reaching_zero_or_a_streams_id() {
        assert_eq!([FIRST_STREAM_ID - 2, FIRST_STREAM_ID - 1].map(id_at), [FIRST_STREAM_ID - 1, 1]);
    }

    #[test]
    fn open_streams_have_different_ids_of_31_bits() {
        let streams = Vec::from_iter(std::iter::repeat_with(StreamId::reserve).take(50_000));
        let ids = BTreeSet::from_iter(streams.iter().map(StreamId::get));
        assert_eq!(ids.len(), streams.len());
        assert!(ids.iter().all(|id| *id >= FIRST_STREAM_ID && i32::try_from(*id).is_ok()));
    }
}
