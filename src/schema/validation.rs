//! Runs a validator at a bounded cost. Some honest schemas let a small request take minutes or gigabytes.

use jsonschema::Validator;
use serde_json::Value;

use super::outline::Outline;
use crate::json::schema::subschema::is_slow;
use crate::json::schema::violation::{
    Violation, {self},
};

pub(super) const MAX_VIOLATIONS: usize = 10;
/// Gathering every error of larger arguments costs more than it tells.
const MAX_VALUES_EXPLAINED: usize = 2000;
/// Under a recursive schema with alternatives, the errors multiply with each level.
const MAX_DEPTH_EXPLAINED: usize = 6;
/// The squares of the lengths of a call's strings that meet a slow pattern may add up to this.
const MAX_SLOW_MATCHING: usize = 4096 * 4096;

pub(super) fn find(schema: &Value, validator: &Validator, instance: &Value) -> Vec<Violation> {
    if validator.is_valid(instance) {
        return Vec::new();
    }
    let errors = match measure(instance) {
        (_, depth) if depth > MAX_DEPTH_EXPLAINED && schema.to_string().contains("\"$ref\"") => Vec::new(),
        (values, _) if values > MAX_VALUES_EXPLAINED => Vec::from_iter(validator.validate(instance).err()),
        _ => validator.iter_errors(instance).collect(),
    };
    let found: Vec<_> =
        errors.iter().flat_map(violation::causes).flat_map(violation::describe).take(MAX_VIOLATIONS).collect();
    if found.is_empty() { vec![Violation::new("", "does not match the schema")] } else { found }
}

/// The argument at which the text for slow patterns becomes too much.
pub(super) fn too_slow(arguments: &crate::json::Object, outline: &Outline) -> Option<Violation> {
    let mut cost = 0_usize;
    let (name, _) = arguments.iter().find(|(name, value)| {
        cost = cost.saturating_add(matching_cost(value, &outline.property(name)));
        cost > MAX_SLOW_MATCHING
    })?;
    Some(Violation::new(violation::pointer("", name), "is too long to be matched against its pattern"))
}

fn matching_cost(value: &Value, outline: &Outline) -> usize {
    match value {
        _ if outline.is_empty() => 0,
        Value::String(text) if outline.patterns().any(is_slow) => text.len().saturating_pow(2),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| matching_cost(item, &outline.item(index))).sum()
        }
        Value::Object(members) => {
            members.iter().map(|(name, member)| matching_cost(member, &outline.property(name))).sum()
        }
        _ => 0,
    }
}

/// The number of values, and how many levels of them there are below this one.
fn measure(value: &Value) -> (usize, usize) {
    let children =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|it| it.values()));
    children.map(measure).fold((1, 0), |(values, depth), child| (values + child.0, depth.max(child.1 + 1)))
}
