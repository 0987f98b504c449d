//! Reads all pages of a server's list.

use std::collections::HashSet;

use bytes::Bytes;

use super::outcome::{Failure, FailureKind};
use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, RpcError};
use crate::text::quoted;

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 50_000;
const MAX_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub(crate) struct Listing {
    pub items: Vec<Bytes>,
    pub notes: ListNotes,
}

/// What a server says about a list besides its items.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ListNotes {
    /// The least `ttlMs` of the pages.
    pub ttl_ms: Option<u64>,
    /// The first `_meta` of the pages.
    pub meta: Option<Bytes>,
}

/// The items under `key` on all pages. `fetch_page` sends one request with the given parameters, after which the
/// server's `revision` is known.
pub(super) async fn read_all<F>(
    method: Method,
    key: &str,
    revision: impl Fn() -> Revision,
    fetch_page: impl Fn(RawObject) -> F,
) -> Result<Listing, Failure>
where
    F: Future<Output = Result<Reply, Failure>>,
{
    let mut listing = Listing::default();
    let mut cursor: Option<String> = None;
    let mut followed = HashSet::new();
    let mut bytes = 0;
    for _ in 0..MAX_PAGES {
        let mut params = RawObject::default();
        if let Some(cursor) = &cursor {
            params.set_text("cursor", cursor);
        }
        let page = match fetch_page(params).await? {
            Reply::Result(page) => page,
            Reply::Error(error) if error.code == RpcError::METHOD_NOT_FOUND && cursor.is_none() => return Ok(listing),
            // The server meant its empty cursor as the end.
            Reply::Error(error) if error.code == RpcError::INVALID_PARAMS && cursor.as_deref() == Some("") => {
                return Ok(listing);
            }
            Reply::Error(error) => {
                let cause = format!("{} failed: {}", method.as_str(), quoted(&error.message));
                return Err(Failure::new(FailureKind::Rejected, cause));
            }
        };
        let mut items = match page.items(key) {
            Some(items) => items,
            // Go writes an empty list as null.
            None if page.raw(key).is_some_and(|raw| raw == "null") => Vec::new(),
            None => return Err(Failure::unusable(format!("the server's response has no list of `{key}`"))),
        };
        // Only the stateless revision says that an empty cursor is one to follow.
        let next = page.text("nextCursor").filter(|next| revision().is_stateless() || !next.is_empty());
        cursor = next.map(String::from);
        let has_come_round = cursor.as_ref().is_some_and(|next| !followed.insert(next.clone()));
        if has_come_round {
            let known: HashSet<&Bytes> = listing.items.iter().collect();
            items.retain(|item| !known.contains(item));
        }
        listing.items.extend(items);
        listing.notes.add(&page);
        bytes += page.size();
        if listing.items.len() > MAX_ITEMS || bytes > MAX_BYTES {
            break;
        }
        if cursor.is_none() || has_come_round {
            return Ok(listing);
        }
    }
    Err(Failure::unusable("a list has more than 1,000 pages, 50,000 items or 32 MiB"))
}

impl ListNotes {
    fn add(&mut self, page: &RawObject) {
        // A negative number becomes zero, as the protocol says.
        let ttl_ms = page.get("ttlMs").and_then(|ttl| ttl.as_f64()).map(|ttl| ttl as u64);
        self.ttl_ms = self.ttl_ms.into_iter().chain(ttl_ms).min();
        if self.meta.is_none() {
            // It is copied, or it would keep the whole page alive.
            self.meta = page.object("_meta").map(|meta| meta.to_bytes());
        }
    }
}
