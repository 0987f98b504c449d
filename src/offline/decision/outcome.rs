//! The result of an offline decision.

use std::fmt;

use serde::Serialize;

use crate::gateway::Code;
use crate::json::Object;
use crate::limits::Monitored;

pub(in crate::offline) const ALLOW: &str = "allow";
pub(in crate::offline) const CANNOT_TELL: &str = "cannot tell";
/// The audit outcome of MCP's own error for parameters that make no sense.
pub(in crate::offline) const INVALID_PARAMS: &str = "INVALID_PARAMS";

#[derive(Clone, Default, Serialize)]
pub(crate) struct OfflineDecision {
    /// `allow`, an error code, `INVALID_PARAMS` or `cannot tell`.
    pub outcome: &'static str,
    pub rule: Option<String>,
    pub message: Option<String>,
    pub hint: Option<String>,
    pub monitored: Monitored,
    /// A tool's arguments as they would be forwarded, if they got that far.
    pub arguments: Option<Object>,
    /// What the outcome rests on and cannot be checked offline.
    pub assumptions: Vec<String>,
    /// For `cannot tell`, the outcomes that the gateway might give. If only the rule is in doubt, the outcome with each rule.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible: Vec<PossibleOutcome>,
    /// What the caller gets of the result, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<serde_json::Value>,
    /// The filters that changed or withheld that result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filtered: Vec<String>,
    /// The lookups that the gateway would make, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lookups: Vec<NeededLookup>,
    /// The labels that the call would add to its caller's list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// The outcome is `cannot tell`, because this lookup's value is not given.
    #[serde(skip)]
    pub missing_lookup: Option<String>,
}

#[derive(Clone, Serialize)]
pub(crate) struct NeededLookup {
    pub lookup: String,
    pub upstream: String,
    pub tool: String,
    /// `None` if they cannot be evaluated, or are not valid.
    pub arguments: Option<Object>,
    pub result: LookupResult,
    pub why: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum LookupResult {
    #[serde(rename = "given")]
    Given,
    #[serde(rename = "not given")]
    NotGiven,
    #[serde(rename = "no value")]
    NoValue,
}

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct PossibleOutcome {
    pub outcome: &'static str,
    pub rule: Option<String>,
}

impl OfflineDecision {
    pub(crate) fn is_allowed(&self) -> bool {
        self.outcome == ALLOW
    }

    /// Whether the gateway gives this outcome, or might. A `rule` of `None` stands for any.
    pub(in crate::offline) fn admits(&self, outcome: &str, rule: Option<&str>) -> bool {
        let matches = |found: &str, by: &Option<String>| found == outcome && (rule.is_none() || rule == by.as_deref());
        matches(self.outcome, &self.rule) || self.possible.iter().any(|it| matches(it.outcome, &it.rule))
    }
}

impl fmt::Display for OfflineDecision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.outcome)?;
        if let Some(rule) = &self.rule {
            write!(f, " by `{rule}`")?;
        } else if self.outcome == Code::Forbidden.as_str() && self.hint.is_none() {
            f.write_str(", since no rule allows it")?;
        }
        match &self.hint {
            Some(hint) => write!(f, ": {hint}"),
            None => Ok(()),
        }
    }
}
