//! Compares each request's recorded outcome with its new one, and groups the differences.

use std::fmt;
use std::io::BufRead;

use indexmap::IndexMap;
use serde::Serialize;

use super::audit_line::AuditLine;
use super::history::History;
use super::lines::{Line, next_line};
use super::replay::{ReplayResult, replay};
use crate::gateway::Code;
use crate::offline::decision::{ALLOW, CANNOT_TELL};
use crate::offline::project::Project;
use crate::policy::ToolName;
use crate::text::LineReader;

const MAX_NAMED_LINES: usize = 10;

#[derive(Default, Serialize)]
pub(crate) struct Simulation {
    pub unchanged: usize,
    /// Lines of requests that no policy decided.
    pub skipped: usize,
    pub findings: Vec<RequestGroup>,
    /// Lines that are not audit lines, such as one that a crash has cut short.
    pub unreadable: usize,
    /// The first few of those.
    pub unreadable_lines: Vec<UnreadableLine>,
}

#[derive(Serialize)]
pub(crate) struct UnreadableLine {
    line: usize,
    cause: String,
}

impl fmt::Display for UnreadableLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {} is not an audit line: {}", self.line, self.cause)
    }
}

/// Requests with the same caller, target and change.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct RequestGroup {
    /// `newly allowed`, `newly refused` or `cannot tell`.
    pub change: &'static str,
    upstream: String,
    name: String,
    subject: String,
    was: &'static str,
    /// The new outcome and its rule, or what the log lacks.
    now: String,
    pub requests: usize,
}

enum Comparison {
    Skipped,
    Unchanged,
    Reported(RequestGroup),
}

/// Fails if the log has unreadable lines and no others, since it is then not an audit log.
pub(crate) fn simulate(project: &Project, log: impl BufRead) -> Result<Simulation, String> {
    let mut log = LineReader::new(log);
    let mut simulation = Simulation::default();
    let mut counts = IndexMap::<RequestGroup, usize>::new();
    let mut history = History::default();
    let mut has_audit_line = false;
    for number in 1.. {
        match next_line(&mut log).map_err(|error| format!("line {number} cannot be read: {error}"))? {
            None => break,
            Some(Line::Blank) => {}
            Some(Line::Unreadable(cause)) => {
                simulation.unreadable += 1;
                if simulation.unreadable <= MAX_NAMED_LINES {
                    simulation.unreadable_lines.push(UnreadableLine { line: number, cause });
                }
            }
            Some(Line::Read(line)) => {
                has_audit_line = true;
                match compare(project, &mut history, *line) {
                    Comparison::Skipped => simulation.skipped += 1,
                    Comparison::Unchanged => simulation.unchanged += 1,
                    Comparison::Reported(group) => *counts.entry(group).or_default() += 1,
                }
            }
        }
    }
    if let Some(first) = simulation.unreadable_lines.first().filter(|_| !has_audit_line) {
        return Err(first.to_string());
    }
    simulation.findings = counts.into_iter().map(|(group, requests)| RequestGroup { requests, ..group }).collect();
    simulation.findings.sort_by_key(|group| std::cmp::Reverse((group.change, group.requests)));
    Ok(simulation)
}

fn compare(project: &Project, history: &mut History, line: AuditLine) -> Comparison {
    if let Some(cleared) = line.cleared_caller() {
        history.clear(cleared);
    }
    let Some(mut call) = line.call(&project.config) else { return Comparison::Skipped };
    let policy = project.policy(&line.upstream).ok();
    let Some(was) = line.recorded_decision() else {
        // A call that its server has failed has left its labels all the same.
        if let Some(policy) = policy.filter(|_| line.has_delivered()) {
            history.add(policy, &line, &call, true);
        }
        return Comparison::Skipped;
    };
    let result = match policy {
        Some(policy) => {
            call.given.seen = history.seen(project, policy, &line, &call);
            let result = replay(project, policy, &line, &call);
            let is_sent = match result {
                ReplayResult::Allowed(_) => line.has_delivered() || was != ALLOW,
                ReplayResult::Uncertain(_) => line.has_delivered(),
                ReplayResult::Refused(_) => false,
            };
            history.add(policy, &line, &call, is_sent);
            result
        }
        None => ReplayResult::Refused("no such upstream".to_owned()),
    };
    // An unchanged policy digest means an unchanged decision, whatever the log lacks. TOOL_UNAVAILABLE is the exception,
    // because the digest leaves out lock files.
    let is_same_policy = policy.is_some_and(|policy| line.policy.as_ref() == Some(&policy.digest))
        && was != Code::ToolUnavailable.as_str();
    let (change, now) = match result {
        ReplayResult::Uncertain(reason) if !is_same_policy => (CANNOT_TELL, reason),
        ReplayResult::Allowed(now) if was != ALLOW => ("newly allowed", now),
        ReplayResult::Refused(now) if was == ALLOW => ("newly refused", now),
        _ => return Comparison::Unchanged,
    };
    let name = ToolName { tool: &call.name, operation: line.operation.as_deref() }.to_string();
    let subject = line.subject.unwrap_or_default();
    Comparison::Reported(RequestGroup { change, upstream: line.upstream, name, subject, was, now, requests: 0 })
}
