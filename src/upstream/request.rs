//! One request to an upstream, from the breaker's leave to its ending.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::json;
use crate::json::Object;
use crate::mcp::headers::Headers;
use crate::mcp::{
    Method, Reply, {self},
};
use crate::redact::Redactor;
use crate::upstream::breaker::Permit;
use crate::upstream::link::{Answer, Link, Wire};
use crate::upstream::protocol::encoding::Call;
use crate::upstream::{EventSink, Failure, FailureKind, Peer, SendOutcome, Upstream};

pub(crate) struct Outgoing<'a> {
    pub method: Method,
    pub params: Object,
    /// The tool whose breaker the request counts for.
    pub tool: Option<&'a str>,
    pub headers: Headers,
    /// Secrets in the request, beyond the upstream's own.
    pub redactor: Redactor,
}

/// A request that is ready to go. Nothing has been sent until [`Self::run`] is polled.
pub(crate) struct Exchange<'a> {
    upstream: &'a Upstream,
    peer: &'a Peer,
    call: Call,
    link: Mutex<Link>,
    permit: Mutex<Option<Permit>>,
    cancels_on_drop: bool,
}

impl Outgoing<'_> {
    pub(crate) fn new(method: Method, params: Object) -> Self {
        Self { method, params, tool: None, headers: Headers::new(), redactor: Redactor::default() }
    }
}

impl Upstream {
    /// On an error the request has not been sent.
    pub(crate) async fn prepare<'a>(
        &'a self,
        peer: &'a Peer,
        outgoing: Outgoing<'_>,
        patience: Duration,
    ) -> Result<Exchange<'a>, Failure> {
        let permit = self.breakers.admit(outgoing.tool)?;
        let no_link = |_| Err(Failure::unreachable("no MCP session could be opened in time"));
        let mut link = match tokio::time::timeout(patience, self.connect(peer)).await.unwrap_or_else(no_link) {
            Ok(link) => link,
            Err(failure) => {
                permit.record(Some(failure.kind));
                return Err(failure);
            }
        };
        link.censor.given.extend(&outgoing.redactor);
        let mut call = Call::on_terms(outgoing.method, outgoing.params, &peer.client);
        call.headers.extend(outgoing.headers);
        // A stream of notices has no end at which it could give a verdict.
        let permit = Some(permit).filter(|_| outgoing.method != Method::Listen);
        Ok(Exchange {
            upstream: self,
            peer,
            call,
            link: Mutex::new(link),
            permit: Mutex::new(permit),
            cancels_on_drop: false,
        })
    }

    /// A request of the gateway's own, without effects.
    pub(crate) async fn ask(&self, peer: &Peer, method: Method, params: Object) -> Result<Reply, Failure> {
        let patience = self.settings.timeout();
        let exchange = self.prepare(peer, Outgoing::new(method, params), patience).await?;
        let ending = tokio::time::timeout(patience, exchange.run(&drop)).await;
        ending.inspect_err(|_| exchange.cancel()).map_err(|_| Failure::timeout())?.into_reply()
    }

    /// Hears what a server sends to an MCP session outside its calls. `Ok` means that it sends nothing.
    pub(crate) async fn listen(&self, peer: &Peer, sink: EventSink<'_>) -> Result<(), Failure> {
        let connected = tokio::time::timeout(self.settings.timeout(), self.connect(peer)).await;
        let link = connected.unwrap_or_else(|_| Err(Failure::timeout()))?;
        let ended = link.listen(sink).await;
        if let (Err(Failure { kind: FailureKind::SessionLost, .. }), Some(session)) = (&ended, &peer.session) {
            session.forget(link.epoch);
        }
        ended
    }

    /// Hands a client's notification to the server, if that is easily done.
    pub(crate) async fn notify(&self, peer: &Peer, method: &str) {
        if let Ok(Ok(link)) = tokio::time::timeout(self.settings.timeout(), self.connect(peer)).await {
            link.post_in_background(mcp::encode_notification(method, &Object::new()));
        }
    }
}

impl Exchange<'_> {
    /// Sends the request and waits for as long as it takes.
    pub(crate) async fn run(&self, sink: EventSink<'_>) -> SendOutcome {
        let link = self.link.lock().clone();
        let mut answer = link.call(&self.call, sink).await;
        if matches!(&answer.ending, SendOutcome::NotRun(failure) if failure.kind == FailureKind::SessionLost) {
            answer = Box::pin(self.run_in_new_session(link, sink)).await;
        } else if answer.session_lost {
            self.peer.session.iter().for_each(|session| session.forget(link.epoch));
        }
        // One request's refusal proves nothing about the server's revision. The next one asks again.
        if let SendOutcome::NotRun(Failure { kind: kind @ FailureKind::GenerationMismatch, .. }) = &mut answer.ending {
            self.upstream.greetings.forget(self.peer);
            *kind = FailureKind::Rejected;
        }
        self.record(match &answer.ending {
            SendOutcome::Reply(_) => answer.faulty.then_some(FailureKind::Faulty),
            SendOutcome::NotRun(failure) | SendOutcome::Unknown(failure) => Some(failure.kind),
        });
        answer.ending
    }

    /// Counts a timeout against the tool. The request goes on.
    pub(crate) fn record_timeout(&self) {
        self.record(Some(FailureKind::Timeout));
    }

    /// Asks the server to stop. Under stateless HTTP, dropping [`Self::run`] has said so already.
    pub(crate) fn cancel(&self) {
        let link = self.link.lock().clone();
        if !link.revision.is_stateless() || matches!(link.wire, Wire::Stdio(_)) {
            let params = json::into_object(json!({ "requestId": self.call.id }));
            link.post_in_background(mcp::encode_notification("notifications/cancelled", &params));
        }
    }

    /// For a stream, which ends by nobody listening any more.
    pub(crate) fn cancel_on_drop(mut self) -> Self {
        self.cancels_on_drop = true;
        self
    }

    async fn run_in_new_session(&self, old: Link, sink: EventSink<'_>) -> Answer {
        self.peer.session.iter().for_each(|session| session.forget(old.epoch));
        self.upstream.shared.tools_changed();
        let mut link = match self.upstream.connect(self.peer).await {
            Ok(link) => link,
            Err(failure) => return SendOutcome::NotRun(failure).into(),
        };
        link.censor.given.extend(&old.censor.given);
        *self.link.lock() = link.clone();
        link.call(&self.call, sink).await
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
