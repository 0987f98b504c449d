//! Documents: text under a name, with a version and an expiry. Any feature that needs shared state can keep it in one.
//!
//! The store does not look inside a document. A change is a compare-and-swap, so concurrent writers never overwrite
//! each other unseen.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::AttemptToken;
use crate::clock::now_ms;
use crate::crypto::digest::{self, Digest};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DocumentId {
    /// Names the feature that owns the document.
    pub(super) kind: &'static str,
    pub(super) name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Document {
    /// The token of the change that wrote it. No version ever comes back, not even after a removal.
    pub version: AttemptToken,
    pub content: String,
}

#[derive(Clone)]
pub(crate) struct DocumentChange {
    pub id: DocumentId,
    /// The version that the change replaces. `None` is for a document that does not exist.
    pub replaces: Option<AttemptToken>,
    /// Becomes the new version.
    pub token: AttemptToken,
    /// `None` removes the document.
    pub content: Option<DocumentContent>,
    pub durability: Durability,
}

/// What a change must survive before it is reported as made. The embedded store syncs every change to its file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    /// A Redis failover can undo the change.
    Primary,
    /// The change waits for `wait_replicas`, as a claim does. If they do not answer it fails, but may have been made.
    Replicated,
}

#[derive(Clone)]
pub(crate) struct DocumentContent {
    pub text: String,
    /// How long the document is kept from now on.
    pub keep: Duration,
}

#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) enum SwapResponse {
    Swapped,
    /// Nothing was changed, because the document is now this.
    Conflict(Option<Document>),
}

impl DocumentId {
    pub(crate) fn new(kind: &'static str, name: &Digest) -> Self {
        Self { kind, name: digest::short(name) }
    }
}

impl DocumentContent {
    /// Content that expires at a time in Unix milliseconds, or at once if that has passed.
    pub(crate) fn until(text: String, expires_at: u64) -> Self {
        Self { text, keep: Duration::from_millis(expires_at.saturating_sub(now_ms()).max(1)) }
    }
}

impl DocumentChange {
    pub(crate) fn new(id: &DocumentId, replaces: Option<AttemptToken>, content: Option<DocumentContent>) -> Self {
        Self { id: id.clone(), replaces, token: AttemptToken::fresh(), content, durability: Durability::Primary }
    }
}
