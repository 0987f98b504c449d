//! The document in which operators' audit lines wait for a gateway. A command cannot write to a gateway's standard output.
//!
//! A line is stored before its change is made, and is removed only after a gateway has written it. So whichever process
//! dies, no change is left without a line.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::change::Change;
use crate::crypto::digest;
use crate::store::{DocumentContent, DocumentId, StoreClient};

/// How long lines are kept while no gateway runs.
const KEEP: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) struct WaitingLine {
    pub change: Change,
    pub state: LineState,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LineState {
    /// The command is making the change.
    Planned,
    Ready,
    /// A gateway is writing the line. It counts up `round` to show that it is alive.
    Taken {
        gateway: String,
        round: u64,
    },
}

pub(super) async fn read(store: &StoreClient) -> Result<Vec<WaitingLine>, String> {
    let found = store.backend.document(&document_id()).await.map_err(|error| error.cause)?;
    decode(found.as_ref().map(|found| found.content.as_str()))
}

/// Stores what `edit` makes of the lines, unless it fails. It is called again whenever another writer was quicker.
pub(super) async fn update<T>(
    store: &StoreClient,
    mut edit: impl FnMut(&mut Vec<WaitingLine>) -> Result<T, String>,
) -> Result<T, String> {
    let mut rewrite = |content: Option<&str>| {
        let mut lines = decode(content)?;
        let value = edit(&mut lines)?;
        let text = serde_json::to_string(&lines).map_err(|error| error.to_string())?;
        Ok::<_, String>((text, value))
    };
    let id = document_id();
    let updated = store.update_document(&id, |content| match rewrite(content) {
        Ok((text, value)) if content == Some(&text) => (None, Ok(value)),
        Ok((text, value)) => (Some(DocumentContent { text, keep: KEEP }), Ok(value)),
        Err(error) => (None, Err(error)),
    });
    updated.await.map_err(|error| error.cause)?
}

fn document_id() -> DocumentId {
    DocumentId::new("audit", &digest::sha256(b"waiting lines"))
}

fn decode(content: Option<&str>) -> Result<Vec<WaitingLine>, String> {
    serde_json::from_str(content.unwrap_or("[]"))
        .map_err(|error| format!("the audit lines that wait in the store cannot be read: {error}"))
}
