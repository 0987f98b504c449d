//! Bounds on the requests in flight: in all, for each upstream and for each caller.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::buffers::Room;
use crate::config::gateway::Limits;
use crate::crypto::digest::Digest;
use crate::gateway::refusal::{Code, Refusal};
use crate::names::UpstreamName;

#[derive(Clone, Default)]
pub(crate) struct Admission(Arc<Mutex<Loads>>);

#[derive(Default)]
struct Loads {
    total: Load,
    by_upstream: HashMap<UpstreamName, Load>,
    by_caller: HashMap<Digest, Load>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Load {
    pub calls: usize,
    pub streams: usize,
    /// Messages that found no room as calls. An answer or a cancellation gets through, since it is what ends a call.
    pub overflow: usize,
    /// Writes that go on without their client. They have a bound of their own.
    pub detached: usize,
    /// Of request bodies, and of events and lists that their client has not read yet.
    pub bytes: usize,
}

/// One request's part of the load, until its work is done and its response has been sent.
pub(crate) struct Permit {
    admission: Admission,
    limits: Limits,
    upstream: UpstreamName,
    caller: Digest,
    held: Mutex<Load>,
    answer: Mutex<Option<Arc<Room>>>,
}

impl Load {
    pub(crate) const CALL: Self = Self { calls: 1, ..Self::NONE };
    pub(crate) const STREAM: Self = Self { streams: 1, ..Self::NONE };
    pub(crate) const OVERFLOW: Self = Self { overflow: 1, ..Self::NONE };
    pub(crate) const DETACHED: Self = Self { detached: 1, ..Self::NONE };
    const NONE: Self = Self { calls: 0, streams: 0, overflow: 0, detached: 0, bytes: 0 };

    /// The requests that are being served or that go on by themselves.
    pub(super) fn in_flight(self) -> usize {
        self.calls + self.detached
    }

    /// This load with `old` replaced by `new`. It is refused if a part that grows passes its bound in `limit`. `whose`
    /// names the load in that refusal.
    fn replace(self, old: Self, new: Self, limit: Self, whose: &str) -> Result<Self, Box<Refusal>> {
        let part = |of: fn(Self) -> usize, unit: &str| {
            let total = of(self) - of(old) + of(new);
            if of(new) > of(old) && total > of(limit) {
                return Err(Code::Overloaded.because(format!("{whose} has reached its limit of {} {unit}.", of(limit))));
            }
            Ok(total)
        };
        Ok(Self {
            calls: part(|load| load.calls, "requests in flight")?,
            overflow: part(|load| load.overflow, "requests in flight")?,
            detached: self.detached - old.detached + new.detached,
            streams: part(|load| load.streams, "open streams")?,
            bytes: part(|load| load.bytes, "buffered bytes")?,
        })
    }
}

impl Admission {
    pub(crate) fn admit(
        &self,
        load: Load,
        limits: Limits,
        upstream: UpstreamName,
        caller: Digest,
    ) -> Result<Permit, Box<Refusal>> {
        let permit = Permit {
            admission: self.clone(),
            limits,
            upstream,
            caller,
            held: Mutex::default(),
            answer: Mutex::default(),
        };
        permit.resize(load)?;
        Ok(permit)
    }

    pub(super) fn total(&self) -> Load {
        self.0.lock().total
    }
}

impl Permit {
    pub(crate) fn load(&self) -> Load {
        *self.held.lock()
    }

    /// The memory of a large answer is released along with the permit.
    pub(crate) fn keep(&self, answer: Arc<Room>) {
        *self.answer.lock() = Some(answer);
    }

    /// A separate permit for `bytes` more of the same caller's.
    pub(crate) fn admit_bytes(&self, bytes: usize) -> Result<Self, Box<Refusal>> {
        self.admission.admit(Load { bytes, ..Load::NONE }, self.limits, self.upstream.clone(), self.caller)
    }

    /// Changes what the permit holds. Holding less never fails.
    pub(crate) fn resize(&self, new: Load) -> Result<(), Box<Refusal>> {
        let limits = &self.limits;
        let total_limit = Load {
            calls: limits.calls(),
            overflow: limits.calls(),
            streams: limits.streams(),
            bytes: limits.buffered(),
            ..Load::NONE
        };
        let upstream_limit = Load { calls: limits.calls_per_upstream(), ..total_limit };
        let caller_limit = Load {
            calls: limits.calls_per_caller(),
            overflow: limits.calls_per_caller(),
            streams: limits.streams_per_caller(),
            bytes: limits.buffered_per_caller(),
            ..Load::NONE
        };

        let mut held = self.held.lock();
        let Loads { total, by_upstream, by_caller } = &mut *self.admission.0.lock();
        let of_upstream = by_upstream.entry(self.upstream.clone()).or_default();
        let of_caller = by_caller.get(&self.caller).copied().unwrap_or_default();

        let new_of_caller = of_caller.replace(*held, new, caller_limit, "This caller")?;
        let new_total = total.replace(*held, new, total_limit, "The gateway")?;
        *of_upstream = of_upstream.replace(*held, new, upstream_limit, "This upstream")?;
        *total = new_total;
        if new_of_caller == Load::default() {
            by_caller.remove(&self.caller);
        } else {
            by_caller.insert(self.caller, new_of_caller);
        }
        *held = new;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.resize(Load::default());
    }
}
