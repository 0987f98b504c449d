//! Reads a hidden session's notification stream, which all of the caller's listens and calls share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::hidden_session::{HiddenSession, HiddenStream, StreamStatus};
use crate::upstream::connector::Connector;
use crate::upstream::event::{EventSink, ServerEvent};
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::peer::Peer;
use crate::upstream::transport::progress::StreamPosition;

/// A listen that is this far behind is ended, and its client is told of a gap.
const MAX_UNREAD: usize = 256;
/// The least time between two attempts to open the stream.
const MIN_REOPEN_INTERVAL: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The stream of the server's session with this `epoch`. It is opened if there is none, or if the last one has failed.
pub(super) fn find_or_open(
    connector: &Arc<Connector>,
    peer: &Peer,
    hidden: &HiddenSession,
    epoch: u64,
) -> Arc<HiddenStream> {
    let mut slot = hidden.stream.lock();
    let is_of_use = |stream: &Arc<HiddenStream>| {
        let has_failed = matches!(*stream.status.borrow(), StreamStatus::Ended(Err(_)));
        stream.epoch == epoch && (!has_failed || stream.started.elapsed() < MIN_REOPEN_INTERVAL)
    };
    if let Some(stream) = slot.current.upgrade().filter(is_of_use) {
        return stream;
    }
    let stream = Arc::new(open(connector.clone(), peer, hidden, epoch));
    slot.current = Arc::downgrade(&stream);
    slot.kept = slot.kept.take().map(|_| stream.clone());
    stream
}

fn open(connector: Arc<Connector>, peer: &Peer, hidden: &HiddenSession, epoch: u64) -> HiddenStream {
    let (status, status_receiver) = watch::channel(StreamStatus::Opening);
    let notifications = broadcast::Sender::new(MAX_UNREAD);
    let listens = notifications.clone();
    let calls = hidden.calls.clone();
    // The stream must not keep its own session in use.
    let peer = Peer { hidden: None, ..peer.clone() };
    let reading = tokio::spawn(async move {
        let sink = |event| match event {
            ServerEvent::Question(question) => calls.assign(question),
            ServerEvent::Notification { method, params } if method == "notifications/cancelled" => {
                calls.tell_all(|| ServerEvent::Notification { method: method.clone(), params: params.clone() });
            }
            ServerEvent::Notification { method, params }
                if method.ends_with("/list_changed") || method.ends_with("/updated") =>
            {
                let _ = listens.send(Arc::new((method, params)));
            }
            ServerEvent::Notification { .. } => {}
        };
        let ended = read(&connector, &peer, &status, &sink).await;
        status.send_replace(StreamStatus::Ended(ended));
    });
    let _reading = AbortOnDropHandle::new(reading);
    HiddenStream { epoch, started: Instant::now(), status: status_receiver, notifications, _reading }
}

/// A server that closes an open stream and names a pause is being polled, so the stream is resumed after that pause.
async fn read(
    connector: &Connector,
    peer: &Peer,
    status: &watch::Sender<StreamStatus>,
    sink: EventSink<'_>,
) -> Result<(), Failure> {
    let link = Box::pin(connector.connect_for_stream(peer)).await?;
    let on_open = |_| drop(status.send_replace(StreamStatus::Open));
    let mut position = StreamPosition::default();
    loop {
        let ended = connector.listen(peer, &link, &mut position, &on_open, sink).await;
        let was_open = matches!(*status.borrow(), StreamStatus::Open);
        let Some(pause) = position.retry.filter(|_| was_open && ended.is_err()) else { return ended };
        status.send_replace(StreamStatus::Opening);
        tokio::time::sleep(pause.max(MIN_POLL_INTERVAL)).await;
    }
}

impl HiddenStream {
    /// Waits until the stream has opened or ended.
    pub(super) async fn settled(&self) -> StreamStatus {
        self.until(|status| !matches!(status, StreamStatus::Opening)).await
    }

    pub(super) async fn ended(&self) -> Result<(), Failure> {
        match self.until(|status| matches!(status, StreamStatus::Ended(_))).await {
            StreamStatus::Ended(ended) => ended,
            StreamStatus::Opening | StreamStatus::Open => Ok(()),
        }
    }

    async fn until(&self, holds: impl Fn(&StreamStatus) -> bool) -> StreamStatus {
        let status = self.status.clone().wait_for(holds).await.map(|status| status.clone());
        status.unwrap_or_else(|_| StreamStatus::Ended(Err(Failure::unreachable("the stream ended"))))
    }
}
