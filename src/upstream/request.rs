//! One request to an upstream, from the circuit breaker's permit to the response or failure.

use std::sync::Arc;

use http::HeaderName;
use parking_lot::Mutex;

use super::breaker::BreakerPermit;
use super::connector::Connector;
use super::event::EventSink;
use super::link::{Link, LinkOutcome};
use super::outcome::{Failure, FailureKind, SendOutcome};
use super::protocol::encoding::EncodedRequest;
use super::protocol::reply::{self, ServerReply};
use super::protocol::session::Peer;
use crate::clearance::ClearedRequest;
use crate::json::RawObject;
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::{self, Method, Reply};
use crate::net::http_client::SentFlag;

/// A request that is ready to be sent. Nothing is sent until [`Self::run`] is polled.
pub(crate) struct Exchange<'a> {
    connector: &'a Connector,
    peer: &'a Peer,
    request: EncodedRequest,
    link: Link,
    /// Replaces `link` once a lost session has been reopened, or a rejected token renewed.
    reopened_link: Mutex<Option<Arc<Link>>>,
    permit: Mutex<Option<BreakerPermit>>,
    sent: SentFlag,
    cancels_on_drop: bool,
    /// Running the request twice does no harm. A tool call counts as a write unless its sender says otherwise.
    pub is_read: bool,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        connector: &'a Connector,
        peer: &'a Peer,
        mut link: Link,
        permit: BreakerPermit,
        cleared: ClearedRequest,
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
        // A notification stream has no final response that the breaker could count.
        let permit = (method != Method::Listen).then_some(permit);
        Self {
            connector,
            peer,
            request,
            link,
            reopened_link: Mutex::default(),
            permit: Mutex::new(permit),
            sent: SentFlag::default(),
            cancels_on_drop: false,
            is_read: method != Method::CallTool,
        }
    }

    /// Sends the request and waits for its outcome, with no timeout.
    pub(crate) async fn run(&self, sink: EventSink<'_>) -> SendOutcome {
        let mut result = self.link.call(&self.request, &self.sent, sink).await;
        if matches!(result.outcome, SendOutcome::NotRun(_)) {
            result = Box::pin(self.recover(result, sink)).await;
        } else if result.session_lost {
            self.peer.forget_remote_session(self.link.epoch);
        }
        // One refused request does not prove which revision the server speaks. The next request negotiates again.
        if let SendOutcome::NotRun(failure) = &mut result.outcome
            && failure.kind == FailureKind::GenerationMismatch
        {
            self.connector.negotiations.forget(&self.peer.profile);
            failure.kind = FailureKind::Rejected;
        }
        self.record(match &result.outcome {
            SendOutcome::Reply(_) => result.is_server_error.then_some(FailureKind::ServerError),
            SendOutcome::NotRun(failure) | SendOutcome::Unknown(failure) => Some(failure.kind),
        });
        match result.outcome {
            SendOutcome::NotRun(failure) if !self.may_repeat_after(&failure) => SendOutcome::Unknown(failure),
            outcome => outcome,
        }
    }

    /// Whether the request may reach, or may have reached, a handler.
    ///
    /// While this is false, dropping the [`Self::run`] future guarantees that the request does not run. It turns
    /// true in the poll that hands the request to a connection or a process. It turns false again if the request
    /// is returned or refused unread, and `run` then yields before it tries again.
    pub(crate) fn is_sent(&self) -> bool {
        self.sent.get()
    }

    /// Says what a reply to this request means. `features` are what the server may ask of a client.
    pub(crate) fn classify(&self, reply: Reply, features: &[ClientFeature]) -> Result<ServerReply, Failure> {
        let revision = self.reopened_link.lock().as_ref().map_or(self.link.revision, |link| link.revision);
        reply::classify(reply, revision, features)
    }

    /// Counts a timeout against the tool's circuit breaker. The request continues.
    pub(crate) fn record_timeout(&self) {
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

    /// For a stream, which ends when its reader drops it.
    pub(crate) fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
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
            let mut next = match self.connector.connect(self.peer).await {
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
            result = next.call(&self.request, &self.sent, sink).await;
        }
    }

    fn may_repeat_after(&self, failure: &Failure) -> bool {
        self.is_read || !failure.may_have_run
    }

    fn record(&self, failure: Option<FailureKind>) {
        if let Some(permit) = self.permit.lock().take() {
            permit.record(failure);
        }
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.cancel();
        }
    }
}
