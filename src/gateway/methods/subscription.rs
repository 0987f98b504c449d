//! What a client without a session listens for, and how the upstream is followed for it.
//!
//! The client is promised only the resources that the upstream has acknowledged. The gateway reports list changes by
//! itself, so it can always promise those.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Notify;

use super::changes::{LIST_CHANGES, StreamBackoff};
use crate::caller::Caller;
use crate::clearance::Cleared;
use crate::gateway::call::{LiveEnvironment, authorize_and_count};
use crate::gateway::filter::MAX_URI;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{AuditRecord, Operation, RequestContext};
use crate::gateway::send::pass_event;
use crate::json::RawObject;
use crate::limits::WithinRates;
use crate::mcp;
use crate::policy::{Authorized, Facts, TargetKind};
use crate::upstream::{Failure, ServerEvent};

const MAX_SUBSCRIPTIONS: usize = 1000;
const UPDATED: &str = "notifications/resources/updated";
/// How long the acknowledgement of list changes alone waits for the upstream's.
const ACKNOWLEDGE_LISTS_WITHIN: Duration = Duration::from_secs(2);
/// How often the upstream's stream may fail before a client that still waits for its acknowledgement is told.
const ATTEMPTS_BEFORE_ACKNOWLEDGEMENT: u64 = 3;

/// What a client without a session asked to be notified of, and may be.
pub(crate) struct Subscription {
    /// Names from [`LIST_CHANGES`].
    pub lists: Vec<&'static str>,
    /// `None` if the client asked for no updates of resources.
    resources: Option<Vec<(Authorized, WithinRates)>>,
}

/// The client's stream, as far as following the upstream needs it.
struct Follower<'a> {
    context: RequestContext<'a>,
    caller: &'a Caller,
    subscription: &'a Subscription,
    on_acknowledged: &'a (dyn Fn(&[&str]) + Sync),
    /// The resources that the client has been promised. `None` until its stream is acknowledged.
    promised: OnceLock<Vec<&'a str>>,
    /// Fires if the upstream declines a resource that the client has been promised.
    promise_broken: Notify,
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

    /// Delivers the upstream's notifications to the client, after calling `on_acknowledged` once with the resources that
    /// it is promised. It fails if that point is not reached. It returns `Ok` when the promise can no longer be kept.
    pub(crate) async fn follow(
        &self,
        context: RequestContext<'_>,
        caller: &Arc<Caller>,
        on_acknowledged: &(dyn Fn(&[&str]) + Sync),
    ) -> Result<(), RequestError> {
        let follower = Follower {
            context,
            caller,
            subscription: self,
            on_acknowledged,
            promised: OnceLock::new(),
            promise_broken: Notify::new(),
        };
        let following = async {
            follower.keep_listening(caller).await?;
            follower.settle(Vec::new());
            std::future::pending().await
        };
        tokio::select! {
            failed = following => failed,
            failure = follower.acknowledge_in_time() => Err(failure.into()),
            () = follower.promise_broken.notified() => Ok(()),
        }
    }

    fn has_resources(&self) -> bool {
        self.resources.as_ref().is_some_and(|resources| !resources.is_empty())
    }
}

impl<'a> Follower<'a> {
    /// Listens again whenever the upstream's stream breaks. `Ok` means that the upstream has no such stream.
    async fn keep_listening(&self, caller: &Arc<Caller>) -> Result<(), Failure> {
        let Some(access) = self.context.access(caller) else { return Ok(()) };
        let peer = self.context.peer(&access, caller);
        let upstream = &self.context.backend().upstream;
        let mut backoff = StreamBackoff::new();
        for attempt in 1.. {
            let cleared = Cleared::listen(&access, &self.subscription.lists, self.subscription.resources.as_deref());
            let is_open = AtomicBool::new(false);
            let sink = |event| self.on_event(event, !is_open.swap(true, Relaxed));
            let Err(failure) = Box::pin(upstream.subscribe(&peer, cleared, &sink)).await else { break };
            let is_awaited = self.promised.get().is_none() && self.subscription.has_resources();
            if is_awaited && attempt >= ATTEMPTS_BEFORE_ACKNOWLEDGEMENT {
                return Err(failure);
            }
            backoff.wait(None, is_open.load(Relaxed)).await;
        }
        Ok(())
    }

    /// Returns only if resources are asked for and the upstream says nothing of them within its timeout.
    async fn acknowledge_in_time(&self) -> Failure {
        if self.subscription.has_resources() {
            tokio::time::sleep(self.context.backend().settings().timeout()).await;
            if self.promised.get().is_none() {
                return Failure::timeout();
            }
        } else {
            tokio::time::sleep(ACKNOWLEDGE_LISTS_WITHIN).await;
            self.settle(Vec::new());
        }
        std::future::pending().await
    }

    fn on_event(&self, event: ServerEvent, is_first_of_stream: bool) {
        let ServerEvent::Notification { method, params } = &event else { return };
        let is_acknowledgement = method == mcp::ACKNOWLEDGED;
        if is_first_of_stream {
            let mut agreed = Vec::from_iter(self.subscription.uris().into_iter().flatten());
            // A server that begins without an acknowledgement has declined nothing.
            if is_acknowledgement {
                let theirs = params.get("notifications").unwrap_or_default();
                let theirs = theirs["resourceSubscriptions"].as_array().map_or(&[][..], Vec::as_slice);
                agreed.retain(|uri| theirs.iter().any(|it| it == uri));
            }
            let had_gap = self.promised.get().is_some();
            if self.settle(agreed) && had_gap {
                self.report_gap();
            }
        }
        let is_promised = |uri: &str| self.promised().iter().any(|whole| mcp::is_part_of(uri, whole));
        if !is_acknowledgement && (method != UPDATED || params.text("uri").is_some_and(|uri| is_promised(&uri))) {
            pass_event(self.context, self.caller, event);
        }
    }

    /// Promises the client the `agreed` resources, unless it has its promise already. Returns whether that is kept.
    fn settle(&self, agreed: Vec<&'a str>) -> bool {
        let promised = self.promised.get_or_init(|| {
            (self.on_acknowledged)(&agreed);
            agreed.clone()
        });
        let is_kept = promised.iter().all(|uri| agreed.contains(uri));
        if !is_kept {
            self.promise_broken.notify_one();
        }
        is_kept
    }

    /// Anything may have changed while the upstream had no stream.
    fn report_gap(&self) {
        let notify = |method: &str, params| {
            pass_event(self.context, self.caller, ServerEvent::Notification { method: method.to_owned(), params });
        };
        for (method, _) in LIST_CHANGES {
            notify(method, RawObject::default());
        }
        for uri in self.promised() {
            let mut params = RawObject::default();
            params.set_text("uri", uri);
            notify(UPDATED, params);
        }
    }

    fn promised(&self) -> &[&'a str] {
        self.promised.get().map_or(&[], Vec::as_slice)
    }
}
