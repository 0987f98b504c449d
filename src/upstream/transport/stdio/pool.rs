//! Decides which process serves a request, and limits how many processes there are.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::child::ChildCommand;
use super::input::InputWriter;
use super::process::{Crash, ProcessLease, Purpose, ServerProcess};
use super::supervisor::Supervisor;
use crate::config::{self, Config};
use crate::crypto::digest::{self, Digest, Hasher};
use crate::json::Object;
use crate::mcp::Revision;
use crate::sandbox::Sandbox;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::protocol::client_profile::ClientProfile;
use crate::upstream::protocol::negotiation::{Negotiated, ServerInfo};
use crate::upstream::protocol::peer::Peer;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::state::UpstreamState;

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(250);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(30);
/// A process that ran for this long is not in a crash loop.
const STABLE_UPTIME: Duration = Duration::from_secs(10);
/// How long no process is started only to be asked `server/discover` again.
const REFUSED_DISCOVERY_TTL: Duration = Duration::from_secs(30);

/// Every process that the gateway has started.
#[derive(Clone, Default)]
pub(crate) struct ChildProcesses {
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl ChildProcesses {
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// The processes of one upstream.
pub(in crate::upstream) struct ProcessPool {
    settings: config::upstream::Upstream,
    folder: PathBuf,
    sandbox: Option<Arc<Sandbox>>,
    slots: Mutex<HashMap<Digest, ProcessSlot>>,
    /// One permit for each of `max_processes`. A permit is held until its process has been reaped.
    permits: Arc<Semaphore>,
    upstream: Arc<UpstreamState>,
    children: ChildProcesses,
    _stop_on_drop: DropGuard,
}

struct ProcessSlot {
    process: Arc<ServerProcess>,
    /// The caller's identity or group, or `None` for a process that everyone shares.
    owner: Option<Digest>,
    /// How many processes in a row before this one crashed within [`STABLE_UPTIME`].
    crashes: u32,
}

impl ProcessPool {
    pub(crate) fn new(
        config: &Config,
        settings: &config::upstream::Upstream,
        upstream: Arc<UpstreamState>,
        all_children: &ChildProcesses,
    ) -> Result<Self, String> {
        let sandbox = settings.sandbox.as_ref().map(|sandbox| Sandbox::new(config, sandbox)).transpose();
        let sandbox = sandbox.map_err(|cause| format!("the sandbox cannot be set up: {cause}"))?;
        let children = ChildProcesses { stop: all_children.stop.child_token(), tasks: all_children.tasks.clone() };
        Ok(Self {
            settings: settings.clone(),
            folder: config.folder_of(settings),
            sandbox: sandbox.map(Arc::new),
            slots: Mutex::default(),
            permits: Arc::new(Semaphore::new(settings.max_processes())),
            _stop_on_drop: children.stop.clone().drop_guard(),
            upstream,
            children,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.settings.max_processes() - self.permits.available_permits()
    }

    /// A link to the peer's process, which is started if necessary. `values` are the rendered templates.
    pub(crate) async fn link(
        &self,
        peer: &Peer,
        values: &[String],
        redaction: RedactionScope,
        purpose: Purpose,
    ) -> Result<(Link, Option<ServerInfo>), Failure> {
        let lease = self.lease(peer, values, &redaction, purpose)?;
        let Negotiated { info, revision } = lease.process().negotiated().await?;
        let epoch = lease.process().epoch;
        Ok((Link::new(Channel::Stdio(lease), revision, epoch, redaction), Some(info)))
    }

    fn lease(
        &self,
        peer: &Peer,
        values: &[String],
        redaction: &RedactionScope,
        purpose: Purpose,
    ) -> Result<ProcessLease, Failure> {
        let key = self.process_key(peer, values);
        let session = peer.session.as_ref().map(|session| digest::of_fields([&session.id]));
        let mut slots = self.slots.lock();
        let mut crashes = 0;
        if let Some(slot) = slots.get(&key) {
            match slot.process.crash() {
                None if !slot.process.is_stopping() => return Ok(slot.process.lease(purpose, session)),
                None => {}
                Some(crash) => crashes = self.check_restart(crash, slot.crashes, peer.client.revision)?,
            }
        }
        if !peer.may_start_process {
            return Err(Failure::new(FailureKind::Overloaded, "no request has started the process yet"));
        }
        let owner = peer.profile.process_owner;
        self.make_room(&mut slots, owner, purpose)?;
        let (process, input) = ServerProcess::new(self.settings.is_shared_process(), self.children.stop.child_token());
        let lease = process.lease(purpose, session);
        self.start(process.clone(), input, peer, values, redaction);
        slots.insert(key, ProcessSlot { process, owner, crashes });
        self.upstream.process_started.notify_waiters();
        Ok(lease)
    }

    /// Fails while the restart after `crash` is delayed. Otherwise it returns the number of crashes in a row.
    fn check_restart(&self, crash: Crash, earlier_crashes: u32, revision: Revision) -> Result<u32, Failure> {
        let is_mismatch = crash.failure.kind == FailureKind::GenerationMismatch;
        let is_older_server = is_mismatch && revision.is_stateless() && !self.upstream.generations.is_spoken(revision);
        // A call that ends its process meets its own circuit breaker. A delay here would stop every other call too.
        if crash.was_during_call || !is_older_server && crash.uptime >= STABLE_UPTIME {
            return Ok(0);
        }
        let delay = if is_older_server { REFUSED_DISCOVERY_TTL } else { restart_delay(earlier_crashes) };
        if crash.at.elapsed() >= delay {
            Ok(earlier_crashes + 1)
        } else if is_mismatch {
            Err(crash.failure)
        } else {
            let cause = format!("the process keeps failing, so its restart is delayed: {}", crash.failure.cause);
            Err(Failure::new(FailureKind::NoConnection, cause))
        }
    }

    fn start(
        &self,
        process: Arc<ServerProcess>,
        input: InputWriter,
        peer: &Peer,
        values: &[String],
        redaction: &RedactionScope,
    ) {
        let (env_values, words) = values.split_at(self.settings.env.len());
        let env = self.settings.env.keys().cloned().zip(env_values.iter().cloned()).collect();
        let supervisor = Supervisor {
            process,
            command: ChildCommand {
                words: words.to_vec(),
                env,
                folder: self.folder.clone(),
                sandbox: self.sandbox.clone(),
            },
            client: self.client_to_offer(peer),
            redaction: redaction.clone(),
            idle_timeout: self.settings.idle_timeout(),
            request_timeout: self.settings.timeout(),
            upstream: self.upstream.clone(),
        };
        let permits = self.permits.clone();
        self.children.tasks.spawn(async move {
            let _permit = permits.acquire().await;
            supervisor.run(input).await;
        });
    }

    /// A process that callers share is offered the newest revision of the generation, whichever client comes first.
    fn client_to_offer(&self, peer: &Peer) -> Arc<ClientProfile> {
        if !self.settings.is_shared_process() || peer.client.revision.is_stateless() {
            return peer.client.clone();
        }
        let revision = self.settings.revision().unwrap_or(Revision::LAST_HANDSHAKE).min(Revision::LAST_HANDSHAKE);
        Arc::new(ClientProfile::new(revision, Object::new(), None))
    }

    /// Requests with the same key share a process. A process speaks only the generation that it hears first.
    fn process_key(&self, peer: &Peer, values: &[String]) -> Digest {
        let mut key = Hasher::new();
        if self.settings.is_shared_process() {
            key.field([u8::from(peer.client.revision.is_stateless())]);
            key.field(peer.profile.process_owner.unwrap_or_default());
        } else {
            peer.profile.write_to(&mut key);
        }
        for value in values {
            key.field(value);
        }
        // A client's roots replace the server's own settings, so two sessions with roots cannot share a process.
        if let Some(session) = &peer.session
            && peer.client.capabilities.contains_key("roots")
        {
            key.field(&session.id);
        }
        key.finish()
    }

    /// At a limit, stops the process that has been idle longest. One caller may have a quarter of `max_processes`, and at
    /// least two. A stream stops no process, and leaves the last quarter to requests: otherwise the streams whose
    /// processes gave way would push each other out without end.
    fn make_room(
        &self,
        slots: &mut HashMap<Digest, ProcessSlot>,
        owner: Option<Digest>,
        purpose: Purpose,
    ) -> Result<(), Failure> {
        // A crashed process keeps its slot for a while, so that its restart delay can grow.
        slots.retain(|_, slot| match slot.process.crash() {
            Some(crash) => crash.at.elapsed() < MAX_RESTART_DELAY * 2,
            None => !slot.process.is_stopping(),
        });
        let running: Vec<_> = slots.values().filter(|slot| !slot.process.is_stopping()).collect();
        let owned: Vec<_> = running.iter().copied().filter(|slot| owner.is_some() && slot.owner == owner).collect();
        let max_processes = self.settings.max_processes();
        let max_owned = (max_processes / 4).max(2);
        if purpose == Purpose::Stream
            && (owned.len() >= max_owned || running.len() >= max_processes - max_processes / 4)
        {
            return Err(Failure::new(
                FailureKind::Overloaded,
                "there is no room for a process that only a stream needs",
            ));
        }
        let (candidates, limit) = if owned.len() >= max_owned {
            (owned, format!("this caller has reached its share of `max_processes`, which is {max_owned}"))
        } else if running.len() >= max_processes {
            (running, format!("the upstream has reached `max_processes`, which is {max_processes}"))
        } else {
            return Ok(());
        };
        let idle = candidates.iter().filter_map(|slot| Some((slot.process.idle_since()?, &slot.process)));
        let (_, longest_idle) =
            idle.min_by_key(|(since, _)| *since).ok_or_else(|| Failure::new(FailureKind::Overloaded, limit))?;
        longest_idle.stop.cancel();
        Ok(())
    }
}

/// The first restart is immediate. After that, the delay roughly doubles with each crash.
fn restart_delay(earlier_crashes: u32) -> Duration {
    FIRST_RESTART_DELAY.saturating_mul(2u32.saturating_pow(earlier_crashes) - 1).min(MAX_RESTART_DELAY)
}
