//! Visits every schema inside a JSON Schema, and nothing that only looks like one, such as a
//! `default` or a property named `type`.

use serde_json::{Map, Value};

use super::violation;

const HOLD_MAPS: [&str; 6] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];
const HOLD_SCHEMAS: [&str; 16] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "items",
    "prefixItems",
    "additionalItems",
    "contains",
    "additionalProperties",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
    "contentSchema",
];

/// Calls `visit` with each schema and its pointer, parents first.
pub(crate) fn walk(schema: &mut Value, pointer: &str, visit: &mut impl FnMut(&mut Map<String, Value>, &str)) {
    let Value::Object(schema) = schema else { return };
    visit(schema, pointer);
    for (keyword, value) in schema {
        let pointer = violation::pointer(pointer, keyword);
        match value {
            Value::Object(members) if HOLD_MAPS.contains(&keyword.as_str()) => {
                members.iter_mut().for_each(|(name, member)| walk(member, &violation::pointer(&pointer, name), visit));
            }
            _ if !HOLD_SCHEMAS.contains(&keyword.as_str()) => {}
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, item)| walk(item, &format!("{pointer}/{index}"), visit));
            }
            single => walk(single, &pointer, visit),
        }
    }
}

/// A lookaround that is tried at every position takes time by the square of the text's length, and
/// the engine's limit on backtracking does not count that.
pub(crate) fn is_slow(pattern: &str) -> bool {
    !pattern.starts_with('^') && ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|start| pattern.contains(start))
}

/// Looks everywhere, since a `$ref` may lead anywhere.
pub(crate) fn has_slow_pattern(schema: &Value) -> bool {
    match schema {
        Value::Object(members) => {
            schema["pattern"].as_str().is_some_and(is_slow) || members.values().any(has_slow_pattern)
        }
        Value::Array(items) => items.iter().any(has_slow_pattern),
        _ => false,
    }
}

/// Options for a schema that someone else wrote: nothing is fetched, and no pattern runs for long.
pub(crate) fn bounded_options() -> jsonschema::ValidationOptions<'static> {
    let patterns = jsonschema::PatternOptions::fancy_regex().backtrack_limit(100_000);
    jsonschema::options().offline().with_pattern_options(patterns)
}
