//! The sessions of this process, and how a request brings one into step with the store and the other replicas.
//!
//! While the store is down a session is served as this process knows it. Its changes are stored later, by the upkeep.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::Value;

use super::notice_board::{Notice, NoticeBoard};
use super::session::{ClientSession, QUESTION_REPORT_LIFETIME, call_digest};
use super::session_cache::SessionCache;
use super::stored_session::{Purpose, Synced};
use crate::clock::{millis, now_ms};
use crate::gateway::Gateway;

const SYNC_TIMEOUT: Duration = Duration::from_secs(3);
/// For a session that is not known to have changed. A store that hangs must not hold up every request for long.
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);

pub(in crate::front) struct Sessions {
    pub(super) gateway: Arc<Gateway>,
    pub(super) cache: SessionCache,
    /// `None` if the store serves a single gateway.
    pub(super) board: Option<NoticeBoard>,
}

impl Sessions {
    /// Comes before each request in a session. It usually has nothing to do. `timeout` is `session_timeout`.
    pub(super) async fn prepare(&self, session: &ClientSession, timeout: Duration) {
        let Some(stored) = &session.stored else { return };
        if session.ended.is_cancelled() {
            return;
        }
        // The upkeep puts off the expiry of a session that is used, but may come too late for one that is close to it.
        if stored.is_stale() || stored.expires_at() < now_ms() + millis(timeout / 2) {
            Box::pin(self.sync(session, Purpose::Use)).await;
        } else if self.board.as_ref().is_some_and(|board| !board.is_current()) {
            let _ = Box::pin(tokio::time::timeout(CHECK_TIMEOUT, self.sync(session, Purpose::Use))).await;
        }
    }

    /// Stores the session's changes, and returns once every replica goes by them.
    pub(super) async fn save(&self, session: &ClientSession, purpose: Purpose) {
        let Some(stored) = &session.stored else { return };
        if self.sync(session, purpose).await.is_some()
            && stored.owes_notice.swap(false, SeqCst)
            && let Some(board) = &self.board
            && board.announce(&session.key, Notice::Changed).await.is_err()
        {
            stored.owes_notice.store(true, SeqCst);
        }
    }

    /// `None` if the session has no id, or the store has failed.
    pub(super) async fn sync(&self, session: &ClientSession, purpose: Purpose) -> Option<Synced> {
        let timeout = self.gateway.snapshot().config.session_timeout();
        let syncing = session.stored.as_ref()?.sync(&self.gateway.store, &session.upstream, purpose, timeout);
        let synced = tokio::time::timeout(SYNC_TIMEOUT, syncing).await.ok()?;
        let synced = synced.inspect_err(|error| tracing::debug!(%error, "the store failed a session")).ok()?;
        if synced.is_over {
            session.ended.cancel();
        } else if synced.has_new_remote {
            session.remote_replaced.notify_waiters();
        } else if synced.has_new_settings {
            session.settings_changed.notify_one();
        }
        Some(synced)
    }

    /// Tells the other replicas while the client has a question open here. Many servers ask about a call on the
    /// notification stream, and the call must not time out at its own replica while a person answers.
    pub(super) async fn report_questions(&self, session: &ClientSession) -> Infallible {
        let Some(board) = &self.board else { return std::future::pending().await };
        loop {
            session.question_added.notified().await;
            while session.has_questions() {
                let _ = Box::pin(board.post(&session.key, Notice::Asking)).await;
                tokio::time::sleep(QUESTION_REPORT_LIFETIME / 2).await;
            }
        }
    }

    /// Cancels a call, here or at the replica that holds it.
    pub(super) async fn cancel(&self, session: &ClientSession, id: &Value) {
        if session.cancel(|open| open == id) == 0
            && let Some(board) = &self.board
            && let Err(error) = board.announce(&session.key, Notice::Cancelled(call_digest(id))).await
        {
            tracing::warn!(%error, "a cancellation cannot be passed on to the other replicas");
        }
    }
}
