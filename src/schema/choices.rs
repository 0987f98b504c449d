//! The strings that a schema lets one argument be, wherever it lists them: in an `enum` or in `const`s, behind references,
//! or in the variants of the whole object.

use indexmap::IndexSet;
use serde_json::Value;

use super::view::resolve_reference;

/// Past these bounds a schema counts as listing nothing.
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 20_000;

/// `None` stands for strings that are not listed.
pub(super) type Choices<'a> = Option<IndexSet<&'a str>>;

/// The values of a top-level argument, in the schema's order. `None` if the schema does not list them all.
pub(crate) fn string_choices<'a>(root: &'a Value, argument: &str) -> Choices<'a> {
    Search { root, steps: 0 }.choices(root, Some(argument), 0)
}

/// The values that `schema`, a part of `root`, lists for the value that it describes.
pub(super) fn own_choices<'a>(root: &'a Value, schema: &'a Value) -> Choices<'a> {
    Search { root, steps: 0 }.choices(schema, None, 0)
}

pub(super) fn intersect<'a>(a: Choices<'a>, b: Choices<'a>) -> Choices<'a> {
    match (a, b) {
        (Some(mut a), Some(b)) => {
            a.retain(|choice| b.contains(choice));
            Some(a)
        }
        (a, b) => a.or(b),
    }
}

struct Search<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Search<'a> {
    /// With a `member`, `schema` describes an object, and the choices are that member's.
    fn choices(&mut self, schema: &'a Value, member: Option<&str>, depth: usize) -> Choices<'a> {
        self.steps += 1;
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return None;
        }
        let mut choices = match member {
            Some(name) => schema["properties"].get(name).and_then(|property| self.choices(property, None, depth + 1)),
            None => listed(schema),
        };
        let parts = schema["allOf"].as_array().into_iter().flatten();
        for part in resolve_reference(self.root, &schema["$ref"]).into_iter().chain(parts) {
            choices = intersect(choices, self.choices(part, member, depth + 1));
        }
        for branches in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()) {
            let of_branches: Option<Vec<_>> = branches.iter().map(|it| self.choices(it, member, depth + 1)).collect();
            choices = intersect(choices, of_branches.map(|lists| lists.into_iter().flatten().collect()));
        }
        choices
    }
}

fn listed(schema: &Value) -> Choices<'_> {
    let takes_strings = match &schema["type"] {
        Value::String(name) => name == "string",
        Value::Array(names) => names.iter().any(|name| name == "string"),
        _ => *schema != false,
    };
    if !takes_strings {
        return Some(IndexSet::new());
    }
    let of_enum = schema["enum"].as_array().map(|values| values.iter().filter_map(Value::as_str).collect());
    intersect(of_enum, schema.get("const").map(|value| value.as_str().into_iter().collect()))
}
