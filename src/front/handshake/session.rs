//! A client's session, with what only this process can act on: its open calls and questions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::stored_session::StoredSession;
use crate::clock::now_ms;
use crate::crypto::digest::{self, Digest};
use crate::crypto::random;
use crate::front::http::Credential;
use crate::mcp::{Reply, Revision};
use crate::upstream::{ClientProfile, UpstreamSessions};

const MAX_QUESTIONS: usize = 256;
const MAX_QUESTION_ID_BYTES: usize = 100;
/// How long another replica's report of an open question holds.
pub(super) const QUESTION_REPORT_LIFETIME: Duration = Duration::from_secs(5);

pub(super) struct ClientSession {
    /// The same at every replica. It is a digest of the owner, the endpoint and the session id.
    pub key: Digest,
    /// Tells this copy of the session from those at other replicas, and from earlier ones here.
    pub copy: String,
    /// `None` for a session without an id.
    pub stored: Option<StoredSession>,
    /// It serves the calls under an id that cannot be unsealed while the store is down. Nothing of it is kept afterwards.
    pub is_stand_in: bool,
    /// The revision that was negotiated. The profile has the one that the client offered.
    pub revision: Revision,
    pub profile: Arc<ClientProfile>,
    /// Whether the client can show the gateway's question to its user.
    pub shows_forms: bool,
    pub upstream: Arc<UpstreamSessions>,
    pub ended: CancellationToken,
    /// Ends the notification stream, of which a session has one.
    pub stream: Mutex<CancellationToken>,
    /// These two wake the notification stream when a change from another replica is taken up.
    pub settings_changed: Notify,
    pub remote_replaced: Notify,
    pub question_added: Notify,
    pub question_closed: Notify,
    question_expired: Notify,
    /// By the client's own id.
    calls: Mutex<Vec<(Value, CancellationToken)>>,
    questions: Mutex<OpenQuestions>,
}

#[derive(Default)]
struct OpenQuestions {
    by_id: HashMap<String, OnAnswer>,
    /// Those that came with a call but may be about another.
    unattributed: HashSet<String>,
    /// Those that have expired, of which the client has not been told yet.
    expired: Vec<String>,
    last_closed: Option<Instant>,
    /// Until when a question at another replica counts as open.
    open_elsewhere_until: Option<Instant>,
}

/// Takes the client's answer to whoever asked. `None` is for a question that the server has taken back.
pub(super) type OnAnswer = Box<dyn FnOnce(Option<ClientAnswer>) + Send>;

pub(super) struct ClientAnswer {
    pub reply: Reply,
    /// Of the request that brought the answer. It may be newer than that of the call which asked.
    pub credential: Credential,
}

/// The session has too many open questions, or one with this id.
pub(super) struct CannotAsk;

/// A request that `notifications/cancelled` can reach, until this is dropped.
pub(super) struct OpenCall<'a> {
    session: &'a ClientSession,
    pub id: Value,
    /// In Unix milliseconds.
    pub opened_at: u64,
    pub cancelled: CancellationToken,
}

impl ClientSession {
    pub(super) fn new(
        key: Digest,
        revision: Revision,
        profile: Arc<ClientProfile>,
        shows_forms: bool,
        upstream: Arc<UpstreamSessions>,
    ) -> Self {
        Self {
            key,
            copy: random::hex::<8>(),
            stored: None,
            is_stand_in: false,
            revision,
            profile,
            shows_forms,
            upstream,
            ended: CancellationToken::new(),
            stream: Mutex::default(),
            settings_changed: Notify::new(),
            remote_replaced: Notify::new(),
            question_added: Notify::new(),
            question_closed: Notify::new(),
            question_expired: Notify::new(),
            calls: Mutex::default(),
            questions: Mutex::default(),
        }
    }

    pub(super) fn into_stand_in(self) -> Self {
        Self { is_stand_in: true, ..self }
    }

    /// Whether any server has a session that lasts until it is closed.
    pub(super) fn has_state_at_server(&self) -> bool {
        self.upstream.any(|_, session| session.has_remote_id_other_than(None))
    }

    /// Whether it has been deleted here, and the store or the other replicas have not been told yet.
    pub(super) fn has_unsaved_end(&self) -> bool {
        self.ended.is_cancelled()
            && self.stored.as_ref().is_some_and(|stored| !stored.is_over() || stored.owes_notice.load(SeqCst))
    }

