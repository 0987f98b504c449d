//! Which operations a tool has, by the server's schema and the policy's.

use std::sync::Arc;

use super::signature::ToolSignature;
use crate::policy::{Operations, TargetPolicy};
use crate::schema::choices::{Choices, intersect, string_choices};

impl<'a> ToolSignature<'a> {
    /// Whether the server does not declare the argument that `operation` names. A caller could then name one operation
    /// to the gateway, and another in the argument that the server does read.
    pub(crate) fn lacks_operation_argument(&self) -> bool {
        let operations = self.policy.settings.operations.as_ref().filter(|_| self.server.is_some());
        operations.is_some_and(|operations| !self.server_view().declares(&operations.argument))
    }

    /// The operations that the schemas list. `None` if they have no enum.
    pub(crate) fn operation_choices(&self) -> Choices<'a> {
        let argument = &self.policy.settings.operations.as_ref()?.argument;
        let of_policy = self.policy.settings.fragments.iter().map(|fragment| &fragment.schema);
        let schemas = self.server.map(|server| &server.input).into_iter().chain(of_policy);
        schemas.map(|schema| string_choices(schema, argument)).fold(None, intersect)
    }

    /// Whether this is the signature of an operation that the tool can have. An unknown server is taken to list it.
    pub(crate) fn is_valid_operation(&self) -> bool {
        let Some((operations, name)) = self.policy.settings.operations.as_ref().zip(self.operation()) else {
            return false;
        };
        match self.operation_choices() {
            Some(choices) => choices.contains(name),
            None => self.server.is_none() || operations.is_unmistakable(name),
        }
    }

    /// For the signature of a whole tool, the policy of each operation that it can have. Without an enum these are the
    /// policy's [samples](Operations::samples). `policy_of` finds an operation's policy.
    pub(crate) fn operations(&self, policy_of: impl Fn(&str) -> Arc<TargetPolicy>) -> Vec<Arc<TargetPolicy>> {
        let Some(operations) = &self.policy.settings.operations else { return Vec::new() };
        let Some(choices) = self.operation_choices() else {
            let samples = operations.samples.iter().map(|sample| (sample.is_exact(), policy_of(sample.as_str())));
            let is_valid = |policy: &TargetPolicy| ToolSignature { server: self.server, policy }.is_valid_operation();
            return samples
                .filter(|(is_exact, policy)| !is_exact || is_valid(policy))
                .map(|(_, policy)| policy)
                .collect();
        };
        // An operation's own `schema` can still rule it out.
        let is_valid = |policy: &Arc<TargetPolicy>| ToolSignature { server: None, policy }.is_valid_operation();
        choices.into_iter().filter(|name| Operations::can_be_named(name)).map(policy_of).filter(is_valid).collect()
    }

    /// The names of some of a whole tool's [`Self::operations`]. `None` if one of them stands for a pattern.
    pub(crate) fn operation_names<'p>(&self, policies: &'p [Arc<TargetPolicy>]) -> Option<Vec<&'p str>> {
        let names = Vec::from_iter(policies.iter().filter_map(|policy| policy.target().operation.as_deref()));
        let has_pattern = names.iter().any(|name| name.contains('*')) && self.operation_choices().is_none();
        (!has_pattern).then_some(names)
    }

    fn operation(&self) -> Option<&'a str> {
        self.policy.target().operation.as_deref()
    }
}
