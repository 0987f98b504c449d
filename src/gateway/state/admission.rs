//! Bounds on the requests in flight: in all, for each upstream and for each caller.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::buffers::Room;
use crate::config::gateway::Limits;
use crate::crypto::digest::Digest;
use crate::gateway::refusal::{Code, Refusal};

#[derive(Clone, Default)]
pub(crate) struct Admission(Arc<Mutex<Loads>>);

#[derive(Default)]
struct Loads {
    total: Load,
    /// By the label of the upstream or, for a request that has none yet, of the endpoint.
    by_upstream: HashMap<Arc<str>, Load>,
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
    caller: Digest,
    held: Mutex<Share>,
    answer: Mutex<Option<Arc<Room>>>,
}

struct Share {
    load: Load,
    upstream: Arc<str>,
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
        upstream: Arc<str>,
        caller: Digest,
    ) -> Result<Permit, Box<Refusal>> {
        let permit = Permit {
            admission: self.clone(),
            limits,
            caller,
            held: Mutex::new(Share { load: Load::NONE, upstream }),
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
        self.held.lock().load
    }

    /// The memory of a large answer is released along with the permit.
    pub(crate) fn keep(&self, answer: Arc<Room>) {
        *self.answer.lock() = Some(answer);
    }

    /// A separate permit for `bytes` more of the same caller's.
    pub(crate) fn admit_bytes(&self, bytes: usize) -> Result<Self, Box<Refusal>> {
        let upstream = self.held.lock().upstream.clone();
        self.admission.admit(Load { bytes, ..Load::NONE }, self.limits, upstream, self.caller)
    }

    /// Counts the request against this upstream from now on. It is for a request that came to a merged endpoint.
    pub(crate) fn move_to(&self, upstream: &Arc<str>) -> Result<(), Box<Refusal>> {
        let mut held = self.held.lock();
        if held.upstream == *upstream {
            return Ok(());
        }
        let limit = self.upstream_limit();
        let by_upstream = &mut self.admission.0.lock().by_upstream;
        let entered = by_upstream.entry(upstream.clone()).or_default();
        *entered = entered.replace(Load::NONE, held.load, limit, "This upstream")?;
        let left = by_upstream.entry(std::mem::replace(&mut held.upstream, upstream.clone())).or_default();
        *left = left.replace(held.load, Load::NONE, limit, "This upstream")?;
        Ok(())
    }

    fn total_limit(&self) -> Load {
        let limits = &self.limits;
        Load {
            calls: limits.calls(),
            overflow: limits.calls(),
            streams: limits.streams(),
            bytes: limits.buffered(),
            ..Load::NONE
        }
    }

    fn upstream_limit(&self) -> Load {
        Load { calls: self.limits.calls_per_upstream(), ..self.total_limit() }
    }

    /// Changes what the permit holds. Holding less never fails.
    pub(crate) fn resize(&self, new: Load) -> Result<(), Box<Refusal>> {
        let limits = &self.limits;
        let caller_limit = Load {
            calls: limits.calls_per_caller(),
            overflow: limits.calls_per_caller(),
            streams: limits.streams_per_caller(),
            bytes: limits.buffered_per_caller(),
            ..Load::NONE
        };

        let mut held = self.held.lock();
        let Loads { total, by_upstream, by_caller } = &mut *self.admission.0.lock();
        let of_upstream = by_upstream.entry(held.upstream.clone()).or_default();
        let of_caller = by_caller.get(&self.caller).copied().unwrap_or_default();

        let new_of_caller = of_caller.replace(held.load, new, caller_limit, "This caller")?;
        let new_total = total.replace(held.load, new, self.total_limit(), "The gateway")?;
        *of_upstream = of_upstream.replace(held.load, new, self.upstream_limit(), "This upstream")?;
        *total = new_total;
        if new_of_caller == Load::default() {
            by_caller.remove(&self.caller);
        } else {
            by_caller.insert(self.caller, new_of_caller);
        }
        held.load = new;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.resize(Load::default());
    }
}
