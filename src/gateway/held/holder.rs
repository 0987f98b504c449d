//! Stands in for a stateless client during a call to a handshake server, and holds the call if that asks a question.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::call::{HeldCall, HeldSlot};
use super::document::CallDocument;
use super::keeper;
use super::view::{ClientInput, Consents};
use crate::buffers::Room;
use crate::crypto::random;
use crate::gateway::call::rounds;
use crate::gateway::filter::{Filtered, Origin};
use crate::gateway::refusal::{Refusal, RequestError};
use crate::gateway::request::{Asker, AuditRecord, Client, Findings, InputRequest, Operation, Payment, RequestContext};
use crate::gateway::send::Delivery;
use crate::json::RawObject;
use crate::mcp::{Reply, RpcError, capabilities};
use crate::names::UpstreamName;
use crate::store::AttemptToken;
use crate::upstream::{ClientProfile, ServerEvent, ServerQuestion, ServerReply, UpstreamSessions};

/// Questions that a server asks within this time of its first one go to the client in the same round.
const GATHER_QUESTIONS_FOR: Duration = Duration::from_millis(25);
/// How long the client's answer waits for the store. Without the document, only this replica can resume the call.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// What holding a call needs to know of it.
#[derive(Clone, Copy)]
pub(in crate::gateway) struct Holder<'a> {
    pub operation: &'a Operation,
    pub origin: Origin<'a>,
    /// Of a keyed write.
    pub attempt: Option<&'a AttemptToken>,
    pub consents: &'a (dyn Fn() -> Consents + Sync),
    pub slot: &'a HeldSlot,
}

pub(in crate::gateway) struct HoldingClient<'a> {
    /// It has the real client.
    context: RequestContext<'a>,
    holder: Holder<'a>,
    /// When the call times out, and how long the server may take for each step.
    deadline: Instant,
    timeout: Duration,
    /// The real client's hang-up fires it only until that client has been answered.
    cancellation: CancellationToken,
    asked: Notify,
    /// What the client would have had to declare for a question that was refused.
    missing_capability: OnceLock<Value>,
}

/// The round that asks the questions in `result`, and whose answers go to the held call `id`.
pub(in crate::gateway) fn next_round(
    context: RequestContext,
    operation: &Operation,
    origin: Origin,
    id: &str,
    result: RawObject,
    findings: &mut Findings,
) -> Result<InputRequest, Box<Refusal>> {
    let mut continuation = rounds::next_round(operation, Payment::default());
    continuation.open_questions = rounds::question_keys(&result);
    continuation.held_call = Some(id.to_owned());
    let result = context.filter(&operation.caller).questions(result, origin, findings)?;
    Ok(InputRequest { result, continuation, asker: Asker::Server })
}

impl<'a> HoldingClient<'a> {
    pub(in crate::gateway) fn new(
        context: RequestContext<'a>,
        holder: Holder<'a>,
        deadline: Instant,
        timeout: Duration,
    ) -> Self {
        let cancellation = CancellationToken::new();
        Self {
            context,
            holder,
            deadline,
            timeout,
            cancellation,
            asked: Notify::new(),
            missing_capability: OnceLock::new(),
        }
    }

    /// Passes on the real client's hang-up, or answers it with the first questions. It must be polled beside the call.
    pub(in crate::gateway) async fn attend_to_client(&self, record: &AuditRecord) -> Infallible {
        let answering = async {
            while !self.is_detached() {
                self.asked.notified().await;
                Box::pin(self.answer_with_questions(record)).await;
            }
        };
        tokio::select! {
            biased;
            () = self.context.client.cancellation().cancelled() => self.cancellation.cancel(),
            () = answering => {}
        }
        std::future::pending().await
    }

    /// For a read. If it has failed after a question that the client could not be asked, the client is told what it lacks.
    pub(in crate::gateway) fn explain_failure(&self, delivery: Delivery) -> Delivery {
        match (delivery, self.missing_capability.get()) {
            (Delivery::Answered(ServerReply::Complete(reply)), Some(missing)) if reply.is_error() => {
                Delivery::Answered(ServerReply::MissingCapability(Reply::Error(RpcError::missing_capabilities(
                    missing,
                ))))
            }
            (delivery, _) => delivery,
        }
    }

