//! The figures of a run, and the verdict on it.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::approvals::{self, Cases};
use super::audit::{self, AuditCheck};
use super::clients::CLIENTS;
use super::gateways::AuditLog;
use super::history::{BrokenPromise, History};
use super::inject::Fault;
use super::paths::{Path, Reaction, UPSTREAMS, generation, is_verified};
use super::server::Server;
use super::wire::Outcome;

/// How many keys, and how many cases, with a broken promise are shown in full.
const EXAMPLES: usize = 5;

pub(super) struct Report {
    pub ran_twice: u64,
    keys: u64,
    done: u64,
    unknown: u64,
    verified_unknown: u64,
    settled_as_done: u64,
    over_budget: u64,
    spent: u64,
    may_spend: u64,
    has_tried_approvals: bool,
    /// The names of the figures that should show a path in use, and are 0.
    unused_paths: Vec<String>,
    /// It is empty if every promise was kept.
    pub broken: String,
}

impl Report {
    /// Also prints the figures, in the form that `tests/prove` adds up.
    pub(super) fn new(
        history: &History,
        faults: &[Fault],
        budget: u64,
        mut broken: Vec<BrokenPromise>,
        audit: AuditCheck,
        logs: &[AuditLog],
    ) -> Self {
        let missing_lines = audit.missing.len() as u64;
        broken.extend(audit.missing);
        // `wait_replicas` covers claims only, so a failover can lose the charges of the writes that are under way.
        let failovers = faults.iter().filter(|fault| fault.is_failover()).count();
        let report = Self {
            ran_twice: history.count(|key| key.runs > 1),
            keys: history.keys.len() as u64,
            done: history
                .count(|key| matches!(key.last_outcome, Outcome::Ran(_) | Outcome::Replayed(_) | Outcome::AlreadyDone)),
            unknown: history.count(|key| key.last_outcome == Outcome::Unknown),
            verified_unknown: (history.keys.iter().enumerate())
                .filter(|(key, history)| is_verified(*key) && history.last_outcome == Outcome::Unknown)
                .count() as u64,
            settled_as_done: audit::settlements(logs, "done"),
            over_budget: history.count(|key| key.last_outcome == Outcome::OverBudget && key.runs == 0),
            spent: history.spent(),
            may_spend: budget + (failovers * CLIENTS.div_ceil(10)) as u64,
            has_tried_approvals: false,
            unused_paths: Vec::new(),
            broken: describe(&broken, history, logs),
        };
        let figures = [
            ("keys", report.keys),
            ("calls", history.calls),
            ("ran twice", report.ran_twice),
            ("done", report.done),
            ("done, result not kept", history.count(|key| key.last_outcome == Outcome::AlreadyDone)),
            ("unknown", report.unknown),
            ("unknown though never sent", history.count(|key| key.last_outcome == Outcome::Unknown && key.runs == 0)),
            ("verified keys", (0..history.keys.len()).filter(|key| is_verified(*key)).count() as u64),
            ("verified keys, unknown", report.verified_unknown),
            ("verified keys, settled as done", report.settled_as_done),
            ("verified keys, run again", audit::settlements(logs, "not_run")),
            ("refused for the budget", report.over_budget),
            ("spent beyond the budget", report.spent.saturating_sub(budget)),
            ("missing audit lines", missing_lines),
            ("audit lines lost in a kill", audit.excused),
            ("faults", faults.len() as u64),
        ];
        for (name, value) in figures {
            println!("figure: {name}: {value}");
        }
        for (kind, count) in tally(faults.iter().map(|fault| format!("{fault:?}"))) {
            println!("figure: faults, {kind}: {count}");
        }
        report
    }

