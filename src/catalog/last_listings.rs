//! The prompts, resources and templates that a server last listed for each caller. A merged endpoint shows them while
//! the server is down or slow.

use std::sync::Arc;

use crate::cache::{BoundedMap, bounded_map};
use crate::crypto::digest::Digest;
use crate::mcp::Method;
use crate::upstream::{Listing, Peer, ProfileKey};

const MAX_LISTINGS: usize = 256;
const MAX_LISTING_BYTES: usize = 64 << 10;

/// By profile, caller and method.
pub(crate) struct LastListings(BoundedMap<(ProfileKey, Digest, &'static str), Arc<Listing>>);

impl Default for LastListings {
    fn default() -> Self {
        Self(bounded_map(MAX_LISTINGS))
    }
}

impl LastListings {
    pub(crate) fn get(&self, peer: &Peer, method: Method) -> Option<Arc<Listing>> {
        self.0.lock().get(&key(peer, method)).cloned()
    }

    /// `None`, or a listing that is too large, makes it forget the last one.
    pub(crate) fn set(&self, peer: &Peer, method: Method, listing: Option<&Listing>) {
        let is_small =
            |listing: &&Listing| listing.items.iter().map(|item| item.len()).sum::<usize>() <= MAX_LISTING_BYTES;
        let Some(listing) = listing.filter(is_small) else { return drop(self.0.lock().pop(&key(peer, method))) };
        // The items are copied, or each would keep its whole page alive.
        let items = listing.items.iter().map(|item| item.to_vec().into()).collect();
        self.0.lock().put(key(peer, method), Arc::new(Listing { items, ..Listing::default() }));
    }
}

fn key(peer: &Peer, method: Method) -> (ProfileKey, Digest, &'static str) {
    (peer.profile().clone(), peer.caller().identity, method.as_str())
}
