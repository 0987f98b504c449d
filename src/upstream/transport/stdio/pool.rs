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
use super::process::{ProcessLease, ServerProcess};
use super::supervisor::Supervisor;
use crate::config::{self, Config};
use crate::crypto::digest::{Digest, Hasher};
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::protocol::negotiation::{Negotiated, ServerInfo};
use crate::upstream::protocol::session::Peer;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::state::UpstreamState;

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(250);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(30);
/// A process that ran for this long is not in a crash loop.
const STABLE_UPTIME: Duration = Duration::from_secs(10);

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
    slots: Mutex<HashMap<Digest, ProcessSlot>>,
    /// One permit for each of `max_processes`. A permit is held until its process has been reaped.
    permits: Arc<Semaphore>,
    upstream: Arc<UpstreamState>,
    children: ChildProcesses,
    _stop_on_drop: DropGuard,
}

struct ProcessSlot {
    process: Arc<ServerProcess>,
    /// The caller's identity, or `None` for a shared process.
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
    ) -> Self {
        let children = ChildProcesses { stop: all_children.stop.child_token(), tasks: all_children.tasks.clone() };
        Self {
            settings: settings.clone(),
            folder: std::path::absolute(config.path(settings.cwd.as_deref().unwrap_or(".".as_ref()))).unwrap_or_default(),
            slots: Mutex::default(),
            permits: Arc::new(Semaphore::new(settings.max_processes())),
            _stop_on_drop: children.stop.clone().drop_guard(),
            upstream,
            children,
        }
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
    ) -> Result<(Link, Option<ServerInfo>), Failure> {
        let lease = self.lease(peer, values, &redaction)?;
        let Negotiated { info, revision } = lease.negotiated().await?;
        let epoch = lease.epoch();
        Ok((Link::new(Channel::Stdio(lease), revision, epoch, redaction), Some(info)))
    }

    fn lease(&self, peer: &Peer, values: &[String], redaction: &RedactionScope) -> Result<ProcessLease, Failure> {
        let key = process_key(peer, values);
        let mut slots = self.slots.lock();
        let mut crashes = 0;
        if let Some(slot) = slots.get(&key) {
            match slot.process.crash() {
                None if !slot.process.is_stopping() => return Ok(slot.process.lease()),
                Some(crash) if crash.uptime < STABLE_UPTIME => {
                    if crash.at.elapsed() < restart_delay(slot.crashes) {
                        return Err(Failure::unreachable("the process keeps exiting, so its restart is delayed"));
                    }
                    crashes = slot.crashes + 1;
                }
                _ => {}
            }
        }
        let owner = peer.profile.process_owner;
        self.make_room(&mut slots, owner)?;
        let (process, lease) = self.start(peer, values, redaction);
        slots.insert(key, ProcessSlot { process, owner, crashes });
        Ok(lease)
    }

    fn start(&self, peer: &Peer, values: &[String], redaction: &RedactionScope) -> (Arc<ServerProcess>, ProcessLease) {
        let (process, input) = ServerProcess::new(self.settings.is_shared_process(), self.children.stop.child_token());
        let lease = process.lease();
        let (env_values, words) = values.split_at(self.settings.env.len());
        let env = self.settings.env.keys().cloned().zip(env_values.iter().cloned()).collect();
        let supervisor = Supervisor {
            process: process.clone(),
            command: ChildCommand { words: words.to_vec(), env, folder: self.folder.clone() },
            client: peer.client.clone(),
            redaction: redaction.clone(),
            idle_timeout: self.settings.idle_timeout(),
            handshake_timeout: self.settings.max_duration(),
            upstream: self.upstream.clone(),
        };
        let permits = self.permits.clone();
        self.children.tasks.spawn(async move {
            let _permit = permits.acquire().await;
            supervisor.run(input).await;
        });
        (process, lease)
    }

    /// At a limit, stops the process that has been idle longest. One caller may have a quarter of
    /// `max_processes`, and at least two.
    fn make_room(&self, slots: &mut HashMap<Digest, ProcessSlot>, owner: Option<Digest>) -> Result<(), Failure> {
        // A crashed process keeps its slot for a while, so that its restart delay can grow.
        slots.retain(|_, slot| match slot.process.crash() {
            Some(crash) => crash.at.elapsed() < MAX_RESTART_DELAY * 2,
            None => !slot.process.is_stopping(),
        });
        let running: Vec<_> = slots.values().filter(|slot| !slot.process.is_stopping()).collect();
        let owned: Vec<_> = running.iter().copied().filter(|slot| owner.is_some() && slot.owner == owner).collect();
        let max_processes = self.settings.max_processes();
        let max_owned = (max_processes / 4).max(2);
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

/// Requests with the same key share a process.
fn process_key(peer: &Peer, values: &[String]) -> Digest {
    let mut key = Hasher::new();
    // The profile includes the revision, because a server may accept only the first revision that it sees.
    peer.profile.write_to(&mut key);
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

/// The first restart is immediate. After that, the delay roughly doubles with each crash.
fn restart_delay(earlier_crashes: u32) -> Duration {
    FIRST_RESTART_DELAY.saturating_mul(2u32.saturating_pow(earlier_crashes) - 1).min(MAX_RESTART_DELAY)
}
