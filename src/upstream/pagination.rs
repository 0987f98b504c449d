//! Reads all pages of a server's list.

use bytes::Bytes;

use super::outcome::{Failure, FailureKind};
use crate::json::RawObject;
use crate::mcp::{Method, Reply, RpcError};
use crate::text::quoted;

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 50_000;
const MAX_BYTES: usize = 32 << 20;

/// The items under `key` on all pages. `fetch_page` sends one request with the given parameters.
pub(super) async fn read_all<F>(
    method: Method,
    key: &str,
    fetch_page: impl Fn(RawObject) -> F,
) -> Result<Vec<Bytes>, Failure>
where
    F: Future<Output = Result<Reply, Failure>>,
{
    let mut items = Vec::new();
    let mut params = RawObject::default();
    let mut bytes = 0;
    for _ in 0..MAX_PAGES {
        let page = match fetch_page(std::mem::take(&mut params)).await? {
            Reply::Result(page) => page,
            Reply::Error(error) if error.code == RpcError::METHOD_NOT_FOUND && items.is_empty() => return Ok(items),
            Reply::Error(error) => {
                let cause = format!("{} failed: {}", method.as_str(), quoted(&error.message));
                return Err(Failure::new(FailureKind::Rejected, cause));
            }
        };
        match page.items(key) {
            Some(listed) => items.extend(listed),
            // Go writes an empty list as null.
            None if page.raw(key).is_some_and(|raw| raw == "null") => {}
            None => return Err(Failure::unusable(format!("the server's response has no list of `{key}`"))),
        }
        bytes += page.size();
        if items.len() > MAX_ITEMS || bytes > MAX_BYTES {
            break;
        }
        match page.text("nextCursor") {
            Some(cursor) if !cursor.is_empty() => params.set("cursor", cursor),
            _ => return Ok(items),
        }
    }
    Err(Failure::unusable("a list has more than 1,000 pages, 50,000 items or 32 MiB"))
}
