//! A response body: parts that are ready, then whatever a stream still brings.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
// An idle channel of this crate takes a tenth of the memory of one of Tokio's.
use futures_channel::mpsc;
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::DropGuard;

use crate::gateway::Permit;
use crate::mcp::sse;

/// Load balancers cut a connection that has been silent for as little as 30 s.
pub(super) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Body {
    ready: VecDeque<Bytes>,
    stream: Option<EventStream>,
    /// The request counts as in flight until its response has been sent.
    pub(super) permit: Option<Arc<Permit>>,
    /// Tells a request that is still streaming when its client has gone.
    pub(super) on_drop: Option<DropGuard>,
}

struct EventStream {
    parts: mpsc::UnboundedReceiver<Bytes>,
    unsent: Arc<AtomicUsize>,
    keep_alive: Interval,
}

/// The sending end of a streamed [`Body`]. The queue is unbounded, so whoever sends must watch [`Self::unsent`].
pub(super) struct EventSender {
    parts: mpsc::UnboundedSender<Bytes>,
    unsent: Arc<AtomicUsize>,
}

impl Body {
    pub(crate) fn of(parts: impl IntoIterator<Item = Bytes>) -> Self {
        Self { ready: parts.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn streamed() -> (EventSender, Self) {
        let (sender, parts) = mpsc::unbounded();
        let unsent = Arc::<AtomicUsize>::default();
        let mut keep_alive = tokio::time::interval_at(Instant::now() + KEEP_ALIVE_INTERVAL, KEEP_ALIVE_INTERVAL);
        keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let stream = EventStream { parts, unsent: unsent.clone(), keep_alive };
        (EventSender { parts: sender, unsent }, Self { stream: Some(stream), ..Self::default() })
    }
}

impl EventSender {
    pub(crate) fn send(&self, whole_events: Bytes) {
        self.unsent.fetch_add(whole_events.len(), Relaxed);
        let _ = self.parts.unbounded_send(whole_events);
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent.load(Relaxed)
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let part = match (self.ready.pop_front(), &mut self.stream) {
            (None, Some(stream)) => match stream.parts.poll_next_unpin(cx) {
                Poll::Ready(part) => {
                    stream.unsent.fetch_sub(part.as_ref().map_or(0, Bytes::len), Relaxed);
                    part
                }
                Poll::Pending => {
                    std::task::ready!(stream.keep_alive.poll_tick(cx));
                    Some(sse::KEEP_ALIVE)
                }
            },
            (part, _) => part,
        };
        Poll::Ready(part.map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.stream.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.stream {
            None => SizeHint::with_exact(self.ready.iter().map(|part| part.len() as u64).sum()),
            Some(_) => SizeHint::default(),
        }
    }
}
