//! Routes the messages of one stream to the calls and listeners that share it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::inbound::Inbound;
use crate::mcp::{Message, meta};
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::encoding::next_id;

/// The size of each receiver's queue. Unsolicited messages never take the last place, which is for the response.
const QUEUE_SIZE: usize = 2048;
/// How many `roots/list` requests are kept. A server may send one before the client has opened a stream.
const MAX_PENDING_ROOTS_REQUESTS: usize = 8;

pub(crate) struct Demux {
    /// The stream serves several callers, so a notification that names no call cannot be given to any of them.
    serves_many_callers: bool,
    routes: Arc<Mutex<DemuxRoutes>>,
}

#[derive(Default)]
struct DemuxRoutes {
    /// By id, which orders them from oldest to newest.
    calls: BTreeMap<u64, CallRoute>,
    listeners: BTreeMap<u64, mpsc::Sender<Delivery>>,
    pending_roots_requests: VecDeque<Inbound>,
    closed: Option<Failure>,
}

struct CallRoute {
    queue: mpsc::Sender<Delivery>,
    /// Whether a server's question could be about this call.
    takes_questions: bool,
}

pub(super) enum Delivery {
    Unsolicited(Inbound),
    Response(Inbound),
    Closed(Failure),
}

/// What [`Demux::route`] found a message to be.
#[derive(PartialEq)]
pub(super) enum Routed {
    AwaitedResponse,
    Unsolicited,
}

/// The messages for one call or listener. Dropping it removes its route.
pub(super) struct DemuxReceiver {
    id: u64,
    queue: mpsc::Receiver<Delivery>,
    routes: Arc<Mutex<DemuxRoutes>>,
}

impl Demux {
    pub(super) fn new(serves_many_callers: bool) -> Self {
        Self { serves_many_callers, routes: Arc::default() }
    }

    pub(super) fn register_call(&self, id: u64, takes_questions: bool) -> Result<DemuxReceiver, Failure> {
        let mut routes = self.routes.lock();
        routes.check_open()?;
        let (sender, queue) = mpsc::channel(QUEUE_SIZE);
        routes.calls.insert(id, CallRoute { queue: sender, takes_questions });
        Ok(DemuxReceiver { id, queue, routes: self.routes.clone() })
    }

    /// A receiver for the messages that belong to no call.
    pub(super) fn register_listener(&self) -> Result<DemuxReceiver, Failure> {
        let mut routes = self.routes.lock();
        routes.check_open()?;
        let (sender, queue) = mpsc::channel(QUEUE_SIZE);
        for request in routes.pending_roots_requests.drain(..) {
            send_unsolicited(&sender, request);
        }
        let id = next_id();
        routes.listeners.insert(id, sender);
        Ok(DemuxReceiver { id, queue, routes: self.routes.clone() })
    }

    pub(super) fn route(&self, inbound: Inbound) -> Routed {
        let mut routes = self.routes.lock();
        let recipient = match &inbound.message {
            Message::Response { id, .. } => {
                let call = id.as_u64().and_then(|id| routes.calls.remove(&id));
                let is_delivered = call.is_some_and(|call| call.queue.try_send(Delivery::Response(inbound)).is_ok());
                return if is_delivered { Routed::AwaitedResponse } else { Routed::Unsolicited };
            }
            Message::Notification { method, params } => {
                let call_id =
                    params.get(meta::PROGRESS_TOKEN).or_else(|| params.object("_meta")?.get(meta::SUBSCRIPTION_ID));
                if let Some(id) = call_id {
                    id.as_u64().and_then(|id| routes.calls.get(&id)).map(|call| &call.queue)
                } else if method.ends_with("/list_changed") || method.ends_with("/updated") {
                    for listener in routes.listeners.values() {
                        send_unsolicited(listener, inbound.clone());
                    }
                    None
                } else if self.serves_many_callers {
                    None
                } else {
                    routes.likeliest_recipient()
                }
            }
            Message::Request { method, .. } if method == "roots/list" && !self.serves_many_callers => {
                if routes.likeliest_recipient().is_none() {
                    if routes.pending_roots_requests.len() < MAX_PENDING_ROOTS_REQUESTS {
                        routes.pending_roots_requests.push_back(inbound);
                    }
                    return Routed::Unsolicited;
                }
                routes.newest_listener().or_else(|| routes.likeliest_recipient())
            }
            // A shared process was offered no client features, so any recipient refuses its question.
            Message::Request { .. } => routes.likeliest_recipient(),
        };
        if let Some(queue) = recipient {
            send_unsolicited(queue, inbound);
        }
        Routed::Unsolicited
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
}

impl DemuxRoutes {
    fn check_open(&self) -> Result<(), Failure> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    fn newest_listener(&self) -> Option<&mpsc::Sender<Delivery>> {
        self.listeners.values().next_back()
    }

    /// For a message that names no call: the newest call that takes questions, else the newest listener, else
    /// the newest other call.
    fn likeliest_recipient(&self) -> Option<&mpsc::Sender<Delivery>> {
        let asking_call = self.calls.values().rfind(|call| call.takes_questions).map(|call| &call.queue);
        asking_call.or_else(|| self.newest_listener()).or_else(|| Some(&self.calls.values().next_back()?.queue))
    }
}

fn send_unsolicited(queue: &mpsc::Sender<Delivery>, inbound: Inbound) {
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
        routes.calls.remove(&self.id);
        routes.listeners.remove(&self.id);
    }
}
