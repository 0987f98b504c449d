//! Checks a filter's fields, and `validate_output`, against the tools' output schemas.

use std::collections::BTreeSet;

use super::guard::Guard;
use super::pinned::PinnedTool;
use crate::mask::{Action, Field};
use crate::policy::{ResultFilter, ToolEntry};
use crate::schema::OutputSchema;
use crate::text::near_miss;
use crate::yaml::{Location, Problem, Problems};

/// Warns of each field that probably matches nothing.
pub(super) fn check_fields(filter: &ResultFilter, guard: &Guard, problems: &mut Problems) {
    let schemas = Vec::from_iter(guard.tools.iter().filter_map(|tool| tool.tool.output_schema()));
    let describes_all = !schemas.is_empty()
        && schemas.len() == guard.tools.len()
        && guard.targets.names_only_tools()
        && schemas.iter().all(|schema| schema.names_every_member());
    let names: BTreeSet<&str> = schemas.iter().copied().flat_map(OutputSchema::member_names).collect();
    for (action, list) in [(Action::Remove, guard.at.key("remove")), (Action::Mask, guard.at.key("mask").key("fields"))]
    {
        for (index, field) in filter.masks.fields.iter().filter(|field| field.action == action).enumerate() {
            if let Some(problem) = check_field(field, &names, describes_all, &list.key(index)) {
                problems.push(problem.warning());
            }
        }
    }
}

/// `declared` has the names in the output schemas. If those describe all results, a field must be among them.
fn check_field(field: &Field, declared: &BTreeSet<&str>, describes_all: bool, at: &Location) -> Option<Problem> {
    // A path's names are compared exactly, and a plain name in any letter case.
    let is_declared = |name: &&str| {
        if field.is_path() { declared.contains(name) } else { declared.iter().any(|it| field.has_key(it)) }
    };
    let name = field.names().into_iter().find(|name| !is_declared(name))?;
    if !field.is_path() && name.contains(['.', '*', '[']) {
        let problem = at.error(format!("this matches only a key that is exactly `{name}`"));
        return Some(problem.help("a path starts with `$`, as in `$.card.number`, and a name has no wildcard"));
    }
    let other_case = declared.iter().copied().find(|it| it.eq_ignore_ascii_case(name));
    let meant = other_case.or_else(|| near_miss(name, declared.iter().copied()));
    if meant.is_none() && !describes_all {
        return None;
    }
    let problem = at.error(format!("no output schema of these tools has a field `{name}`"));
    Some(match meant {
        Some(meant) => problem.help(format!("did you mean `{meant}`?")),
        None => problem,
    })
}

/// Warns where there is no schema to hold a result to.
pub(super) fn check_validate_output(entry: &ToolEntry, tools: &[&PinnedTool], problems: &mut Problems) {
    let has_schema = |tool: &&PinnedTool| tool.tool.output_schema().is_some();
    if entry.spec.validate_output == Some(true) && !tools.is_empty() && !tools.iter().any(has_schema) {
        let message = "the server gives no `outputSchema` here, so `validate_output` checks nothing";
        problems.push(entry.source.at().key("validate_output").error(message).warning());
    }
}
