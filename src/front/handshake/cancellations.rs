//! A session's latest cancellations, for a replica that has missed their notices. It looks here before it acts on an
//! answer, so a call that was cancelled at another replica does not run after a later yes.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::session::{ClientSession, OpenCall, call_digest};
use crate::clock::now_ms;
use crate::store::{DocumentContent, DocumentId, Result, StoreClient};

const MAX_CANCELLATIONS: usize = 256;
/// Longer than a question stays open.
const KEEP: Duration = Duration::from_secs(15 * 60);

#[derive(Serialize, Deserialize)]
struct Cancellation {
    /// The digest of the call's id.
    call: String,
    at: u64,
}

pub(super) async fn record(store: &StoreClient, session: &ClientSession, id: &Value) -> Result<()> {
    let at = now_ms();
    let update = |content: Option<&str>| {
        let mut latest = parse(content);
        if latest.len() >= MAX_CANCELLATIONS {
            latest.pop_front();
        }
        latest.push_back(Cancellation { call: call_digest(id), at });
        let text = serde_json::to_string(&latest).expect("cancellations are plain data");
        (Some(DocumentContent { text, keep: KEEP }), ())
    };
    store.update_document(&document_id(session), update).await
}

/// The cancellation of an earlier call with the same id does not count.
pub(super) async fn is_recorded(store: &StoreClient, session: &ClientSession, call: &OpenCall<'_>) -> Result<bool> {
    let document = store.count_error(store.backend.document(&document_id(session)).await)?;
    let latest = parse(document.as_ref().map(|document| document.content.as_str()));
    let digest = call_digest(&call.id);
    Ok(latest.iter().any(|cancellation| cancellation.call == digest && cancellation.at >= call.opened_at))
}

fn document_id(session: &ClientSession) -> DocumentId {
    DocumentId::new("cancellations", &session.key)
}

fn parse(content: Option<&str>) -> VecDeque<Cancellation> {
    content.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
