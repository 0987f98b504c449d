//! Follows an upstream's change notifications for a client's long-lived stream.
//!
//! The client's stream stays open while the upstream's comes and goes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::caller::Caller;
use crate::clearance::Cleared;
use crate::clock::Backoff;
use crate::gateway::call::{LiveEnvironment, authorize_and_count};
use crate::gateway::filter::MAX_URI;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{AuditRecord, Operation, RequestContext};
use crate::gateway::send::pass_event;
use crate::limits::WithinRates;
use crate::mcp::Reply;
use crate::policy::{Authorized, Facts, TargetKind, UpstreamAccess};
use crate::upstream::{Failure, Peer, SendOutcome};

/// Each notification that a list has changed, with the name by which a subscription asks for it.
pub(crate) const LIST_CHANGES: [(&str, &str); 3] = [
    ("notifications/tools/list_changed", "toolsListChanged"),
    ("notifications/prompts/list_changed", "promptsListChanged"),
    ("notifications/resources/list_changed", "resourcesListChanged"),
];
const MAX_SUBSCRIPTIONS: usize = 1000;
/// A stream that has lasted this long counts as open.
const OPEN_AFTER: Duration = Duration::from_secs(1);
/// A stream that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// What a client without a session asked to be notified of, and may be.
pub(crate) struct Subscription {
    /// Names from [`LIST_CHANGES`].
    pub lists: Vec<&'static str>,
    /// `None` if the client asked for no updates of resources.
    resources: Option<Vec<(Authorized, WithinRates)>>,
}

impl Subscription {
    /// Leaves out the resources that the caller may not read. The stream counts once against each rate limit that
    /// covers any of the others.
    pub(crate) async fn new(
        context: RequestContext<'_>,
        operation: &mut Operation,
        record: &mut AuditRecord,
    ) -> Result<Self, RequestError> {
        let asked = operation.params.others.get("notifications").filter(Value::is_object);
        let asked = asked.ok_or_else(|| RequestError::invalid_params("`notifications` must be an object."))?;
        let lists = LIST_CHANGES.into_iter().map(|(_, name)| name).filter(|name| asked[name] == true).collect();
        let Some(uris) = asked["resourceSubscriptions"].as_array() else { return Ok(Self { lists, resources: None }) };
        if uris.len() > MAX_SUBSCRIPTIONS || uris.iter().any(|uri| uri.as_str().is_none_or(|uri| uri.len() > MAX_URI)) {
            return Err(RequestError::invalid_params("A stream takes 1,000 subscriptions of 4 KiB each."));
        }
        let live = LiveEnvironment::new(context, operation.caller.clone());
        let mut resources = Vec::new();
        for uri in uris.iter().filter_map(Value::as_str) {
            let rules = context.backend().policy.rules_for(TargetKind::Resource, uri);
            if rules.authorize(Facts::new(&operation.caller, TargetKind::Resource, uri)).is_err() {
                continue;
            }
            let findings = &mut record.findings;
            resources
                .push(authorize_and_count(&live, operation, TargetKind::Resource, uri, live.now(), findings).await?);
        }
        // The audit line is about the whole stream, which no single rule allowed.
        record.findings.rule = None;
        record.findings.monitored.sort();
        record.findings.monitored.dedup();
        Ok(Self { lists, resources: Some(resources) })
    }

    /// The URIs of the resources, if the client asked for any.
    pub(crate) fn uris(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.resources.as_ref()?.iter().map(|(resource, _)| &*resource.target().name))
    }

    /// Fails if the server cannot serve this client at all, so that the client is told before its stream opens.
    pub(crate) async fn check_upstream(context: RequestContext<'_>, caller: &Arc<Caller>) -> Result<(), RequestError> {
        if let Some(access) = context.access(caller) {
            context.backend().upstream.server_info(&context.peer(&access, caller)).await?;
        }
        Ok(())
    }

    /// Delivers the upstream's notifications to the client. It returns only if there are none to follow. `after_gap` is
    /// called when some may have been lost.
    pub(crate) async fn follow(&self, context: RequestContext<'_>, caller: &Arc<Caller>, after_gap: impl Fn()) {
        let Some(access) = context.access(caller) else { return };
        let peer = context.peer(&access, caller);
        keep_listening(|| self.listen(context, &access, &peer), after_gap).await;
    }

    /// `Ok` means that the upstream has no such stream.
    async fn listen(&self, context: RequestContext<'_>, access: &UpstreamAccess, peer: &Peer) -> Result<(), Failure> {
        let upstream = &context.backend().upstream;
        let cleared = Cleared::listen(access, &self.lists, self.resources.as_deref());
        let exchange = Box::pin(upstream.prepare(peer, cleared, upstream.settings.timeout())).await?.cancel_on_drop();
        match exchange.run(&|event| pass_event(context, peer.caller(), event)).await {
            SendOutcome::Reply(Reply::Error(_)) => Ok(()),
            SendOutcome::Reply(Reply::Result(_)) => Err(Failure::unreachable("it ended its stream")),
            SendOutcome::NotRun(failure) | SendOutcome::Unknown(failure) => Err(failure),
        }
    }
}

/// Like [`Subscription::follow`], for what a server sends to a session outside its calls.
pub(crate) async fn follow_session(context: RequestContext<'_>, caller: &Arc<Caller>, after_gap: impl Fn()) {
    let Some(access) = context.access(caller) else { return };
    let peer = context.peer(&access, caller);
    let sink = |event| pass_event(context, caller, event);
    keep_listening(|| context.backend().upstream.listen(&peer, &sink), after_gap).await;
}

/// Listens again whenever the stream breaks, until `listen` says with `Ok` that there is none.
async fn keep_listening<Listening>(listen: impl Fn() -> Listening, after_gap: impl Fn())
where
    Listening: Future<Output = Result<(), Failure>>,
{
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    let mut had_gap = false;
    loop {
        let started = Instant::now();
        let mut listening = Box::pin(listen());
        let ended = match tokio::time::timeout(OPEN_AFTER, &mut listening).await {
            Ok(ended) => ended,
            Err(_) => {
                if had_gap {
                    after_gap();
                }
                listening.await
            }
        };
        if ended.is_ok() {
            return;
        }
        if started.elapsed() > STABLE_AFTER {
            backoff.reset();
        }
        had_gap = true;
        backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_broken_stream_is_opened_again_with_backoff_and_the_gap_is_reported_once_it_holds() {
        let start = Instant::now();
        let (opened_at, gaps_at) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        // Three streams fail at once, the fourth lasts 10 s, and then the server has none.
        let listen = || async {
            opened_at.lock().push(start.elapsed().as_millis());
            let number = opened_at.lock().len();
            tokio::time::sleep(Duration::from_secs(if number == 4 { 10 } else { 0 })).await;
            if number < 5 { Err(Failure::timeout()) } else { Ok(()) }
        };
        keep_listening(listen, || gaps_at.lock().push(start.elapsed().as_millis())).await;
        assert_eq!(*opened_at.lock(), [0, 250, 750, 1750, 12_000]);
        assert_eq!(*gaps_at.lock(), [2750]);
    }
}
