//! What a write had paid when it ended unknown. If `idempotency.verify` then finds that it did not run, the retry that takes
//! its place is not charged a second time.
//!
//! The note is named after the attempt, and only one retry at a time can take that attempt's record over. Without a note,
//! for example after a crash, the retry is charged again: counting too much is safer than spending too much.

use crate::clock::now_ms;
use crate::crypto::digest;
use crate::gateway::request::Payment;
use crate::store::{AttemptToken, DocumentChange, DocumentContent, DocumentId, StoreClient};

pub(super) async fn note(store: &StoreClient, attempt: &AttemptToken, payment: &Payment) {
    if payment.covers_until > now_ms() {
        let content = DocumentContent::until(serde_json::json!(payment).to_string(), payment.covers_until);
        let change = DocumentChange::new(&document_id(attempt), None, Some(content));
        let _ = store.count_error(store.backend.swap_document(&change).await);
    }
}

/// The payment of `attempt`, unless it has run out.
pub(super) async fn find(store: &StoreClient, attempt: Option<&AttemptToken>) -> Option<Payment> {
    let id = document_id(attempt?);
    let found = store.count_error(store.backend.document(&id).await).ok()??;
    serde_json::from_str(&found.content).ok().filter(|payment: &Payment| payment.covers_until > now_ms())
}

fn document_id(attempt: &AttemptToken) -> DocumentId {
    DocumentId::new("charge", &digest::of_fields([attempt.as_str()]))
}
