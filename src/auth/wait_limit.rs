//! Bounds the number of requests that wait for an identity provider.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::rejection::Rejection;

/// A count of waiting requests. Clones share the count.
#[derive(Clone, Default)]
pub(super) struct Waiters(Arc<AtomicUsize>);

/// Counts as one waiting request until it is dropped.
pub(super) struct WaitPermit(Waiters);

/// A limit on waiting requests. A reload may change the limit, and keeps the count.
pub(super) struct WaitLimit {
    waiters: Waiters,
    limit: usize,
}

impl Waiters {
    pub(super) fn try_add(&self, limit: usize) -> Result<WaitPermit, Rejection> {
        let mut count = self.0.load(Relaxed);
        while count < limit {
            match self.0.compare_exchange_weak(count, count + 1, Relaxed, Relaxed) {
                Ok(_) => return Ok(WaitPermit(self.clone())),
                Err(actual) => count = actual,
            }
        }
        Err(Rejection::Overloaded)
    }
}

impl Drop for WaitPermit {
    fn drop(&mut self) {
        let Waiters(count) = &self.0;
        count.fetch_sub(1, Relaxed);
    }
}

impl WaitLimit {
    pub(super) fn new(limit: usize) -> Self {
        Self { waiters: Waiters::default(), limit }
    }

    pub(super) fn inherit(&mut self, old: &Self) {
        self.waiters = old.waiters.clone();
    }

    pub(super) fn try_acquire(&self) -> Result<WaitPermit, Rejection> {
        self.waiters.try_add(self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_wait_under_the_old_limit_count_against_the_new_one() {
        let old = WaitLimit::new(1);
        let first = old.try_acquire().unwrap();
        assert_eq!(old.try_acquire().err(), Some(Rejection::Overloaded));

        let mut new = WaitLimit::new(2);
        new.inherit(&old);
        let _second = new.try_acquire().unwrap();
        assert!(new.try_acquire().is_err());
        drop(first);
        assert!(new.try_acquire().is_ok());
    }
}
