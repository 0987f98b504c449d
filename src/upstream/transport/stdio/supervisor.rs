//! Runs one server process: starts it, reads its output, watches its health, and ends it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::time::{Instant, timeout};

use super::child::{self, ChildCommand, Pipes, RunningChild};
use super::input::InputWriter;
use super::process::{Crash, Purpose, ServerProcess};
use super::startup;
use crate::json;
use crate::mcp::{self, Message, Method, Reply, Revision, RpcError};
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::protocol::client_profile::ClientProfile;
use crate::upstream::protocol::discovery;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::demux::Routed;
use crate::upstream::transport::inbound::Inbound;
use crate::upstream::transport::meter::{MessageBuffer, Recipient, StreamMeter};
use crate::upstream::transport::state::UpstreamState;

/// How long output is still read after the process has exited, and how long its exit is awaited after its output has
/// ended. A grandchild may keep the pipe open for ever.
const EXIT_GRACE: Duration = Duration::from_millis(200);
/// A process has `timeout` to answer a health check, and at least this long.
const MIN_HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(8);
const READ_BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(super) struct Supervisor {
    pub process: Arc<ServerProcess>,
    pub command: ChildCommand,
    pub client: Arc<ClientProfile>,
    pub redaction: RedactionScope,
    pub idle_timeout: Duration,
    /// The upstream's `timeout`.
    pub request_timeout: Duration,
    pub upstream: Arc<UpstreamState>,
}

impl Supervisor {
    /// Returns when the process has been reaped.
    pub(super) async fn run(&self, input: InputWriter) {
        let started = Instant::now();
        let (mut child, pipes) = match self.start() {
            Ok(started) => started,
            Err(failure) => return self.report_crash(failure, Duration::ZERO),
        };
        let ended = self.serve(&mut child, pipes, input).await;
        let uptime = started.elapsed();
        match ended {
            Ok(()) => self.process.end(Failure::unreachable("the process was stopped"), None),
            Err(mut failure) if self.may_be_older_server(&failure) => {
                child.reap().await;
                if self.fails_only_discovery().await {
                    failure.kind = FailureKind::GenerationMismatch;
                }
                return self.report_crash(failure, uptime);
            }
            Err(failure) => self.report_crash(failure, uptime),
        }
        child.reap().await;
    }

    fn start(&self) -> Result<(RunningChild, Pipes), Failure> {
        RunningChild::start(&self.command, &self.upstream.name, self.redaction.clone()).map_err(|error| {
            let program = self.redaction.initial.text(self.command.words.first().map_or("", String::as_str));
            Failure::new(FailureKind::NoConnection, format!("cannot start {program}: {error}"))
        })
    }

    /// Serves requests until the process fails, or until the gateway stops it, which is `Ok`. It then closes the input.
    async fn serve(&self, child: &mut RunningChild, pipes: Pipes, mut input: InputWriter) -> Result<(), Failure> {
        let Pipes { mut stdin, stdout } = pipes;
        let exited = async {
            let _ = child.child.wait().await;
            tokio::time::sleep(EXIT_GRACE).await;
        };
        let mut ended = tokio::select! {
            failure = self.read_stdout(stdout) => Err(failure),
            () = exited => Err(Failure::unreachable("the process exited")),
            failure = self.negotiate_and_watch() => Err(failure),
            () = input.run(&mut stdin) => Ok(()),
            () = self.until_unused() => Ok(()),
            () = self.process.stop.cancelled() => Ok(()),
        };
        if let Err(failure) = &mut ended
            && matches!(failure.kind, FailureKind::Unreachable | FailureKind::Timeout)
        {
            // A process that does not answer will not notice that its input is closed.
            if failure.kind == FailureKind::Timeout {
                child.signal(Signal::KILL);
            }
            if let Ok(Ok(status)) = timeout(EXIT_GRACE, child.child.wait()).await {
                failure.cause = format!("{} ({status})", failure.cause).into();
            }
        }
        input.finish(stdin, &self.process.input);
        ended
    }

    fn report_crash(&self, failure: Failure, uptime: Duration) {
        if failure.kind != FailureKind::GenerationMismatch {
            let (upstream, cause) = (&self.upstream.name, &*failure.cause);
            match self.command.sandbox {
                None => tracing::warn!(upstream, cause, "a process has ended"),
                Some(_) => tracing::warn!(
                    upstream,
                    cause,
                    "a process has ended in its sandbox; if its own lines say that something was denied, grant that \
                     under the upstream's `sandbox`"
                ),
            }
            self.upstream.record_tool_change();
        }
        let was_during_call = self.process.demux.has_open_call();
        self.process.end(failure.clone(), Some(Crash { uptime, at: Instant::now(), was_during_call, failure }));
    }

    /// An older server may meet `server/discover` by exiting, or with an internal error. So may any server that is broken.
    fn may_be_older_server(&self, failure: &Failure) -> bool {
        self.client.revision.is_stateless()
            && self.process.is_negotiating()
            && matches!(failure.kind, FailureKind::Unreachable | FailureKind::HandshakeFailed)
            && !self.upstream.generations.is_spoken(Revision::STATELESS)
    }

    /// Tells those two apart: an older server accepts a handshake, and then fails another discovery.
    async fn fails_only_discovery(&self) -> bool {
        let handshake_client = ClientProfile::new(Revision::LAST_HANDSHAKE, self.client.capabilities.clone(), None);
        self.starts_for(Arc::new(handshake_client)).await
            && !self.starts_for(self.client.clone()).await
            && !self.process.is_stopping()
    }

