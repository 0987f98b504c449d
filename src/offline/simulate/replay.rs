//! Replays an audit log against the policy as it is now.

use std::io::BufRead;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::gaps::{Gaps, by_rules, find_masked};
use crate::json::Object;
use crate::offline::decision::{CallerSpec, ConfirmAnswer, OfflineCall};
use crate::offline::project::Project;
use crate::policy::{KeySource, Policy, TargetKind};

/// The outcomes that a policy decides. Rate limits and budgets depend on timing and are not replayed.
const REFUSALS: [&str; 4] = ["FORBIDDEN", "VALIDATION_ERROR", "CONFIRMATION_REQUIRED", "TOOL_UNAVAILABLE"];
/// The outcomes of a request that the policy is known to have let pass.
const PASSED: [&str; 11] = [
    "ok",
    "tool_error",
    "replayed",
    "cancelled",
    "UPSTREAM_TIMEOUT",
    "OUTCOME_UNKNOWN",
    "IN_PROGRESS",
    "DUPLICATE_REQUEST",
    "IDEMPOTENCY_CONFLICT",
    "ALREADY_DONE",
    "BUDGET_EXCEEDED",
];

#[derive(Default, Serialize)]
pub(crate) struct Simulation {
    pub unchanged: usize,
    /// Lines about which the policy had no say.
    pub skipped: usize,
    pub findings: Vec<Group>,
}

/// Requests that are alike in everything but their number.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Group {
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

#[derive(Deserialize)]
struct Line {
    time: String,
    issuer: Option<String>,
    subject: Option<String>,
    upstream: String,
    method: Option<String>,
    name: Option<String>,
    outcome: String,
    #[serde(default)]
    late: bool,
    #[serde(default)]
    confirmed: bool,
    arguments: Option<Object>,
    roles: Option<Vec<String>>,
    scopes: Option<Vec<String>>,
    claims: Option<Object>,
}

impl Project {
    pub(crate) fn simulate(&self, log: impl BufRead) -> Result<Simulation, String> {
        let (mut simulation, mut groups) = (Simulation::default(), IndexMap::<Group, usize>::new());
        for (index, text) in log.lines().enumerate() {
            let fault = |cause: &dyn std::fmt::Display| format!("line {} is not an audit line: {cause}", index + 1);
            let text = text.map_err(|error| fault(&error))?;
            let text = text.trim_start_matches('\u{feff}').trim();
            if text.is_empty() {
                continue;
            }
            match self.replay(serde_json::from_str(text).map_err(|error| fault(&error))?) {
                None => simulation.skipped += 1,
                Some(group) if group.change.is_empty() => simulation.unchanged += 1,
                Some(group) => *groups.entry(group).or_default() += 1,
            }
        }
        simulation.findings = groups.into_iter().map(|(group, requests)| Group { requests, ..group }).collect();
        simulation.findings.sort_by_key(|group| std::cmp::Reverse((group.change, group.requests)));
        Ok(simulation)
    }

    fn replay(&self, line: Line) -> Option<Group> {
        let refused = REFUSALS.into_iter().find(|code| *code == line.outcome);
        let was = refused.or(PASSED.contains(&line.outcome.as_str()).then_some("allow")).filter(|_| !line.late)?;
        let kind = match line.method.as_deref()? {
            "tools/call" => TargetKind::Tool,
            "prompts/get" => TargetKind::Prompt,
            "resources/read" | "resources/subscribe" => TargetKind::Resource,
            _ => return None,
        };
        let mut gaps = Gaps { arguments: line.arguments.is_none(), claims: line.claims.is_none(), masked: Vec::new() };
        line.arguments.iter().chain(&line.claims).for_each(|object| find_masked(object, &mut gaps.masked));
        let (name, subject) = (line.name?, line.subject?);
        let caller = CallerSpec {
            issuer: line.issuer,
            subject: Some(subject.clone()),
            roles: line.roles.unwrap_or_default(),
            scopes: line.scopes.unwrap_or_default(),
            claims: line.claims.unwrap_or_default(),
        };
        let call = OfflineCall {
            upstream: line.upstream.clone(),
            caller: caller.into_caller(&self.config).into(),
            kind,
            name: name.clone(),
            arguments: line.arguments.unwrap_or_default(),
            now: chrono::DateTime::parse_from_rfc3339(&line.time).ok()?,
            spent: Default::default(),
            answer: (line.confirmed || was == "allow" && line.outcome != "ok" && line.outcome != "tool_error")
                .then_some(ConfirmAnswer::Accept),
        };
        let (change, now) = match self
            .policy(&line.upstream)
            .map_or(Ok((false, "no such upstream".to_owned())), |policy| self.judge(policy, &call, &gaps, was))
        {
            Err(lack) => ("cannot tell", lack),
            Ok((true, now)) if was != "allow" => ("newly allowed", now),
            Ok((false, now)) if was == "allow" => ("newly refused", now),
            Ok((_, now)) => ("", now),
        };
        Some(Group { change, upstream: line.upstream, name, subject, was, now, requests: 0 })
    }

    /// Whether the request is allowed now and why, or what would be needed to tell.
    fn judge(&self, policy: &Policy, call: &OfflineCall, gaps: &Gaps, was: &str) -> Result<(bool, String), String> {
        let by_rules = by_rules(policy, call, gaps)?;
        let tool = policy.tool(&call.name);
        if call.kind != TargetKind::Tool {
            return Ok(by_rules);
        } else if gaps.arguments || gaps.claims && !tool.settings.inject.is_empty() {
            let checks_arguments =
                !tool.settings.fragments.is_empty() || tool.settings.closed || !tool.settings.inject.is_empty();
            return match by_rules {
                (true, _) if checks_arguments || was == "VALIDATION_ERROR" => {
                    Err("the log lacks what the schema checks".into())
                }
                (true, _) if was == "TOOL_UNAVAILABLE" => Err("it depends on the server's tool list".into()),
                by_rules => Ok(by_rules),
            };
        }
        let decision = self.decide(policy, call);
        let lacks_key = tool.settings.key.as_ref().is_some_and(|key| {
            matches!(&key.source, KeySource::Argument { name, required: true } if !call.arguments.contains_key(name))
        });
        match decision.outcome {
            _ if !by_rules.0 && (gaps.claims || !gaps.masked.is_empty()) => Ok(by_rules),
            "VALIDATION_ERROR" | "FORBIDDEN" if !gaps.masked.is_empty() => Err("the log masks an argument".into()),
            "FORBIDDEN" if gaps.claims => Err("the log lacks the claims that a limit needs".into()),
            "allow" if lacks_key && was == "VALIDATION_ERROR" => Ok((false, String::new())),
            "allow" if lacks_key => Err("the log does not say whether `_meta` held an idempotency key".into()),
            "allow" if was == "VALIDATION_ERROR" && !self.is_pinned(&call.upstream) => {
                Err("there is no lock file".into())
            }
            "allow" if was == "TOOL_UNAVAILABLE" => Err("it depends on the server's tool list".into()),
            outcome => Ok((outcome == "allow", decision.to_string())),
        }
    }
}
