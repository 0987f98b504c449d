//! The index of one caller's lists, where `labels.by` divides them. Only operators read it, so a call touches it only when
//! its list is new or would outlast its entry.

use std::collections::BTreeMap;

use crate::clock::now_ms;
use crate::crypto::digest::Digest;
use crate::store::{DocumentContent, DocumentId, Durability, Result, StoreClient, StoreError};

pub(crate) const MAX_LISTS_PER_CALLER: usize = 10_000;

/// When each entry expires, in Unix milliseconds.
type Entries = BTreeMap<String, u64>;

#[must_use]
pub(super) enum Addition {
    Added,
    Full,
}

pub(super) async fn add(store: &StoreClient, caller: &Digest, entry: &str, until: u64) -> Result<Addition> {
    let update = |content: Option<&str>| {
        let mut entries = match decode(content) {
            Ok(entries) => entries,
            Err(error) => return (None, Err(error)),
        };
        if entries.len() >= MAX_LISTS_PER_CALLER && !entries.contains_key(entry) {
            return (None, Ok(Addition::Full));
        }
        let kept_until = entries.entry(entry.to_owned()).or_default();
        *kept_until = until.max(*kept_until);
        let last_expiry = entries.values().copied().max().unwrap_or(until);
        (Some(DocumentContent::until(serde_json::json!(entries).to_string(), last_expiry)), Ok(Addition::Added))
    };
    store.update_document_with(Durability::Replicated, &document_id(caller), update).await?
}

pub(super) async fn entries(store: &StoreClient, caller: &Digest) -> Result<Vec<String>> {
    let found = store.count_error(store.backend.document(&document_id(caller)).await)?;
    Ok(decode(found.as_ref().map(|found| found.content.as_str()))?.into_keys().collect())
}

/// Leaves out the entries that have expired.
fn decode(content: Option<&str>) -> Result<Entries> {
    let mut entries: Entries = serde_json::from_str(content.unwrap_or("{}"))
        .map_err(|error| StoreError::new(format!("the index of a caller's labels cannot be read: {error}")))?;
    let now = now_ms();
    entries.retain(|_, until| *until > now);
    Ok(entries)
}

fn document_id(caller: &Digest) -> DocumentId {
    DocumentId::new("label-lists", caller)
}
