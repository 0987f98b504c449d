//! Compiles the schemas that real servers publish, to mean what their authors meant.

use std::sync::LazyLock;

use jsonschema::{Draft, Validator};
use regex::Regex;
use serde_json::{Value, json};

use super::outline;
use crate::json::Object;
use crate::json::schema::subschema;

const MAX_SUBSCHEMAS: usize = 20_000;

/// Returns the schema in standard spelling, and its validator. `format` is only a note.
pub(super) fn compile(mut schema: Value) -> Result<(Value, Validator), String> {
    let draft = match schema.as_object_mut().and_then(|root| root.shift_remove("$schema")) {
        None => Draft::Draft202012,
        Some(declared) => draft(declared.as_str().unwrap_or_default())
            .ok_or_else(|| format!("is of the unknown dialect {declared}"))?,
    };
    let (mut count, mut references) = (0, Vec::new());
    subschema::walk(&mut schema, "", &mut |schema, pointer| {
        count += 1;
        references.extend(schema.contains_key("$ref").then(|| pointer.to_owned()));
        standardize(schema, draft);
    });
    if count > MAX_SUBSCHEMAS {
        return Err(format!("has more than {MAX_SUBSCHEMAS} subschemas"));
    }
    let referring = references.iter().filter_map(|pointer| schema.pointer(pointer));
    if !referring.chain([&schema]).all(|node| outline::is_bounded(&schema, node)) {
        return Err("has references that loop or multiply".to_owned());
    }
    let options = subschema::bounded_options().with_draft(draft).should_validate_formats(false);
    let validator = options.build(&schema).map_err(|error| format!("is not valid: {error}"))?;
    Ok((schema, validator))
}

/// Once its bounds are respelled, draft 4 means the same under draft 7.
fn draft(uri: &str) -> Option<Draft> {
    match uri.split_once("://json-schema.org/")?.1.trim_end_matches('#') {
        "draft/2020-12/schema" | "schema" => Some(Draft::Draft202012),
        "draft/2019-09/schema" => Some(Draft::Draft201909),
        "draft-07/schema" | "draft-06/schema" | "draft-04/schema" => Some(Draft::Draft7),
        _ => None,
    }
}

fn standardize(schema: &mut Object, draft: Draft) {
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(flag) = schema.get(exclusive).and_then(Value::as_bool) {
            schema.shift_remove(exclusive);
            if flag && let Some(bound) = schema.shift_remove(inclusive) {
                schema.insert(exclusive.to_owned(), bound);
            }
        }
    }
    if draft == Draft::Draft202012 && schema.get("items").is_some_and(Value::is_array) {
        for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
            schema.shift_remove(old).map(|value| schema.insert(new.to_owned(), value));
        }
    }
    if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
        *pattern = portable(pattern);
    }
    if let Some(Value::Object(by_pattern)) = schema.get_mut("patternProperties") {
        *by_pattern =
            std::mem::take(by_pattern).into_iter().map(|(pattern, value)| (portable(&pattern), value)).collect();
    }
    // Generators write null for a keyword that they have no value for.
    schema.retain(|keyword, value| !value.is_null() || keyword == "const" || keyword == "default");
    if schema.shift_remove("nullable") == Some(Value::Bool(true)) {
        allow_null(schema);
    }
}

/// OpenAPI's `nullable: true`.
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

/// Respells what JavaScript takes and the regex engine here would refuse or read otherwise.
fn portable(pattern: &str) -> String {
    static PIECES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)\\[pPu]\{\w+(=\w+)?\}|\\.|\{\d+,?\d*\}|\[\^\]|.").expect("a valid regex"));
    let pieces: Vec<_> = PIECES.find_iter(pattern).map(|piece| piece.as_str()).collect();
    let is_set =
        |index: usize| pieces.get(index).is_some_and(|it| [r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"].contains(it));
    let (mut plain, mut in_class) = (String::new(), false);
    for (index, piece) in pieces.iter().copied().enumerate() {
        match (piece, piece.strip_prefix('\\').and_then(|rest| rest.parse::<char>().ok())) {
            ("[^]", _) if !in_class => plain += r"[\s\S]",
            ("[", _) if in_class => plain += r"\[",
            ("-", _) if in_class && (is_set(index - 1) || is_set(index + 1)) => plain += r"\x2d",
            ("{" | "}", _) => plain.extend([r"\", piece]),
            // Any punctuation may be escaped, as in `\:`. Here `\<` would even be a word boundary.
            (_, Some(escaped)) if !escaped.is_ascii_alphanumeric() && !r"^$\.*+?()[]{}|/".contains(escaped) => {
                plain += &if escaped.is_ascii() { format!(r"\x{:02x}", u32::from(escaped)) } else { escaped.into() };
            }
            _ => plain += piece,
        }
        in_class = if in_class { !["]", "[^]"].contains(&piece) } else { piece == "[" };
    }
    plain
}
