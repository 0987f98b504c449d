//! A client with a session, as the core sees it during one request or stream.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::ask::withdraw_question;
use super::rounds::RisingProgress;
use super::session::{ClientSession, OnAnswer};
use crate::buffers::Room;
use crate::front::http::HttpRequest;
use crate::gateway::{AuditRecord, Client, Filtered, Refusal, RequestError};
use crate::json::RawObject;
use crate::mcp::{self, LIST_CHANGES, capabilities};
use crate::names::UpstreamName;
use crate::upstream::{ClientProfile, ServerEvent, ServerQuestion, UpstreamSessions};

pub(super) struct HandshakeClient<'a> {
    request: &'a HttpRequest,
    session: &'a Arc<ClientSession>,
    cancellation: &'a CancellationToken,
    pub progress_token: Option<Bytes>,
    pub progress: Option<&'a RisingProgress>,
    /// The ids of the server's questions about this request that the client has been asked.
    asked: Mutex<Vec<String>>,
}

impl<'a> HandshakeClient<'a> {
    pub(super) fn new(
        request: &'a HttpRequest,
        session: &'a Arc<ClientSession>,
        cancellation: &'a CancellationToken,
    ) -> Self {
        Self { request, session, cancellation, progress_token: None, progress: None, asked: Mutex::default() }
    }

    fn on_notification(&self, method: &str, mut params: RawObject) {
        if method == "notifications/progress" {
            if self.progress.is_none_or(|progress| progress.keep_rising(&mut params)) {
                self.request.responder.notify(method, &params);
            }
            return;
        }
        let session = self.session;
        let text = |key| params.text(key).unwrap_or_default();
        let is_wanted = match method {
            "notifications/message" => {
                let least = session.upstream.own.log_level().map_or(Some(0), |level| mcp::severity(&level));
                least.is_some() && mcp::severity(&text("level")) >= least
            }
            "notifications/resources/updated" => session.upstream.is_subscribed(&text("uri")),
            // The server takes back one of its questions.
            "notifications/cancelled" => {
                let id = session.question_id(&text("requestId"));
                if let Some(on_answer) = session.take_question(&id) {
                    on_answer(None);
                    params.set("requestId", id);
                    self.request.responder.notify(method, &params);
                }
                return;
            }
            "notifications/elicitation/complete" => session.profile.capabilities.contains_key("elicitation"),
            _ => LIST_CHANGES.iter().any(|(change, _)| *change == method),
        };
        if is_wanted {
            self.request.responder.notify(method, &params);
        }
    }

    /// A question that is dropped on the way is answered with an error.
    fn on_question(&self, question: ServerQuestion) {
        let declared = &self.session.profile.capabilities;
        if capabilities::missing_for(&question.method, &question.params, |key| declared.get(key)).is_some() {
            return;
        }
        let id = self.session.question_id(&question.key);
        let is_about_this_request = question.is_attributed();
        let message = mcp::encode_request(&id.as_str().into(), &question.method, &question.params);
        let on_answer: OnAnswer = Box::new(|answer| question.answer(answer.map(|answer| answer.reply).as_ref()));
        if self.session.add_question(id.clone(), on_answer).is_err() {
            return;
        }
        if self.request.responder.try_send_event(&message).is_err() {
            self.session.take_question(&id);
            return;
        }
        let is_on_call = self.request.envelope.id.is_some();
        if is_about_this_request {
            let mut asked = self.asked.lock();
            asked.retain(|earlier| self.session.has_question(earlier));
            asked.push(id.clone());
        } else if is_on_call {
            self.session.mark_unattributed(&id);
        }
        if !(is_about_this_request && is_on_call) {
            self.withdraw_later(id);
        }
    }

    /// For a question whose call is not known. By then that call has ended.
    fn withdraw_later(&self, id: String) {
        let session = Arc::downgrade(self.session);
        let max_duration = self.request.route.endpoint.max_duration();
        tokio::spawn(async move {
            tokio::time::sleep(max_duration).await;
            if let Some(session) = session.upgrade() {
                session.expire_question(id);
            }
        });
    }

    /// For a request that was sent and has ended without the server's response.
    pub(super) fn withdraw_unattributed_questions(&self) {
        for id in self.session.questions_of_only_call() {
            withdraw_question(self.request, self.session, &id);
        }
    }

    /// It must come before the request's response, which ends the stream.
    fn withdraw_questions(&self) {
        for id in self.asked.lock().drain(..) {
            withdraw_question(self.request, self.session, &id);
        }
    }
}

impl Client for HandshakeClient<'_> {
    fn profile(&self) -> &Arc<ClientProfile> {
        &self.session.profile
    }

    fn sessions(&self) -> Option<&UpstreamSessions> {
        Some(&self.session.upstream)
    }

    fn count_against(&self, member: &UpstreamName) -> Result<(), Box<Refusal>> {
        self.request.responder.move_permit(member)
    }

    /// These revisions cancel with a notification. A client that hangs up has not cancelled.
    fn cancellation(&self) -> &CancellationToken {
        self.cancellation
    }

    fn progress_token(&self) -> Option<&Bytes> {
        self.progress_token.as_ref()
    }

    fn deliver(&self, event: Filtered<ServerEvent>) {
        match event.into_inner() {
            ServerEvent::Notification { method, params } => self.on_notification(&method, params),
            ServerEvent::Question(question) => self.on_question(question),
        }
    }

    fn last_owed_answer(&self) -> Option<Instant> {
        self.session.last_owed_answer()
    }

    fn keep_until_sent(&self, room: Arc<Room>) {
        self.request.responder.keep_until_sent(room);
    }

    fn detach(&self, error: RequestError, record: &AuditRecord) {
        self.withdraw_questions();
        self.withdraw_unattributed_questions();
        self.request.detach(Err(error.into()), record);
    }
}

impl Drop for HandshakeClient<'_> {
    fn drop(&mut self) {
        self.withdraw_questions();
    }
}
