//! The document that holds the block list.

use std::time::Duration;

use super::list::BlockList;
use crate::crypto::digest;
use crate::store::{self, DocumentContent, DocumentId, Durability, StoreClient};

/// Every document has an expiry, and a block must never reach it.
const KEEP: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(crate) async fn read(store: &StoreClient) -> Result<BlockList, String> {
    let found = store.backend.document(&document_id()).await.map_err(|error| error.cause)?;
    BlockList::decode(found.as_ref().map(|found| found.content.as_str()))
}

/// Stores what `edit` makes of the list. It is called again whenever another writer was quicker. After the inner error
/// nothing has changed, and after the outer one the change may have been made.
pub(crate) async fn update(
    store: &StoreClient,
    mut edit: impl FnMut(&mut BlockList) -> Result<(), String>,
) -> store::Result<Result<(), String>> {
    let mut rewrite = |content: Option<&str>| {
        let mut list = BlockList::decode(content)?;
        edit(&mut list)?;
        Ok(list.encode())
    };
    let change = |content: Option<&str>| match rewrite(content) {
        Ok(text) => (Some(DocumentContent { text, keep: KEEP }), Ok(())),
        Err(cause) => (None, Err(cause)),
    };
    store.update_document_with(Durability::Replicated, &document_id(), change).await
}

pub(super) fn document_id() -> DocumentId {
    DocumentId::new("blocks", &digest::sha256(b"blocked callers"))
}
