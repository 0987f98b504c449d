//! Bounds on the work in hand: in all, for each upstream and for each caller.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::config::gateway::Limits;
use crate::crypto::digest::Digest;

#[derive(Clone, Default)]
pub(crate) struct Admission(Arc<Mutex<Loads>>);

#[derive(Default)]
struct Loads {
    all: Load,
    upstreams: HashMap<Arc<str>, Load>,
    callers: HashMap<Digest, Load>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Load {
    pub calls: usize,
    pub streams: usize,
    pub bytes: usize,
}

/// One request's part of the load, until its work is done and its response has been sent.
pub(crate) struct Permit {
    admission: Admission,
    limits: Limits,
    upstream: Arc<str>,
    caller: Digest,
    held: Mutex<Load>,
}

pub(crate) struct Full;

impl Load {
    pub(crate) const CALL: Self = Self { calls: 1, streams: 0, bytes: 0 };
    pub(crate) const STREAM: Self = Self { calls: 0, streams: 1, bytes: 0 };

    /// This load with `old` replaced by `new`, unless a part that grows passes its bound in `most`.
    fn swap(self, old: Self, new: Self, most: Self) -> Result<Self, Full> {
        let part = |of: fn(Self) -> usize| {
            let total = of(self) - of(old) + of(new);
            if of(new) > of(old) && total > of(most) { Err(Full) } else { Ok(total) }
        };
        Ok(Self { calls: part(|it| it.calls)?, streams: part(|it| it.streams)?, bytes: part(|it| it.bytes)? })
    }
}

impl Admission {
    /// The permit holds nothing yet.
    pub(crate) fn permit(&self, limits: Limits, upstream: Arc<str>, caller: Digest) -> Permit {
        Permit { admission: self.clone(), limits, upstream, caller, held: Mutex::default() }
    }

    /// Calls and streams.
    pub(crate) fn totals(&self) -> (usize, usize) {
        let all = self.0.lock().all;
        (all.calls, all.streams)
    }
}

impl Permit {
    /// Changes what the permit holds. Holding less never fails.
    pub(crate) fn hold(&self, new: Load) -> Result<(), Full> {
        let limits = &self.limits;
        let most = Load { calls: limits.calls(), streams: limits.streams(), bytes: limits.buffered() };
        let of_upstream = Load { calls: limits.calls_per_upstream(), ..most };
        let of_caller =
            Load { calls: limits.calls_per_caller(), streams: limits.streams_per_caller(), bytes: most.bytes / 2 };

        let (mut held, mut loads) = (self.held.lock(), self.admission.0.lock());
        let Loads { all, upstreams, callers } = &mut *loads;
        let upstream = upstreams.entry(self.upstream.clone()).or_default();
        let caller = callers.get(&self.caller).copied().unwrap_or_default().swap(*held, new, of_caller)?;
        (*all, *upstream) = (all.swap(*held, new, most)?, upstream.swap(*held, new, of_upstream)?);
        match caller == Load::default() {
            true => callers.remove(&self.caller),
            false => callers.insert(self.caller, caller),
        };
        *held = new;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.hold(Load::default());
    }
}
