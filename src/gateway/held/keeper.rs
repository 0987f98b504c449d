//! The task that looks after one held call, until its ending has been handed over or nobody has come for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::call::HeldCall;
use super::document::CallDocument;
use crate::gateway::state::{Gateway, RunningWrite};

/// How often the store is asked for answers that other replicas have received.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MIN_SYNC_INTERVAL: Duration = Duration::from_millis(25);
/// How long an ending waits for a request to take it. A keyed write's stays in its record.
const KEEP_ENDING: Duration = Duration::from_secs(60);
/// The same once it has been taken, for a copy of that request, and at a shutdown, for a request at another replica.
const KEEP_ENDING_BRIEFLY: Duration = Duration::from_secs(2);

/// From `answers_due` on, and at a shutdown, questions are cancelled, so that the server can still finish in time.
pub(super) async fn keep(gateway: Arc<Gateway>, call: Arc<HeldCall>, answers_due: Instant, _place: RunningWrite) {
    let document = CallDocument::of(&gateway, &call.id);
    let mut changes = call.view.subscribe();
    let mut kept_since = None;
    let mut was_given = false;
    let mut is_resumed_elsewhere = false;
    loop {
        let is_draining = gateway.draining.is_cancelled();
        if is_draining || Instant::now() >= answers_due {
            call.cancel_questions();
        }
        let has_ended = changes.borrow_and_update().ending.is_some();
        if let Some(document) = &document {
            // The next round makes up for a failure.
            is_resumed_elsewhere |= document.sync(&call).await.unwrap_or(false);
        }
        if !was_given && call.has_given_ending.load(SeqCst) {
            was_given = true;
            kept_since = None;
        }
        let keep_for = match (is_draining, was_given) {
            (false, false) => KEEP_ENDING,
            (true, _) if !is_resumed_elsewhere => Duration::ZERO,
            _ => KEEP_ENDING_BRIEFLY,
        };
        if has_ended && kept_since.get_or_insert_with(Instant::now).elapsed() >= keep_for {
            break;
        }
        sleep(MIN_SYNC_INTERVAL).await;
        let _ = timeout(POLL_INTERVAL - MIN_SYNC_INTERVAL, changes.changed()).await;
    }
    gateway.held_calls.remove(&call.id);
    if let Some(document) = document {
        let _ = document.remove().await;
    }
}
