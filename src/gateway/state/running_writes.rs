//! The bound on keyed writes that are running at an upstream.
//!
//! A write that outlasts its client gives back its place among the calls in flight, so that reads go on. It keeps its
//! place here until it ends.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::config::gateway::Limits;
use crate::crypto::digest::Digest;
use crate::gateway::refusal::{Code, Refusal};
use crate::names::UpstreamName;

#[derive(Clone, Default)]
pub(crate) struct RunningWrites(Arc<Mutex<HashMap<UpstreamName, WriteCounts>>>);

#[derive(Default)]
struct WriteCounts {
    total: usize,
    by_caller: HashMap<Digest, usize>,
}

/// One write's place, until it is dropped.
pub(crate) struct RunningWrite {
    all: RunningWrites,
    upstream: UpstreamName,
    caller: Digest,
}

impl RunningWrites {
    /// An upstream has twice as many places as for calls in flight, and a caller may take no more than stay free. So
    /// only writes that have outlasted their clients can cause a refusal, and they always leave room for a newcomer.
    pub(crate) fn admit(
        &self,
        limits: Limits,
        upstream: &UpstreamName,
        caller: Digest,
    ) -> Result<RunningWrite, Box<Refusal>> {
        let mut all = self.0.lock();
        let counts = all.entry(upstream.clone()).or_default();
        let held = counts.by_caller.get(&caller).copied().unwrap_or(0);
        let free = limits.calls_per_upstream().saturating_mul(2).saturating_sub(counts.total);
        if held >= limits.calls_per_caller().min(free) {
            return Err(Code::Overloaded.because("Too many writes are still running at this server."));
        }
        counts.total += 1;
        counts.by_caller.insert(caller, held + 1);
        Ok(RunningWrite { all: self.clone(), upstream: upstream.clone(), caller })
    }
}

impl Drop for RunningWrite {
    fn drop(&mut self) {
        if let Some(counts) = self.all.0.lock().get_mut(&self.upstream) {
            counts.total -= 1;
            let held = counts.by_caller.remove(&self.caller).unwrap_or(1) - 1;
            counts.by_caller.extend((held > 0).then_some((self.caller, held)));
        }
    }
}
