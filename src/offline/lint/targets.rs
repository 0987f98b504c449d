//! Checks the tools that a rule or a limit names, in its lists and in comparisons with `tool`.

use super::guard::{Clause, Guard};
use super::pinned::GovernedTools;
use crate::policy::{TargetKind, ToolName};
use crate::text::{Pattern, near_miss};
use crate::yaml::Problems;

/// Reports each name or pattern that matches no tool.
pub(super) fn check(guard: &Guard, problems: &mut Problems) {
    for kind in TargetKind::ALL {
        let patterns = guard.targets.of_kind(kind);
        // A `#` may stand before an operation, and then no `*` spans it.
        let takes_out = |except: &Pattern, listed: &str| {
            except.matches(listed)
                && (kind != TargetKind::Tool || ToolName::readings(listed).all(|it| it.is_matched_by(except)))
        };
        let is_excepted = |listed: &&Pattern| patterns.except.iter().any(|except| takes_out(except, listed.as_str()));
        for listed in patterns.listed.iter().filter(is_excepted) {
            let problem = guard.targets_at.key("except").key_error(format!("this takes out all that `{listed}` names"));
            problems.push(problem.warning());
        }
    }
    let Some(governed) = &guard.governed else { return };
    let names = &guard.targets.tools;
    let no_such_tool = |key: &str, index: usize, pattern: &Pattern| {
        governed.no_such_tool(pattern, |message| guard.targets_at.key(key).key(index).error(message))
    };
    let is_unmatched = |(_, pattern): &(usize, &Pattern)| governed.matching(pattern).is_empty();
    for (index, pattern) in names.listed.iter().enumerate().filter(is_unmatched) {
        problems.push(no_such_tool("tools", index, pattern));
    }
    let has_other_lists = || ["resources", "prompts"].iter().any(|key| guard.targets_at.key(key).value().is_some());
    for (index, pattern) in names.except.iter().enumerate().filter(is_unmatched) {
        if !has_other_lists() {
            problems.push(no_such_tool("except", index, pattern));
        } else if !may_be_prompt_or_resource(guard, Some(governed), pattern) {
            problems.push(no_such_tool("except", index, pattern).warning());
        }
    }
}

/// Reports each name that `tool` is compared with and can never have.
pub(super) fn check_comparisons(guard: &Guard, clause: &Clause, problems: &mut Problems) {
    let pinned_names = || guard.tools.iter().map(|tool| tool.name());
    let is_pinned = !guard.tools.is_empty();
    for name in &clause.expression.tools {
        let is_tool = if is_pinned { pinned_names().any(|it| it == name) } else { may_cover_tool(guard, name) };
        if is_tool || may_be_prompt_or_resource(guard, guard.governed.as_ref(), &Pattern::new(name)) {
            continue;
        }
        let problem = if is_pinned && guard.targets.names_only_tools() {
            clause.at.error(format!("this covers no tool named `{name}`"))
        } else {
            clause.at.error(format!("this covers nothing named `{name}`")).warning()
        };
        let listed = guard.targets.tools.listed.iter().chain(&guard.targets.prompts.listed);
        let exact_names = listed.filter(|pattern| pattern.is_exact()).map(Pattern::as_str);
        problems.push(problem.suggest(name, pinned_names().chain(exact_names)));
    }
}

/// Whether the guard covers the tool, or some operation of it.
fn may_cover_tool(guard: &Guard, name: &str) -> bool {
    let tools = &guard.targets.tools;
    let mut readings = tools.listed.iter().flat_map(|listed| ToolName::readings(listed.as_str()));
    tools.contains(name) || readings.any(|reading| Pattern::new(reading.tool).matches(name))
}

/// No lock file lists prompts or resources. A name that only a wildcard of theirs matches, and that is nearly a tool's
/// name, is taken for a slip.
fn may_be_prompt_or_resource(guard: &Guard, governed: Option<&GovernedTools>, name: &Pattern) -> bool {
    let is_nearly_a_tool = governed.is_some_and(|governed| near_miss(name.as_str(), governed.names()).is_some());
    let mut listed = guard.targets.prompts.listed.iter().chain(&guard.targets.resources.listed);
    listed.any(|pattern| pattern.overlaps(name) && (pattern.is_exact() || !is_nearly_a_tool))
}
