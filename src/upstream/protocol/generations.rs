//! Which generations of the protocol a server has been seen to speak.
//!
//! A server that has spoken one is believed to have stopped only if it goes on refusing it. A single refusal is more
//! likely to come from a proxy or from a server that is starting.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::mcp::Revision;
use crate::upstream::outcome::{Failure, FailureKind};

/// Refusals are believed once they have gone on for this long, with no success in between.
const BELIEVE_AFTER: Duration = Duration::from_secs(2);
/// A refusal that is older than this says nothing about a new one.
const FORGET_REFUSAL_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Generations {
    handshake: Mutex<Standing>,
    stateless: Mutex<Standing>,
    /// For the handshake and for the stateless generation: the server has refused it, and accepted the other.
    is_translated: [AtomicBool; 2],
}

#[derive(Default)]
struct Standing {
    is_spoken: bool,
    refused_since: Option<Instant>,
}

impl Generations {
    /// Whether the server has accepted the generation of `revision`, and is not believed to have stopped.
    pub(crate) fn is_spoken(&self, revision: Revision) -> bool {
        self.standing(revision).lock().is_spoken
    }

    pub(crate) fn record_success(&self, revision: Revision) {
        *self.standing(revision).lock() = Standing { is_spoken: true, refused_since: None };
        self.set_translated(revision, false);
    }

    /// Whether requests of this revision's generation go to the server in the other one.
    pub(crate) fn is_translated(&self, revision: Revision) -> bool {
        self.is_translated[usize::from(revision.is_stateless())].load(Relaxed)
    }

    pub(crate) fn set_translated(&self, revision: Revision, is_translated: bool) {
        self.is_translated[usize::from(revision.is_stateless())].store(is_translated, Relaxed);
    }

    /// Turns a generation mismatch that is not believed into a failure that is worth another try.
    pub(crate) fn judge(&self, revision: Revision, failure: Failure) -> Failure {
        let mut standing = self.standing(revision).lock();
        if failure.kind != FailureKind::GenerationMismatch || !standing.is_spoken {
            return failure;
        }
        standing.refused_since.take_if(|since| since.elapsed() > FORGET_REFUSAL_AFTER);
        if standing.refused_since.get_or_insert_with(Instant::now).elapsed() < BELIEVE_AFTER {
            return Failure { kind: FailureKind::HandshakeFailed, ..failure };
        }
        *standing = Standing::default();
        failure
    }

    fn standing(&self, revision: Revision) -> &Mutex<Standing> {
        if revision.is_stateless() { &self.stateless } else { &self.handshake }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn is_believed(generations: &Generations, revision: Revision) -> bool {
        let refusal = Failure::new(FailureKind::GenerationMismatch, "");
        generations.judge(revision, refusal).kind == FailureKind::GenerationMismatch
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_replaces_a_good_answer_only_if_it_lasts() {
        let generations = Generations::default();
        generations.record_success(Revision::STATELESS);
        assert!(is_believed(&generations, Revision::LAST_HANDSHAKE));
        assert!(!is_believed(&generations, Revision::STATELESS));
        advance(BELIEVE_AFTER).await;
        assert!(is_believed(&generations, Revision::STATELESS));
        assert!(!generations.is_spoken(Revision::STATELESS));
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_with_a_success_or_a_long_time_between_them_do_not_add_up() {
        let generations = Generations::default();
        for _ in 0..2 {
            generations.record_success(Revision::STATELESS);
            advance(BELIEVE_AFTER).await;
            assert!(!is_believed(&generations, Revision::STATELESS));
        }
        advance(FORGET_REFUSAL_AFTER * 2).await;
        assert!(!is_believed(&generations, Revision::STATELESS));
    }
}
