//! Runs one server process: starts it, negotiates with it, reads its output, and ends it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::child::{self, ChildCommand};
use super::process::{Crash, ServerProcess};
use crate::mcp::{self, Message, Reply};
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::protocol::client_profile::ClientProfile;
use crate::upstream::protocol::negotiation::Negotiated;
use crate::upstream::protocol::{handshake, stateless};
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::demux::Routed;
use crate::upstream::transport::meter::StreamMeter;
use crate::upstream::transport::state::UpstreamState;

/// How long output is still read after the process has exited. A grandchild may keep the pipe open for ever.
const STDOUT_FLUSH_TIMEOUT: Duration = Duration::from_millis(200);
const STDERR_FLUSH_TIMEOUT: Duration = Duration::from_millis(100);
const READ_BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Supervisor {
    pub process: Arc<ServerProcess>,
    pub command: ChildCommand,
    pub client: Arc<ClientProfile>,
    pub redaction: RedactionScope,
    pub idle_timeout: Duration,
    pub handshake_timeout: Duration,
    pub upstream: Arc<UpstreamState>,
}

impl Supervisor {
    /// Returns when the process has been reaped.
    pub(super) async fn run(&self, input: mpsc::Receiver<Bytes>) {
        let upstream = self.upstream.name.as_str();
        let started = Instant::now();
        let crash = || Some(Crash { uptime: started.elapsed(), at: Instant::now() });
        let mut child = match child::spawn(&self.command) {
            Ok(child) => child,
            Err(error) => {
                let program = self.redaction.initial.text(self.command.words.first().map_or("", String::as_str));
                self.process.end(Failure::unreachable(format!("cannot start {program}: {error}")), crash());
                return;
            }
        };
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        tracing::debug!(upstream, pid = child.id(), "started a process");
        let logging = tokio::spawn(child::log_stderr(child.stderr.take(), upstream.to_owned(), self.redaction.clone()));
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let exited = async {
            let _ = child.wait().await;
            tokio::time::sleep(STDOUT_FLUSH_TIMEOUT).await;
        };
        let failure = tokio::select! {
            failure = self.read_stdout(stdout) => Some(failure),
            () = exited => Some(Failure::unreachable("the process exited")),
            failure = self.negotiation_failure() => Some(failure),
            () = child::write_stdin(stdin, input) => None,
            () = self.until_idle() => None,
            () = self.process.stop.cancelled() => None,
        };
        match failure {
            // An older server may refuse `server/discover` by exiting.
            Some(failure) if self.client.revision.is_stateless() && self.process.is_negotiating() => {
                self.process.end(Failure { kind: FailureKind::GenerationMismatch, ..failure }, None);
            }
            Some(failure) => {
                tracing::warn!(upstream, cause = &*failure.cause, "a process has ended");
                self.upstream.record_tool_change();
                self.process.end(failure, crash());
            }
            None => self.process.end(Failure::unreachable("the process was stopped"), None),
        }
        child::reap(&mut child, group).await;
        let _ = timeout(STDERR_FLUSH_TIMEOUT, AbortOnDropHandle::new(logging)).await;
    }

    /// Negotiates, and returns only if that fails.
    async fn negotiation_failure(&self) -> Failure {
        match self.negotiate().await {
            Ok(negotiated) => self.process.set_negotiated(negotiated),
            Err(failure) => return failure,
        }
        std::future::pending().await
    }

    async fn negotiate(&self) -> Result<Negotiated, Failure> {
        let revision = self.client.revision;
        let channel = Channel::Stdio(self.process.lease());
        let link = Link::new(channel, revision, self.process.epoch, self.redaction.clone());
        if revision.is_stateless() {
            let info = stateless::discover(&self.client, |request| link.ask(request)).await?;
            return Ok(Negotiated { info, revision });
        }
        let negotiated = timeout(self.handshake_timeout, handshake::initialize(&link, &self.client)).await;
        negotiated.unwrap_or_else(|_| Err(Failure::timeout()))
    }

    /// Returns why the output ended.
    async fn read_stdout(&self, stdout: Option<ChildStdout>) -> Failure {
        let Some(stdout) = stdout else { return Failure::unreachable("the process has no output pipe") };
        let mut stdout = BufReader::with_capacity(READ_BUFFER_BYTES, stdout);
        let mut meter = StreamMeter::new(self.upstream.clone());
        let mut line = Vec::new();
        while let Ok(chunk @ [_, ..]) = stdout.fill_buf().await {
            let line_end = memchr::memchr(b'\n', chunk);
            let taken = line_end.map_or(chunk.len(), |end| end + 1);
            line.extend_from_slice(&chunk[..taken]);
            stdout.consume(taken);
            if let Err(failure) = meter.reserve(line.len()).await {
                return failure;
            }
            if line_end.is_some() {
                let size = line.len();
                if self.route_line(std::mem::take(&mut line).into(), &mut meter).await == Routed::Unsolicited {
                    meter.throttle(size).await;
                }
            }
        }
        Failure::unreachable("the process exited")
    }

    /// A line that is not a JSON-RPC message goes to the log.
    async fn route_line(&self, line: Bytes, meter: &mut StreamMeter) -> Routed {
        let Ok(inbound) = meter.parse(line.clone()).await else {
            child::log_line(&self.upstream.name, "stdout", &line, &self.redaction);
            return Routed::Unsolicited;
        };
        // A ping is answered here, because there may be no open call to route it to.
        if let Message::Request { id, method, .. } = &inbound.message
            && method == "ping"
        {
            let _ = self.process.input.try_send(mcp::encode_response(Some(id), &Reply::empty()));
            return Routed::Unsolicited;
        }
        self.process.demux.route(inbound)
    }

    async fn until_idle(&self) {
        loop {
            match self.process.idle_since() {
                Some(since) if since.elapsed() >= self.idle_timeout => return,
                since => tokio::time::sleep_until(since.unwrap_or_else(Instant::now) + self.idle_timeout).await,
            }
        }
    }
}
