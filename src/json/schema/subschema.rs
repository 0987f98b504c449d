//! Visits every schema inside a JSON Schema, and nothing that only looks like one, such as a
//! `default` or a property named `type`.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::violation;

/// Keywords whose value maps names to schemas.
const SCHEMA_MAP_KEYWORDS: [&str; 6] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];
/// Keywords whose value is a schema or a list of schemas.
const SCHEMA_KEYWORDS: [&str; 16] = [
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
            Value::Object(members) if SCHEMA_MAP_KEYWORDS.contains(&keyword.as_str()) => {
                for (name, member) in members {
                    walk(member, &violation::pointer(&pointer, name), visit);
                }
            }
            _ if !SCHEMA_KEYWORDS.contains(&keyword.as_str()) => {}
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    walk(item, &format!("{pointer}/{index}"), visit);
                }
            }
            single => walk(single, &pointer, visit),
        }
    }
}

/// Whether the pattern is unanchored and has a lookaround. That takes time quadratic in the length of the text, and the
/// engine's backtracking limit does not bound it.
pub(crate) fn is_slow(pattern: &str) -> bool {
    !pattern.starts_with('^') && ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|start| pattern.contains(start))
}

/// Searches every value, not only subschemas, because a `$ref` can point at any of them.
pub(crate) fn has_slow_pattern(schema: &Value) -> bool {
    match schema {
        Value::Object(members) => {
            schema["pattern"].as_str().is_some_and(is_slow) || members.values().any(has_slow_pattern)
        }
        Value::Array(items) => items.iter().any(has_slow_pattern),
        _ => false,
    }
}

/// Whether some `default` in the schema is not null. It searches every value, as [`has_slow_pattern`] does.
pub(crate) fn has_default(schema: &Value) -> bool {
    match schema {
        Value::Object(members) => !schema["default"].is_null() || members.values().any(has_default),
        Value::Array(items) => items.iter().any(has_default),
        _ => false,
    }
}

/// The names of the properties, at any depth, whose values a schema or a list of schemas says something about.
pub(crate) fn constrained_names(schema: &Value) -> HashSet<String> {
    match schema {
        Value::Object(members) => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let own = properties.filter(|(_, property)| property.is_object()).map(|(name, _)| name.clone());
            own.chain(members.values().flat_map(constrained_names)).collect()
        }
        Value::Array(items) => items.iter().flat_map(constrained_names).collect(),
        _ => HashSet::new(),
    }
}

/// Options for an untrusted schema: no reference is fetched, and regex backtracking is limited.
pub(crate) fn bounded_options() -> jsonschema::ValidationOptions<'static> {
    let patterns = jsonschema::PatternOptions::fancy_regex().backtrack_limit(100_000);
    jsonschema::options().offline().with_pattern_options(patterns)
}
