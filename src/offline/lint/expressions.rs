//! Checks the tools and the arguments that an expression names.

use super::pinned::PinnedTool;
use crate::policy::{ArgumentUse, Expression};
use crate::yaml::{Location, Problem, Problems};

/// `tools` are those that the expression is evaluated for. It is empty if they are not known.
pub(super) fn check(expression: &Expression, at: &Location, tools: &[&PinnedTool], problems: &mut Problems) {
    let names = || tools.iter().map(|tool| tool.name());
    for name in &expression.tools {
        if !tools.is_empty() && !names().any(|known| known == name) {
            problems.push(at.error(format!("this covers no tool named `{name}`")).suggest(name, names()));
        }
    }
    for used in &expression.uses {
        let problem = match used {
            ArgumentUse::StartsWith(argument, prefix) => check_prefix_test(argument, prefix, at),
            ArgumentUse::Reads(argument) | ArgumentUse::TestsPresence(argument) => {
                check_argument(expression, argument, at, tools)
            }
        };
        if let Some(problem) = problem {
            problems.push(problem);
        }
    }
}

fn check_argument(expression: &Expression, argument: &str, at: &Location, tools: &[&PinnedTool]) -> Option<Problem> {
    let is_tested = expression.uses.contains(&ArgumentUse::TestsPresence(argument.to_owned()));
    let (having, lacking): (Vec<&PinnedTool>, Vec<_>) = tools.iter().partition(|tool| tool.declares(argument));
    // A condition may branch on `tool`, or use `has`, before it reads an argument that only some tools have.
    let tells_tools_apart = !having.is_empty() && (is_tested || expression.reads_tool());
    if let Some(tool) = lacking.first().filter(|_| !tells_tools_apart) {
        return Some(tool.no_such_argument(at, argument));
    }
    let tool = having.iter().find(|tool| !is_tested && !tool.always_has(argument))?;
    let message = format!("`{argument}` is optional in `{}`, and without it this cannot be evaluated", tool.name());
    let help = format!("guard it with `has(args.{argument})`, or require it in the tool's `schema`");
    Some(at.error(message).help(help).warning())
}

/// A prefix does not confine a URL or a path.
fn check_prefix_test(argument: &str, prefix: &str, at: &Location) -> Option<Problem> {
    let is_named = |endings: &[&str]| endings.iter().any(|ending| argument.to_lowercase().ends_with(ending));
    let (lets_through, function) = if prefix.contains("://") || is_named(&["url", "uri"]) {
        ("`user@host` and longer host names", "url_matches")
    } else if prefix.starts_with('/') || is_named(&["path", "dir", "file"]) {
        ("`..`", "path_matches")
    } else {
        return None;
    };
    let problem = at.error(format!("`startsWith` on `{argument}` lets {lets_through} through"));
    Some(problem.help(format!("use `{function}(args.{argument}, [...])`")).warning())
}
