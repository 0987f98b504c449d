//! Routes the messages of one stream to the requests and listeners that share it.
//!
//! A question or a log message does not say which request it is about. It is delivered only where the open requests
//! leave no doubt about its client.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::inbound::Inbound;
use crate::crypto::digest::Digest;
use crate::json::RawObject;
use crate::mcp::{Message, Method, meta};
use crate::upstream::outcome::Failure;

/// The size of each receiver's queue. Unsolicited messages never take the last place, which is for the response.
const QUEUE_SIZE: usize = 2048;
/// How many `roots/list` requests are kept. A server may send one before the client has opened a stream.
const MAX_PENDING_ROOTS_REQUESTS: usize = 8;
/// How long a server may still ask or log about a call that was given up. Most servers never answer such a call.
const ABANDONED_CALL_LIFETIME: Duration = Duration::from_secs(60);
const MAX_ABANDONED_CALLS: usize = 256;

/// Tells apart the client sessions that share a stream. A stateless client's request has none, and nor has the gateway's.
pub(super) type SessionTag = Digest;
type Queue = mpsc::Sender<Delivery>;

pub(crate) struct Demux {
    /// The stream serves several callers, so a message that names no request cannot be given to any of them.
    serves_many_callers: bool,
    /// The identity of the stream's only caller, from that caller's first request on.
    pub(super) only_caller: Arc<OnceLock<Digest>>,
    routes: Arc<Mutex<DemuxRoutes>>,
}

#[derive(Default)]
struct DemuxRoutes {
    /// By id.
    requests: HashMap<u64, RequestRoute>,
    /// By number.
    listeners: BTreeMap<u64, ListenerRoute>,
    /// Numbers the requests and listeners, from oldest to newest.
    registered: u64,
    /// The session that made the latest request. What the server says between requests may be about that one.
    last_session: Option<SessionTag>,
    /// The calls that were given up and are still unanswered, from oldest to newest.
    abandoned: VecDeque<AbandonedCall>,
    pending_roots_requests: VecDeque<Inbound>,
    responses: u64,
    /// The number of the oldest request that has timed out or been given up since the last response.
    oldest_overdue: Option<u64>,
    on_overdue: Arc<Notify>,
    closed: Option<Failure>,
}

struct RequestRoute {
    queue: Queue,
    number: u64,
    method: Method,
    session: Option<SessionTag>,
    /// `None` for a request of the gateway's own.
    caller: Option<Digest>,
    is_overdue: bool,
}

struct AbandonedCall {
    id: u64,
    session: Option<SessionTag>,
    at: Instant,
}

struct ListenerRoute {
    queue: Queue,
    session: Option<SessionTag>,
}

pub(super) enum Delivery {
    Unsolicited(Inbound),
    Response(Inbound),
    Closed(Failure),
}

/// What [`Demux::route`] found a message to be.
#[derive(Debug, PartialEq)]
pub(super) enum Routed {
    AwaitedResponse,
    Unsolicited,
    /// A question that no client was given, and that still needs an answer.
    UnclaimedQuestion,
}

/// The messages for one request or listener. Dropping it removes its route.
pub(super) struct DemuxReceiver {
    route: RouteKey,
    queue: mpsc::Receiver<Delivery>,
    routes: Arc<Mutex<DemuxRoutes>>,
}

enum RouteKey {
    Request(u64),
    Listener(u64),
}

impl Demux {
    pub(super) fn new(serves_many_callers: bool) -> Self {
        Self { serves_many_callers, only_caller: Arc::default(), routes: Arc::default() }
    }

    pub(super) fn register_request(
        &self,
        id: u64,
        method: Method,
        session: Option<SessionTag>,
    ) -> Result<DemuxReceiver, Failure> {
        let mut routes = self.routes.lock();
        let number = routes.next_number()?;
        let (sender, queue) = mpsc::channel(QUEUE_SIZE);
        routes
            .requests
            .insert(id, RequestRoute { queue: sender, number, method, session, caller: None, is_overdue: false });
        routes.last_session = session.or(routes.last_session);
        Ok(DemuxReceiver { route: RouteKey::Request(id), queue, routes: self.routes.clone() })
    }

    /// Says for which caller the request with this id is made.
    pub(super) fn set_caller(&self, id: u64, caller: Digest) {
        if self.serves_many_callers {
            self.routes.lock().requests.entry(id).and_modify(|request| request.caller = Some(caller));
        } else {
            self.only_caller.get_or_init(|| caller);
        }
    }

    /// Whether another caller is waiting for a response.
    pub(super) fn is_awaited_by_other_than(&self, caller: Digest) -> bool {
        let routes = self.routes.lock();
        let mut awaited = routes.requests.values().filter(|request| request.has_timeout());
        awaited.any(|request| request.caller.is_some_and(|other| other != caller))
    }

