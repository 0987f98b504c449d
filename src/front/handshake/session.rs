//! A client's session, with what only this process can act on: its open calls and questions.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::front::http::Credential;
use crate::mcp::{Reply, Revision};
use crate::upstream::{ClientProfile, UpstreamSession};

const MAX_QUESTIONS: usize = 256;

pub(super) struct ClientSession {
    /// The revision that was negotiated. The profile has the one that the client offered.
    pub revision: Revision,
    pub profile: Arc<ClientProfile>,
    /// Whether the client can show the gateway's question to its user.
    pub shows_forms: bool,
    pub upstream: Arc<UpstreamSession>,
    pub ended: CancellationToken,
    /// Ends the notification stream, of which a session has one.
    pub stream: Mutex<CancellationToken>,
    /// By the client's own id.
    calls: Mutex<Vec<(Value, CancellationToken)>>,
    questions: Mutex<OpenQuestions>,
}

#[derive(Default)]
struct OpenQuestions {
    by_id: HashMap<String, OnAnswer>,
    last_closed: Option<Instant>,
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
    pub cancelled: CancellationToken,
}

impl ClientSession {
    pub(super) fn new(
        revision: Revision,
        profile: Arc<ClientProfile>,
        shows_forms: bool,
        upstream: Arc<UpstreamSession>,
    ) -> Self {
        Self {
            revision,
            profile,
            shows_forms,
            upstream,
            ended: CancellationToken::new(),
            stream: Mutex::default(),
            calls: Mutex::default(),
            questions: Mutex::default(),
        }
    }

    pub(super) fn open_call(&self, id: Value) -> OpenCall<'_> {
        let cancelled = CancellationToken::new();
        self.calls.lock().push((id, cancelled.clone()));
        OpenCall { session: self, cancelled }
    }

    /// Some clients send one id for several calls at once. Which of them is meant cannot be told, so none is cancelled.
    pub(super) fn cancel(&self, id: &Value) {
        let calls = self.calls.lock();
        let mut matching = calls.iter().filter(|(open, _)| open == id);
        if let (Some((_, call)), None) = (matching.next(), matching.next()) {
            call.cancel();
        }
    }

    pub(super) fn add_question(&self, id: String, on_answer: OnAnswer) -> Result<(), CannotAsk> {
        let open = &mut self.questions.lock().by_id;
        if open.len() >= MAX_QUESTIONS || open.insert(id, on_answer).is_some() { Err(CannotAsk) } else { Ok(()) }
    }

    /// Closes a question. Dropping what this returns answers a server's question with an error.
    pub(super) fn take_question(&self, id: &str) -> Option<OnAnswer> {
        let mut questions = self.questions.lock();
        let on_answer = questions.by_id.remove(id)?;
        questions.last_closed = Some(Instant::now());
        Some(on_answer)
    }

    /// The last moment at which the client owed an answer, which may be now.
    pub(super) fn last_owed_answer(&self) -> Option<Instant> {
        let questions = self.questions.lock();
        if questions.by_id.is_empty() { questions.last_closed } else { Some(Instant::now()) }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.session.calls.lock().retain(|(_, call)| *call != self.cancelled);
    }
}
