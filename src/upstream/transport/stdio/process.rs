//! The state of one server process, which its supervisor, the pool and the requests that use it share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::input::{self, InputQueue, InputWriter};
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::negotiation::Negotiated;
use crate::upstream::transport::demux::{Demux, SessionTag};
use crate::upstream::transport::state::new_epoch;

pub(super) struct ServerProcess {
    pub epoch: u64,
    pub demux: Demux,
    pub input: InputQueue,
    pub stop: CancellationToken,
    /// `None` until the handshake or discovery has ended.
    negotiation: watch::Sender<Option<Result<Negotiated, Failure>>>,
    usage: Mutex<ProcessUsage>,
}

struct ProcessUsage {
    requests: usize,
    last_request: Instant,
    streams: usize,
    last_stream: Instant,
    crash: Option<Crash>,
}

/// The end of a process that the gateway had no reason of its own to stop.
#[derive(Clone)]
pub(super) struct Crash {
    pub uptime: Duration,
    pub at: Instant,
    /// A call was open, and is the likely cause.
    pub was_during_call: bool,
    pub failure: Failure,
}

/// What a process is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::upstream) enum Purpose {
    /// The process is not stopped while the request lasts.
    Request,
    /// A stream of notifications keeps a process past `idle_timeout`, but the process gives way to another's request.
    Stream,
}

pub(in crate::upstream) struct ProcessLease {
    process: Arc<ServerProcess>,
    purpose: Purpose,
    /// The client session that holds the lease.
    pub session: Option<SessionTag>,
}

impl ServerProcess {
    pub(super) fn new(serves_many_callers: bool, stop: CancellationToken) -> (Arc<Self>, InputWriter) {
        let (input, writer) = input::channel();
        let now = Instant::now();
        let usage = ProcessUsage { requests: 0, last_request: now, streams: 0, last_stream: now, crash: None };
        let process = Self {
            epoch: new_epoch(),
            demux: Demux::new(serves_many_callers),
            input,
            stop,
            negotiation: watch::Sender::new(None),
            usage: Mutex::new(usage),
        };
        (Arc::new(process), writer)
    }

    pub(super) fn lease(self: &Arc<Self>, purpose: Purpose, session: Option<SessionTag>) -> ProcessLease {
        match purpose {
            Purpose::Request => self.usage.lock().requests += 1,
            Purpose::Stream => self.usage.lock().streams += 1,
        }
        ProcessLease { process: self.clone(), purpose, session }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(super) fn crash(&self) -> Option<Crash> {
        self.usage.lock().crash.clone()
    }

    /// When the last request ended. `None` while there is one.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.requests == 0).then_some(usage.last_request)
    }

    /// Like [`Self::idle_since`], for requests and streams alike.
    pub(super) fn unused_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.requests + usage.streams == 0).then_some(usage.last_request.max(usage.last_stream))
    }

    pub(super) fn is_negotiating(&self) -> bool {
        self.negotiation.borrow().is_none()
    }

    pub(super) fn set_negotiated(&self, negotiated: Negotiated) {
        self.negotiation.send_replace(Some(Ok(negotiated)));
    }

    /// Waits until the process has finished its handshake or discovery.
    pub(super) async fn negotiated(&self) -> Result<Negotiated, Failure> {
        let mut updates = self.negotiation.subscribe();
        let result = updates.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or_else(|| Err(Failure::unreachable("the process was stopped")))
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
        &self.process.demux
    }

    pub(crate) fn input(&self) -> &InputQueue {
        &self.process.input
    }

    pub(super) fn process(&self) -> &ServerProcess {
        &self.process
    }
}

impl Clone for ProcessLease {
    fn clone(&self) -> Self {
        self.process.lease(self.purpose, self.session)
    }
}

impl Drop for ProcessLease {
    fn drop(&mut self) {
        let mut usage = self.process.usage.lock();
        match self.purpose {
            Purpose::Request => {
                usage.requests -= 1;
                usage.last_request = Instant::now();
            }
            Purpose::Stream => {
                usage.streams -= 1;
                usage.last_stream = Instant::now();
            }
        }
    }
}
