//! Tracks whether a Redis that can be reached refuses one kind of command.
//!
//! A ping or a read says nothing of that, and neither does a command at another Cluster node. So each refusal comes
//! with a trial of the same kind for the same node, which is repeated until it succeeds. That needs no traffic.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::script::ScriptCall;
use crate::store::{Result, StoreError};

/// With this many trials pending, a new one replaces the newest.
const MAX_TRIALS: usize = 16;

/// The two kinds use different Redis commands, and only a claim waits for replicas, so either can fail alone.
#[derive(Clone, Copy)]
pub(crate) enum CommandKind {
    Claim,
    Charge,
}

pub(crate) struct Refusals {
    kind: CommandKind,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    trials: VecDeque<ScriptCall>,
    /// The cause that was logged last.
    cause: String,
}

impl Refusals {
    pub(crate) fn new(kind: CommandKind) -> Self {
        Self { kind, state: Mutex::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().trials.is_empty()
    }

    pub(crate) fn add(&self, error: &StoreError, trial: ScriptCall) {
        let mut state = self.state.lock();
        if state.trials.is_empty() {
            state.warn(self.kind, error);
        }
        state.trials.truncate(MAX_TRIALS - 1);
        state.trials.push_back(trial);
    }

    /// Runs the pending trials in turn, and stops at the first that fails.
    pub(crate) async fn run_trials<F: Future<Output = Result<()>>>(&self, run: impl Fn(ScriptCall) -> F) {
        for _ in 0..MAX_TRIALS {
            let Some(trial) = self.state.lock().trials.front().cloned() else { return };
            let result = run(trial).await;
            let mut state = self.state.lock();
            if let Err(error) = result {
                if error.cause != state.cause {
                    state.warn(self.kind, &error);
                }
                return;
            }
            state.trials.pop_front();
            if state.trials.is_empty() {
                match self.kind {
                    CommandKind::Claim => tracing::info!("Redis takes claims again"),
                    CommandKind::Charge => tracing::info!("Redis takes budget charges again"),
                }
            }
        }
    }
}

impl State {
    fn warn(&mut self, kind: CommandKind, error: &StoreError) {
        let (commands, calls) = match kind {
            CommandKind::Claim => ("claims", "keyed writes"),
            CommandKind::Charge => ("budget charges", "budgeted calls"),
        };
        tracing::warn!(%error, "Redis does not take {commands}; {calls} are refused until it does");
        self.cause.clone_from(&error.cause);
    }
}
