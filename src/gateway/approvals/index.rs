//! Lists the approval requests without scanning the store, and counts each caller's pending ones.
//!
//! An entry only points to a request, whose own document says what state it is in. All entries of one caller are in one
//! of a few documents, so one compare-and-swap checks the caller's limit and adds to it.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::request::{ApprovalRequest, ApprovalState};
use crate::clock::now_ms;
use crate::crypto::digest;
use crate::store::{DocumentContent, DocumentId, Result, StoreClient};

pub(super) const MAX_PENDING_PER_CALLER: usize = 20;
const SHARDS: usize = 16;
/// Past this, the oldest entry that is not pending makes room. Its request can still be opened by its id.
const MAX_ENTRIES_PER_SHARD: usize = 1024;

/// Changes that this process makes to one shard take turns, so that they do not keep undoing each other's swaps.
static TURNS: [Mutex<()>; SHARDS] = [const { Mutex::const_new(()) }; SHARDS];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: String,
    caller: String,
    pub created_at: u64,
    expires_at: u64,
    /// False is certain. True may be out of date.
    pub is_pending: bool,
}

#[derive(PartialEq)]
#[must_use]
pub(super) enum Addition {
    Added,
    AlreadyListed,
    CallerHasTooMany,
    Full,
}

pub(super) async fn all(store: &StoreClient) -> Result<Vec<Entry>> {
    Ok(try_join_all((0..SHARDS).map(|shard| read(store, shard))).await?.concat())
}

pub(super) async fn pending_of(store: &StoreClient, caller: &str) -> Result<Vec<Entry>> {
    let mut entries = read(store, shard_of(caller)).await?;
    entries.retain(|entry| entry.is_pending_for(caller));
    Ok(entries)
}

pub(super) async fn add(store: &StoreClient, request: &ApprovalRequest) -> Result<Addition> {
    change(store, &request.caller, |entries| {
        if entries.iter().any(|entry| entry.id == request.id) {
            return Addition::AlreadyListed;
        }
        if entries.iter().filter(|entry| entry.is_pending_for(&request.caller)).count() >= MAX_PENDING_PER_CALLER {
            return Addition::CallerHasTooMany;
        }
        if entries.len() >= MAX_ENTRIES_PER_SHARD {
            let Some(oldest) = entries.iter().position(|entry| !entry.is_pending) else { return Addition::Full };
            entries.remove(oldest);
        }
        entries.push(Entry::of(request));
        Addition::Added
    })
    .await
}

/// Brings a request's entry up to date, once the request is no longer pending.
pub(super) async fn close(store: &StoreClient, request: &ApprovalRequest) -> Result<()> {
    change(store, &request.caller, |entries| {
        if let Some(entry) = entries.iter_mut().find(|entry| entry.id == request.id) {
            *entry = Entry::of(request);
        }
    })
    .await
}

/// Takes out an entry whose request is gone.
pub(super) async fn remove(store: &StoreClient, gone: &Entry) -> Result<()> {
    change(store, &gone.caller, |entries| entries.retain(|entry| entry.id != gone.id)).await
}

impl Entry {
    fn of(request: &ApprovalRequest) -> Self {
        Self {
            id: request.id.clone(),
            caller: request.caller.clone(),
            created_at: request.created_at,
            expires_at: request.expires_at,
            is_pending: request.state == ApprovalState::Pending,
        }
    }

    fn is_pending_for(&self, caller: &str) -> bool {
        self.is_pending && self.caller == caller
    }
}

async fn read(store: &StoreClient, shard: usize) -> Result<Vec<Entry>> {
    let found = store.count_error(store.backend.document(&document_id(shard)).await)?;
    Ok(parse(found.as_ref().map(|found| found.content.as_str())))
}

async fn change<T>(store: &StoreClient, caller: &str, mut apply: impl FnMut(&mut Vec<Entry>) -> T) -> Result<T> {
    let shard = shard_of(caller);
    let _turn = TURNS[shard].lock().await;
    let update = |text: Option<&str>| {
        let before = parse(text);
        let mut entries = before.clone();
        let value = apply(&mut entries);
        let until = entries.iter().map(|entry| entry.expires_at).max().unwrap_or_default();
        let text = || serde_json::to_string(&entries).expect("entries are plain data");
        ((entries != before).then(|| DocumentContent::until(text(), until)), value)
    };
    store.update_document(&document_id(shard), update).await
}

/// Leaves out what has expired.
fn parse(text: Option<&str>) -> Vec<Entry> {
    let mut entries: Vec<Entry> = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let now = now_ms();
    entries.retain(|entry| entry.expires_at > now);
    entries
}

fn shard_of(caller: &str) -> usize {
    usize::from(digest::sha256(caller.as_bytes())[0]) % SHARDS
}

fn document_id(shard: usize) -> DocumentId {
    DocumentId::new("approval-index", &digest::of_fields([shard.to_string()]))
}
