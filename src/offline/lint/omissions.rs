//! Finds an expression that a caller escapes by leaving an argument out, where the server's default is a value that the
//! expression guards against.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::guard::{Clause, Guard, Purpose};
use super::pinned::PinnedTool;
use super::types::{Step, ValuePath};
use crate::caller::Caller;
use crate::json::{self, Object};
use crate::policy::{Facts, TargetKind};
use crate::yaml::Problems;

/// `paths_read` has the arguments and their members whose values the expression reads.
pub(super) fn check(guard: &Guard, clause: &Clause, paths_read: &IndexSet<ValuePath>, problems: &mut Problems) {
    for path in paths_read {
        let escape = guard.tools.iter().find_map(|tool| Some((tool.name(), escaping_default(tool, clause, path)?)));
        if let Some((tool, default)) = escape {
            let message = format!("a call that leaves out `{path}` escapes this, though `{tool}` then uses {default}");
            let help = format!("give it `default: {default}` in the tool's `schema`, or require it there");
            problems.push(clause.at.error(message).help(help).warning());
        }
    }
}

/// The server's default for `path`, if the expression is stricter on a call that sends it than on one that leaves it out.
fn escaping_default(tool: &PinnedTool, clause: &Clause, path: &ValuePath) -> Option<Value> {
    let (Step::Member(argument), (Step::Member(name), parent_steps)) = (path.steps.first()?, path.steps.split_last()?)
    else {
        return None;
    };
    let parent = parent_steps.iter().fold(tool.arguments(), |outer, step| match step {
        Step::Member(name) => outer.member(name),
        Step::Item => outer.item(None),
    });
    let default = parent.member(name).server_default()?;
    if parent.always_has(name) || tool.policy.settings.inject.contains_key(argument) {
        return None;
    }
    let omitted = nest(parent_steps, json!({}));
    let sent = nest(parent_steps, json!({ name: default }));
    // The policy's schema may rule the default out, and the gateway then refuses the omission.
    let pointer_end = json::schema::violation::pointer("", name);
    if tool.signature().unsafe_omissions(&omitted).iter().any(|refusal| refusal.path.ends_with(&pointer_end)) {
        return None;
    }

    let caller = Caller::new("", "");
    let facts = Facts::new(&caller, TargetKind::Tool, tool.name());
    let [omitted, sent] = [&omitted, &sent].map(|arguments| facts.with(arguments));
    let expression = clause.expression;
    let holds = |facts| expression.holds_for_argument(argument, facts);
    let escapes = match clause.purpose {
        Purpose::Admits => holds(omitted)? && !holds(sent)?,
        Purpose::Catches => !holds(omitted)? && holds(sent)?,
        Purpose::Groups => expression.text(omitted).ok()? != expression.text(sent).ok()?,
        Purpose::Charges => expression.number(omitted).ok()? < expression.number(sent).ok()?,
    };
    escapes.then(|| default.clone())
}

/// The arguments that have `innermost` at the end of `steps`, and nothing else.
fn nest(steps: &[Step], innermost: Value) -> Object {
    json::into_object(steps.iter().rev().fold(innermost, |inner, step| match step {
        Step::Member(name) => json!({ name: inner }),
        Step::Item => json!([inner]),
    }))
}
