//! The tools of the lock files, against which a policy is checked.

use std::sync::Arc;

use indexmap::IndexMap;

use super::declared::Declared;
use crate::catalog::Tool;
use crate::policy::TargetPolicy;
use crate::schema::ToolSignature;
use crate::text::Pattern;
use crate::yaml::{Location, Problem};

/// A tool of a lock file, with the policy that applies to it.
pub(super) struct PinnedTool<'a> {
    pub tool: &'a Tool,
    pub policy: Arc<TargetPolicy>,
}

/// One upstream's tools, by name.
pub(super) type ToolsByName<'a> = IndexMap<&'a str, PinnedTool<'a>>;

/// The tools of every upstream that one policy file applies to.
pub(super) struct GovernedTools<'a>(pub Vec<&'a ToolsByName<'a>>);

impl PinnedTool<'_> {
    pub(super) fn name(&self) -> &str {
        &self.tool.name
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
    pub(super) fn matching(&self, pattern: &Pattern) -> Vec<&'a PinnedTool<'a>> {
        if pattern.is_exact() {
            return self.0.iter().filter_map(|tools| tools.get(pattern.as_str())).collect();
        }
        self.0.iter().flat_map(|tools| tools.values()).filter(|tool| pattern.matches(tool.name())).collect()
    }

    /// The problem of a pattern that matches no tool. `locate` gives a message its place in the file.
    pub(super) fn no_such_tool(&self, pattern: &Pattern, locate: impl FnOnce(String) -> Problem) -> Problem {
        let verb = if pattern.is_exact() { "is named" } else { "matches" };
        locate(format!("no tool in the lock file {verb} `{pattern}`"))
            .help("if the server has changed, run `toolgate pin`")
            .suggest(pattern.as_str(), self.names())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(|tools| tools.keys().copied())
    }
}
