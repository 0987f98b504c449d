//! Finds the call that a question is about, where a handshake server asks it on a stream that several calls share.
//!
//! A stateless client can be asked only in the response to a call. So a question that could be about several calls, or
//! about none, is dropped, which answers it with an error.

use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::upstream::event::{EventSink, ServerEvent, ServerQuestion};

/// How many events may wait for a call's task to take them.
const MAX_QUEUED: usize = 64;

/// The calls that are open in one hidden session.
#[derive(Default)]
pub(in crate::upstream) struct OpenCalls(Mutex<Vec<Arc<Inbox>>>);

#[derive(Default)]
struct Inbox {
    events: Mutex<Vec<ServerEvent>>,
    filled: Notify,
    /// Each of the call's open questions holds a copy.
    waiting: Arc<()>,
}

/// A call's place among the [`OpenCalls`], until it is dropped.
pub(in crate::upstream) struct OpenCall<'a> {
    all: &'a OpenCalls,
    inbox: Arc<Inbox>,
}

impl OpenCalls {
    pub(in crate::upstream) fn add(&self) -> OpenCall<'_> {
        let inbox = Arc::<Inbox>::default();
        self.0.lock().push(inbox.clone());
        OpenCall { all: self, inbox }
    }

    /// Gives the question to the only call, or else to the only one that is not waiting for an answer already.
    pub(super) fn assign(&self, mut question: ServerQuestion) {
        let calls = self.0.lock();
        let mut candidates = calls.iter().filter(|call| calls.len() == 1 || Arc::strong_count(&call.waiting) == 1);
        if let (Some(call), None) = (candidates.next(), candidates.next()) {
            question.waiting_call = Some(call.waiting.clone());
            call.push(ServerEvent::Question(question));
        } else if !calls.is_empty() {
            tracing::warn!("a server asked a question that could be about any of several calls, so it was refused");
        }
    }

    /// Gives each call the event that `make` returns.
    pub(super) fn tell_all(&self, make: impl Fn() -> ServerEvent) {
        self.0.lock().iter().for_each(|call| call.push(make()));
    }
}

impl Inbox {
    fn push(&self, event: ServerEvent) {
        let mut events = self.events.lock();
        if events.len() < MAX_QUEUED {
            events.push(event);
            self.filled.notify_one();
        }
    }
}

impl OpenCall<'_> {
    /// Takes an event that the transport has delivered to this call.
    pub(in crate::upstream) fn on_event(&self, event: ServerEvent, sink: EventSink) {
        match event {
            ServerEvent::Question(mut question) if question.is_attributed() => {
                question.waiting_call = Some(self.inbox.waiting.clone());
                sink(ServerEvent::Question(question));
            }
            ServerEvent::Question(question) => self.all.assign(question),
            notification => sink(notification),
        }
    }

    /// Hands on the events that are assigned to this call, for as long as it is polled.
    pub(in crate::upstream) async fn receive(&self, sink: EventSink<'_>) -> Infallible {
        loop {
            self.inbox.filled.notified().await;
            let events = std::mem::take(&mut *self.inbox.events.lock());
            events.into_iter().for_each(sink);
        }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.all.0.lock().retain(|call| !Arc::ptr_eq(call, &self.inbox));
    }
}
