//! Stores a call's labels before the call is sent.
//!
//! Most calls repeat a label, and those only read the list. Two things make that safe:
//!
//! - A label is stored for a little longer than `ttl`, so it need not be stored again until that margin is used up.
//! - A label in the list may come from a change that no Redis replica has acknowledged. So a gateway relies only on a label
//!   that it has stored itself, and reads the list to make sure that nobody has cleared it since.

use std::time::Duration;

use tokio::sync::Mutex;

use super::index::{self, Addition};
use super::list::{LabelList, LabelledCall, ListId, SeenLabel};
use crate::cache::{BoundedMap, bounded_map};
use crate::clock::{millis, now_ms};
use crate::store::{DocumentChange, DocumentContent, DocumentId, Durability, StoreClient, StoreError, SwapResponse};
use crate::text::truncate;

/// The margin is a tenth of `ttl`, and at most this.
const MAX_MARGIN: Duration = Duration::from_secs(60);
const MAX_REMEMBERED_LISTS: usize = 16_384;
const LOCKS: usize = 64;
/// How long a call waits for other calls to store their labels.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a change is tried while other replicas keep coming first.
const MAX_ATTEMPTS: usize = 16;
const MAX_PARTITION_BYTES: usize = 200;

/// The labels that the policy gives one call, and the list that they go to. It is empty for a call without any.
#[derive(Default)]
pub(crate) struct CallLabels(Option<(ListId, Vec<String>)>);

/// Proof that a call's labels are in its caller's list. Only [`CallLabels::store`] makes one.
#[must_use]
pub(crate) struct Labelled {
    /// The labels that the list did not have before.
    pub added: Vec<String>,
}

/// What storing needs beside the labels.
pub(crate) struct Labelling<'a> {
    pub store: &'a StoreClient,
    pub writer: &'a LabelWriter,
    pub ttl: Duration,
    /// The list, if the call's rules have just read it.
    pub known: Option<&'a LabelList>,
    /// It is asked only if a label is new.
    pub describe_call: &'a (dyn Fn() -> LabelledCall + Sync),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LabelError {
    #[error("the caller has too many lists of labels")]
    TooManyLists,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What one gateway keeps in order to store labels.
pub(crate) struct LabelWriter {
    /// Each list as this gateway last stored it.
    stored: BoundedMap<DocumentId, LabelList>,
    /// One caller's calls take turns at changing a list. Otherwise all of a burst would compete for one document.
    locks: [Mutex<()>; LOCKS],
}

impl Default for LabelWriter {
    fn default() -> Self {
        Self { stored: bounded_map(MAX_REMEMBERED_LISTS), locks: std::array::from_fn(|_| Mutex::new(())) }
    }
}

impl CallLabels {
    pub(crate) fn new(list: ListId, names: Vec<String>) -> Self {
        Self(Some((list, names)))
    }

    pub(crate) fn names(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |(_, names)| names)
    }

    pub(crate) async fn store(&self, labelling: &Labelling<'_>) -> Result<Labelled, LabelError> {
        match &self.0 {
            Some((list, names)) => Box::pin(labelling.add(list, names)).await,
            None => Ok(Labelled { added: Vec::new() }),
        }
    }
}

