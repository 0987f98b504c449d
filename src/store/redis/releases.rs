//! Carries the latest releases over a failover.
//!
//! A claim can reach a replica just before that is promoted, and then be refused. Its release goes to the old primary
//! and is lost. The key would end as unknown, though its write was never sent. A release is safe to repeat, because it
//! undoes only the claim that has its token.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::script::ScriptCall;
use crate::store::Result;

const MAX_RELEASES: usize = 1024;
/// Longer than it takes the gateway to learn of a failover.
const MAX_AGE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct RecentReleases(Mutex<VecDeque<(Instant, ScriptCall)>>);

impl RecentReleases {
    pub(crate) fn add(&self, release: ScriptCall) {
        let mut releases = self.0.lock();
        if releases.len() == MAX_RELEASES {
            releases.pop_front();
        }
        releases.push_back((Instant::now(), release));
    }

    /// Runs them again, the newest first, on a new connection. If one fails, the next connection repeats them.
    pub(crate) async fn repeat<F: Future<Output = Result<()>>>(&self, run: impl Fn(ScriptCall) -> F) {
        let releases = self.0.lock().clone();
        for (_, release) in releases.into_iter().rev().take_while(|(added, _)| added.elapsed() < MAX_AGE) {
            if run(release).await.is_err() {
                return;
            }
        }
    }
}
