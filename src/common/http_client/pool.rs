//! Connections between two requests.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Uri;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

use super::dial::Connection;

/// A request written just as the server closes an idle connection has an unknown outcome. Node and
/// uvicorn close after 5 s and gunicorn after 2 s, so no connection that has rested that long is used.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Each with the start of its rest, the latest last.
    connections: Vec<(Box<Connection>, Instant)>,
    is_swept: bool,
}

/// Read to its end, it frees its connection for the next request. Dropped before, it closes it.
pub(crate) struct ResponseBody {
    body: Incoming,
    loan: Option<(Arc<Pool>, Box<Connection>)>,
}

impl Pool {
    pub(super) fn take(&self, url: &Uri) -> Option<Box<Connection>> {
        let connections = &mut self.0.lock().connections;
        let latest = connections.iter().rposition(|(it, _)| it.sender.is_ready() && it.leads_to(url))?;
        let (connection, since) = connections.remove(latest);
        (since.elapsed() < IDLE_TIMEOUT).then_some(connection)
    }

    pub(super) fn lend(self: &Arc<Self>, connection: Box<Connection>, body: Incoming) -> ResponseBody {
        let mut body = ResponseBody { body, loan: Some((self.clone(), connection)) };
        if body.is_end_stream() {
            body.give_back();
        }
        body
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.0.lock();
            idle.connections.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
            if idle.connections.is_empty() {
                idle.is_swept = false;
                return;
            }
        }
    }
}

impl ResponseBody {
    fn give_back(&mut self) {
        let Some((pool, connection)) = self.loan.take().filter(|(_, it)| !it.sender.is_closed()) else { return };
        let mut idle = pool.0.lock();
        idle.connections.push((connection, Instant::now()));
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(Pool::sweep(Arc::downgrade(&pool)));
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.give_back();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
