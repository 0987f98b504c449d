//! The operations on a document. `redis/documents.lua` implements the same swap.

use super::entries::Entries;
use crate::store::{Document, DocumentChange, DocumentId, Result, SwapResponse};

pub(crate) fn get(entries: &Entries, id: &DocumentId) -> Result<Option<Document>> {
    Ok(entries.get(&key(id))?.map(|(document, _)| document))
}

pub(crate) fn swap(entries: &mut Entries, change: DocumentChange) -> Result<SwapResponse> {
    let found = get(entries, &change.id)?;
    let version = found.as_ref().map(|found| &found.version);
    if version == Some(&change.token) {
        return Ok(SwapResponse::Swapped);
    }
    if version != change.replaces.as_ref() {
        return Ok(SwapResponse::Conflict(found));
    }
    let key = key(&change.id);
    match change.content {
        Some(content) => {
            entries.check_room()?;
            let expires = entries.after(content.keep);
            entries.put(&key, &Document { version: change.token, content: content.text }, expires)?;
        }
        None => entries.remove(&key)?,
    }
    Ok(SwapResponse::Swapped)
}

fn key(id: &DocumentId) -> String {
    format!("document:{}:{}", id.kind, id.name)
}
