//! Checks the tools that a rule or a limit names.

use super::pinned::{GovernedTools, PinnedTool};
use crate::policy::NamePatterns;
use crate::yaml::{Location, Problems};

/// Reports each name or pattern that matches no tool, and gives the tools that `names` cover.
pub(super) fn check<'a>(
    names: &NamePatterns,
    at: &Location,
    tools: Option<&GovernedTools<'a>>,
    problems: &mut Problems,
) -> Vec<&'a PinnedTool<'a>> {
    let Some(tools) = tools else { return Vec::new() };
    // If the rule also lists prompts or resources, `except` may name those.
    let names_only_tools = ["resources", "prompts"].iter().all(|key| at.key(key).value().is_none());
    let except = if names_only_tools { &names.except[..] } else { &[] };
    for (key, patterns) in [("tools", &names.listed[..]), ("except", except)] {
        for (index, pattern) in patterns.iter().enumerate() {
            if tools.matching(pattern).is_empty() {
                problems.push(tools.no_such_tool(pattern, |message| at.key(key).key(index).error(message)));
            }
        }
    }
    let listed = names.listed.iter().flat_map(|pattern| tools.matching(pattern));
    listed.filter(|tool| names.contains(tool.name())).collect()
}
