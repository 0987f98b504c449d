//! What a client without a session listens for, and how the upstreams are followed for it.
//!
//! The client is promised only the resources that the upstream has acknowledged. The gateway reports list changes by
//! itself, so it can always promise those.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::select_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::changes::{StreamBackoff, follow_late_lists};
use crate::caller::Caller;
use crate::clearance::Cleared;
use crate::gateway::call::{LiveEnvironment, LiveFacts, authorize_and_count};
use crate::gateway::filter::MAX_URI;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{AuditRecord, EndpointContext, Operation, RequestContext};
use crate::gateway::send::pass_event;
use crate::json::RawObject;
use crate::limits::WithinRates;
use crate::mcp::{self, LIST_CHANGES};
use crate::policy::{Authorized, Facts, TargetKind, UriOwner};
use crate::upstream::{Failure, ServerEvent};

const MAX_SUBSCRIPTIONS: usize = 1000;
const UPDATED: &str = "notifications/resources/updated";
/// How long the acknowledgement of list changes alone waits for the upstream's.
const ACKNOWLEDGE_LISTS_WITHIN: Duration = Duration::from_secs(2);
/// How often the upstream's stream may fail before a client that still waits for its acknowledgement is told.
const ATTEMPTS_BEFORE_ACKNOWLEDGEMENT: u64 = 3;
/// On a merged endpoint, how long the acknowledgement waits for one member: of list changes alone, and of resources.
const MEMBER_LISTS_TIMEOUT: Duration = Duration::from_millis(500);
const MEMBER_RESOURCES_TIMEOUT: Duration = Duration::from_secs(5);

/// What a client without a session asked to be notified of, and may be.
pub(crate) struct Subscription {
    /// Names from [`LIST_CHANGES`].
    pub lists: Vec<&'static str>,
    /// The resources of each of the endpoint's upstreams. `None` if the client asked for no updates of resources.
    resources: Option<Vec<Vec<SubscribedResource>>>,
}

type SubscribedResource = (Authorized, WithinRates);

/// The client's stream, as far as following one upstream needs it.
struct Follower<'a> {
    context: RequestContext<'a>,
    caller: &'a Caller,
    lists: &'a [&'static str],
    resources: Option<&'a [SubscribedResource]>,
    on_acknowledged: &'a (dyn Fn(&[&str]) + Sync),
    /// The resources that the client has been promised. `None` until its stream is acknowledged.
    promised: OnceLock<Vec<&'a str>>,
    /// Fires if the upstream declines a resource that the client has been promised.
    promise_broken: Notify,
}

impl Subscription {
    /// Leaves out the resources that the caller may not read, and those that several members allow. The stream counts once
    /// against each rate limit of an upstream that covers any of the others.
    pub(crate) async fn new(
        context: EndpointContext<'_>,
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
        let members = &context.route.endpoint.members;
        let mut uris_by_member = vec![Vec::new(); members.len()];
        for uri in uris.iter().filter_map(Value::as_str) {
            let policies = members.iter().map(|member| &*member.policy);
            let owner =
                if members.len() == 1 { UriOwner::One(0) } else { UriOwner::find(policies, &operation.caller, uri) };
            if let UriOwner::One(index) = owner {
                uris_by_member[index].push(uri);
            }
        }
        let mut resources = Vec::new();
        for (member, uris) in members.iter().zip(uris_by_member) {
            resources.push(authorize_each(context.at(member), operation, &uris, record).await?);
        }
        // The audit line is about the whole stream, which no single rule allowed.
        record.findings.rule = None;
        record.findings.monitored.sort();
        record.findings.monitored.dedup();
        Ok(Self { lists, resources: Some(resources) })
    }

    /// The URIs of the resources, if the client asked for any.
    pub(crate) fn uris(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.resources.as_ref()?.iter().flatten().map(|(resource, _)| &*resource.target().name))
    }

    /// Delivers the upstreams' notifications to the client, after calling `on_acknowledged` once with the resources that
    /// it is promised. It fails if that point is not reached. It returns `Ok` when the promise can no longer be kept.
    pub(crate) async fn follow(
        &self,
        context: EndpointContext<'_>,
        caller: &Arc<Caller>,
        on_acknowledged: &(dyn Fn(&[&str]) + Sync),
    ) -> Result<(), RequestError> {
        let members = &context.route.endpoint.members;
        let promises = Mutex::new(Vec::new());
        let on_promise = |uris: &[&str]| {
            let mut promises = promises.lock();
            promises.push(Vec::from_iter(uris.iter().map(|uri| (*uri).to_owned())));
            if promises.len() == members.len() {
                on_acknowledged(&Vec::from_iter(std::mem::take(&mut *promises).iter().flatten().map(String::as_str)));
            }
        };
        let followers = members.iter().enumerate().map(|(index, member)| {
            let follower = Follower {
                context: context.at(member),
                caller,
                lists: &self.lists,
                resources: self.resources.as_ref().map(|resources| &resources[index][..]),
                on_acknowledged: &on_promise,
                promised: OnceLock::new(),
                promise_broken: Notify::new(),
            };
            Box::pin(follower.follow(caller))
        });
        let late_lists = async {
            follow_late_lists(context, caller).await;
            std::future::pending().await
        };
        tokio::select! {
            (ended, ..) = select_all(followers) => ended,
            never = late_lists => never,
        }
    }
}

