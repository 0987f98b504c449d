//! The text of the question that the gateway puts to a person.
//!
//! Most of it is written by the caller, who may want a yes that the call does not deserve. So each argument is one line
//! of JSON with nothing invisible in it, names that the caller made up are marked, and no argument can crowd out another.

use serde_json::Value;

use super::decide::Decision;
use crate::names::UpstreamName;
use crate::policy::Rule;
use crate::schema::{SchemaView, ToolSignature};
use crate::text::{escape_invisible, truncate};

const MAX_NAME_BYTES: usize = 2000;
const MAX_ARGUMENTS: usize = 50;
/// For the lines of all arguments together.
const MAX_ARGUMENT_BYTES: usize = 8000;
const CUT_NOTICE: &str = "This call is too long to show in full. A yes also allows the parts that are cut.";

/// Who chose the names in an argument. Arguments are shown in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    Declared,
    HasUndeclaredMembers,
    Undeclared,
    /// The argument of a prompt, which has no schema.
    Unchecked,
}

impl Naming {
    fn of(name: &str, value: &Value, schema: Option<&SchemaView>) -> Self {
        match schema {
            None => Self::Unchecked,
            Some(schema) if !schema.declares(name) => Self::Undeclared,
            Some(schema) if has_undeclared_member(value, &schema.property(name)) => Self::HasUndeclaredMembers,
            Some(_) => Self::Declared,
        }
    }

    fn mark(self) -> &'static str {
        match self {
            Self::Declared => "",
            Self::HasUndeclaredMembers => "[has members that the tool does not declare] ",
            Self::Undeclared => "[not declared by the tool] ",
            Self::Unchecked => "[named by the caller] ",
        }
    }
}

pub(super) fn question_text(upstream: &UpstreamName, decision: &Decision, rule: &Rule) -> String {
    let target = decision.authorized.target();
    let name = escape_invisible(&Value::from(target.full_name().to_string()).to_string()).into_owned();
    let mut lines = argument_lines(decision);
    let left_out = lines.len().saturating_sub(MAX_ARGUMENTS);
    lines.truncate(MAX_ARGUMENTS);
    let limit = line_limit(&lines);

    let mut text =
        format!("Allow the {} {} on {}?\n", target.kind.as_str(), cut(&name, MAX_NAME_BYTES), upstream.as_str());
    if let Some(reason) = &rule.reason {
        text += &format!("{reason}\n");
    }
    if name.len() > MAX_NAME_BYTES || left_out > 0 || lines.iter().any(|line| line.len() > limit) {
        text += &format!("{CUT_NOTICE}\n");
    }
    for line in &lines {
        text += &format!("\n{}", cut(line, limit));
    }
    if left_out > 0 {
        text += &format!("\n[cut: {left_out} more arguments]");
    }
    text
}

/// The arguments that the tool does not declare, or that have such a member.
pub(super) fn undeclared_arguments(decision: &Decision) -> impl Iterator<Item = &String> {
    let is_undeclared = |naming| matches!(naming, Naming::HasUndeclaredMembers | Naming::Undeclared);
    named_arguments(decision).into_iter().filter(move |(naming, ..)| is_undeclared(*naming)).map(|(_, name, _)| name)
}

/// Each argument that the gateway did not inject.
fn named_arguments(decision: &Decision) -> Vec<(Naming, &String, &Value)> {
    let server = decision.tool.as_ref().and_then(|tool| tool.schema.as_ref().ok());
    let schema = server.map(|_| ToolSignature { server, policy: &decision.policy }.server_view());
    let members = decision.arguments.members().iter();
    members
        .filter(|(name, _)| !decision.policy.settings.inject.contains_key(*name))
        .map(|(name, value)| (Naming::of(name, value, schema.as_ref()), name, value))
        .collect()
}

/// A line for each argument, with the declared ones first.
fn argument_lines(decision: &Decision) -> Vec<String> {
    let mut arguments = named_arguments(decision);
    arguments.sort_by_key(|(naming, ..)| *naming);
    let line = |(naming, name, value): (Naming, &String, &Value)| {
        escape_invisible(&format!("{}{}: {value}", naming.mark(), Value::from(name.as_str()))).into_owned()
    };
    arguments.into_iter().map(line).collect()
}

/// An object whose schema names no property at all is a map, whose keys are data like any other.
fn has_undeclared_member(value: &Value, schema: &SchemaView) -> bool {
    match value {
        _ if schema.is_empty() => false,
        Value::Array(items) => {
            items.iter().enumerate().any(|(index, item)| has_undeclared_member(item, &schema.item(index)))
        }
        Value::Object(members) => {
            let names_properties = schema.names().next().is_some();
            members.iter().any(|(name, member)| {
                names_properties && !schema.declares(name) || has_undeclared_member(member, &schema.property(name))
            })
        }
        _ => false,
    }
}

/// The length to which lines are cut. Short lines stay whole, and the long ones share the room that is left.
fn line_limit(lines: &[String]) -> usize {
    let mut lengths: Vec<_> = lines.iter().map(String::len).collect();
    lengths.sort_unstable();
    let mut room = MAX_ARGUMENT_BYTES;
    for (index, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if *length > share {
            return share;
        }
        room -= length;
    }
    MAX_ARGUMENT_BYTES
}

fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let hidden = text[text.floor_char_boundary(limit)..].chars().count();
    format!("{} [cut: {hidden} more characters]", truncate(text, limit))
}