    pub(super) fn open_call(&self, id: Value) -> OpenCall<'_> {
        let cancelled = CancellationToken::new();
        self.calls.lock().push((id.clone(), cancelled.clone()));
        OpenCall { session: self, id, opened_at: now_ms(), cancelled }
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.calls.lock().is_empty()
    }

    /// Returns how many calls have an id that `is_meant`. Some clients send one id for several calls at once. Which of
    /// them is meant cannot be told, so none is cancelled.
    pub(super) fn cancel(&self, is_meant: impl Fn(&Value) -> bool) -> usize {
        let calls = self.calls.lock();
        let matching = Vec::from_iter(calls.iter().filter(|(open, _)| is_meant(open)));
        if let [(_, call)] = matching[..] {
            call.cancel();
        }
        matching.len()
    }

    /// The id under which the client is asked a question. No other replica makes the same.
    pub(super) fn question_id(&self, key: &str) -> String {
        format!("{}-{key}", self.copy)
    }

    /// Whether `id` looks like that of a question from another replica.
    pub(super) fn is_foreign_question(&self, id: &str) -> bool {
        let is_plain = id.len() <= MAX_QUESTION_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic());
        is_plain && id.split_once('-').is_some_and(|(copy, _)| copy.len() == self.copy.len() && copy != self.copy)
    }

    pub(super) fn add_question(&self, id: String, on_answer: OnAnswer) -> Result<(), CannotAsk> {
        let open = &mut self.questions.lock().by_id;
        self.question_added.notify_one();
        if open.len() >= MAX_QUESTIONS || open.insert(id, on_answer).is_some() { Err(CannotAsk) } else { Ok(()) }
    }

    /// Closes a question. Dropping what this returns answers a server's question with an error.
    pub(super) fn take_question(&self, id: &str) -> Option<OnAnswer> {
        let mut questions = self.questions.lock();
        let on_answer = questions.by_id.remove(id)?;
        questions.unattributed.remove(id);
        questions.last_closed = Some(Instant::now());
        self.question_closed.notify_one();
        Some(on_answer)
    }

    /// Closes a question that no request is left to withdraw. The notification stream tells the client.
    pub(super) fn expire_question(&self, id: String) {
        if self.take_question(&id).is_none() {
            return;
        }
        let expired = &mut self.questions.lock().expired;
        if expired.len() < MAX_QUESTIONS {
            expired.push(id);
        }
        self.question_expired.notify_one();
    }

    /// Waits until questions have expired, and gives their ids.
    pub(super) async fn expired_questions(&self) -> Vec<String> {
        self.question_expired.notified().await;
        std::mem::take(&mut self.questions.lock().expired)
    }

    pub(super) fn has_question(&self, id: &str) -> bool {
        self.questions.lock().by_id.contains_key(id)
    }

    pub(super) fn has_questions(&self) -> bool {
        !self.questions.lock().by_id.is_empty()
    }

    pub(super) fn note_question_elsewhere(&self) {
        self.questions.lock().open_elsewhere_until = Some(Instant::now() + QUESTION_REPORT_LIFETIME);
    }

    pub(super) fn note_no_question_elsewhere(&self) {
        let until = &mut self.questions.lock().open_elsewhere_until;
        *until = until.map(|until| until.min(Instant::now()));
    }

    pub(super) fn mark_unattributed(&self, id: &str) {
        let mut questions = self.questions.lock();
        if questions.by_id.contains_key(id) {
            questions.unattributed.insert(id.to_owned());
        }
    }

    /// The unattributed questions, if the session has just one call that they could be about.
    pub(super) fn questions_of_only_call(&self) -> Vec<String> {
        if self.calls.lock().len() > 1 {
            return Vec::new();
        }
        self.questions.lock().unattributed.iter().cloned().collect()
    }

    /// The last moment at which the client owed an answer, which may be now.
    pub(super) fn last_owed_answer(&self) -> Option<Instant> {
        let questions = self.questions.lock();
        if !questions.by_id.is_empty() {
            return Some(Instant::now());
        }
        questions.last_closed.max(questions.open_elsewhere_until.map(|until| until.min(Instant::now())))
    }
}

/// Stands for a call's id in a notice to other replicas.
pub(super) fn call_digest(id: &Value) -> String {
    digest::short(&digest::sha256(id.to_string().as_bytes()))
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.session.calls.lock().retain(|(_, call)| *call != self.cancelled);
    }
}
