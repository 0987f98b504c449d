//! Why a call of a tool with operations is refused, where it names no operation that its caller may use.
//!
//! A caller who may use no operation is refused as for any tool that is not listed. Any other caller is told only of the
//! operations that their list shows.

use std::sync::Arc;

use serde_json::Value;

use crate::gateway::refusal::{Code, Refusal, messages};
use crate::json::schema::violation::{self, Violation};
use crate::policy::{Authorized, Denial, Facts, Operations, TargetPolicy, Visibility};
use crate::schema::{InputSchema, ToolSignature};
use crate::text::truncate;

const MAX_LIST_BYTES: usize = 600;

pub(super) struct OperationRefusal<'a> {
    /// The policy of the tool as a whole.
    pub tool: Arc<TargetPolicy>,
    /// The policy of the operation that the call names, or the tool's if it names none.
    pub named: &'a TargetPolicy,
    pub operations: &'a Operations,
    /// Without the arguments.
    pub facts: Facts<'a>,
}

impl OperationRefusal<'_> {
    /// Proof that the caller may use some operation, as far as the policy alone can tell.
    pub(super) fn authorize_any(
        &self,
        policy_of: impl Fn(&str) -> Arc<TargetPolicy>,
    ) -> Result<Authorized, Box<Refusal>> {
        let samples = || self.operations.samples.iter().map(|sample| policy_of(sample.as_str()));
        if let Some(authorized) = samples().find_map(|sample| sample.rules.authorize(self.facts).ok()) {
            return Ok(authorized);
        }
        let step_up = |sample: Arc<TargetPolicy>| match sample.rules.visibility(self.facts) {
            Visibility::StepUp(denial) => Some(denial),
            Visibility::Listed | Visibility::Hidden(_) => None,
        };
        let without_operation = || samples().find_map(step_up).or_else(|| self.tool.rules.authorize(self.facts).err());
        Err(unlisted(self.denial().or_else(without_operation)))
    }

    /// Why the caller may not use the operation, if the call names one.
    pub(super) fn denial(&self) -> Option<Denial> {
        self.named.target().operation.as_ref().and_then(|_| self.named.rules.authorize(self.facts).err())
    }

    /// The refusal, once the server's schema has said which operations there are.
    pub(super) fn explain(
        &self,
        server: Option<&InputSchema>,
        policy_of: impl Fn(&str) -> Arc<TargetPolicy>,
    ) -> Box<Refusal> {
        let tool = ToolSignature { server, policy: &self.tool };
        let mut open = tool.operations(policy_of);
        open.retain(|operation| operation.is_shown_to(self.facts.caller));
        if open.is_empty() {
            return unlisted(self.denial());
        }
        let argument = &self.operations.argument;
        if tool.lacks_operation_argument() {
            let message = format!("The policy reads the operation from `{argument}`, which this tool does not have.");
            return Code::ToolUnavailable.because(message);
        }
        let choices = tool.operation_names(&open).map(|names| {
            let quoted = Vec::from_iter(names.into_iter().map(|name| Value::from(name).to_string()));
            truncate(&quoted.join(", "), MAX_LIST_BYTES).into_owned()
        });
        let exists = ToolSignature { server, policy: self.named }.is_valid_operation();
        if let Some(denial) = self.denial().filter(|_| exists) {
            let mut refusal = messages::denial(denial);
            refusal.hint =
                refusal.hint.take().or(choices.map(|choices| format!("{argument} may be one of {choices}.")));
            return refusal;
        }
        let message = match choices {
            Some(choices) => format!("must be one of {choices}"),
            None => "must be the exact name of one operation, as a string".to_owned(),
        };
        messages::violations(vec![Violation::new(violation::pointer("", argument), message)])
    }
}

fn unlisted(denial: Option<Denial>) -> Box<Refusal> {
    let mut refusal = messages::denial(denial.unwrap_or_default());
    refusal.is_unlisted_tool = true;
    refusal
}
