//! What the clients and the server saw of each key, and the promises that are checked against that.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use super::paths::{Path, Reaction, cost};
use super::server::{Effect, Server};
use super::wire::Outcome;

#[derive(Default)]
pub(super) struct History {
    /// A key is its own index.
    pub keys: Vec<KeyHistory>,
    pub calls: u64,
    /// The calls that ran their write and got its result.
    pub successes: u64,
    /// The calls that were refused with `STORE_UNAVAILABLE`.
    pub store_refusals: u64,
    /// The successes on each path.
    pub successes_by_path: BTreeMap<Path, u64>,
    /// The questions that the clients were asked, by the call's path and by what the client did then.
    pub questions: BTreeMap<(Path, Reaction), u64>,
}

/// Its size does not grow with the number of calls. Times are in Unix milliseconds.
#[derive(Default, Debug)]
pub(super) struct KeyHistory {
    pub runs: u32,
    pub first_effect: Option<Effect>,
    pub last_outcome: Outcome,
    /// When the call that ran the write had its result.
    pub answered_at: Option<u64>,
    /// When a retry was first given the stored result.
    pub replayed_at: Option<u64>,
    /// The key has had its result at the merged endpoint, and at its upstream's own.
    pub had_result_at: [bool; 2],
    /// The run that the first result named.
    result: Option<u64>,
    results_differ: bool,
    /// Some call was not refused as not run.
    may_have_run: bool,
    was_already_done: bool,
    unexpected: Option<String>,
}

pub(super) struct BrokenPromise {
    pub key: usize,
    pub how: &'static str,
}

pub(super) fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

impl History {
    pub(super) fn new_key(&mut self) -> usize {
        self.keys.push(KeyHistory::default());
        self.keys.len() - 1
    }

    pub(super) fn add_call(&mut self, key: usize, path: Path, outcome: Outcome) {
        self.calls += 1;
        if matches!(outcome, Outcome::Ran(_)) {
            self.successes += 1;
            *self.successes_by_path.entry(path).or_default() += 1;
        }
        self.store_refusals += u64::from(outcome == Outcome::NotRun("STORE_UNAVAILABLE"));
        self.keys[key].add_call(path, outcome);
    }

    pub(super) fn add_question(&mut self, path: Path, reaction: Reaction) {
        *self.questions.entry((path, reaction)).or_default() += 1;
    }

    pub(super) fn add_effects(&mut self, server: &mut Server) {
        while let Some((key, effect)) = server.next_effect() {
            self.keys[key].runs += 1;
            self.keys[key].first_effect.get_or_insert(effect);
        }
    }

    pub(super) fn count(&self, counts: impl Fn(&KeyHistory) -> bool) -> u64 {
        self.keys.iter().filter(|key| counts(key)).count() as u64
    }

    pub(super) fn spent(&self) -> u64 {
        self.keys.iter().enumerate().map(|(key, history)| cost(key) * u64::from(history.runs)).sum()
    }

    pub(super) fn broken_promises(&self) -> Vec<BrokenPromise> {
        let keys = self.keys.iter().enumerate();
        keys.filter_map(|(key, history)| Some(BrokenPromise { key, how: history.broken_promise()? })).collect()
    }
}

impl KeyHistory {
    fn add_call(&mut self, path: Path, outcome: Outcome) {
        let now = || unix_millis(SystemTime::now());
        match &outcome {
            Outcome::Ran(_) => _ = self.answered_at.get_or_insert_with(now),
            Outcome::Replayed(_) => _ = self.replayed_at.get_or_insert_with(now),
            Outcome::AlreadyDone => self.was_already_done = true,
            Outcome::Unexpected(answer) => self.unexpected = Some(answer.clone()),
            _ => {}
        }
        if let Outcome::Ran(run) | Outcome::Replayed(run) = outcome {
            self.results_differ |= *self.result.get_or_insert(run) != run;
            self.had_result_at[usize::from(!path.is_merged)] = true;
        }
        self.may_have_run |= match outcome {
            Outcome::NotRun(_) | Outcome::OverBudget => false,
            // Only the old server acts before it asks.
            Outcome::Asked => path.is_old_server,
            _ => true,
        };
        self.last_outcome = outcome;
    }

    fn broken_promise(&self) -> Option<&'static str> {
        let run = self.first_effect.map(|effect| effect.run);
        if self.runs > 1 {
            Some("ran twice")
        } else if self.results_differ || (self.result.is_some() && self.result != run) {
            Some("got another result")
        } else if self.runs > 0 && !self.may_have_run {
            Some("ran though refused")
        } else if self.runs == 0 && self.was_already_done {
            Some("was called done though it never ran")
        } else if self.unexpected.is_some() {
            Some("got an unexpected answer")
        } else {
            None
        }
    }
}
