//! The tools of the lock files, against which a policy is checked.

use std::sync::Arc;

use indexmap::IndexMap;

use super::declared::Declared;
use crate::catalog::Tool;
use crate::offline::likely_operations::help_with_setting;
use crate::policy::{Policy, TargetPolicy, ToolName};
use crate::schema::{ToolSignature, string_choices};
use crate::text::Pattern;
use crate::yaml::{Location, Problem};

/// A tool of a lock file or one of its operations, with the policy that applies to it.
pub(super) struct PinnedTool<'a> {
    pub tool: &'a Tool,
    pub policy: Arc<TargetPolicy>,
    /// Empty unless this is the whole of a tool that has operations.
    pub operations: Vec<Self>,
}

/// One upstream's tools, by name.
pub(super) type ToolsByName<'a> = IndexMap<&'a str, PinnedTool<'a>>;

/// The tools of every upstream that one policy file applies to.
pub(super) struct GovernedTools<'a>(pub Vec<&'a ToolsByName<'a>>);

impl<'a> PinnedTool<'a> {
    pub(super) fn new(tool: &'a Tool, policy: &Policy) -> Self {
        let whole = Self { tool, policy: policy.tool(&tool.name), operations: Vec::new() };
        let Some(settings) = &whole.policy.settings.operations else { return whole };
        // A rule may well name an operation that the policy's own `schema` rules out.
        let of_server = tool.schema.as_ref().ok().and_then(|schema| string_choices(&schema.input, &settings.argument));
        let names = of_server.or_else(|| whole.signature().operation_choices());
        let names = names.unwrap_or_else(|| settings.samples.iter().map(Pattern::as_str).collect());
        let operation = |name| Self { tool, policy: policy.operation(&whole.policy, name), operations: Vec::new() };
        let operations = names.into_iter().map(operation).collect();
        Self { operations, ..whole }
    }

    pub(super) fn name(&self) -> &str {
        &self.tool.name
    }

    pub(super) fn full_name(&self) -> ToolName<'_> {
        self.policy.target().full_name()
    }

    /// What a call can be of: each operation, or else the tool itself.
    fn callable(&self) -> &[Self] {
        if self.operations.is_empty() { std::slice::from_ref(self) } else { &self.operations }
    }

    pub(super) fn signature(&self) -> ToolSignature<'_> {
        ToolSignature { server: self.tool.schema.as_ref().ok(), policy: &self.policy }
    }

    /// If the schema is unusable, every argument counts as declared, which avoids false warnings.
    pub(super) fn declares(&self, argument: &str) -> bool {
        self.tool.schema.is_err()
            || self.signature().server_view().declares(argument)
            || self.policy.settings.inject.contains_key(argument)
    }

    pub(super) fn always_has(&self, argument: &str) -> bool {
        self.tool.schema.is_err()
            || self.signature().combined_view().requires(argument)
            || self.arguments().always_has(argument)
            || self.policy.settings.operations.as_ref().is_some_and(|operations| operations.argument == argument)
            || self.policy.settings.inject.contains_key(argument)
    }

    /// What the server's schema and the policy's say of the arguments.
    pub(super) fn arguments(&self) -> Declared<'_> {
        let fragments = self.policy.settings.fragments.iter().map(|fragment| &fragment.schema);
        Declared::new(self.signature().server_view(), fragments.collect())
    }

    pub(super) fn no_such_argument(&self, at: &Location, argument: &str) -> Problem {
        let problem = at.error(format!("the tool `{}` has no argument `{argument}`", self.name()));
        problem.suggest(argument, self.signature().server_view().names())
    }
}

impl<'a> GovernedTools<'a> {
    /// The tools that `pattern` covers. In place of a tool with operations, it has those of them that are covered.
    pub(super) fn matching(&self, pattern: &Pattern) -> Vec<&'a PinnedTool<'a>> {
        let by_operation = ToolName::readings(pattern.as_str()).flat_map(|it| self.whole_tools(&Pattern::new(it.tool)));
        let tools = self.whole_tools(pattern).into_iter().chain(by_operation).flat_map(PinnedTool::callable);
        tools.filter(|tool| tool.full_name().is_matched_by(pattern)).collect()
    }

    fn whole_tools(&self, pattern: &Pattern) -> Vec<&'a PinnedTool<'a>> {
        if pattern.is_exact() {
            return self.0.iter().filter_map(|tools| tools.get(pattern.as_str())).collect();
        }
        self.0.iter().flat_map(|tools| tools.values()).filter(|tool| pattern.matches(tool.name())).collect()
    }

    /// The problem of a pattern that matches no tool. `locate` gives a message its place in the file.
    pub(super) fn no_such_tool(&self, pattern: &Pattern, locate: impl FnOnce(String) -> Problem) -> Problem {
        let verb = if pattern.is_exact() { "is named" } else { "matches" };
        for reading in ToolName::readings(pattern.as_str()) {
            let tools = self.whole_tools(&Pattern::new(reading.tool));
            let Some(tool) = tools.iter().max_by_key(|tool| tool.policy.settings.operations.is_some()) else {
                continue;
            };
            if tool.policy.settings.operations.is_none() {
                let message =
                    format!("`{pattern}` names an operation, but `{}` has no `operation` setting", tool.name());
                return locate(message).help(help_with_setting(&tool.tool.name, Some(tool.tool)));
            }
            let operation = reading.operation.unwrap_or_default();
            let known = tool.operations.iter().filter_map(|known| known.full_name().operation);
            return locate(format!("no operation of `{}` in the lock file {verb} `{operation}`", tool.name()))
                .help("if the server has changed, run `toolgate pin`")
                .suggest(operation, known);
        }
        locate(format!("no tool in the lock file {verb} `{pattern}`"))
            .help("if the server has changed, run `toolgate pin`")
            .suggest(ToolName::readings(pattern.as_str()).next().map_or(pattern.as_str(), |it| it.tool), self.names())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(|tools| tools.keys().copied())
    }
}
