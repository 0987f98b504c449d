//! The state of one server process, which its supervisor, the pool and the requests that use it share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::net::http_client::SentFlag;
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::encoding::next_id;
use crate::upstream::protocol::negotiation::Negotiated;
use crate::upstream::transport::demux::Demux;

const INPUT_QUEUE_SIZE: usize = 64;

pub(super) struct ServerProcess {
    pub epoch: u64,
    pub demux: Demux,
    /// The messages that wait to be written to the process's input.
    pub input: mpsc::Sender<Bytes>,
    pub stop: CancellationToken,
    /// `None` until the handshake or discovery has ended.
    negotiation: watch::Sender<Option<Result<Negotiated, Failure>>>,
    usage: Mutex<ProcessUsage>,
}

struct ProcessUsage {
    leases: usize,
    last_used: Instant,
    crash: Option<Crash>,
}

/// The end of a process that the gateway did not stop.
#[derive(Clone, Copy)]
pub(super) struct Crash {
    pub uptime: Duration,
    pub at: Instant,
}

/// Keeps a process from being stopped as idle.
pub(crate) struct ProcessLease(Arc<ServerProcess>);

impl ServerProcess {
    /// Also returns the receiving end of the input queue.
    pub(super) fn new(serves_many_callers: bool, stop: CancellationToken) -> (Arc<Self>, mpsc::Receiver<Bytes>) {
        let (input, queue) = mpsc::channel(INPUT_QUEUE_SIZE);
        let process = Self {
            epoch: next_id(),
            demux: Demux::new(serves_many_callers),
            input,
            stop,
            negotiation: watch::Sender::new(None),
            usage: Mutex::new(ProcessUsage { leases: 0, last_used: Instant::now(), crash: None }),
        };
        (Arc::new(process), queue)
    }

    pub(super) fn lease(self: &Arc<Self>) -> ProcessLease {
        self.usage.lock().leases += 1;
        ProcessLease(self.clone())
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(super) fn crash(&self) -> Option<Crash> {
        self.usage.lock().crash
    }

    /// `None` while the process is leased.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0).then_some(usage.last_used)
    }

    pub(super) fn is_negotiating(&self) -> bool {
        self.negotiation.borrow().is_none()
    }

    pub(super) fn set_negotiated(&self, negotiated: Negotiated) {
        self.negotiation.send_replace(Some(Ok(negotiated)));
    }

    /// Fails every request that waits for the process, and every later one.
    pub(super) fn end(&self, failure: Failure, crash: Option<Crash>) {
        self.usage.lock().crash = crash;
        self.stop.cancel();
        self.negotiation.send_modify(|negotiation| {
            negotiation.get_or_insert_with(|| Err(failure.clone()));
        });
        self.demux.close(failure);
    }
}

impl ProcessLease {
    pub(crate) fn demux(&self) -> &Demux {
        &self.0.demux
    }

    /// Waits for room in the input queue. `sent` is set in the poll that queues the message.
    pub(crate) async fn write(&self, message: Bytes, sent: &SentFlag) -> Result<(), Failure> {
        let place =
            self.0.input.reserve().await.map_err(|_| Failure::unreachable("the process has closed its input"))?;
        sent.set(true);
        place.send(message);
        Ok(())
    }

    pub(super) fn epoch(&self) -> u64 {
        self.0.epoch
    }

    /// Waits until the process has finished its handshake or discovery.
    pub(super) async fn negotiated(&self) -> Result<Negotiated, Failure> {
        let mut updates = self.0.negotiation.subscribe();
        let result = updates.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or_else(|| Err(Failure::unreachable("the process was stopped")))
    }
}

impl Clone for ProcessLease {
    fn clone(&self) -> Self {
        self.0.lease()
    }
}

impl Drop for ProcessLease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.leases -= 1;
        usage.last_used = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_message_is_unsent_until_the_queue_has_room_for_it() {
        let (process, mut queue) = ServerProcess::new(false, CancellationToken::new());
        let lease = process.lease();
        for _ in 0..INPUT_QUEUE_SIZE {
            lease.write("earlier".into(), &SentFlag::default()).await.unwrap();
        }
        let sent = SentFlag::default();
        assert!(lease.write("dropped".into(), &sent).now_or_never().is_none());
        let mut waiting = pin!(lease.write("kept".into(), &sent));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(!sent.get());

        for _ in 0..INPUT_QUEUE_SIZE {
            assert_eq!(queue.try_recv().unwrap(), "earlier");
        }
        waiting.await.unwrap();
        assert!(sent.get());
        assert_eq!(queue.try_recv().unwrap(), "kept");
        assert!(queue.is_empty());
    }
}
