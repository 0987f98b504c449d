//! A number of bytes that many buffers share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone)]
pub(crate) struct Allowance(Arc<AtomicUsize>);

/// The part of an [`Allowance`] that one buffer holds, returned on drop.
pub(crate) struct Share {
    free: Arc<AtomicUsize>,
    held: usize,
}

#[derive(Debug)]
pub(crate) struct Exhausted;

impl Allowance {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub(crate) fn share(&self) -> Share {
        Share { free: self.0.clone(), held: 0 }
    }
}

impl Share {
    pub(crate) fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.free
            .fetch_update(Relaxed, Relaxed, |free| (free + self.held).checked_sub(bytes))
            .map_err(|_| Exhausted)?;
        self.held = bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.free.fetch_add(self.held, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_never_exceed_the_whole_and_come_back() {
        let allowance = Allowance::new(10);
        let (mut first, fits) = (allowance.share(), |bytes| allowance.share().resize(bytes).is_ok());
        first.resize(6).unwrap();
        assert!(!fits(5) && first.resize(11).is_err());
        first.resize(2).unwrap();
        assert!(fits(8));
        drop(first);
        assert!(fits(10));
    }
}