    async fn answer_with_questions(&self, record: &AuditRecord) {
        let Some(call) = self.holder.slot.call.get() else { return };
        tokio::time::sleep(GATHER_QUESTIONS_FOR).await;
        let Some(result) = call.view.borrow().input_request(&ClientInput::default()) else { return };
        if let Some(document) = CallDocument::of(self.context.gateway, &call.id) {
            let _ = tokio::time::timeout(STORE_TIMEOUT, document.sync(call)).await;
        }
        if self.holder.slot.is_detached.swap(true, SeqCst) {
            return;
        }
        let Holder { operation, origin, .. } = self.holder;
        match next_round(self.context, operation, origin, &call.id, result, &mut Findings::default()) {
            Ok(input) => self.context.client.detach_with_questions(operation, input, record),
            Err(refusal) => {
                call.cancel_questions();
                self.context.client.detach(refusal.into(), record);
            }
        }
    }

    /// A question that is dropped on the way is answered with an error.
    fn on_question(&self, question: ServerQuestion) {
        let declared = &self.profile().capabilities;
        if let Some(missing) = capabilities::missing_for(&question.method, &question.params, |key| declared.get(key)) {
            self.missing_capability.get_or_init(|| Value::from_iter([missing]));
        } else if let Some(call) = self.hold() {
            call.add_question(question);
            self.asked.notify_one();
        }
    }

    /// `None` if the caller or the upstream has too many held calls.
    fn hold(&self) -> Option<&HeldCall> {
        if let Some(call) = self.holder.slot.call.get() {
            return Some(call);
        }
        let RequestContext { gateway, route, backend, .. } = self.context;
        let caller = self.holder.operation.caller.identity;
        let Ok(place) = gateway.held_calls.places.admit(route.snapshot.config.limits, &backend.name, caller) else {
            tracing::warn!(
                upstream = backend.name.as_str(),
                "too many calls are waiting for answers, so a question was refused"
            );
            return None;
        };
        let id = self.holder.attempt.map_or_else(random::hex::<16>, |attempt| attempt.as_str().to_owned());
        let call = self
            .holder
            .slot
            .call
            .get_or_init(|| gateway.held_calls.add(id, (self.holder.consents)(), self.cancellation.clone()));
        // After a cancelled question, the server still needs time to finish.
        let answers_due = self.deadline - self.timeout.min((self.deadline - Instant::now()) / 2);
        gateway.tasks.spawn(keeper::keep(gateway.clone(), call.clone(), answers_due, place));
        Some(call)
    }

    fn is_detached(&self) -> bool {
        self.holder.slot.is_detached.load(SeqCst)
    }

    /// The held call, once the real client has had its answer.
    fn detached_call(&self) -> Option<&Arc<HeldCall>> {
        self.holder.slot.call.get().filter(|_| self.is_detached())
    }
}

impl Client for HoldingClient<'_> {
    fn profile(&self) -> &Arc<ClientProfile> {
        self.context.client.profile()
    }

    fn sessions(&self) -> Option<&UpstreamSessions> {
        self.context.client.sessions()
    }

    fn count_against(&self, member: &UpstreamName) -> Result<(), Box<Refusal>> {
        self.context.client.count_against(member)
    }

    fn cancellation(&self) -> &CancellationToken {
        &self.cancellation
    }

    fn progress_token(&self) -> Option<&Bytes> {
        self.context.client.progress_token()
    }

    fn deliver(&self, event: Filtered<ServerEvent>) {
        if let ServerEvent::Notification { method, params } = &*event {
            if let Some(call) = self.holder.slot.call.get().filter(|_| method == "notifications/cancelled") {
                return call.withdraw(&params.text("requestId").unwrap_or_default());
            }
            return match self.detached_call() {
                Some(call) => call.view.send_modify(|view| view.add_notification(method.clone(), params)),
                None => self.context.client.deliver(event),
            };
        }
        if let ServerEvent::Question(question) = event.into_inner() {
            self.on_question(question);
        }
    }

    fn last_owed_answer(&self) -> Option<Instant> {
        self.holder.slot.call.get()?.last_owed_answer()
    }

    fn keep_until_sent(&self, room: Arc<Room>) {
        match self.detached_call() {
            Some(call) => *call.room.lock() = Some(room),
            None => self.context.client.keep_until_sent(room),
        }
    }

    fn detach(&self, error: RequestError, record: &AuditRecord) {
        if !self.holder.slot.is_detached.swap(true, SeqCst) {
            self.context.client.detach(error, record);
        }
    }
}
