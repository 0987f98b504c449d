//! One request to an upstream, from the circuit breaker's permit to the response or failure.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, StatusCode};
use parking_lot::Mutex;
use tokio::sync::SemaphorePermit;

use super::breaker::BreakerPermit;
use super::connector::Connector;
use super::event::EventSink;
use super::link::{Link, LinkOutcome};
use super::outcome::{Failure, FailureKind, SendOutcome};
use super::protocol::encoding::EncodedRequest;
use super::protocol::peer::Peer;
use super::protocol::reply::{self, ServerReply};
use super::translation::{self, OpenCalls};
use super::transport::channel::Channel;
use super::transport::progress::SendProgress;
use super::transport::stdio::Purpose;
use crate::buffers::Room;
use crate::clearance::ClearedRequest;
use crate::json::RawObject;
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::{self, Method, Reply};

/// A request that is ready to be sent. Nothing is sent until [`Self::run`] is polled.
pub(crate) struct Exchange<'a> {
    connector: &'a Connector,
    /// In the server's generation.
    peer: &'a Peer,
    request: EncodedRequest,
    link: Link,
    /// Replaces `link` once a lost session has been reopened, or a rejected token renewed.
    reopened_link: Mutex<Option<Arc<Link>>>,
    /// `None` once the request has been counted, and for a stream.
    permit: Mutex<Option<BreakerPermit<'a>>>,
    /// Whether the request tests an open circuit breaker.
    is_probe: bool,
    /// The call's turn under `concurrency`.
    turn: Option<SemaphorePermit<'a>>,
    progress: SendProgress,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        connector: &'a Connector,
        peer: &'a Peer,
        mut link: Link,
        cleared: ClearedRequest,
        permit: Option<BreakerPermit<'a>>,
        turn: Option<SemaphorePermit<'a>>,
    ) -> Self {
        let ClearedRequest { method, params, meta, trace_context, param_headers, redactor, .. } = cleared;
        link.redaction.initial.extend(&redactor);
        let mut request = EncodedRequest::for_client(method, &params, &meta, &peer.client);
        for (key, value) in trace_context {
            request.headers.extend(value.parse().map(|value| (HeaderName::from_static(key), value)));
        }
        if link.revision.is_stateless() {
            request.headers.extend(param_headers);
        }
        Self {
            connector,
            peer,
            request,
            link,
            reopened_link: Mutex::default(),
            is_probe: permit.as_ref().is_some_and(BreakerPermit::is_probe),
            permit: Mutex::new(permit),
            turn,
            progress: SendProgress::for_caller(peer.caller.identity),
        }
    }

    /// Says that running the request twice does no harm. Without this, a tool call counts as a write.
    pub(crate) fn mark_as_read(&mut self) {
        self.request.is_repeatable = true;
    }

    /// Sends the request and waits for its outcome, with no timeout.
    pub(crate) async fn run(&self, sink: EventSink<'_>) -> SendOutcome {
        if !self.request.method.exists_in(self.link.revision) {
            let info = self.connector.negotiations.server_info(&self.peer.profile, Ok(())).ok();
            return SendOutcome::Reply(translation::reply_to_setting(self.request.method, info.as_ref()));
        }
        let Some(call) = self.calls_of_hidden_session().map(OpenCalls::add) else { return self.send(sink).await };
        let assigning = |event| call.on_event(event, sink);
        Box::pin(async {
            tokio::select! {
                biased;
                outcome = self.send(&assigning) => outcome,
                never = call.receive(sink) => match never {},
            }
        })
        .await
    }

    /// Whether the server may ask a question in the middle of this request, although its client has no session.
    pub(crate) fn is_in_hidden_session(&self) -> bool {
        self.peer.hidden.is_some()
    }

    /// `None` unless the server may ask about this request without saying that it does.
    fn calls_of_hidden_session(&self) -> Option<&OpenCalls> {
        let may_be_asked = self.request.method.is_call() && !self.peer.client.capabilities.is_empty();
        self.peer.hidden.as_ref().filter(|_| may_be_asked).map(|hidden| &*hidden.calls)
    }

    async fn send(&self, sink: EventSink<'_>) -> SendOutcome {
        let mut result = {
            let mut calling = pin!(self.link.call(&self.request, &self.progress, sink));
            poll_fn(|context| {
                let polled = calling.as_mut().poll(context);
                if self.is_probe && polled.is_pending() {
                    self.report_progress_to_breaker();
                }
                polled
            })
            .await
        };
        if matches!(result.outcome, SendOutcome::NotRun(_)) {
            result = Box::pin(self.recover(result, sink)).await;
        } else if result.session_lost {
            self.peer.forget_remote_session(self.link.epoch);
        }
        if let SendOutcome::NotRun(failure) = &mut result.outcome {
            self.learn_from_refusal(failure);
        } else if self.link.revision.is_stateless() && result.status == Some(StatusCode::BAD_REQUEST) {
            // A server that has gone back to the handshake revisions answers so. The next request finds out.
            self.connector.negotiations.forget(&self.peer.profile);
        }
        self.record(match (&result.outcome, result.status) {
            (SendOutcome::NotRun(failure) | SendOutcome::Unknown(failure), _) => Some(failure.kind),
            (_, Some(StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE)) => Some(FailureKind::Unreachable),
            (_, status) => status.filter(StatusCode::is_server_error).map(|_| FailureKind::ServerError),
        });
        match result.outcome {
            SendOutcome::NotRun(failure) if !self.may_repeat_after(&failure) => SendOutcome::Unknown(failure),
            SendOutcome::NotRun(failure) if failure.is_access_denied() => {
                SendOutcome::NotRun(Box::pin(self.connector.explain_denial(&self.peer.caller, failure)).await)
            }
            outcome => outcome,
        }
    }

    /// Whether the request may reach, or may have reached, a handler.
    ///
    /// While this is false, dropping the [`Self::run`] future guarantees that the request does not run. It turns
    /// true in the poll that hands the request to a connection or a process. It turns false again if the request
    /// is returned or refused unread, and `run` then yields before it tries again.
    pub(crate) fn is_sent(&self) -> bool {
        self.progress.sent.get()
    }

    /// The memory that a large reply holds. Whoever takes it keeps it for as long as the reply.
    pub(crate) fn take_reply_room(&self) -> Option<Arc<Room>> {
        self.progress.reply_room.lock().take()
    }

    /// Whether the server may have answered, and it is the gateway that has had no room to read it.
    pub(crate) fn is_held_up(&self) -> bool {
        self.is_sent() && self.connector.state.buffers.is_holding_up(&self.peer.caller.identity)
    }

    /// Has such answers dropped for `duration`, so that at least their outlines come in time.
    pub(crate) fn stop_holding_up(&self, duration: Duration) {
        self.connector.state.buffers.stop_holding_up(&self.peer.caller.identity, duration);
    }

    /// Whether the server's notifications and questions that arrive during this request are known to belong to it.
    pub(crate) fn has_own_stream(&self) -> bool {
        matches!(self.link.channel, Channel::Streamable(_))
    }

    /// Whether other calls wait for this one to end.
    pub(crate) fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// Says what a reply to this request means. `features` are what the server may ask of a client.
    pub(crate) fn classify(&self, reply: Reply, features: &[ClientFeature]) -> Result<ServerReply, Failure> {
        let revision = self.reopened_link.lock().as_ref().map_or(self.link.revision, |link| link.revision);
        match reply::classify(reply, revision, features)? {
            ServerReply::Complete(reply) if self.is_in_hidden_session() => {
                Ok(ServerReply::Complete(translation::reply_for_stateless_client(reply)))
            }
            // The client could not be asked anything, so this is an error like any other.
            ServerReply::UrlElicitation(error)
                if self.is_in_hidden_session() && error.url_elicitations().is_empty() =>
            {
                Ok(ServerReply::Complete(error))
            }
            reply => Ok(reply),
        }
    }

    /// Counts a timeout against the tool's circuit breaker, and has its session or process checked. The request continues.
    pub(crate) fn record_timeout(&self) {
        self.reopened_link.lock().as_deref().unwrap_or(&self.link).channel.note_overdue(self.request.id);
        self.record(Some(FailureKind::Timeout));
    }

    /// Asks the server to stop, if the request was sent.
    pub(crate) fn cancel(&self) {
        if !self.is_sent() {
            return;
        }
        let reopened = self.reopened_link.lock().clone();
        let link = reopened.as_deref().unwrap_or(&self.link);
        // Under stateless HTTP, the cancellation is the closed connection that dropping `run` causes.
        if link.revision.is_stateless() && !link.channel.is_stdio() {
            return;
        }
        let mut params = RawObject::default();
        params.set("requestId", self.request.id);
        link.channel.clone().post_in_background(mcp::encode_notification("notifications/cancelled", &params));
    }

    /// Like [`Self::run`], but the server is asked to stop if the future is dropped before the outcome.
    pub(super) async fn run_or_cancel(&self, sink: EventSink<'_>) -> SendOutcome {
        let mut unfinished = CancelOnDrop(Some(self));
        let outcome = self.run(sink).await;
        unfinished.0 = None;
        outcome
    }

    fn report_progress_to_breaker(&self) {
        let mut permit = self.permit.lock();
        let Some(permit) = permit.as_mut().filter(|permit| permit.is_probe()) else { return };
        if self.is_sent() {
            permit.note_sent();
        }
        if self.progress.is_answering() {
            permit.note_answering();
        }
    }

    fn learn_from_refusal(&self, failure: &mut Failure) {
        match failure.kind {
            // One refused request does not prove which revision the server speaks. The next request negotiates again.
            FailureKind::GenerationMismatch => {
                self.connector.negotiations.forget(&self.peer.profile);
                failure.kind = FailureKind::Rejected;
            }
            FailureKind::HeadersRefused if self.request.method == Method::CallTool => {
                self.connector.state.record_tool_change();
            }
            // A process ended before it read the request, which therefore says nothing about its tool.
            FailureKind::Unreachable => drop(self.permit.lock().take()),
            _ => {}
        }
    }

    /// Sends a request that was turned away again: at most once in a new session, and once with new OAuth tokens. A
    /// server that has restarted may need both.
    async fn recover(&self, mut result: LinkOutcome, sink: EventSink<'_>) -> LinkOutcome {
        let (mut may_reopen, mut may_renew) = (true, true);
        loop {
            let reopened = self.reopened_link.lock().clone();
            let link = reopened.as_deref().unwrap_or(&self.link);
            let SendOutcome::NotRun(failure) = &result.outcome else {
                if result.session_lost {
                    self.peer.forget_remote_session(link.epoch);
                }
                return result;
            };
            if failure.kind == FailureKind::SessionLost && may_reopen {
                may_reopen = false;
                self.peer.forget_remote_session(link.epoch);
                self.connector.state.record_tool_change();
            } else if link.reject_tokens_after(failure) && self.may_repeat_after(failure) && may_renew {
                may_renew = false;
            } else {
                return result;
            }
            // Lets the caller see that the request is unsent, even if the new link is ready at once.
            tokio::task::yield_now().await;
            let purpose = if self.request.method == Method::Listen { Purpose::Stream } else { Purpose::Request };
            let mut next = match self.connector.connect_as(self.peer, purpose).await {
                Ok(next) => next,
                Err(failure) => return SendOutcome::NotRun(Failure { may_have_run: false, ..failure }).into(),
            };
            // The provider gave no new token.
            if failure.is_unauthorized() && next.tokens.any_is_rejected() {
                return result;
            }
            next.redaction.initial.extend(&link.redaction.initial);
            let next = Arc::new(next);
            *self.reopened_link.lock() = Some(next.clone());
            result = next.call(&self.request, &self.progress, sink).await;
        }
    }

    fn may_repeat_after(&self, failure: &Failure) -> bool {
        self.request.is_repeatable || !failure.may_have_run
    }

    fn record(&self, failure: Option<FailureKind>) {
        if let Some(permit) = self.permit.lock().take() {
            permit.record(failure);
        }
    }
}

struct CancelOnDrop<'a, 'b>(Option<&'a Exchange<'b>>);

impl Drop for CancelOnDrop<'_, '_> {
    fn drop(&mut self) {
        if let Some(exchange) = self.0 {
            exchange.cancel();
        }
    }
}
