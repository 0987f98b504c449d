//! Notices a session whose requests keep failing. A restarted server may answer an old session in any way at all.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::mcp::{Message, Reply};
use crate::upstream::outcome::SendFailure;
use crate::upstream::transport::inbound::TransportOutcome;

/// A session is checked after one bad status, or after this many lesser failures in a row.
const DOUBTS_FOR_CHECK: u8 = 2;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct SessionHealth(Arc<HealthState>);

#[derive(Default)]
struct HealthState {
    doubts: AtomicU8,
    last_check: Mutex<Option<Instant>>,
    open_requests: TaskTracker,
}

impl SessionHealth {
    pub(super) fn note(&self, outcome: &TransportOutcome) {
        let has_bad_status =
            outcome.status.is_some_and(|status| !status.is_success() && status != StatusCode::TOO_MANY_REQUESTS);
        match &outcome.response {
            _ if has_bad_status => self.doubt(),
            Ok(inbound) if matches!(inbound.message, Message::Response { reply: Reply::Result(_), .. }) => self.trust(),
            Ok(_) | Err(SendFailure::Unknown(_)) => {
                let _ = self.0.doubts.fetch_update(Relaxed, Relaxed, |doubts| doubts.checked_add(1));
            }
            Err(SendFailure::NotRun(_)) => {}
        }
    }

    /// The request counts as open until the token is dropped.
    pub(super) fn begin_request(&self) -> TaskTrackerToken {
        self.0.open_requests.token()
    }

    pub(super) async fn until_no_request_is_open(&self) {
        self.0.open_requests.close();
        self.0.open_requests.wait().await;
    }

    pub(super) fn doubt(&self) {
        self.0.doubts.store(DOUBTS_FOR_CHECK, Relaxed);
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.0.doubts.load(Relaxed) >= DOUBTS_FOR_CHECK
    }

    /// Checks a session that is in doubt, unless that has just been done. `check` says whether the server fails
    /// even a request that runs no tool.
    pub(super) async fn is_failing(&self, check: impl Future<Output = bool>) -> bool {
        let is_due = self.0.last_check.lock().is_none_or(|at| at.elapsed() >= CHECK_INTERVAL);
        if !self.is_in_doubt() || !is_due {
            return false;
        }
        let is_failing = check.await;
        *self.0.last_check.lock() = Some(Instant::now());
        if !is_failing {
            self.trust();
        }
        is_failing
    }

    fn trust(&self) {
        self.0.doubts.store(0, Relaxed);
    }
}