async fn authorize_each(
    context: RequestContext<'_>,
    operation: &mut Operation,
    uris: &[&str],
    record: &mut AuditRecord,
) -> Result<Vec<SubscribedResource>, RequestError> {
    // The limits of two upstreams may have the same id.
    operation.counted_rates.clear();
    let live = LiveEnvironment::new(context, operation.caller.clone());
    let source = LiveFacts::new(&live, operation, record);
    let mut resources = Vec::new();
    for uri in uris {
        let rules = context.backend().policy.rules_for(TargetKind::Resource, uri);
        if rules.authorize(Facts::new(&operation.caller, TargetKind::Resource, uri)).is_ok() {
            let findings = &mut record.findings;
            resources.push(
                authorize_and_count(&live, &source, operation, TargetKind::Resource, uri, live.now(), findings).await?,
            );
        }
    }
    Ok(resources)
}

impl<'a> Follower<'a> {
    async fn follow(self, caller: &Arc<Caller>) -> Result<(), RequestError> {
        let following = async {
            self.keep_listening(caller).await?;
            self.settle(Vec::new());
            std::future::pending().await
        };
        tokio::select! {
            failed = following => failed,
            failure = self.acknowledge_in_time() => Err(failure.into()),
            () = self.promise_broken.notified() => Ok(()),
        }
    }

    /// Listens again whenever the upstream's stream breaks. `Ok` means that the upstream has no such stream.
    async fn keep_listening(&self, caller: &Arc<Caller>) -> Result<(), Failure> {
        let context = self.context;
        let is_wanted = self.has_resources() || !self.lists.is_empty() || !context.is_merged();
        let Some(access) = context.access(caller).filter(|_| is_wanted) else { return Ok(()) };
        let peer =
            if self.has_resources() { context.peer(&access, caller) } else { context.background_peer(&access, caller) };
        let mut backoff = StreamBackoff::new();
        for attempt in 1.. {
            let cleared = Cleared::listen(&access, self.lists, self.resources);
            let is_open = AtomicBool::new(false);
            let sink = |event| self.on_event(event, !is_open.swap(true, Relaxed));
            let Err(failure) = Box::pin(context.backend().upstream.subscribe(&peer, cleared, &sink)).await else {
                // A member that was down is back, and may have been left out of the lists.
                if attempt > 1 && context.is_merged() {
                    self.report_gap();
                }
                break;
            };
            let is_awaited = self.promised.get().is_none() && self.has_resources();
            if is_awaited && attempt >= ATTEMPTS_BEFORE_ACKNOWLEDGEMENT {
                self.fail_or_decline(failure)?;
            }
            backoff.wait(None, is_open.load(Relaxed)).await;
        }
        Ok(())
    }

    /// Returns only if resources are asked for and the upstream says nothing of them in time.
    async fn acknowledge_in_time(&self) -> Failure {
        let timeout = match (self.has_resources(), self.context.is_merged()) {
            (true, false) => self.context.backend().settings().timeout(),
            (true, true) => MEMBER_RESOURCES_TIMEOUT,
            (false, false) => ACKNOWLEDGE_LISTS_WITHIN,
            (false, true) => MEMBER_LISTS_TIMEOUT,
        };
        tokio::time::sleep(timeout).await;
        if self.promised.get().is_none()
            && let Err(failure) = self.fail_or_decline(Failure::timeout())
        {
            return failure;
        }
        std::future::pending().await
    }

    /// For an upstream that has not acknowledged anything. One member's failure leaves the others alone, so its resources
    /// are declined instead.
    fn fail_or_decline(&self, failure: Failure) -> Result<(), Failure> {
        if self.has_resources() && !self.context.is_merged() {
            return Err(failure);
        }
        self.settle(Vec::new());
        Ok(())
    }

    fn has_resources(&self) -> bool {
        self.resources.is_some_and(|resources| !resources.is_empty())
    }

    fn on_event(&self, event: ServerEvent, is_first_of_stream: bool) {
        let ServerEvent::Notification { method, params } = &event else { return };
        let is_acknowledgement = method == mcp::ACKNOWLEDGED;
        if is_first_of_stream {
            let mut agreed = Vec::from_iter(self.resources.into_iter().flatten().map(|(it, _)| &*it.target().name));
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