impl Labelling<'_> {
    async fn add(&self, list: &ListId, names: &[String]) -> Result<Labelled, LabelError> {
        let id = list.document();
        let mut latest = self.known.cloned();
        let before = self.last_stored(&id);
        if self.is_still_stored(&id, before.as_ref(), names, &mut latest).await? {
            return Ok(Labelled { added: Vec::new() });
        }
        let lock = self.writer.locks[usize::from(list.caller[0]) % LOCKS].lock();
        let turn = tokio::time::timeout(LOCK_TIMEOUT, lock).await;
        let _turn = turn.map_err(|_| StoreError::new("other calls took too long to store their labels"))?;
        let stored = self.last_stored(&id);
        // Another call has had its turn meanwhile, and may have stored the same labels.
        if stored.as_ref().map(|it| &it.version) != before.as_ref().map(|it| &it.version) {
            latest = None;
            if self.is_still_stored(&id, stored.as_ref(), names, &mut latest).await? {
                return Ok(Labelled { added: Vec::new() });
            }
        }
        self.write(list, names, latest.or(stored).unwrap_or_default()).await
    }

    fn last_stored(&self, id: &DocumentId) -> Option<LabelList> {
        self.writer.stored.lock().get(id).cloned()
    }

    /// Whether this gateway has `stored` all the labels for another `ttl`, and the list still has them. The list is read
    /// into `latest` if that is needed.
    async fn is_still_stored(
        &self,
        id: &DocumentId,
        stored: Option<&LabelList>,
        names: &[String],
        latest: &mut Option<LabelList>,
    ) -> Result<bool, StoreError> {
        let needed_until = now_ms() + millis(self.ttl);
        let lasting = |name: &String| stored?.find(name).filter(|label| label.expires_at >= needed_until);
        let Some(own) = names.iter().map(lasting).collect::<Option<Vec<_>>>() else { return Ok(false) };
        let list = match latest {
            Some(list) => list,
            None => latest.insert(LabelList::read(self.store, id).await?),
        };
        let is_listed = |own: &&SeenLabel| {
            list.find(&own.label).is_some_and(|found| found.set_by == own.set_by && found.expires_at >= own.expires_at)
        };
        Ok(own.iter().all(is_listed))
    }

    /// `list` is a guess at what the store has. A wrong guess costs one more round trip.
    async fn write(&self, list_id: &ListId, names: &[String], mut list: LabelList) -> Result<Labelled, LabelError> {
        let id = list_id.document();
        for _ in 0..MAX_ATTEMPTS {
            let added = self.extend(&mut list, names);
            let expires_at = list.labels.iter().map(|label| label.expires_at).max().unwrap_or_default();
            self.keep_in_index(list_id, &mut list, expires_at).await?;
            let content = DocumentContent::until(serde_json::json!(list).to_string(), expires_at);
            let change = DocumentChange::new(&id, list.version.take(), Some(content));
            let change = DocumentChange { durability: Durability::Replicated, ..change };
            match self.store.count_error(self.store.backend.swap_document(&change).await)? {
                SwapResponse::Swapped => {
                    self.writer.stored.lock().put(id, LabelList { version: Some(change.token), ..list });
                    return Ok(Labelled { added });
                }
                SwapResponse::Conflict(newer) => list = LabelList::decode(newer)?,
            }
        }
        Err(StoreError::new("a list of labels kept changing while it was updated").into())
    }

    /// Returns the labels that are new to the list.
    fn extend(&self, list: &mut LabelList, names: &[String]) -> Vec<String> {
        let now = now_ms();
        let expires_at = now + millis(self.ttl + MAX_MARGIN.min(self.ttl / 10));
        list.labels.retain(|label| label.expires_at > now);
        let mut added = Vec::new();
        for name in names {
            if let Some(label) = list.labels.iter_mut().find(|label| label.label == *name) {
                label.expires_at = label.expires_at.max(expires_at);
            } else {
                list.labels.push(SeenLabel {
                    label: name.clone(),
                    set_by: (self.describe_call)(),
                    set_at: now,
                    expires_at,
                });
                added.push(name.clone());
            }
        }
        added
    }

    /// The index comes first, so that there is never a list that an operator cannot clear.
    async fn keep_in_index(&self, id: &ListId, list: &mut LabelList, expires_at: u64) -> Result<(), LabelError> {
        let Some(entry) = id.index_entry().filter(|_| list.indexed_until < expires_at) else { return Ok(()) };
        list.partition = id.partition.as_ref().map(|value| truncate(value, MAX_PARTITION_BYTES).into_owned());
        list.indexed_until = expires_at + millis(self.ttl / 4);
        match index::add(self.store, &id.caller, &entry, list.indexed_until).await? {
            Addition::Added => Ok(()),
            Addition::Full => Err(LabelError::TooManyLists),
        }
    }
}
