//! Merges a policy's schema into the server's, for a list.
//!
//! Constraints are merged in place, because model APIs refuse a schema with a combinator at the top level. A constraint
//! that cannot be merged is left out of the list, but is still enforced.

use serde_json::{Value, json};

use super::view::resolve_reference;
use crate::json::{self, Object};

/// Where in the input schema a merge takes place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Top,
    Nested,
}

pub(super) fn add_required(schema: &mut Object, name: &str) {
    if let Value::Array(names) = schema.entry("required").or_insert(json!([]))
        && !names.iter().any(|known| known == name)
    {
        names.push(name.into());
    }
}

pub(super) fn remove_required(schema: &mut Object, name: &str) {
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        names.retain(|known| known != name);
    }
}

pub(super) fn merge_property(schema: &mut Object, name: &str, tighter: &Value, root: &Value) {
    let properties = json::object_at(schema, "properties");
    if tighter == false {
        properties.shift_remove(name);
    } else {
        merge_nested(properties.entry(name).or_insert(json!({})), tighter, root);
    }
}

fn merge_nested(schema: &mut Value, tighter: &Value, root: &Value) {
    match (schema, tighter) {
        (Value::Object(schema), Value::Object(tighter)) => {
            // Older drafts ignore the keywords beside a `$ref`, so its target is inlined.
            if let Some(Value::Object(target)) =
                schema.get("$ref").and_then(|reference| resolve_reference(root, reference))
            {
                schema.shift_remove("$ref");
                for (keyword, value) in target {
                    schema.entry(keyword).or_insert_with(|| value.clone());
                }
            }
            merge(schema, tighter, root, Level::Nested);
        }
        (schema, _) if *schema == true || tighter == false => *schema = tighter.clone(),
        _ => {}
    }
}

/// Merges the policy's schema `tighter` into `schema`. `root` is the server's input schema, for resolving references.
pub(super) fn merge(schema: &mut Object, tighter: &Object, root: &Value, level: Level) {
    for (keyword, new) in tighter {
        match (keyword.as_str(), schema.get_mut(keyword)) {
            ("$schema" | "$defs" | "$ref" | "$anchor" | "$comment", _) => {}
            ("allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else", _) if level == Level::Top => {}
            ("properties", _) => {
                for (name, property) in new.as_object().into_iter().flatten() {
                    merge_property(schema, name, property, root);
                }
            }
            ("required", _) => {
                for name in new.as_array().into_iter().flatten().filter_map(Value::as_str) {
                    add_required(schema, name);
                }
            }
            (_, None) => {
                schema.insert(keyword.clone(), new.clone());
            }
            (_, Some(old)) if old == new => {}
            ("items" | "additionalProperties", Some(old)) => merge_nested(old, new, root),
            ("title" | "description" | "default" | "examples" | "format" | "const", Some(old)) => *old = new.clone(),
            ("enum", Some(Value::Array(old))) => {
                old.retain(|choice| new.as_array().is_some_and(|allowed| allowed.contains(choice)))
            }
            ("type", Some(old)) if old.is_array() || new == "integer" => *old = new.clone(),
            ("type", Some(_)) => {}
            (_, Some(old)) if old.is_number() && keyword != "multipleOf" => {
                let is_upper_bound = keyword.starts_with("max") || keyword.ends_with("Maximum");
                if (new.as_f64() < old.as_f64()) == is_upper_bound {
                    *old = new.clone();
                }
            }
            (_, Some(_)) if level == Level::Top => {}
            (_, Some(_)) => {
                if let Value::Array(all) = schema.entry("allOf").or_insert(json!([])) {
                    all.push(json!({ keyword: new }));
                }
            }
        }
    }
    remove_default_outside_enum(schema);
}

fn remove_default_outside_enum(schema: &mut Object) {
    let outside_enum = |default: &Value| {
        schema.get("enum").and_then(Value::as_array).is_some_and(|choices| !choices.contains(default))
    };
    if schema.get("default").is_some_and(outside_enum) {
        schema.shift_remove("default");
    }
}
