//! The calls that this process holds open at their servers.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::view::{CallView, ClientInput, Consents, Ending, parse_object, to_json};
use crate::buffers::Room;
use crate::gateway::send::Delivery;
use crate::gateway::state::RunningWrites;
use crate::json::{self, RawObject};
use crate::mcp::Reply;
use crate::mcp::capabilities::ClientFeature;
use crate::upstream::ServerQuestion;

/// For one call's open questions together. Past either bound, a question is answered with an error.
const MAX_QUESTIONS: usize = 32;
const MAX_QUESTION_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(in crate::gateway) struct HeldCalls {
    by_id: Mutex<HashMap<String, Arc<HeldCall>>>,
    /// A held call outlasts its request as a keyed write does, and is bounded in the same way.
    pub(super) places: RunningWrites,
}

pub(super) struct HeldCall {
    /// For a keyed write, this is its attempt's token.
    pub id: String,
    pub view: watch::Sender<CallView>,
    /// Fires when a client that was waiting for the result hangs up.
    pub cancellation: CancellationToken,
    /// A request has been given the ending.
    pub has_given_ending: AtomicBool,
    /// The memory that a large reply holds.
    pub room: Mutex<Option<Arc<Room>>>,
    questions: Mutex<OpenQuestions>,
}

#[derive(Default)]
struct OpenQuestions {
    open: Vec<ServerQuestion>,
    last_closed: Option<Instant>,
}

/// A request's held call, once its server has asked a question. If this is dropped before the end, the call is lost.
#[derive(Default)]
pub(in crate::gateway) struct HeldSlot {
    pub(super) call: OnceLock<Arc<HeldCall>>,
    /// The request's client has had its answer, and the ending is for another request.
    pub(super) is_detached: AtomicBool,
}

impl HeldCalls {
    pub(in crate::gateway) fn len(&self) -> usize {
        self.by_id.lock().len()
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<HeldCall>> {
        self.by_id.lock().get(id).cloned()
    }

    pub(super) fn add(&self, id: String, consents: Consents, cancellation: CancellationToken) -> Arc<HeldCall> {
        let call = Arc::new(HeldCall {
            id: id.clone(),
            view: watch::Sender::new(CallView { consents, ..CallView::default() }),
            cancellation,
            has_given_ending: AtomicBool::new(false),
            room: Mutex::default(),
            questions: Mutex::default(),
        });
        self.by_id.lock().insert(id, call.clone());
        call
    }

    pub(super) fn remove(&self, id: &str) {
        self.by_id.lock().remove(id);
    }
}

impl HeldCall {
    pub(super) fn add_question(&self, mut question: ServerQuestion) {
        // Only the handshake revisions have this member.
        question.params.remove("elicitationId");
        let mut request = RawObject::default();
        request.set_text("method", &question.method);
        request.set_raw("params", question.params.to_bytes());

        let open = &mut self.questions.lock().open;
        let bytes: usize = open.iter().chain([&question]).map(|question| question.params.size()).sum();
        if open.len() < MAX_QUESTIONS
            && bytes <= MAX_QUESTION_BYTES
            && open.iter().all(|other| other.key != question.key)
        {
            self.view.send_modify(|view| _ = view.questions.insert(question.key.clone(), to_json(&request.to_bytes())));
            open.push(question);
        }
    }

    /// For a question that the server has taken back.
    pub(super) fn withdraw(&self, key: &str) {
        for question in self.close_questions(|question| question.key == key) {
            question.answer(None);
        }
    }

    /// Tells the server that nobody will answer. Only an elicitation can be cancelled, and the others get an error.
    pub(super) fn cancel_questions(&self) {
        let cancel = Reply::Result(json::into_object(json!({ "action": "cancel" })).into());
        for question in self.close_questions(|_| true) {
            if ClientFeature::of_method(&question.method) == Some(ClientFeature::Elicitation) {
                question.answer(Some(&cancel));
            }
        }
    }

    /// The server gets each question's first answer, so the same input may be given any number of times.
    pub(super) fn take_input(&self, input: &ClientInput) {
        let is_admitted = self.view.borrow().admits(input);
        for question in self.close_questions(|question| is_admitted && input.answers.contains_key(&question.key)) {
            let answer = parse_object(&input.answers[&question.key]);
            question.answer(Some(&Reply::Result(answer)));
        }
        if input.has_hung_up {
            self.cancellation.cancel();
        }
        if input.has_ending {
            self.give_ending();
        }
    }

    /// Returns whether this is the first time.
    pub(super) fn give_ending(&self) -> bool {
        let is_first = !self.has_given_ending.swap(true, SeqCst);
        self.view.send_if_modified(|_| is_first);
        is_first
    }

    /// The last moment at which the client owed an answer, which may be now.
    pub(super) fn last_owed_answer(&self) -> Option<Instant> {
        let questions = self.questions.lock();
        if questions.open.is_empty() { questions.last_closed } else { Some(Instant::now()) }
    }

    fn close_questions(&self, is_closed: impl Fn(&ServerQuestion) -> bool) -> Vec<ServerQuestion> {
        let mut questions = self.questions.lock();
        let closed = Vec::from_iter(questions.open.extract_if(.., |question| is_closed(question)));
        if !closed.is_empty() {
            questions.last_closed = Some(Instant::now());
            self.view
                .send_modify(|view| view.questions.retain(|key, _| closed.iter().all(|question| question.key != *key)));
        }
        closed
    }
}

impl HeldSlot {
    /// Hands what became of the call to whichever request resumes it. A write must have been recorded first.
    pub(in crate::gateway) fn end(&mut self, delivery: &Delivery) {
        self.end_with(|| Ending::of(delivery));
    }

    fn end_with(&mut self, ending: impl FnOnce() -> Ending) {
        let Some(call) = self.call.take() else { return };
        call.cancel_questions();
        if !*self.is_detached.get_mut() {
            call.give_ending();
        }
        call.view.send_modify(|view| view.ending = Some(ending()));
    }
}

impl Drop for HeldSlot {
    fn drop(&mut self) {
        self.end_with(|| Ending::Lost);
    }
}
