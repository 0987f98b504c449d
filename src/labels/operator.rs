//! What an operator can do with a caller's lists: read them, and clear them.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::index;
use super::list::{LabelList, document_id};
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::store::{DocumentChange, DocumentId, Result, StoreClient, StoreError, SwapResponse};

const CONCURRENT_READS: usize = 32;
/// How often a removal is tried while the caller's calls keep changing the list.
const MAX_REMOVAL_ATTEMPTS: usize = 16;

/// A caller, as an operator names one.
#[derive(Clone, Copy)]
pub(crate) struct LabelOwner<'a> {
    /// The provider's own identifier, and not the name that policies use.
    pub issuer_id: &'a str,
    pub subject: &'a str,
}

/// The lists that have a label in force.
pub(crate) async fn lists_of(store: &StoreClient, owner: LabelOwner<'_>) -> Result<Vec<LabelList>> {
    let reads =
        stream::iter(documents_of(store, owner).await?).map(|id| async move { LabelList::read(store, &id).await });
    let mut lists: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
    lists.retain(|list| list.in_force(now_ms()).next().is_some());
    Ok(lists)
}

/// Removes all of a caller's lists, and returns the labels that were in them.
pub(crate) async fn clear(store: &StoreClient, owner: LabelOwner<'_>) -> Result<BTreeSet<String>> {
    let removals = stream::iter(documents_of(store, owner).await?).map(|id| async move { remove(store, &id).await });
    Ok(removals.buffer_unordered(CONCURRENT_READS).try_concat().await?.into_iter().collect())
}

async fn documents_of(store: &StoreClient, owner: LabelOwner<'_>) -> Result<Vec<DocumentId>> {
    let caller = Caller::new(owner.issuer_id, owner.subject).identity;
    let divided = index::entries(store, &caller).await?.into_iter().map(|entry| document_id(&caller, Some(&entry)));
    Ok([document_id(&caller, None)].into_iter().chain(divided).collect())
}

/// It also removes a list that cannot be read, since nothing else would let that caller work again.
async fn remove(store: &StoreClient, id: &DocumentId) -> Result<Vec<String>> {
    let mut found = store.count_error(store.backend.document(id).await)?;
    for _ in 0..MAX_REMOVAL_ATTEMPTS {
        let Some(document) = found else { return Ok(Vec::new()) };
        let removal = DocumentChange::new(id, Some(document.version.clone()), None);
        match store.count_error(store.backend.swap_document(&removal).await)? {
            SwapResponse::Swapped => {
                let list = LabelList::decode(Some(document)).unwrap_or_default();
                return Ok(list.in_force(now_ms()).map(|seen| seen.label.clone()).collect());
            }
            SwapResponse::Conflict(newer) => found = newer,
        }
    }
    Err(StoreError::new("a list of labels kept changing while it was cleared"))
}
