//! The cache of introspection responses, keyed by the digest of the token.
//!
//! A token is *known* if its last check accepted it, and *new* otherwise. The two kinds have separate
//! maps, so that a flood of invalid tokens cannot evict the known ones.

use std::sync::Arc;

use lru::LruCache;

use super::response::IntrospectionResponse;
use crate::auth::wait_limit::Waiters;
use crate::cache::{SingleFlight, bounded_map};
use crate::crypto::digest::Digest;

const MAX_KNOWN_TOKENS: usize = 16_384;
const MAX_NEW_TOKENS: usize = 4096;

pub(super) struct OpaqueTokenCache {
    known: LruCache<Digest, Arc<OpaqueTokenEntry>>,
    new: LruCache<Digest, Arc<OpaqueTokenEntry>>,
}

#[derive(Default)]
pub(super) struct OpaqueTokenEntry {
    pub response: SingleFlight<Arc<IntrospectionResponse>, String>,
    /// The requests that are waiting for a response about this token.
    pub waiters: Waiters,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TokenStatus {
    Known,
    New,
}

impl OpaqueTokenCache {
    pub(super) fn new() -> Self {
        Self { known: bounded_map(MAX_KNOWN_TOKENS).into_inner(), new: bounded_map(MAX_NEW_TOKENS).into_inner() }
    }

    /// A cache in which the same tokens are known, but which holds no responses.
    pub(super) fn without_responses(&self) -> Self {
        let mut cache = Self::new();
        for (digest, _) in self.known.iter().rev() {
            cache.known.put(*digest, Arc::default());
        }
        cache
    }

    pub(super) fn get_or_insert(&mut self, digest: Digest) -> (Arc<OpaqueTokenEntry>, TokenStatus) {
        match self.known.get(&digest) {
            Some(entry) => (entry.clone(), TokenStatus::Known),
            None => (self.new.get_or_insert(digest, Arc::default).clone(), TokenStatus::New),
        }
    }

    pub(super) fn set_status(&mut self, digest: Digest, entry: Arc<OpaqueTokenEntry>, status: TokenStatus) {
        let (from, to) = match status {
            TokenStatus::Known => (&mut self.new, &mut self.known),
            TokenStatus::New => (&mut self.known, &mut self.new),
        };
        from.pop(&digest);
        to.put(digest, entry);
    }
}
