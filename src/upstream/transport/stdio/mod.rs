//! Servers that the gateway starts as commands: which process serves whom, and how many there are.

mod child;
mod process;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::child::Launch;
pub(in crate::upstream) use self::process::Lease;
use self::process::Process;
use crate::config::{
    Config, {self},
};
use crate::crypto::digest::{Digest, Hasher};
use crate::json::RawObject;
use crate::upstream::link::Link;
use crate::upstream::{Credentials, Failure, FailureKind, Peer, Shared};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A process that lived this long is not crashing in a loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);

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

pub(in crate::upstream) struct Pool {
    settings: config::upstream::Upstream,
    folder: PathBuf,
    slots: Mutex<HashMap<Digest, Slot>>,
    /// A permit is held until the process has been reaped.
    room: Arc<Semaphore>,
    shared: Arc<Shared>,
    children: ChildProcesses,
    _stop_on_drop: DropGuard,
}

struct Slot {
    process: Arc<Process>,
    /// `None` for a shared one.
    owner: Option<Digest>,
    /// How many processes before this one died young.
    crashes: u32,
}

impl Pool {
    pub(in crate::upstream) fn new(
        config: &Config,
        settings: &config::upstream::Upstream,
        shared: Arc<Shared>,
        all: &ChildProcesses,
    ) -> Self {
        let children = ChildProcesses { stop: all.stop.child_token(), tasks: all.tasks.clone() };
        Self {
            settings: settings.clone(),
            folder: std::path::absolute(config.path(".")).unwrap_or_default(),
            slots: Mutex::default(),
            room: Arc::new(Semaphore::new(settings.max_processes())),
            _stop_on_drop: children.stop.clone().drop_guard(),
            shared,
            children,
        }
    }

    pub(in crate::upstream) fn len(&self) -> usize {
        self.settings.max_processes() - self.room.available_permits()
    }

    pub(in crate::upstream) async fn link(
        &self,
        peer: &Peer,
        credentials: Credentials,
    ) -> Result<(Link, Option<RawObject>), Failure> {
        let lease = self.lease(peer, &credentials)?;
        let (hello, revision) = lease.greeted().await?;
        Ok((lease.into_link(revision, credentials.censor), Some(hello)))
    }

    fn lease(&self, peer: &Peer, credentials: &Credentials) -> Result<Lease, Failure> {
        // The profile holds the caller and the revision: a server may lock to the first that it hears.
        let mut key = Hasher::new();
        credentials.values.iter().fold(key.field(peer.profile), Hasher::field);
        // Roots replace a server's settings, so two sessions with roots cannot share it.
        if let Some(session) = peer.session.as_ref().filter(|_| peer.client.capabilities.contains_key("roots")) {
            key.field(&session.id);
        }
        let key = key.finish();

        let mut slots = self.slots.lock();
        let crashes = match slots.get(&key).map(|slot| (slot, slot.process.death())) {
            Some((slot, None)) if !slot.process.is_stopping() => return Ok(slot.process.lease()),
            Some((slot, Some((lived, at)))) if lived < STABLE_AFTER => {
                let pause = (FIRST_PAUSE * (2u32.saturating_pow(slot.crashes) - 1).min(1000)).min(LONGEST_PAUSE);
                if at.elapsed() < pause {
                    return Err(Failure::unreachable("its process keeps exiting, and is not started again yet"));
                }
                slot.crashes + 1
            }
            _ => 0,
        };
        let owner = (!self.settings.is_shared_process()).then_some(peer.caller.identity);
        self.make_room(&mut slots, owner)?;
        let (env, command) = credentials.values.split_at(self.settings.env.len());
        let launch = Launch {
            command: command.to_vec(),
            env: self.settings.env.keys().cloned().zip(env.iter().cloned()).collect(),
            folder: self.folder.clone(),
            terms: peer.client.clone(),
            censor: credentials.censor.clone(),
            is_shared: self.settings.is_shared_process(),
            idle_timeout: self.settings.idle_timeout(),
            start_timeout: self.settings.max_duration(),
            shared: self.shared.clone(),
        };
        let (process, lease) = Process::start(launch, self.room.clone(), &self.children);
        slots.insert(key, Slot { process, owner, crashes });
        Ok(lease)
    }

    /// At the limit, the process that has been idle longest gives way. One caller gets a quarter.
    fn make_room(&self, slots: &mut HashMap<Digest, Slot>, owner: Option<Digest>) -> Result<(), Failure> {
        let remembered = |(_, at): (Duration, Instant)| at.elapsed() < LONGEST_PAUSE * 2;
        slots.retain(|_, slot| slot.process.death().map_or(!slot.process.is_stopping(), remembered));
        let living: Vec<_> = slots.values().filter(|slot| !slot.process.is_stopping()).collect();
        let own: Vec<_> = living.iter().copied().filter(|slot| owner.is_some() && slot.owner == owner).collect();
        let rivals = match self.settings.max_processes() {
            most if own.len() >= (most / 4).max(2) => own,
            most if living.len() >= most => living,
            _ => return Ok(()),
        };
        let idle = rivals.iter().filter_map(|slot| Some((slot.process.idle_since()?, &slot.process)));
        let idlest = idle.min_by_key(|(since, _)| *since);
        idlest.map(|(_, process)| process.stop()).ok_or_else(|| {
            Failure::new(FailureKind::Overloaded, "`max_processes`, or this caller's share of them, are in use")
        })
    }
}
