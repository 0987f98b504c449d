//! Which tools may serve as a lookup.

use std::sync::Arc;

use super::compiled::{Policy, TargetPolicy};
use super::label::Label;
use super::lookup::Lookup;
use super::rules::Authorized;
use crate::json::{Object, ParsedObject};

/// Proof that the gateway may call a tool on its own, for a caller whom no rule allows it: the tool only reads, and carries
/// nothing to anyone outside. Only [`Self::find`] makes one.
#[must_use]
pub(crate) struct LookupTool {
    pub policy: Arc<TargetPolicy>,
    authorized: Authorized,
}

impl LookupTool {
    /// `policy` is that of the upstream that the lookup asks. The error completes a sentence about the tool.
    pub(crate) fn find(lookup: &Lookup, policy: &Policy) -> Result<Self, String> {
        let name = policy.read_tool_name(&lookup.tool);
        let mut tool = policy.tool(name.tool);
        if let Some(operations) = tool.settings.operations.clone() {
            let Some(operation) = name.operation.filter(|_| !lookup.arguments.contains_key(&operations.argument))
            else {
                let argument = &operations.argument;
                return Err(format!(
                    "has operations, so name one as `{}#OPERATION` and leave `{argument}` out",
                    name.tool
                ));
            };
            tool = policy.operation(&tool, operation);
        }
        if !tool.settings.is_read() {
            return Err("does not have `effect: read`".to_owned());
        }
        if tool.has_label(Label::OUTBOUND) {
            return Err("is labelled `outbound`, and a lookup would carry data out past every rule".to_owned());
        }
        Ok(Self { authorized: Authorized::for_lookup(tool.target()), policy: tool })
    }

    pub(crate) fn authorized(&self) -> &Authorized {
        &self.authorized
    }

    /// Adds the argument that names the operation, if the tool has one.
    pub(crate) fn complete(&self, mut arguments: Object) -> ParsedObject {
        if let (Some(operations), Some(operation)) = (&self.policy.settings.operations, &self.policy.target().operation)
        {
            arguments.insert(operations.argument.clone(), (**operation).into());
        }
        arguments.into()
    }
}
