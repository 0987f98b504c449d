//! Compiles a schema that a server publishes. Older drafts, OpenAPI keywords and the quirks of schema generators are
//! first rewritten to standard JSON Schema with the intended meaning.

use jsonschema::{Draft, Validator};
use serde_json::{Value, json};

use super::pattern::translate_pattern;
use crate::json::Object;
use crate::json::schema::subschema;
use crate::schema::view;

const MAX_SUBSCHEMAS: usize = 20_000;

pub(in crate::schema) struct CompiledSchema {
    /// The schema after it has been rewritten to standard keywords.
    pub schema: Value,
    pub validator: Validator,
}

/// `format` is treated as an annotation and is not validated.
pub(in crate::schema) fn compile(mut schema: Value) -> Result<CompiledSchema, String> {
    let draft = match schema.as_object_mut().and_then(|root| root.shift_remove("$schema")) {
        None => Draft::Draft202012,
        Some(declared) => parse_draft(declared.as_str().unwrap_or_default())
            .ok_or_else(|| format!("uses the unknown dialect {declared}"))?,
    };
    let mut count = 0;
    let mut references = Vec::new();
    subschema::walk(&mut schema, "", &mut |schema, pointer| {
        count += 1;
        if schema.contains_key("$ref") {
            references.push(pointer.to_owned());
        }
        standardize(schema, draft);
    });
    if count > MAX_SUBSCHEMAS {
        return Err(format!("has more than {MAX_SUBSCHEMAS} subschemas"));
    }
    let referring = references.iter().filter_map(|pointer| schema.pointer(pointer));
    if !referring.chain([&schema]).all(|node| view::is_bounded(&schema, node)) {
        return Err("has references that form a loop or expand to too many schemas".to_owned());
    }
    let options = subschema::bounded_options().with_draft(draft).should_validate_formats(false);
    let validator = options.build(&schema).map_err(|error| format!("is not valid: {error}"))?;
    Ok(CompiledSchema { schema, validator })
}

/// Draft 4 is compiled as draft 7, under which it means the same once its exclusive bounds are rewritten.
fn parse_draft(uri: &str) -> Option<Draft> {
    match uri.split_once("://json-schema.org/")?.1.trim_end_matches('#') {
        "draft/2020-12/schema" | "schema" => Some(Draft::Draft202012),
        "draft/2019-09/schema" => Some(Draft::Draft201909),
        "draft-07/schema" | "draft-06/schema" | "draft-04/schema" => Some(Draft::Draft7),
        _ => None,
    }
}

fn standardize(schema: &mut Object, draft: Draft) {
    // Draft 4 writes an exclusive bound as a boolean beside the inclusive one.
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(flag) = schema.get(exclusive).and_then(Value::as_bool) {
            schema.shift_remove(exclusive);
            if flag && let Some(bound) = schema.shift_remove(inclusive) {
                schema.insert(exclusive.to_owned(), bound);
            }
        }
    }
    // Earlier drafts write a tuple as a list under `items`.
    if draft == Draft::Draft202012 && schema.get("items").is_some_and(Value::is_array) {
        for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
            if let Some(value) = schema.shift_remove(old) {
                schema.insert(new.to_owned(), value);
            }
        }
    }
    if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
        *pattern = translate_pattern(pattern);
    }
    if let Some(Value::Object(by_pattern)) = schema.get_mut("patternProperties") {
        *by_pattern = std::mem::take(by_pattern)
            .into_iter()
            .map(|(pattern, value)| (translate_pattern(&pattern), value))
            .collect();
    }
    // Generators write null for a keyword that they have no value for.
    schema.retain(|keyword, value| !value.is_null() || keyword == "const" || keyword == "default");
    if schema.shift_remove("nullable") == Some(Value::Bool(true)) {
        allow_null(schema);
    }
}

/// Rewrites OpenAPI's `nullable: true`.
fn allow_null(schema: &mut Object) {
    let combined = ["$ref", "allOf", "anyOf", "oneOf", "const"].map(|keyword| schema.shift_remove_entry(keyword));
    let combined: Object = combined.into_iter().flatten().collect();
    if !combined.is_empty() {
        schema.insert("anyOf".to_owned(), json!([combined, { "type": "null" }]));
    }
    for (keyword, added) in [("type", json!("null")), ("enum", Value::Null)] {
        match schema.get_mut(keyword) {
            Some(Value::Array(choices)) if !choices.contains(&added) => choices.push(added),
            Some(single @ Value::String(_)) if *single != added => *single = json!([single, added]),
            _ => {}
        }
    }
}
