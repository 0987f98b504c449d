//! One child process as an MCP server: its greeting, its messages, its users and its end.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::ChildProcesses;
use super::child::{Launch, log, log_line, reap, spawn, write};
use crate::json::RawObject;
use crate::mcp::{
    Message, Reply, Revision, {self},
};
use crate::upstream::link::{Link, Wire};
use crate::upstream::protocol::encoding::next_id;
use crate::upstream::protocol::negotiation;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::demux::Demux;
use crate::upstream::transport::inbound::Meter;
use crate::upstream::{Failure, FailureKind};

type Greeted = Result<(RawObject, Revision), Failure>;

pub(super) struct Process {
    epoch: u64,
    board: Demux,
    input: mpsc::Sender<Bytes>,
    greeted: watch::Sender<Option<Greeted>>,
    stop: CancellationToken,
    usage: Mutex<Usage>,
}

struct Usage {
    leases: usize,
    last: Instant,
    /// How long it lived and when it ended, if it ended by itself.
    death: Option<(Duration, Instant)>,
}

/// Keeps a process from being stopped as idle.
pub(in crate::upstream) struct Lease(Arc<Process>);

impl Process {
    pub(super) fn start(launch: Launch, room: Arc<Semaphore>, children: &ChildProcesses) -> (Arc<Self>, Lease) {
        let (input, queued) = mpsc::channel(64);
        let process = Arc::new(Self {
            epoch: next_id(),
            board: Demux::new(launch.is_shared),
            input,
            greeted: watch::Sender::new(None),
            stop: children.stop.child_token(),
            usage: Mutex::new(Usage { leases: 0, last: Instant::now(), death: None }),
        });
        let (own, lease) = (process.clone(), process.lease());
        children.tasks.spawn(async move {
            let _permit = room.acquire().await;
            own.supervise(&launch, queued).await;
        });
        (process, lease)
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        self.usage.lock().leases += 1;
        Lease(self.clone())
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(super) fn death(&self) -> Option<(Duration, Instant)> {
        self.usage.lock().death
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0).then_some(usage.last)
    }

    async fn supervise(self: &Arc<Self>, launch: &Launch, queued: mpsc::Receiver<Bytes>) {
        let (started, upstream) = (Instant::now(), launch.shared.name.as_str());
        let mut child = match spawn(launch) {
            Ok(child) => child,
            Err(error) => {
                let program = launch.censor.given.text(launch.command.first().map_or("", String::as_str)).into_owned();
                return self.end(Failure::unreachable(format!("cannot start {program}: {error}")), Some(started));
            }
        };
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        tracing::debug!(upstream, pid = child.id(), "started a process");
        let logging = tokio::spawn(log(child.stderr.take(), upstream.to_owned(), launch.censor.clone()));
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take());
        // What it wrote before it exited is still read. A grandchild may keep the pipe open for ever.
        let exited = async {
            let _ = child.wait().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        let crash = tokio::select! {
            failure = self.read(stdout, launch) => Some(failure),
            () = exited => Some(Failure::unreachable("its process exited")),
            failure = self.greet(launch) => Some(failure),
            () = write(stdin, queued) => None,
            () = self.idle_for(launch.idle_timeout) => None,
            () = self.stop.cancelled() => None,
        };
        match crash {
            // An older server may refuse `server/discover` by exiting.
            Some(failure) if launch.terms.revision.is_stateless() && self.greeted.borrow().is_none() => {
                self.end(Failure { kind: FailureKind::GenerationMismatch, ..failure }, None);
            }
            Some(failure) => {
                tracing::warn!(upstream, cause = &*failure.cause, "a process has ended");
                launch.shared.tools_changed();
                self.end(failure, Some(started));
            }
            None => self.end(Failure::unreachable("its process was stopped"), None),
        }
        reap(&mut child, group).await;
        let _ = timeout(Duration::from_millis(100), tokio_util::task::AbortOnDropHandle::new(logging)).await;
    }

    fn end(&self, failure: Failure, crashed_since: Option<Instant>) {
        self.usage.lock().death = crashed_since.map(|started| (started.elapsed(), Instant::now()));
        self.stop();
        self.greeted.send_modify(|greeted| _ = greeted.get_or_insert(Err(failure.clone())));
        self.board.close(failure);
    }

    /// Returns only if the greeting fails.
    async fn greet(self: &Arc<Self>, launch: &Launch) -> Failure {
        let (terms, link) = (&launch.terms, self.lease().into_link(launch.terms.revision, launch.censor.clone()));
        let greeted = match terms.revision.is_stateless() {
            true => negotiation::discover(&link, terms).await.map(|hello| (hello, terms.revision)),
            false => timeout(launch.start_timeout, negotiation::initialize(&link, terms))
                .await
                .unwrap_or_else(|_| Err(Failure::timeout())),
        };
        drop(link);
        match greeted {
            Ok(greeted) => self.greeted.send_replace(Some(Ok(greeted))),
            Err(failure) => return failure,
        };
        std::future::pending().await
    }

    async fn read(&self, stdout: Option<ChildStdout>, launch: &Launch) -> Failure {
        let (mut meter, mut line) = (Meter::new(&launch.shared), Vec::new());
        let Some(mut stdout) = stdout.map(|stdout| BufReader::with_capacity(32 << 10, stdout)) else {
            return Failure::unreachable("no output");
        };
        while let Ok(chunk @ [_, ..]) = stdout.fill_buf().await {
            let end = memchr::memchr(b'\n', chunk);
            let taken = end.map_or(chunk.len(), |end| end + 1);
            line.extend_from_slice(&chunk[..taken]);
            stdout.consume(taken);
            if let Err(failure) = meter.hold(line.len()).await {
                return failure;
            }
            if end.is_some() {
                self.take(std::mem::take(&mut line).into(), &mut meter, launch).await;
            }
        }
        Failure::unreachable("its process exited")
    }

    async fn take(&self, line: Bytes, meter: &mut Meter, launch: &Launch) {
        match meter.read(&launch.shared, line.clone()).await {
            Ok(inbound) => match &inbound.message {
                // Answered here, because no call may be open to hear it.
                Message::Request { id, method, .. } if method == "ping" => {
                    let _ = self.input.try_send(mcp::encode_response(Some(id), &Reply::empty()));
                }
                _ if self.board.route(inbound.clone()) => return,
                _ => {}
            },
            Err(_) => log_line(&launch.shared.name, "stdout", &line, &launch.censor),
        }
        meter.pace(line.len()).await;
    }

    async fn idle_for(&self, limit: Duration) {
        loop {
            match self.idle_since() {
                Some(since) if since.elapsed() >= limit => return,
                since => tokio::time::sleep_until(since.unwrap_or_else(Instant::now) + limit).await,
            }
        }
    }
}

impl Lease {
    pub(in crate::upstream) fn board(&self) -> &Demux {
        &self.0.board
    }

    pub(in crate::upstream) async fn write(&self, message: Bytes) -> Result<(), Failure> {
        self.0.input.send(message).await.map_err(|_| Failure::unreachable("its process no longer reads"))
    }

    pub(super) async fn greeted(&self) -> Greeted {
        let greeted =
            self.0.greeted.subscribe().wait_for(Option::is_some).await.ok().and_then(|greeted| greeted.clone());
        greeted.unwrap_or_else(|| Err(Failure::unreachable("its process was stopped")))
    }

    pub(super) fn into_link(self, revision: Revision, censor: RedactionScope) -> Link {
        Link { epoch: self.0.epoch, wire: Wire::Stdio(self), revision, censor }
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        self.0.lease()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.leases -= 1;
        usage.last = Instant::now();
    }
}