    /// Prints how often each path was taken, and notes those that never were.
    pub(super) fn with_paths(self, history: &History, server: &Server) -> Self {
        let mut required = vec![
            ("questions".to_owned(), history.questions.values().sum()),
            ("results at both endpoints".to_owned(), history.count(|key| key.had_result_at == [true; 2])),
        ];
        for path in Path::all() {
            required.push((format!("ran, {path}"), history.successes_by_path.get(&path).copied().unwrap_or(0)));
        }
        for is_old_client in [true, false] {
            let [client, server] = [is_old_client, !is_old_client].map(generation);
            let is_translated =
                |path: &Path| path.is_old_client == is_old_client && path.is_old_server != is_old_client;
            for reaction in Reaction::ALL {
                let questions =
                    history.questions.iter().filter(|((path, it), _)| is_translated(path) && *it == reaction);
                required.push((
                    format!("asked, {client} to {server}, {reaction:?}"),
                    questions.map(|(_, count)| count).sum(),
                ));
            }
        }
        for name in UPSTREAMS {
            required.push((format!("answers at the {name} server"), server.answers(name, "accept")));
        }
        for (name, value) in &required {
            println!("figure: {name}: {value}");
        }
        // A short run can end before any question has waited long enough for this.
        println!("figure: cancels at the old server: {}", server.answers("old", "cancel"));
        println!("figure: errors at the old server: {}", server.answers("old", "error"));
        Self {
            unused_paths: required.into_iter().filter(|(_, value)| *value == 0).map(|(name, _)| name).collect(),
            ..self
        }
    }

    /// Adds the verdict on the calls that needed approval, and prints their figures.
    pub(super) fn with_approvals(mut self, cases: &Cases, logs: &[AuditLog]) -> Self {
        let audit = approvals::check_lines(cases, logs);
        let of_audit = [
            ("approvals, wrong audit lines", audit.broken.len() as u64),
            ("approvals, lines lost in a kill", audit.excused),
        ];
        for (name, value) in cases.figures().into_iter().chain(of_audit) {
            println!("figure: {name}: {value}");
        }
        for broken in [cases.broken_promises(), audit.broken] {
            broken.iter().take(EXAMPLES).for_each(|case| writeln!(self.broken, "{case}").unwrap());
        }
        Self { has_tried_approvals: cases.has_made_progress(), ..self }
    }

    pub(super) fn assert_promises_kept(&self) {
        let Self { keys, done, unknown, over_budget, spent, may_spend, broken, .. } = self;
        assert!(broken.is_empty(), "{broken}");
        assert!(spent <= may_spend && *over_budget > 0, "{spent} of {may_spend} spent");
        assert_eq!(done + unknown + over_budget, *keys, "a key that ran was refused for the budget in the end");
        assert!(*done > keys / 2, "only {done} of {keys} keys are done");
        assert!(self.verified_unknown == 0 && self.settled_as_done > 0, "`verify` has not settled its keys");
        assert!(self.has_tried_approvals, "most approvals were lost, or none was taken back");
        assert!(self.unused_paths.is_empty(), "these are 0: {:?}", self.unused_paths);
    }
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// Counts the broken promises, and shows the first keys with their histories and audit lines.
fn describe(broken: &[BrokenPromise], history: &History, logs: &[AuditLog]) -> String {
    if broken.is_empty() {
        return String::new();
    }
    // A promise may have been found broken both before and after settling.
    let broken = Vec::from_iter(tally(broken.iter().map(|promise| (promise.key, promise.how))).into_keys());
    let mut text = format!("broken promises: {:?}\n", tally(broken.iter().map(|(_, how)| how)));
    let examples = &broken[..broken.len().min(EXAMPLES)];
    let lines = audit::lines_of(&Vec::from_iter(examples.iter().map(|(key, _)| *key)), logs);
    for (key, how) in examples {
        writeln!(text, "key {key} {how}: {:?}", history.keys[*key]).unwrap();
        for (_, gateway, line) in lines.iter().filter(|(of, ..)| of == key) {
            writeln!(text, "  gateway {gateway}: {line}").unwrap();
        }
    }
    text
}
