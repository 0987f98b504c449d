//! Runs a validator at a bounded cost. Under some legitimate schemas, a small request could otherwise take minutes or
//! gigabytes.

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::json::Object;
use crate::json::schema::subschema::is_slow;
use crate::json::schema::violation::{self, Violation};
use crate::schema::view::SchemaView;

pub(super) const MAX_VIOLATIONS: usize = 10;
/// For arguments with more values than this, only the first error is reported, because collecting all is expensive.
const MAX_VALUES_EXPLAINED: usize = 2000;
/// For arguments deeper than this under a schema with `$ref`, no details are reported. Under a recursive schema with
/// alternatives, the number of errors multiplies with each level.
const MAX_DEPTH_EXPLAINED: usize = 6;
/// The limit on the sum of the squared lengths of a call's strings that are matched against a slow pattern.
const MAX_SLOW_MATCHING_COST: usize = 4096 * 4096;

/// `operation_argument` is the argument that names the operation, if the tool has one.
pub(super) fn find_violations(
    schema: &Value,
    validator: &Validator,
    instance: &Value,
    operation_argument: Option<&str>,
) -> Vec<Violation> {
    if validator.is_valid(instance) {
        return Vec::new();
    }
    let size = ValueSize::of(instance);
    let errors = if size.depth > MAX_DEPTH_EXPLAINED && schema.to_string().contains("\"$ref\"") {
        Vec::new()
    } else if size.values > MAX_VALUES_EXPLAINED {
        Vec::from_iter(validator.validate(instance).err())
    } else {
        validator.iter_errors(instance).collect()
    };
    let describe = |error| match operation_argument {
        Some(argument) => describe_for_operation(error, &violation::pointer("", argument)),
        None => violation::causes(error).into_iter().flat_map(violation::describe).collect(),
    };
    let found: Vec<_> = errors.iter().flat_map(describe).take(MAX_VIOLATIONS).collect();
    if found.is_empty() { vec![Violation::new("", "does not match the schema")] } else { found }
}

/// Describes an error without quoting the schema where it may name other operations, which the caller may not have been
/// shown. Of the object's variants, it speaks of the one for the call's operation. `argument` is a JSON pointer.
fn describe_for_operation(error: &ValidationError, argument: &str) -> Vec<Violation> {
    let path = error.instance_path().as_str();
    match error.kind() {
        _ if path == argument => vec![Violation::new(path, "is not accepted with these arguments")],
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if path.is_empty() => {
            let own = context.iter().find(|variant| !is_for_other_operation(variant, argument));
            own.into_iter().flatten().flat_map(|error| describe_for_operation(error, argument)).collect()
        }
        Kind::Not { .. } | Kind::Enum { .. } | Kind::Constant { .. } if path.is_empty() => Vec::new(),
        _ => violation::causes(error).into_iter().flat_map(violation::describe).collect(),
    }
}

/// `errors` are those of one variant.
fn is_for_other_operation(errors: &[ValidationError], argument: &str) -> bool {
    errors.iter().any(|error| match (error.instance_path().as_str(), error.kind()) {
        ("", Kind::AnyOf { context } | Kind::OneOfNotValid { context }) => {
            context.iter().all(|variant| is_for_other_operation(variant, argument))
        }
        (path, _) => path == argument,
    })
}

/// Reports the argument at which the cost of slow patterns passes [`MAX_SLOW_MATCHING_COST`].
pub(super) fn find_too_slow(arguments: &Object, view: &SchemaView) -> Option<Violation> {
    let mut cost = 0_usize;
    for (name, value) in arguments {
        cost = cost.saturating_add(matching_cost(value, &view.property(name)));
        if cost > MAX_SLOW_MATCHING_COST {
            return Some(Violation::new(violation::pointer("", name), "is too long to be matched against its pattern"));
        }
    }
    None
}

/// Like [`find_too_slow`], for any value.
pub(in crate::schema) fn is_too_slow(value: &Value, view: &SchemaView) -> bool {
    matching_cost(value, view) > MAX_SLOW_MATCHING_COST
}

fn matching_cost(value: &Value, view: &SchemaView) -> usize {
    match value {
        _ if view.is_empty() => 0,
        Value::String(text) if view.patterns().any(is_slow) => text.len().saturating_pow(2),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| matching_cost(item, &view.item(index))).sum()
        }
        Value::Object(members) => {
            members.iter().map(|(name, member)| matching_cost(member, &view.property(name))).sum()
        }
        _ => 0,
    }
}

struct ValueSize {
    /// The number of values, counting the outermost one.
    values: usize,
    /// The number of levels below the outermost value.
    depth: usize,
}

impl ValueSize {
    fn of(value: &Value) -> Self {
        let items = value.as_array().into_iter().flatten();
        let members = value.as_object().into_iter().flat_map(Object::values);
        let mut size = Self { values: 1, depth: 0 };
        for child in items.chain(members).map(Self::of) {
            size.values += child.values;
            size.depth = size.depth.max(child.depth + 1);
        }
        size
    }
}
