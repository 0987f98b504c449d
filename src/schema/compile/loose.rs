//! Rewrites the mistakes in an input schema that have only one meaning.
//!
//! The official clients do not compile an input schema, so a server's author may never notice them. Clients do compile an
//! output schema, which therefore has to be valid as it is listed.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::json::Object;
use crate::json::schema::subschema;

pub(super) fn correct(mut root: Value) -> Value {
    subschema::walk(&mut root, "", &mut |schema, _| {
        collect_required_flags(schema);
        for keyword in ["required", "type"] {
            if let Some(Value::Array(names)) = schema.get_mut(keyword) {
                let mut seen = HashSet::new();
                names.retain(|name| seen.insert(name.to_string()));
            }
        }
        schema.retain(|keyword, value| match keyword.as_str() {
            "examples" => value.is_array(),
            "type" => !is_any_type(value),
            _ => true,
        });
        if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
            *pattern = respell_end_of_text(pattern);
        }
    });
    root
}

/// Draft 3 writes `required` as a boolean in the property's own schema.
fn collect_required_flags(schema: &mut Object) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let mut flagged = Vec::new();
    for (name, property) in properties {
        if let Value::Object(property) = property
            && let Some(is_required) = property.get("required").and_then(Value::as_bool)
        {
            property.shift_remove("required");
            flagged.extend(is_required.then(|| json!(name)));
        }
    }
    if !flagged.is_empty() {
        match schema.entry("required").or_insert(Value::Null) {
            Value::Array(names) => names.extend(flagged),
            absent @ Value::Null => *absent = flagged.into(),
            // The schema is invalid, and compiling it will say so.
            _ => {}
        }
    }
}

/// Draft 3 has a type that every value is of.
fn is_any_type(types: &Value) -> bool {
    types == "any" || types.as_array().is_some_and(|types| types.iter().any(|name| name == "any"))
}

/// Python writes the end of the text as `\Z`, and the validator's engine as `\z`.
fn respell_end_of_text(pattern: &str) -> String {
    let mut is_escaped = false;
    let respell = |character| {
        let respelled = if is_escaped && character == 'Z' { 'z' } else { character };
        is_escaped = !is_escaped && character == '\\';
        respelled
    };
    pattern.chars().map(respell).collect()
}
