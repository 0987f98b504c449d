//! The clients, and the pace at which they take new keys.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::dialogue::Dialogue;
use super::history::History;
use super::paths::{Path, Reaction, is_verified};
use super::requests::Requests;
use super::wire::{Endpoint, Outcome};
use crate::support::*;

pub(super) const CLIENTS: usize = 48;
/// While no keys are released, a client gets one this often. So calls go on however long a fault lasts.
const TRICKLE_MILLIS: u64 = 40;

pub(super) struct Clients {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    endpoints: Vec<Endpoint>,
    requests: Requests,
    history: Arc<Mutex<History>>,
    /// A permit for each key that may be taken.
    released: Semaphore,
}

impl Clients {
    pub(super) async fn start(ports: &[u16], history: Arc<Mutex<History>>, random: &mut Rng) -> Self {
        let endpoints = Vec::from_iter(ports.iter().copied().map(Endpoint::new));
        let requests = Requests::open_sessions(&endpoints[0]).await;
        let shared = Arc::new(Shared { endpoints, requests, history, released: Semaphore::new(0) });
        let mut tasks = JoinSet::from_iter((0..CLIENTS).map(|_| shared.clone().take_keys(random.fork())));
        tasks.spawn(shared.clone().trickle());
        Self { shared, tasks }
    }

    /// The clients take these keys as fast as they can.
    pub(super) fn release(&self, keys: usize) {
        self.shared.released.add_permits(keys);
    }

    /// Waits until no more than `left` of the released keys have not been taken.
    pub(super) async fn take_all_but(&self, left: usize) {
        loop {
            let waiting = self.shared.released.available_permits();
            if waiting <= left {
                return;
            }
            eventually("the clients to take a key", async || self.shared.released.available_permits() < waiting).await;
        }
    }

    /// Each client ends the key that it has, and takes no other.
    pub(super) async fn stop(&mut self) {
        self.shared.released.close();
        std::mem::take(&mut self.tasks).join_all().await;
    }

    /// Asks for every key once more, and until its answer is final. A key whose record was lost runs again here, and
    /// one that is verified must not stay unknown.
    pub(super) async fn settle(&self) {
        let keys = self.shared.history.lock().keys.len();
        let settle_part = async |client: usize| {
            let mut random = Rng::with_seed(client as u64);
            for key in (client..keys).step_by(CLIENTS) {
                let is_final = async || {
                    let outcome = self.shared.call(key, &mut random, PATIENCE, |_| Reaction::Answer).await;
                    outcome.is_final() && !(outcome == Outcome::Unknown && is_verified(key))
                };
                eventually(&format!("key {key} to settle"), is_final).await;
            }
        };
        join_all((0..CLIENTS).map(settle_part)).await;
    }
}

impl Shared {
    async fn trickle(self: Arc<Self>) {
        while !self.released.is_closed() {
            if self.released.available_permits() == 0 {
                self.released.add_permits(1);
            }
            sleep(TRICKLE_MILLIS).await;
        }
    }

    /// Takes key after key, and now and then hangs up early, sends twice at once, or gives up.
    async fn take_keys(self: Arc<Self>, mut random: Rng) {
        while let Ok(permit) = self.released.acquire().await {
            permit.forget();
            let key = self.history.lock().new_key();
            for _ in 0..random.u32(1..8) {
                // Some wait long. If all gave up together, a gateway on a busy machine would only ever work for clients that
                // have gone.
                let millis = if random.u32(..10) == 0 { 0..30 } else { 1000..10_000 };
                let patience = Duration::from_millis(random.u64(millis));
                let mut copies = Vec::from_iter((0..1 + u32::from(random.u32(..5) == 0)).map(|_| random.fork()));
                let calls = copies.iter_mut().map(|random| self.call(key, random, patience, Reaction::pick));
                // A call ends at a question only if its client has chosen to leave.
                if join_all(calls).await.iter().any(|outcome| outcome.is_final() || *outcome == Outcome::Asked) {
                    break;
                }
                sleep(random.u64(..200)).await;
            }
        }
    }

    /// Calls by any path, and hangs up when its patience runs out.
    async fn call(&self, key: usize, random: &mut Rng, patience: Duration, react: fn(&mut Rng) -> Reaction) -> Outcome {
        let Self { endpoints, requests, history, .. } = self;
        let path = Path::pick(key, random);
        let dialogue = Dialogue { endpoints, requests, history, key, path, react };
        let outcome = tokio::time::timeout(patience, dialogue.run(random)).await.unwrap_or_default();
        history.lock().add_call(key, path, outcome.clone());
        outcome
    }
}
