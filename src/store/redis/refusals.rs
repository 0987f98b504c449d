//! Tracks whether a Redis that can be reached refuses claims.
//!
//! A ping or a read says nothing of that, and neither does a claim at another Cluster node. So each refusal comes with
//! a trial claim for the same node, which is repeated until it succeeds. That needs no traffic.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::script::ScriptCall;
use crate::store::{Result, StoreError};

/// With this many trials pending, a new one replaces the newest.
const MAX_TRIALS: usize = 16;

#[derive(Default)]
pub(crate) struct Refusals(Mutex<State>);

#[derive(Default)]
struct State {
    trials: VecDeque<ScriptCall>,
    /// The cause that was logged last.
    cause: String,
}

impl Refusals {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().trials.is_empty()
    }

    pub(crate) fn add(&self, error: &StoreError, trial: ScriptCall) {
        let mut state = self.0.lock();
        if state.trials.is_empty() {
            state.warn(error);
        }
        state.trials.truncate(MAX_TRIALS - 1);
        state.trials.push_back(trial);
    }

    /// Runs the pending trials in turn, and stops at the first that fails.
    pub(crate) async fn run_trials<F: Future<Output = Result<()>>>(&self, run: impl Fn(ScriptCall) -> F) {
        for _ in 0..MAX_TRIALS {
            let Some(trial) = self.0.lock().trials.front().cloned() else { return };
            let result = run(trial).await;
            let mut state = self.0.lock();
            if let Err(error) = result {
                if error.cause != state.cause {
                    state.warn(&error);
                }
                return;
            }
            state.trials.pop_front();
            if state.trials.is_empty() {
                tracing::info!("Redis takes claims again");
            }
        }
    }
}

impl State {
    fn warn(&mut self, error: &StoreError) {
        tracing::warn!(%error, "Redis does not take claims; keyed writes are refused until it does");
        self.cause.clone_from(&error.cause);
    }
}
