//! What a caller would get of a result that a test or a file gives.

use std::path::Path;

use serde_json::{Value, json};

use super::call::OfflineCall;
use super::outcome::OfflineDecision;
use crate::gateway::{Findings, Happened, Origin, ResultPolicy};
use crate::json::{self, RawObject};
use crate::mcp::{Reply, RpcError};
use crate::offline::project::Project;
use crate::policy::{Policy, TargetKind};
use crate::text::read_file;

/// A server's answer, as a person gives it.
pub(crate) struct GivenResult(Reply);

impl GivenResult {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let text = read_file(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let value = json::parse_rounding(text.as_bytes());
        value.map(|value| Self::new(&value)).map_err(|error| format!("{} is not JSON: {error}", path.display()))
    }

    /// Takes a result as MCP writes it, or a whole JSON-RPC response. A string stands for a result with that text, and
    /// any other value for one that has it both as structured content and as text.
    pub(crate) fn new(value: &Value) -> Self {
        let is_response = value.get("jsonrpc").is_some();
        if is_response && let Some(error) = RpcError::parse(&value["error"].to_string().into()) {
            return Self(Reply::Error(error));
        }
        let value = if is_response { &value["result"] } else { value };
        let has_blocks = |key: &str, member: &str| {
            value[key].as_array().is_some_and(|blocks| blocks.iter().all(|block| block.get(member).is_some()))
        };
        let is_result = value.get("structuredContent").is_some()
            || has_blocks("content", "type")
            || has_blocks("contents", "uri")
            || has_blocks("messages", "role");
        let result = match value {
            _ if is_result => value.clone(),
            Value::String(text) => json!({ "content": [{ "type": "text", "text": text }] }),
            data => json!({ "content": [{ "type": "text", "text": data.to_string() }], "structuredContent": data }),
        };
        Self(Reply::Result(RawObject::from(json::into_object(result))))
    }

    pub(in crate::offline) fn to_json(&self) -> Value {
        let text = match &self.0 {
            Reply::Result(result) => result.to_bytes(),
            Reply::Error(error) => error.to_bytes(),
        };
        json::parse_rounding(&text).unwrap_or_default()
    }
}

/// Filters `result` as the gateway would, if `decision` allows the call, and adds to `decision` what became of it.
pub(crate) fn filter_result(
    project: &Project,
    policy: &Policy,
    call: &OfflineCall,
    mut result: GivenResult,
    decision: &mut OfflineDecision,
) {
    if !decision.is_allowed() {
        return;
    }
    let target = call.policy_in(policy);
    let pinned = project.pinned.get(&call.upstream).filter(|_| call.kind == TargetKind::Tool);
    let tool = pinned.and_then(|tools| tools.get(&call.name)).map(|tool| &**tool);
    if target.settings.validate_output && tool.is_none() {
        decision.assumptions.push("the result fits the tool's output schema, which no lock file gives".to_owned());
    }
    let arguments = call.facts(decision.arguments.as_ref()).arguments;
    let origin = Origin { policy: &target, arguments, tool, now: Some(call.now) };
    let happened = Happened::of(&target, &result.0);
    let mut findings = Findings::default();
    let filtered = ResultPolicy { policy, caller: &call.caller }.filter_reply(&mut result.0, origin, &mut findings);
    decision.monitored.append(&mut findings.monitored);
    decision.filtered = findings.filtered;
    match filtered.map_err(|withheld| withheld.into_refusal(happened)) {
        Ok(()) => decision.result = Some(result.to_json()),
        Err(refusal) => {
            decision.outcome = refusal.code.as_str();
            decision.rule = refusal.rule;
            decision.hint = refusal.hint.or_else(|| Some(refusal.message.clone()));
            decision.message = Some(refusal.message);
        }
    }
}
