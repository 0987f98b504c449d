//! One list of labels, and the document that holds it.

use serde::{Deserialize, Serialize};

use crate::crypto::digest::{self, Digest};
use crate::store::{AttemptToken, Document, DocumentId, Result, StoreClient, StoreError};

/// Names a list.
#[derive(Clone)]
pub(crate) struct ListId {
    /// The caller's identity.
    pub caller: Digest,
    /// The value of `labels.by`, where the config has one.
    pub partition: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LabelList {
    /// The value of `labels.by`, shortened, for an operator to read.
    pub partition: Option<String>,
    pub(super) labels: Vec<SeenLabel>,
    /// Until when the caller's index leads to this list. Times are Unix milliseconds.
    pub(super) indexed_until: u64,
    /// The version of the document that this was read from. `None` if there is no document.
    #[serde(skip)]
    pub(super) version: Option<AttemptToken>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SeenLabel {
    pub label: String,
    /// The call that put the label in the list. Later calls only move `expires_at`.
    pub set_by: LabelledCall,
    pub set_at: u64,
    pub expires_at: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LabelledCall {
    pub upstream: String,
    /// The tool, the prompt or the resource, shortened and without secrets.
    pub name: String,
    pub request_id: String,
}

impl ListId {
    /// How the caller's index names the list.
    pub(super) fn index_entry(&self) -> Option<String> {
        self.partition.as_ref().map(|value| digest::short(&digest::of_fields([value])))
    }

    pub(super) fn document(&self) -> DocumentId {
        document_id(&self.caller, self.index_entry().as_deref())
    }

    pub(crate) async fn read(&self, store: &StoreClient) -> Result<LabelList> {
        LabelList::read(store, &self.document()).await
    }
}

pub(super) fn document_id(caller: &Digest, index_entry: Option<&str>) -> DocumentId {
    DocumentId::new("labels", &digest::of_fields([&caller[..], index_entry.unwrap_or_default().as_bytes()]))
}

impl LabelList {
    pub(super) async fn read(store: &StoreClient, id: &DocumentId) -> Result<Self> {
        Self::decode(store.count_error(store.backend.document(id).await)?)
    }

    /// A list that cannot be read is an error. Taking it for an empty one would lift every rule on `seen`.
    pub(super) fn decode(document: Option<Document>) -> Result<Self> {
        let Some(Document { version, content }) = document else { return Ok(Self::default()) };
        let list: Self = serde_json::from_str(&content)
            .map_err(|error| StoreError::new(format!("a list of labels cannot be read: {error}")))?;
        Ok(Self { version: Some(version), ..list })
    }

    /// The labels that have not expired, in the order in which they were set.
    pub(crate) fn in_force(&self, now: u64) -> impl Iterator<Item = &SeenLabel> {
        self.labels.iter().filter(move |label| label.expires_at > now)
    }

    pub(super) fn find(&self, name: &str) -> Option<&SeenLabel> {
        self.labels.iter().find(|label| label.label == name)
    }
}
