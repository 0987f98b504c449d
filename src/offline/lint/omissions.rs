//! Finds an expression that a caller escapes by leaving an argument out, where the server's default is a value that the
//! expression guards against.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::declared::Declared;
use super::guard::{Clause, Guard, Purpose};
use super::pinned::PinnedTool;
use super::types::{Step, ValuePath};
use crate::caller::Caller;
use crate::json::schema::violation;
use crate::json::{self, Object};
use crate::policy::{Facts, TargetKind};
use crate::yaml::Problems;

/// `paths_read` has the arguments and their members whose values the expression reads.
pub(super) fn check(guard: &Guard, clause: &Clause, paths_read: &IndexSet<ValuePath>, problems: &mut Problems) {
    for path in paths_read {
        let escape = guard.tools.iter().find_map(|tool| Some((tool.name(), find_escape(tool, clause, path)?)));
        let Some((tool, Escape { omitted, default })) = escape else { continue };
        let message = format!("a call that leaves out `{omitted}` escapes this, though `{tool}` then uses {default}");
        let help = format!("give it `default: {default}` in the tool's `schema`, or require it there");
        problems.push(clause.at.error(message).help(help).warning());
    }
}

struct Escape<'a> {
    /// The value that is read, or an object around it.
    omitted: ValuePath,
    /// What the server uses in its place.
    default: &'a Value,
}

fn find_escape<'a>(tool: &'a PinnedTool, clause: &Clause, path: &ValuePath) -> Option<Escape<'a>> {
    let Step::Member(argument) = path.steps.first()? else { return None };
    if tool.policy.settings.inject.contains_key(argument) {
        return None;
    }
    let mut declared = tool.arguments();
    for (depth, step) in path.steps.iter().enumerate() {
        let Step::Member(name) = step else {
            declared = declared.item(None);
            continue;
        };
        let member = declared.member(name);
        if let Some(default) = member.server_default().filter(|_| !declared.always_has(name)) {
            let (outer, inner) = (&path.steps[..depth], &path.steps[depth + 1..]);
            let omitted = nest(outer, json!({}));
            let sent = nest(outer, json!({ name: with_inner_defaults(default.clone(), &member, inner) }));
            if !is_refused(tool, &omitted, name) && is_more_lenient(tool, clause, argument, &omitted, &sent) {
                return Some(Escape { omitted: path.prefix(depth + 1), default });
            }
        }
        declared = member;
    }
    None
}

/// A server fills in the members that the default of an object lacks.
fn with_inner_defaults(mut value: Value, declared: &Declared, steps: &[Step]) -> Value {
    if let (Some(object), Some((Step::Member(name), rest))) = (value.as_object_mut(), steps.split_first()) {
        let member = declared.member(name);
        if let Some(inner) = object.get(name).or(member.server_default()).cloned() {
            object.insert(name.clone(), with_inner_defaults(inner, &member, rest));
        }
    }
    value
}

/// The gateway refuses an omission if the policy's schema rules the server's default out.
fn is_refused(tool: &PinnedTool, arguments: &Object, name: &str) -> bool {
    let refusals = tool.signature().unsafe_omissions(arguments);
    refusals.iter().any(|refusal| violation::segments(&refusal.path).any(|segment| segment == name))
}

/// Whether the expression lets `omitted` off more easily than `sent`. Where the result for `sent` depends on the caller or
/// on another argument, it cannot be evaluated here, and the omission escapes for some of them.
fn is_more_lenient(tool: &PinnedTool, clause: &Clause, argument: &str, omitted: &Object, sent: &Object) -> bool {
    let caller = Caller::new("", "");
    let facts = Facts::new(&caller, TargetKind::Tool, tool.name());
    let [omitted, sent] = [omitted, sent].map(|arguments| facts.with(arguments));
    let expression = clause.expression;
    let passes = |facts| expression.holds_for_argument(argument, facts) == Some(clause.purpose == Purpose::Admits);
    match clause.purpose {
        Purpose::Admits | Purpose::Catches => passes(omitted) && !passes(sent),
        Purpose::Verifies | Purpose::LooksUp(_) => false,
        Purpose::Groups => expression.text(omitted).is_ok_and(|group| Ok(group) != expression.text(sent)),
        Purpose::Charges => {
            expression.number(omitted).is_ok_and(|cost| expression.number(sent).is_ok_and(|full| cost < full))
        }
    }
}

/// The arguments that have `innermost` at the end of `steps`, and nothing else.
fn nest(steps: &[Step], innermost: Value) -> Object {
    json::into_object(steps.iter().rev().fold(innermost, |inner, step| match step {
        Step::Member(name) => json!({ name: inner }),
        Step::Item => json!([inner]),
    }))
}