    /// A receiver for the messages that belong to no request.
    pub(super) fn register_listener(&self, session: Option<SessionTag>) -> Result<DemuxReceiver, Failure> {
        let mut routes = self.routes.lock();
        let number = routes.next_number()?;
        let (sender, queue) = mpsc::channel(QUEUE_SIZE);
        for request in routes.pending_roots_requests.drain(..) {
            send_unsolicited(&sender, request);
        }
        routes.listeners.insert(number, ListenerRoute { queue: sender, session });
        Ok(DemuxReceiver { route: RouteKey::Listener(number), queue, routes: self.routes.clone() })
    }

    pub(super) fn route(&self, inbound: Inbound) -> Routed {
        let mut routes = self.routes.lock();
        match &inbound.message {
            Message::Response { id, .. } => {
                routes.responses += 1;
                routes.oldest_overdue = None;
                routes.abandoned.retain(|call| *id != call.id);
                let request = id.as_u64().and_then(|id| routes.requests.remove(&id));
                if request.is_some_and(|request| request.queue.try_send(Delivery::Response(inbound)).is_ok()) {
                    return Routed::AwaitedResponse;
                }
            }
            Message::Notification { method, params } => {
                for queue in self.recipients_of_notification(&routes, method, params) {
                    send_unsolicited(queue, inbound.clone());
                }
            }
            Message::Request { .. } if self.serves_many_callers => return Routed::UnclaimedQuestion,
            Message::Request { method, .. } => {
                // A process that may ask for roots serves one session, and asks without regard to any call.
                let is_for_roots = method == "roots/list";
                let listener = routes.listeners.values().next_back().filter(|_| is_for_roots);
                match listener.map(|listener| &listener.queue).or_else(|| routes.recipient_of_question()) {
                    Some(queue) => send_unsolicited(queue, inbound),
                    None if is_for_roots && routes.pending_roots_requests.len() < MAX_PENDING_ROOTS_REQUESTS => {
                        routes.pending_roots_requests.push_back(inbound);
                    }
                    None => return Routed::UnclaimedQuestion,
                }
            }
        }
        Routed::Unsolicited
    }

    /// Notes that a request has outlasted its timeout. One that is dropped unanswered is noted by itself.
    pub(super) fn note_overdue(&self, id: u64) {
        self.routes.lock().note_overdue(id);
    }

    /// Returns when a request has become overdue since this last returned.
    pub(super) async fn until_overdue(&self) {
        let on_overdue = self.routes.lock().on_overdue.clone();
        on_overdue.notified().await;
    }

    /// How many responses the server has sent, late ones included.
    pub(super) fn responses(&self) -> u64 {
        self.routes.lock().responses
    }

    pub(super) fn has_open_call(&self) -> bool {
        self.routes.lock().calls().next().is_some()
    }

    /// Whether the overdue requests may only be waiting behind an earlier one, which is still within its own timeout.
    pub(super) fn may_be_busy(&self) -> bool {
        let routes = self.routes.lock();
        let mut in_time = routes.requests.values().filter(|request| request.has_timeout() && !request.is_overdue);
        in_time.any(|request| routes.oldest_overdue.is_none_or(|overdue| request.number < overdue))
    }

    /// Ends every receiver. If the stream is closed twice, the first failure is kept.
    pub(super) fn close(&self, failure: Failure) {
        let mut routes = self.routes.lock();
        let failure = routes.closed.take().unwrap_or(failure);
        *routes = DemuxRoutes { closed: Some(failure), ..DemuxRoutes::default() };
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.routes.lock().closed.is_some()
    }

    fn recipients_of_notification<'a>(
        &self,
        routes: &'a DemuxRoutes,
        method: &str,
        params: &RawObject,
    ) -> Vec<&'a Queue> {
        let request = |id: serde_json::Value| routes.requests.get(&id.as_u64()?);
        let listeners = routes.listeners.values().map(|listener| &listener.queue);
        let named = params.get(meta::PROGRESS_TOKEN).or_else(|| params.object("_meta")?.get(meta::SUBSCRIPTION_ID));
        if let Some(id) = named {
            return Vec::from_iter(request(id).map(|request| &request.queue));
        }
        if method == "notifications/cancelled" {
            // It ends a `subscriptions/listen`, or takes back a question. A client that was not asked ignores the latter.
            return match params.get("requestId").and_then(request).filter(|it| it.method == Method::Listen) {
                Some(stream) => vec![&stream.queue],
                None => listeners.chain(routes.calls().map(|call| &call.queue)).collect(),
            };
        }
        if method.ends_with("/list_changed") || method.ends_with("/updated") {
            return listeners.collect();
        }
        Vec::from_iter(routes.recipient_of_log().filter(|_| !self.serves_many_callers))
    }
}

