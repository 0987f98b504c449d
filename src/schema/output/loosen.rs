//! Loosens an output schema, so that a result which fits it still does once it has been filtered.
//!
//! The official clients refuse a result that breaks the schema that they were shown. Every change here only admits more,
//! so a result that a filter leaves alone fits too.

use serde_json::{Value, json};

use crate::json::Object;
use crate::json::schema::subschema;
use crate::mask::{Action, Field, MASKED, MaskRules};

/// A mask can break these for any string or key, or for an object or an array that holds one. Under `not` and `if`,
/// admitting more would admit less.
const UNSAFE_KEYWORDS: [&str; 19] = [
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "propertyNames",
    "uniqueItems",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "minContains",
    "maxContains",
    "unevaluatedItems",
    "unevaluatedProperties",
    "discriminator",
];
/// These can fail when a member is gone.
const PRESENCE_KEYWORDS: [&str; 4] = ["minProperties", "dependentRequired", "dependentSchemas", "dependencies"];

pub(crate) fn loosen_for_masks(schema: &mut Value, rules: &[&MaskRules]) {
    if rules.is_empty() {
        return;
    }
    if has_inner_reference(schema) {
        // It may point at a part that is moved or left out here.
        *schema = schema.get("type").filter(|it| *it == "object").map_or(json!({}), |it| json!({ "type": it }));
        return;
    }
    let fields = |action| Vec::from_iter(rules.iter().flat_map(|it| &it.fields).filter(move |it| it.action == action));
    let (removed, masked) = (fields(Action::Remove), fields(Action::Mask));
    let masks_numbers = rules.iter().any(|rules| rules.masks_numbers());
    subschema::walk(schema, "", &mut |schema, _| {
        admit_masked_text(schema);
        if masks_numbers {
            admit_strings_for_numbers(schema);
        }
        if !removed.is_empty() {
            admit_absence(schema, &removed);
        }
    });
    // Inner schemas first, so that the alternatives which this adds are not visited.
    let mut pointers = Vec::new();
    subschema::walk(schema, "", &mut |_, pointer| pointers.push(pointer.to_owned()));
    for pointer in pointers.iter().rev().filter(|_| !masked.is_empty()) {
        if let Some(Value::Object(schema)) = schema.pointer_mut(pointer) {
            admit_masked_fields(schema, &masked);
        }
    }
}

/// Whether some `$ref` leads elsewhere than to the root or to one of its definitions.
fn has_inner_reference(schema: &Value) -> bool {
    let is_outer = |target: &str| {
        let name = target.strip_prefix("#/$defs/").or_else(|| target.strip_prefix("#/definitions/"));
        target == "#" || name.is_some_and(|name| !name.contains('/'))
    };
    let is_inner = |(key, value): (&String, &Value)| match value {
        Value::String(target) => matches!(key.as_str(), "$ref" | "$dynamicRef") && !is_outer(target),
        _ => has_inner_reference(value),
    };
    match schema {
        Value::Object(members) => members.iter().any(is_inner),
        Value::Array(items) => items.iter().any(has_inner_reference),
        _ => false,
    }
}

fn admit_masked_text(schema: &mut Object) {
    schema.retain(|keyword, _| !UNSAFE_KEYWORDS.contains(&keyword.as_str()));
    // The model still learns which values to expect.
    let choices = schema.shift_remove("enum").or_else(|| schema.get("const").map(|only| json!([only])));
    schema.shift_remove("const");
    if let Some(choices) = choices {
        schema.entry("examples").or_insert(choices);
    }
    // Looser alternatives may overlap. Beside an `anyOf` that is there already, they are left out.
    if let Some(alternatives) = schema.shift_remove("oneOf") {
        schema.entry("anyOf").or_insert(alternatives);
    }
    // A key that is masked no longer matches its pattern.
    if schema.shift_remove("patternProperties").is_some() {
        schema.shift_remove("additionalProperties");
    }
    for keyword in PRESENCE_KEYWORDS {
        schema.shift_remove(keyword);
    }
}

fn admit_strings_for_numbers(schema: &mut Object) {
    let Some(declared) = schema.get_mut("type") else { return };
    let mut types = declared.as_array().cloned().unwrap_or_else(|| vec![declared.clone()]);
    if types.iter().any(|it| it == "number" || it == "integer") && !types.iter().any(|it| it == "string") {
        types.push("string".into());
        *declared = types.into();
    }
}

/// A path counts as the name in which it ends, at any depth.
fn admit_absence(schema: &mut Object, removed: &[&Field]) {
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !name.as_str().is_some_and(|name| may_be_one_of(removed, name)));
    }
    if removed.iter().any(|field| field.may_be_anything()) {
        schema.shift_remove("minItems");
        // The items of a tuple move up when one before them is gone.
        if schema.shift_remove("prefixItems").is_some() || schema.get("items").is_some_and(Value::is_array) {
            schema.shift_remove("items");
            schema.shift_remove("additionalItems");
        }
    }
}

fn admit_masked_fields(schema: &mut Object, masked: &[&Field]) {
    let may_be_item = masked.iter().any(|field| field.may_be_anything());
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                let affected = properties.iter_mut().filter(|(name, _)| may_be_one_of(masked, name));
                affected.for_each(|(_, property)| admit_mask(property));
            }
            ("additionalProperties", others) => admit_mask(others),
            ("items" | "prefixItems", Value::Array(items)) if may_be_item => items.iter_mut().for_each(admit_mask),
            ("items" | "additionalItems", item) if may_be_item => admit_mask(item),
            _ => {}
        }
    }
}

fn admit_mask(schema: &mut Value) {
    let admits_any_string =
        schema["type"] == "string" && ["$ref", "allOf", "anyOf"].iter().all(|keyword| schema.get(keyword).is_none());
    if schema.is_object() && !admits_any_string {
        *schema = json!({ "anyOf": [schema.take(), { "const": MASKED }] });
    }
}

fn may_be_one_of(fields: &[&Field], key: &str) -> bool {
    fields.iter().any(|field| field.may_be_anything() || field.has_key(key))
}
