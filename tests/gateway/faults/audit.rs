//! Checks that every write that ran has its audit line. The logs are read line by line.
//!
//! The line must be in the log of the process that sent the write, and must say how the write ended. A retry's line does
//! not stand in for it, and nor does the first line of a write that went on after its request.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::gateways::{AuditLog, MAX_DURATION_MILLIS};
use super::history::{BrokenPromise, History, KeyHistory, unix_millis};
use super::paths::asks_half_way;
use super::server::Effect;
use crate::support::*;

/// Longer than a gateway waits for its store before it ends a write.
pub(super) const RECORDING_MILLIS: u64 = 10_000;
/// A gateway reads a line's duration first and its time later, and on a busy machine it can be paused in between.
pub(super) const CLOCK_SLACK_MILLIS: u64 = 250;

#[derive(Default)]
pub(super) struct AuditCheck {
    pub missing: Vec<BrokenPromise>,
    /// The lines that a killed gateway may not have written yet.
    pub excused: u64,
}

pub(super) fn check(history: &History, logs: &[AuditLog]) -> AuditCheck {
    let mut has_line = vec![false; history.keys.len()];
    // For each log, the time of its last line.
    let mut ends = Vec::new();
    for (gateway, log) in logs.iter().enumerate() {
        let mut last = None;
        for line in lines(log) {
            if let Some(key) = key_of(&line).filter(|key| !has_line[*key]) {
                let effect = history.keys[key].first_effect;
                has_line[key] = effect.is_some_and(|effect| effect.gateway == gateway && tells_of(&line, effect));
            }
            last = Some(line);
        }
        ends.push(last.map_or(0, |line| time_of(&serde_json::from_str(&line).unwrap())));
    }

    let mut check = AuditCheck::default();
    for (key, history) in history.keys.iter().enumerate() {
        let Some(effect) = history.first_effect.filter(|_| !has_line[key]) else { continue };
        // Lines are written in order, so a kill can lose only those that come after the last one in the log.
        if logs[effect.gateway].killed_at.is_some() && ended_by(key, history, effect) >= ends[effect.gateway] {
            check.excused += 1;
        } else {
            check.missing.push(BrokenPromise { key, how: "has no audit line" });
        }
    }
    check
}

/// The lines of these keys, each with its key and the number of its gateway.
pub(super) fn lines_of(keys: &[usize], logs: &[AuditLog]) -> Vec<(usize, usize, String)> {
    let all = logs.iter().enumerate().flat_map(|(gateway, log)| lines(log).map(move |line| (gateway, line)));
    all.filter_map(|(gateway, line)| Some((key_of(&line).filter(|key| keys.contains(key))?, gateway, line))).collect()
}

/// How many records `idempotency.verify` has settled with this resolution.
pub(super) fn settlements(logs: &[AuditLog], resolution: &str) -> u64 {
    let wanted = format!(r#""resolution":"{resolution}""#);
    logs.iter().flat_map(lines).filter(|line| line.contains("writes/verify") && line.contains(&wanted)).count() as u64
}

/// A kill may have cut the last line short. Such a line is left out.
pub(super) fn lines(log: &AuditLog) -> impl Iterator<Item = String> {
    let mut file = BufReader::new(File::open(&log.path).unwrap());
    std::iter::from_fn(move || {
        let mut line = String::new();
        file.read_line(&mut line).unwrap();
        (line.pop() == Some('\n')).then_some(line)
    })
}

/// The key is the last argument.
fn key_of(line: &str) -> Option<usize> {
    let (number, _) = line.rsplit_once(r#""key":"#)?.1.split_once('}')?;
    Some(number.parse().unwrap())
}

fn tells_of(line: &str, effect: Effect) -> bool {
    if line.contains(r#""outcome":"ok""#) {
        return true;
    }
    // Retries get these outcomes too, so the request must have begun before the write ran.
    ["OUTCOME_UNKNOWN", "ALREADY_DONE", "IN_PROGRESS"].iter().any(|it| line.contains(&format!(r#""outcome":"{it}""#)))
        && {
            let line: Value = serde_json::from_str(line).unwrap();
            time_of(&line) - line["duration_ms"].as_f64().unwrap().ceil() as u64 <= effect.at + CLOCK_SLACK_MILLIS
        }
}

pub(super) fn time_of(line: &Value) -> u64 {
    unix_millis(humantime::parse_rfc3339(line["time"].as_str().unwrap()).unwrap())
}

/// The time by which the gateway must have made the write's line. It does so before it answers, except that a held call
/// hands its result to another request just before it makes its own line.
fn ended_by(key: usize, history: &KeyHistory, effect: Effect) -> u64 {
    let answered_by = history.replayed_at.unwrap_or(u64::MAX).min(effect.at + MAX_DURATION_MILLIS);
    let slack = if asks_half_way(key) { CLOCK_SLACK_MILLIS } else { 0 };
    history.answered_at.map_or(answered_by + RECORDING_MILLIS, |at| at + slack)
}

#[test]
fn only_a_writes_own_line_counts_and_a_kill_excuses_only_the_last_writes() {
    const RAN_AT: u64 = 60_000;
    let line = |key: usize, outcome: &str, millis_after: u64| {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(RAN_AT + millis_after);
        let time = humantime::format_rfc3339_millis(time).to_string();
        format!("{}\n", json!({ "time": time, "outcome": outcome, "duration_ms": 900.0, "arguments": { "key": key } }))
    };
    let mut history = History::default();
    let [key, other] = [history.new_key(), history.new_key()];
    history.keys[key].first_effect = Some(Effect { run: 1, gateway: 0, at: RAN_AT });
    history.keys[key].answered_at = Some(RAN_AT + 20);
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, was_killed, missing_and_excused) in [
        (line(key, "ok", 10), false, (0, 0)),
        (line(key, "OUTCOME_UNKNOWN", 800), false, (0, 0)),
        (line(key, "OUTCOME_UNKNOWN", 5000), false, (1, 0)),
        (line(key, "cancelled", 10) + &line(key, "replayed", 15), false, (1, 0)),
        (line(other, "ok", 10), false, (1, 0)),
        (line(other, "ok", 10), true, (0, 1)),
        (line(other, "ok", 30), true, (1, 0)),
    ] {
        std::fs::write(&file, &text).unwrap();
        let found =
            check(&history, &[AuditLog { path: file.path().into(), killed_at: was_killed.then_some(2 * RAN_AT) }]);
        assert_eq!((found.missing.len(), found.excused), missing_and_excused, "{text}");
    }
}
