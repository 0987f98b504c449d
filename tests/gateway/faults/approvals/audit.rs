//! Holds the audit lines to what the server ran and the managers sent.

use std::collections::{BTreeMap, BTreeSet};

use super::super::audit::{CLOCK_SLACK_MILLIS, RECORDING_MILLIS, lines, time_of};
use super::super::gateways::{AuditLog, MAX_DURATION_MILLIS};
use super::MANAGERS;
use super::cases::{Case, Cases, Decision, Receipt};
use crate::support::*;

/// The outcomes of a call that the server may have run.
const MAY_HAVE_RUN: [&str; 4] = ["ok", "OUTCOME_UNKNOWN", "ALREADY_DONE", "cancelled"];

#[derive(Default)]
pub(in crate::faults) struct LineCheck {
    pub broken: Vec<String>,
    /// The lines that a killed gateway may not have written yet.
    pub excused: u64,
}

/// What the logs say of approvals.
#[derive(Default)]
struct Logs {
    /// The lines of the calls that name approvers, by their case.
    uses: BTreeMap<usize, Vec<Use>>,
    /// The lines of the decisions that were taken, by the id of their request.
    decisions: BTreeMap<String, Vec<Value>>,
    /// For each gateway that was killed, the time of its last line and the time of its end.
    gaps: BTreeMap<usize, (u64, u64)>,
}

#[derive(Debug)]
struct Use {
    gateway: usize,
    line: Value,
}

pub(in crate::faults) fn check_lines(cases: &Cases, logs: &[AuditLog]) -> LineCheck {
    let (logs, mut check) = (Logs::read(logs), LineCheck::default());
    for (number, case) in cases.all.iter().enumerate() {
        let uses = logs.uses.get(&number).map_or(&[][..], Vec::as_slice);
        let broken = logs
            .check_uses(case, uses)
            .and_then(|()| logs.check_runs(case, uses, &mut check.excused))
            .and_then(|()| logs.check_decisions(case, &mut check.excused));
        check.broken.extend(broken.err().map(|how| format!("case {number} {how}: {case:?} {uses:?}")));
    }
    check
}

impl Logs {
    fn read(logs: &[AuditLog]) -> Self {
        let mut found = Self::default();
        for (gateway, log) in logs.iter().enumerate() {
            let mut last = None;
            for text in lines(log) {
                if text.contains(r#""approval_id""#) {
                    found.add(gateway, serde_json::from_str(&text).unwrap());
                }
                last = Some(text);
            }
            let last_at = last.map_or(0, |text| time_of(&serde_json::from_str(&text).unwrap()));
            found.gaps.extend(log.killed_at.map(|killed_at| (gateway, (last_at, killed_at))));
        }
        found
    }

    fn add(&mut self, gateway: usize, line: Value) {
        if line["approved_by"].as_array().is_some_and(|subjects| !subjects.is_empty()) {
            let case = line["arguments"]["case"].as_u64().unwrap() as usize;
            self.uses.entry(case).or_default().push(Use { gateway, line });
        } else if line["method"] != "tools/call" && line["outcome"] == "ok" {
            self.decisions.entry(id_in(&line).to_owned()).or_default().push(line);
        }
    }

    /// No line claims an approval that was not given.
    fn check_uses(&self, case: &Case, uses: &[Use]) -> Result<(), &'static str> {
        let mut succeeded = BTreeSet::new();
        for Use { line, .. } in uses {
            let request = case.requests.get(id_in(line)).filter(|request| request.may_be_approved_at().is_some());
            let request = request.ok_or("has a line that names a request which was not approved")?;
            if line["approved_by"] != json!(MANAGERS) && line["approved_by"] != json!([MANAGERS[1], MANAGERS[0]]) {
                return Err("has a line that names the wrong approvers");
            }
            if self.decisions_on(id_in(line)).any(|decision| decision["call_digest"] != line["call_digest"]) {
                return Err("has a line whose digest is not that of its decisions");
            }
            if line["outcome"] == "ok" && !(request.may_run() && succeeded.insert(id_in(line))) {
                return Err("has a line of a success under an approval that was revoked or used before");
            }
        }
        if succeeded.len() > case.runs.len() { Err("has a line of a success that did not run") } else { Ok(()) }
    }

    /// Every run has a line from the gateway that sent it, and each of those names another approval.
    fn check_runs(&self, case: &Case, uses: &[Use], excused: &mut u64) -> Result<(), &'static str> {
        let mut named = BTreeSet::new();
        for run in &case.runs {
            let tells_of_run = |it: &&Use| {
                it.gateway == run.gateway
                    && MAY_HAVE_RUN.iter().any(|outcome| it.line["outcome"] == *outcome)
                    && case.requests[id_in(&it.line)].may_run()
            };
            // A cancelled call may have given its approval back, so such a line is the last choice.
            let candidates = uses.iter().filter(tells_of_run).filter(|it| !named.contains(id_in(&it.line)));
            let ended_by = run.at + MAX_DURATION_MILLIS + RECORDING_MILLIS;
            match candidates.min_by_key(|it| it.line["outcome"] == "cancelled") {
                Some(own) => _ = named.insert(id_in(&own.line)),
                None if self.gaps.get(&run.gateway).is_some_and(|(last_at, _)| ended_by >= *last_at) => *excused += 1,
                None => return Err("has a run without a line that names an approval of its own"),
            }
        }
        Ok(())
    }

    /// Every decision that was acknowledged has a line, and no line tells of a decision that was not sent.
    fn check_decisions(&self, case: &Case, excused: &mut u64) -> Result<(), &'static str> {
        let tells_of = |line: &Value, decision: &Decision| {
            line["subject"] == decision.manager && line["method"] == format!("approvals/{}", decision.action)
        };
        for (id, request) in &case.requests {
            if !self.decisions_on(id).all(|line| request.decisions.iter().any(|sent| tells_of(line, sent))) {
                return Err("has a line of a decision that nobody sent");
            }
            for taken in request.decisions.iter().filter(|decision| decision.receipt == Receipt::Taken) {
                let is_in_gap = |(last_at, killed_at): &(u64, u64)| {
                    taken.answered_at + CLOCK_SLACK_MILLIS >= *last_at && taken.sent_at <= *killed_at
                };
                match self.decisions_on(id).any(|line| tells_of(line, taken)) {
                    true => {}
                    false if self.gaps.values().any(is_in_gap) => *excused += 1,
                    false => return Err("has a decision without a line"),
                }
            }
        }
        Ok(())
    }

    fn decisions_on(&self, id: &str) -> impl Iterator<Item = &Value> {
        self.decisions.get(id).into_iter().flatten()
    }
}

fn id_in(line: &Value) -> &str {
    line["approval_id"].as_str().unwrap()
}
