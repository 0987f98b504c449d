//! Checks the top-level arguments that an expression names. The names inside them are followed by [`super::types`].

use super::guard::{Clause, Guard};
use super::pinned::PinnedTool;
use crate::policy::ArgumentUse;
use crate::text::near_miss;
use crate::yaml::{Location, Problem, Problems};

pub(super) fn check(guard: &Guard, clause: &Clause, problems: &mut Problems) {
    if clause.expression.reads_arguments() && !guard.names_tools() && !guard.names_prompts() {
        let problem = clause.at.error("a resource has no arguments").help("its URI is in `tool`");
        problems.push(problem.warning());
    }
    for used in &clause.expression.uses {
        let problem = match used {
            ArgumentUse::StartsWith(argument, prefix) => check_prefix_test(argument, prefix, &clause.at),
            ArgumentUse::Reads(argument) => {
                check_declared(guard, clause, used).or_else(|| check_present(guard, clause, argument))
            }
            ArgumentUse::TestsPresence(_) | ArgumentUse::ReadsIfPresent(_) => check_declared(guard, clause, used),
        };
        if let Some(problem) = problem {
            problems.push(problem);
        }
    }
}

fn check_declared(guard: &Guard, clause: &Clause, used: &ArgumentUse) -> Option<Problem> {
    let argument = used.argument();
    let is_optional_read = matches!(used, ArgumentUse::ReadsIfPresent(_));
    let (having, lacking): (Vec<&PinnedTool>, Vec<_>) = guard.tools.iter().partition(|tool| tool.declares(argument));
    // A condition may branch on `tool`, or test for an argument, before it reads one that only some tools have.
    let may_tell_tools_apart = is_optional_read || is_tested(clause, argument) || clause.expression.reads_tool();
    if may_tell_tools_apart && !having.is_empty() {
        return None;
    }
    let is_nearly_declared = |tool: &&&PinnedTool| near_miss(argument, tool.arguments().names()).is_some();
    // The name may be that of a prompt's argument, which no lock file lists.
    let tool = if guard.names_prompts() { lacking.iter().find(is_nearly_declared) } else { lacking.first() }?;
    let problem = tool.no_such_argument(&clause.at, argument);
    Some(if guard.targets.names_only_tools() && !is_optional_read { problem } else { problem.warning() })
}

fn check_present(guard: &Guard, clause: &Clause, argument: &str) -> Option<Problem> {
    if is_tested(clause, argument) {
        return None;
    }
    let tool = guard.tools.iter().find(|tool| tool.declares(argument) && !tool.always_has(argument))?;
    let message = format!("`{argument}` is optional in `{}`, and without it this cannot be evaluated", tool.name());
    let help = match tool.arguments().member(argument).server_default() {
        Some(default) => format!(
            "the server's default is {default}; write `args.?{argument}.orValue({default})`, or give it a `default` in \
             the tool's `schema`"
        ),
        None => format!(
            "require it or give it a `default` in the tool's `schema`; `has(args.{argument})` is safe only if leaving it \
             out is harmless"
        ),
    };
    Some(clause.at.error(message).help(help).warning())
}

fn is_tested(clause: &Clause, argument: &str) -> bool {
    clause.expression.uses.contains(&ArgumentUse::TestsPresence(argument.to_owned()))
}

/// A prefix does not confine a URL or a path.
fn check_prefix_test(argument: &str, prefix: &str, at: &Location) -> Option<Problem> {
    if prefix.ends_with("://") {
        return None;
    }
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
