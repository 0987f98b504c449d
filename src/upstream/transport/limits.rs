//! The limits on the memory that a server's messages may take.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::upstream::outcome::Failure;

pub(super) const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The free bytes of `limits.buffered`, which all of an upstream's buffers share.
pub(super) struct BufferBudget(Arc<AtomicUsize>);

/// The part of a [`BufferBudget`] that one buffer holds. It is released on drop.
pub(super) struct BufferReservation {
    free: Arc<AtomicUsize>,
    held: usize,
}

#[derive(Debug)]
pub(super) struct BudgetExhausted;

impl BufferBudget {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub(super) fn empty_reservation(&self) -> BufferReservation {
        BufferReservation { free: self.0.clone(), held: 0 }
    }
}

impl BufferReservation {
    pub(super) fn resize(&mut self, bytes: usize) -> Result<(), BudgetExhausted> {
        let updated = self.free.fetch_update(Relaxed, Relaxed, |free| (free + self.held).checked_sub(bytes));
        updated.map_err(|_| BudgetExhausted)?;
        self.held = bytes;
        Ok(())
    }
}

impl Drop for BufferReservation {
    fn drop(&mut self) {
        self.free.fetch_add(self.held, Relaxed);
    }
}

pub(super) fn message_too_large() -> Failure {
    Failure::unusable("a message is larger than 32 MiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_never_exceed_the_budget_and_are_released() {
        let budget = BufferBudget::new(10);
        let fits = |bytes| budget.empty_reservation().resize(bytes).is_ok();
        let mut first = budget.empty_reservation();
        first.resize(6).unwrap();
        assert!(!fits(5) && first.resize(11).is_err());
        first.resize(2).unwrap();
        assert!(fits(8));
        drop(first);
        assert!(fits(10));
    }
}