impl DemuxRoutes {
    /// Fails once the stream is closed.
    fn next_number(&mut self) -> Result<u64, Failure> {
        self.closed.clone().map_or(Ok(()), Err)?;
        self.registered += 1;
        Ok(self.registered)
    }

    fn note_overdue(&mut self, id: u64) {
        let Some(request) = self.requests.get_mut(&id).filter(|request| request.has_timeout()) else { return };
        request.is_overdue = true;
        self.oldest_overdue = Some(self.oldest_overdue.map_or(request.number, |oldest| oldest.min(request.number)));
        self.on_overdue.notify_one();
    }

    /// The open requests about which a server may ask.
    fn calls(&self) -> impl Iterator<Item = &RequestRoute> {
        self.requests.values().filter(|request| request.method.is_call())
    }

    fn give_up(&mut self, id: u64) {
        self.note_overdue(id);
        let Some(call) = self.requests.remove(&id).filter(|request| request.method.is_call()) else { return };
        if self.abandoned.len() == MAX_ABANDONED_CALLS {
            self.abandoned.pop_front();
        }
        self.abandoned.push_back(AbandonedCall { id, session: call.session, at: Instant::now() });
    }

    /// Whether the server may still be working on a call that some other client than `session` has given up.
    fn has_abandoned_call_outside(&self, session: Option<SessionTag>) -> bool {
        let mut recent = self.abandoned.iter().filter(|call| call.at.elapsed() < ABANDONED_CALL_LIFETIME);
        recent.any(|call| session.is_none() || call.session != session)
    }

    /// The newest call, if all calls are one client's. A question outlives the call that carried it.
    fn recipient_of_question(&self) -> Option<&Queue> {
        let Some(newest) = self.calls().max_by_key(|call| call.number) else { return self.recipient_between_calls() };
        let is_same_client = |call: &RequestRoute| {
            call.number == newest.number || call.session.is_some() && call.session == newest.session
        };
        (self.calls().all(is_same_client) && !self.has_abandoned_call_outside(newest.session)).then_some(&newest.queue)
    }

    /// The only call or, if one session has several, that session's listener.
    fn recipient_of_log(&self) -> Option<&Queue> {
        let mut calls = self.calls();
        match (calls.next(), calls.next()) {
            (None, _) => self.recipient_between_calls(),
            (Some(first), _) if self.has_abandoned_call_outside(first.session) => None,
            (Some(only), None) => Some(&only.queue),
            (Some(_), Some(_)) => self.listener_of(only_one(self.calls().map(|call| call.session))??),
        }
    }

    /// The session that has other requests open, or else the only one that uses the stream.
    fn recipient_between_calls(&self) -> Option<&Queue> {
        let in_sessions = || self.requests.values().filter(|request| request.session.is_some());
        let newest = in_sessions().max_by_key(|request| request.number);
        let session = match newest {
            Some(_) => only_one(in_sessions().filter_map(|request| request.session)),
            None => only_one(self.listeners.values().filter_map(|listener| listener.session).chain(self.last_session)),
        };
        let session = session.filter(|session| !self.has_abandoned_call_outside(Some(*session)))?;
        self.listener_of(session).or(newest.map(|request| &request.queue))
    }

    fn listener_of(&self, session: SessionTag) -> Option<&Queue> {
        Some(&self.listeners.values().rfind(|listener| listener.session == Some(session))?.queue)
    }
}

impl RequestRoute {
    /// A stream has none. The requests that check on a server must not cause another check.
    fn has_timeout(&self) -> bool {
        !matches!(self.method, Method::Listen | Method::Ping | Method::Discover)
    }
}

/// The value of the items, if there are any and all are equal.
fn only_one<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.all(|item| item == first).then_some(first)
}

fn send_unsolicited(queue: &Queue, inbound: Inbound) {
    if queue.capacity() > 1 {
        let _ = queue.try_send(Delivery::Unsolicited(inbound));
    }
}

impl DemuxReceiver {
    pub(super) async fn next(&mut self) -> Delivery {
        if let Some(delivery) = self.queue.recv().await {
            return delivery;
        }
        let failure = self.routes.lock().closed.clone();
        Delivery::Closed(failure.unwrap_or_else(|| Failure::unreachable("the stream ended")))
    }
}

impl Drop for DemuxReceiver {
    fn drop(&mut self) {
        let mut routes = self.routes.lock();
        match self.route {
            RouteKey::Request(id) => routes.give_up(id),
            RouteKey::Listener(number) => drop(routes.listeners.remove(&number)),
        }
    }
}
