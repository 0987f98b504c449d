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
    /// Replaces `link` once a lost session has been reopened.
    reopened_link: Mutex<Option<Arc<Link>>>,
    permit: Mutex<Option<BreakerPermit>>,
    sent: SentFlag,
    cancels_on_drop: bool,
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
        }
    }

    /// Sends the request and waits for its outcome, with no timeout.
    pub(crate) async fn run(&self, sink: EventSink<'_>) -> SendOutcome {
        let mut result = self.link.call(&self.request, &self.sent, sink).await;
        if matches!(&result.outcome, SendOutcome::NotRun(failure) if failure.kind == FailureKind::SessionLost) {
            result = Box::pin(self.run_in_new_session(sink)).await;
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
        result.outcome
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

    async fn run_in_new_session(&self, sink: EventSink<'_>) -> LinkOutcome {
        self.peer.forget_remote_session(self.link.epoch);
        self.connector.state.record_tool_change();
        // Lets the caller see that the request is unsent, even if another call has already reopened the session.
        tokio::task::yield_now().await;
        let mut link = match self.connector.connect(self.peer).await {
            Ok(link) => link,
            Err(failure) => return SendOutcome::NotRun(failure).into(),
        };
        link.redaction.initial.extend(&self.link.redaction.initial);
        let link = Arc::new(link);
        *self.reopened_link.lock() = Some(link.clone());
        link.call(&self.request, &self.sent, sink).await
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
