//! Reads a whole list from a server, however many pages it has.

use bytes::Bytes;

use crate::json::Object;
use crate::mcp::{Method, Reply, RpcError};
use crate::text::quoted;
use crate::upstream::{Failure, FailureKind, Peer, Upstream};

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 50_000;
const MAX_BYTES: usize = 32 << 20;

impl Upstream {
    /// The items under `key` on all pages. A server without the method has none.
    pub(crate) async fn list(&self, peer: &Peer, method: Method, key: &str) -> Result<Vec<Bytes>, Failure> {
        let walking = async {
            let (mut items, mut params, mut bytes) = (Vec::new(), Object::new(), 0);
            for _ in 0..MAX_PAGES {
                let page = match self.ask(peer, method, params).await? {
                    Reply::Result(page) => page,
                    Reply::Error(error) if error.code == RpcError::METHOD_NOT_FOUND && items.is_empty() => {
                        return Ok(items);
                    }
                    Reply::Error(error) => {
                        return Err(Failure::new(
                            FailureKind::Rejected,
                            format!("{} failed: {}", method.as_str(), quoted(&error.message)),
                        ));
                    }
                };
                // Go writes an empty list as null.
                let listed = page.items(key).or_else(|| page.raw(key).filter(|raw| *raw == "null").map(|_| Vec::new()));
                items.extend(listed.ok_or_else(|| Failure::unusable(format!("its answer has no list of `{key}`")))?);
                bytes += page.size();
                if items.len() > MAX_ITEMS || bytes > MAX_BYTES {
                    break;
                }
                match page.get("nextCursor").filter(|cursor| cursor.as_str().is_some_and(|cursor| !cursor.is_empty())) {
                    Some(cursor) => params = Object::from_iter([("cursor".to_owned(), cursor)]),
                    None => return Ok(items),
                }
            }
            Err(Failure::unusable("a list has more than 1,000 pages, 50,000 items or 32 MiB"))
        };
        tokio::time::timeout(self.settings.timeout(), walking).await.unwrap_or_else(|_| Err(Failure::timeout()))
    }
}
