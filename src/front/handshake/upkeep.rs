//! What is done for sessions outside any request: acting on other replicas' notices, putting off the expiry of sessions
//! that are in use, and closing those that are forgotten.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::mailbox::Mailbox;
use super::notice_board::{News, Notice, NoticeBoard};
use super::session::{ClientSession, call_digest};
use super::session_cache::{CachedSession, KeptSession, SessionCache};
use super::sessions::Sessions;
use super::stored_session::Purpose;
use crate::clock::{millis, now_ms};
use crate::gateway::{Gateway, Route, close_session};

const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_SAVES: usize = 64;
const MAX_CONCURRENT_CLOSES: usize = 16;

pub(in crate::front) fn start_sessions(gateway: Arc<Gateway>) -> Arc<Sessions> {
    let (cache, forgotten) = SessionCache::new();
    let board = gateway.store.backend.is_shared().then(|| NoticeBoard::new(gateway.store.clone()));
    let sessions = Arc::new(Sessions { gateway, cache, board });
    tokio::spawn(follow_board(sessions.clone()));
    tokio::spawn(sweep(sessions.clone()));
    tokio::spawn(close_forgotten(sessions.clone(), forgotten));
    sessions
}

/// It goes on during a shutdown, because the last calls can still be answered and cancelled.
async fn follow_board(sessions: Arc<Sessions>) {
    if let Some(board) = &sessions.board {
        board.run(|| !sessions.cache.is_empty(), |news| on_news(&sessions, news)).await;
    }
}

/// An idle session is read again at its next request. One that is in use is read at once.
fn on_news(sessions: &Arc<Sessions>, news: News) {
    let refresh = |session: Arc<ClientSession>| {
        let sessions = sessions.clone();
        tokio::spawn(async move { sessions.sync(&session, Purpose::Refresh).await });
    };
    match news {
        News::Gap => {
            sessions.cache.mark_all_stale().into_iter().for_each(refresh);
            // The store may be back from an outage, and lack the key of the ids that were issued meanwhile.
            let gateway = sessions.gateway.clone();
            tokio::spawn(async move { gateway.sync_seals_on_demand().await });
        }
        News::Notice(key, Notice::Expiring) => {
            let is_alive = |session: &Arc<ClientSession>| session.stored.as_ref().is_some_and(|it| !it.is_over());
            sessions.cache.peek(&key).filter(is_alive).into_iter().for_each(refresh);
        }
        News::Notice(key, Notice::Changed) => sessions.cache.mark_stale(&key).into_iter().for_each(refresh),
        News::Notice(key, Notice::Cancelled(call)) => {
            if let Some(session) = sessions.cache.peek(&key) {
                session.cancel(|open| call_digest(open) == call);
            }
        }
        News::Notice(key, Notice::Asking) => {
            if let Some(session) = sessions.cache.peek(&key) {
                session.note_question_elsewhere();
            }
        }
        News::Notice(key, Notice::DoneAsking) => {
            if let Some(session) = sessions.cache.peek(&key) {
                session.note_no_question_elsewhere();
            }
        }
        News::Notice(key, Notice::Answered(question)) => {
            if let Some(session) = sessions.cache.peek(&key).filter(|session| session.has_question(&question)) {
                tokio::spawn(collect_answer(sessions.clone(), session, question));
            }
        }
    }
}

async fn collect_answer(sessions: Arc<Sessions>, session: Arc<ClientSession>, question: String) {
    if let Some(stored) = &session.stored
        && let Err(error) = Mailbox::new(&sessions.gateway.store, &session, stored, &question).collect().await
    {
        tracing::warn!(%error, "an answer that another replica has received cannot be collected");
    }
}

async fn sweep(sessions: Arc<Sessions>) {
    let gateway = &sessions.gateway;
    loop {
        let timeout = gateway.snapshot().config.session_timeout();
        if tokio::time::timeout(MAX_SWEEP_INTERVAL.min(timeout / 10), gateway.draining.cancelled()).await.is_ok() {
            return;
        }
        let kept = sessions.cache.sweep();
        for KeptSession { session, idle_for } in &kept {
            if let Some(stored) = &session.stored {
                stored.note_use(now_ms().saturating_sub(millis(*idle_for)), timeout);
            }
        }
        let kept = kept.into_iter();
        let due = Vec::from_iter(kept.filter_map(|kept| Some((reason_to_save(&kept, timeout)?, kept.session))));
        let saving = stream::iter(due).for_each_concurrent(MAX_CONCURRENT_SAVES, |(purpose, session)| {
            let sessions = sessions.clone();
            async move { sessions.save(&session, purpose).await }
        });
        saving.await;
    }
}

fn reason_to_save(kept: &KeptSession, timeout: Duration) -> Option<Purpose> {
    let session = &kept.session;
    let stored = session.stored.as_ref()?;
    let owes_notice = stored.owes_notice.load(SeqCst);
    if session.ended.is_cancelled() {
        return session.has_unsaved_end().then_some(Purpose::Delete);
    }
    if now_ms() + millis(timeout.saturating_sub(kept.idle_for)) > stored.expires_at() {
        return Some(Purpose::Use);
    }
    let is_outdated = stored.is_stale() && kept.idle_for < MAX_SWEEP_INTERVAL;
    (owes_notice || is_outdated || stored.has_unsaved_changes(&session.upstream)).then_some(Purpose::Refresh)
}

async fn close_forgotten(sessions: Arc<Sessions>, mut forgotten: mpsc::Receiver<CachedSession>) {
    let forgotten = stream::poll_fn(|context| forgotten.poll_recv(context));
    forgotten.for_each_concurrent(MAX_CONCURRENT_CLOSES, |cached| close_if_unused(&sessions, cached)).await;
}

/// Closes the server's side of a forgotten session, unless another replica may still use it. If the session is then
/// restored, it gets a new one.
async fn close_if_unused(sessions: &Sessions, cached: CachedSession) {
    let CachedSession { session, owner, endpoint, .. } = cached;
    if !session.has_state_at_server() {
        return;
    }
    if session.stored.is_some() && !session.ended.is_cancelled() {
        let synced = sessions.sync(&session, Purpose::Forget).await;
        if !synced.map_or(sessions.board.is_none(), |synced| synced.is_over || synced.is_abandoned) {
            return;
        }
    }
    if let Some(route) = Route::new(sessions.gateway.snapshot(), endpoint.as_str()) {
        close_session(&route, &owner, &session.profile, session.upstream.all()).await;
    }
}