    /// Whether a process that is started only to find out gets through its negotiation with this client.
    async fn starts_for(&self, client: Arc<ClientProfile>) -> bool {
        let (process, input) = ServerProcess::new(false, self.process.stop.child_token());
        let trial = Self { process, client, ..self.clone() };
        let Ok((mut child, pipes)) = trial.start() else { return false };
        let has_started = tokio::select! {
            _ = trial.serve(&mut child, pipes, input) => false,
            negotiated = trial.process.negotiated() => negotiated.is_ok(),
        };
        child.reap().await;
        has_started
    }

    /// Returns only if the process fails to start, or hangs.
    async fn negotiate_and_watch(&self) -> Failure {
        match startup::negotiate(&self.own_link(Purpose::Request), &self.client, self.request_timeout).await {
            Ok(negotiated) => self.process.set_negotiated(negotiated),
            Err(failure) => return failure,
        }
        loop {
            self.process.demux.until_overdue().await;
            if self.is_hung().await {
                return Failure::new(FailureKind::Timeout, "the process stopped answering, and was killed");
            }
        }
    }

    /// Checks the process after a request went unanswered. Any response shows that it is alive.
    async fn is_hung(&self) -> bool {
        let method = if self.client.revision.is_stateless() { Method::Discover } else { Method::Ping };
        let demux = &self.process.demux;
        let responses = demux.responses();
        let link = self.own_link(Purpose::Stream);
        let checking = link.ask(discovery::own_request(method, &self.client));
        let _ = timeout(self.request_timeout.max(MIN_HEALTH_CHECK_TIMEOUT), checking).await;
        demux.responses() == responses && !demux.may_be_busy()
    }

    fn own_link(&self, purpose: Purpose) -> Link {
        let channel = Channel::Stdio(self.process.lease(purpose, None));
        Link::new(channel, self.client.revision, self.process.epoch, self.redaction.clone())
    }

    /// Returns why the output ended.
    async fn read_stdout(&self, stdout: ChildStdout) -> Failure {
        let mut stdout = BufReader::with_capacity(READ_BUFFER_BYTES, stdout);
        let mut meter = StreamMeter::new(self.upstream.clone(), Recipient::behind(&self.process.demux));
        let mut line = Vec::new();
        while let Ok(chunk @ [_, ..]) = stdout.fill_buf().await {
            let line_end = memchr::memchr(b'\n', chunk);
            let taken = line_end.map_or(chunk.len(), |end| end + 1);
            line.extend_from_slice(&chunk[..taken]);
            stdout.consume(taken);
            if line_end.is_some() {
                self.route_line(std::mem::take(&mut line).into(), &mut meter).await;
                continue;
            }
            match meter.make_room(&mut line, 0).await {
                Ok(_) => {}
                // The line is no message. The rest of it is skipped in the same way.
                Err(failure) if failure.kind == FailureKind::Overloaded => line = b"#".to_vec(),
                Err(failure) => return failure,
            }
        }
        Failure::unreachable("the process exited")
    }

    /// A line with anything but JSON-RPC messages in it goes to the log.
    async fn route_line(&self, line: Bytes, meter: &mut StreamMeter) {
        let mut batch = meter.split(line.clone());
        let mut has_other_text = batch.items.is_empty();
        if has_other_text {
            meter.throttle(line.len()).await;
        }
        while let Some(item) = batch.items.next() {
            let inbound = meter.parse(&item, &batch).filter(|inbound| !inbound.resembles_log_entry);
            has_other_text |= inbound.as_ref().is_none_or(Inbound::is_unusable);
            if inbound.is_none_or(|inbound| self.route_message(inbound) == Routed::Unsolicited) {
                meter.throttle(item.len()).await;
            }
        }
        // What is left of a shortened line may hold a part of a secret, which would not be recognized.
        if has_other_text && !batch.is_outline() {
            child::log_line(&self.upstream.name, "stdout", &line, &self.redaction);
        }
    }

    /// The requests that no client can be given are answered here.
    fn route_message(&self, inbound: Inbound) -> Routed {
        let Message::Request { id, method, .. } = &inbound.message else { return self.process.demux.route(inbound) };
        let id = id.clone();
        let reply = if method == "ping" {
            Reply::empty()
        } else if self.process.demux.route(inbound) == Routed::UnclaimedQuestion {
            tracing::warn!(upstream = self.upstream.name, "a process asked a question that belongs to no one client");
            Reply::Error(RpcError::new(RpcError::INTERNAL, "The gateway cannot tell which client this is for."))
        } else {
            return Routed::Unsolicited;
        };
        self.own_link(Purpose::Stream).channel.post_in_background(mcp::encode_response(Some(&id), &reply));
        Routed::Unsolicited
    }

    async fn until_unused(&self) {
        loop {
            match self.process.unused_since() {
                Some(since) if since.elapsed() >= self.idle_timeout => return,
                since => tokio::time::sleep_until(since.unwrap_or_else(Instant::now) + self.idle_timeout).await,
            }
        }
    }
}

impl MessageBuffer for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn keep_only_outline(&mut self) {
        if let Some(outline) = json::outline(self) {
            *self = outline;
        }
    }
}
