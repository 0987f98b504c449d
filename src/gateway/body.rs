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
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::DropGuard;

use super::admission::Permit;
use crate::mcp::sse;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Body {
    ready: VecDeque<Bytes>,
    stream: Option<Stream>,
    pub(super) permit: Option<Arc<Permit>>,
    /// Tells the request when its client has gone.
    pub(super) watcher: Option<DropGuard>,
}

struct Stream {
    parts: mpsc::UnboundedReceiver<Bytes>,
    unsent: Arc<AtomicUsize>,
    keep_alive: Interval,
}

/// The sending end of a streamed [`Body`]. Its user bounds it by [`Self::unsent`].
pub(super) struct Feed {
    parts: mpsc::UnboundedSender<Bytes>,
    unsent: Arc<AtomicUsize>,
}

impl Body {
    pub(crate) fn of(parts: impl IntoIterator<Item = Bytes>) -> Self {
        Self { ready: parts.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn streamed() -> (Feed, Self) {
        let ((sender, parts), unsent) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        let mut keep_alive = tokio::time::interval_at(Instant::now() + KEEP_ALIVE_EVERY, KEEP_ALIVE_EVERY);
        keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let stream = Stream { parts, unsent: unsent.clone(), keep_alive };
        (Feed { parts: sender, unsent }, Self { stream: Some(stream), ..Self::default() })
    }
}

impl Feed {
    pub(crate) fn send(&self, whole_events: Bytes) {
        self.unsent.fetch_add(whole_events.len(), Relaxed);
        let _ = self.parts.send(whole_events);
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
            (None, Some(stream)) => match stream.parts.poll_recv(cx) {
                Poll::Ready(part) => part.inspect(|part| _ = stream.unsent.fetch_sub(part.len(), Relaxed)),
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
