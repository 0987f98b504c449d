//! The sessions of this process, and how a request brings one into step with the store and the other replicas.
//!
//! While the store is down a session is served as this process knows it. Its changes are stored later, by the upkeep.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::Value;

use super::cancellations;
use super::notice_board::{Notice, NoticeBoard};
use super::session::{ClientSession, OpenCall, QUESTION_REPORT_LIFETIME, call_digest};
use super::session_cache::{CachedSession, SessionCache};
use super::stored_session::{Purpose, Synced};
use crate::clock::{millis, now_ms};
use crate::gateway::{Gateway, Route, close_session};
use crate::upstream::{RemoteSession, UpstreamSession};

const SYNC_TIMEOUT: Duration = Duration::from_secs(3);
/// For a session that is not known to have changed. A store that hangs must not hold up every request for long.
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);
/// How long the other replicas have to store their use of a session that seems to have expired.
const EXPIRY_OBJECTION_PERIOD: Duration = Duration::from_secs(1);
const CALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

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
        stored.note_use(now_ms(), timeout);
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
        let mut synced = self.sync_document(session, purpose).await?;
        // The store may have been down, or have lost its data, while another replica was serving the session.
        if synced.has_expired
            && !session.ended.is_cancelled()
            && let Some(board) = &self.board
            && board.post(&session.key, Notice::Expiring).await.is_ok()
        {
            tokio::time::sleep(EXPIRY_OBJECTION_PERIOD).await;
            synced = self.sync_document(session, purpose).await.unwrap_or(synced);
        }
        for (member, remote) in synced.superseded.drain(..) {
            self.close_superseded(session, member, remote);
        }
        if synced.is_over {
            session.ended.cancel();
        } else if synced.has_new_remote {
            session.remote_replaced.notify_waiters();
        } else if synced.has_new_settings {
            session.settings_changed.notify_one();
        }
        Some(synced)
    }

    async fn sync_document(&self, session: &ClientSession, purpose: Purpose) -> Option<Synced> {
        let timeout = self.gateway.snapshot().config.session_timeout();
        let syncing = session.stored.as_ref()?.sync(&self.gateway.store, &session.upstream, purpose, timeout);
        let synced = tokio::time::timeout(SYNC_TIMEOUT, syncing).await.ok()?;
        synced.inspect_err(|error| tracing::debug!(%error, "the store failed a session")).ok()
    }

    /// Closes a session at the server that no replica will use again, once the calls that may be in it have ended.
    fn close_superseded(&self, session: &ClientSession, member: String, remote: RemoteSession) {
        let Some(CachedSession { session, owner, endpoint, .. }) = self.cache.peek_entry(&session.key) else { return };
        let Some(route) = Route::new(self.gateway.snapshot(), endpoint.as_str()) else { return };
        tokio::spawn(async move {
            let calls_ending = async {
                while session.has_calls() {
                    tokio::time::sleep(CALL_CHECK_INTERVAL).await;
                }
            };
            let _ = tokio::time::timeout(route.endpoint.max_duration(), calls_ending).await;
            let superseded = Arc::new(UpstreamSession::resume(session.upstream.at(&member).id.clone(), Some(remote)));
            close_session(&route, &owner, &session.profile, vec![(member, superseded)]).await;
        });
    }

    /// Tells the other replicas while the client has a question open here. Many servers ask about a call on the
    /// notification stream, and the call must not time out at its own replica while a person answers.
    pub(super) async fn report_questions(&self, session: &ClientSession) -> Infallible {
        let Some(board) = &self.board else { return std::future::pending().await };
        loop {
            session.question_added.notified().await;
            while session.has_questions() {
                let _ = Box::pin(board.post(&session.key, Notice::Asking)).await;
                let _ = tokio::time::timeout(QUESTION_REPORT_LIFETIME / 2, session.question_closed.notified()).await;
                if !session.has_questions() {
                    let _ = Box::pin(board.post(&session.key, Notice::DoneAsking)).await;
                }
            }
        }
    }

    /// Cancels a call, here or at the replica that holds it.
    pub(super) async fn cancel(&self, session: &ClientSession, id: &Value) {
        if session.cancel(|open| open == id) > 0 {
            return;
        }
        let Some(board) = &self.board else { return };
        let (announced, recorded) = tokio::join!(
            board.announce(&session.key, Notice::Cancelled(call_digest(id))),
            cancellations::record(&self.gateway.store, session, id)
        );
        if let Err(error) = announced.and(recorded) {
            tracing::warn!(%error, "a cancellation cannot be passed on to the other replicas");
        }
    }

    /// Cancels the call if another replica has received a cancellation for it. While the store is down the call goes on.
    pub(super) async fn check_for_missed_cancellation(&self, session: &ClientSession, call: &OpenCall<'_>) {
        let checking = cancellations::is_recorded(&self.gateway.store, session, call);
        if self.board.is_some() && matches!(tokio::time::timeout(SYNC_TIMEOUT, checking).await, Ok(Ok(true))) {
            session.cancel(|open| *open == call.id);
        }
    }
}
