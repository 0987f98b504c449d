//! Builds the tool definition that a caller sees in lists: the server's definition, tightened by the policy.
//!
//! Constraints are merged in place, because model APIs refuse a schema with a combinator at the top level. A constraint
//! that cannot be merged is left out of the list, but is still enforced.

use serde_json::{Value, json};

use super::arguments::{CONFIRM, ToolSignature};
use super::view::resolve_reference;
use crate::caller::Caller;
use crate::json;
use crate::json::schema::violation;
use crate::json::{Object, ParsedObject};
use crate::policy::KeySource;

const KEY_DESCRIPTION: &str = "Makes this action happen at most once. Invent a new unique value, such as a UUID, \
    for each new action. When you retry the same action, send the same value again.";
const CONFIRM_DESCRIPTION: &str = "Some calls are refused with CONFIRMATION_REQUIRED. Set this to true only after \
    a person has approved this exact call.";

/// Where in the input schema a merge takes place.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    Nested,
}

pub(crate) fn listed_definition(original: &Object, signature: ToolSignature, caller: &Caller) -> Object {
    let settings = &signature.policy.settings;
    let mut definition = original.clone();
    definition.shift_remove("execution");
    // Clients refuse the whole list if a tool has a null field.
    definition.retain(|_, value| !value.is_null());
    if let Some(Value::Object(annotations)) = definition.get_mut("annotations") {
        annotations.retain(|_, value| !value.is_null());
    }

    let root = &original["inputSchema"];
    let declared = signature.server_view();
    let schema = json::object_at(&mut definition, "inputSchema");
    schema.retain(|_, value| !value.is_null());
    schema.entry("type").or_insert(json!("object"));
    for fragment in settings.fragments.iter().filter_map(|fragment| fragment.schema.as_object()) {
        merge(schema, fragment, root, Level::Top);
    }
    require_unsafe_omissions(schema, signature);
    if settings.closed {
        let properties = json::object_at(schema, "properties");
        properties.retain(|name, _| declared.declares(name));
        if declared.names().all(|name| properties.contains_key(name)) {
            schema.insert("additionalProperties".to_owned(), json!(false));
        }
    }
    for name in settings.inject.keys() {
        json::object_at(schema, "properties").shift_remove(name);
        remove_required(schema, name);
    }
    if let Some(KeySource::Argument { name, required }) = settings.key.as_ref().map(|key| &key.source) {
        let key = json!({ "type": "string", "minLength": 1, "maxLength": 255, "description": KEY_DESCRIPTION });
        merge_property(schema, name, &key, root);
        if *required {
            add_required(schema, name);
        }
    }
    if signature.policy.rules.may_require_flag_from(caller) && !declared.declares(CONFIRM) {
        merge_property(schema, CONFIRM, &json!({ "type": "boolean", "description": CONFIRM_DESCRIPTION }), root);
    }
    write_properties_as_objects(schema);
    match definition.get_mut("outputSchema") {
        Some(Value::Object(output)) => {
            output.retain(|keyword, value| !value.is_null() || keyword == "const");
            write_properties_as_objects(output);
        }
        // A boolean describes no structure, and clients refuse the whole list over it.
        Some(_) => _ = definition.shift_remove("outputSchema"),
        None => {}
    }
    definition
}

/// Replaces the schemas `true` and `false` with objects that mean the same. The TypeScript 1.x client refuses the whole
/// list if the schema of a top-level property is not an object. It does not look deeper.
fn write_properties_as_objects(schema: &mut Object) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for property in properties.values_mut() {
        if let Value::Bool(accepts_anything) = *property {
            *property = if accepts_anything { json!({}) } else { json!({ "not": {} }) };
        }
    }
}

/// An argument that cannot be left out is listed as required, and without the default that rules that out.
fn require_unsafe_omissions(schema: &mut Object, signature: ToolSignature) {
    let with_defaults = signature.with_defaults(&ParsedObject::default()).unwrap_or_default();
    for omission in signature.unsafe_omissions(with_defaults.members()) {
        let segments: Vec<_> = violation::segments(&omission.path).collect();
        if let [name, ..] = &segments[..]
            && signature.server_view().property(name).default_value().is_some()
            && let Some(Value::Object(property)) = json::object_at(schema, "properties").get_mut(name)
        {
            property.shift_remove("default");
            add_required(schema, name);
        }
    }
}

fn add_required(schema: &mut Object, name: &str) {
    if let Value::Array(names) = schema.entry("required").or_insert(json!([]))
        && !names.iter().any(|known| known == name)
    {
        names.push(name.into());
    }
}

fn remove_required(schema: &mut Object, name: &str) {
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        names.retain(|known| known != name);
    }
}

fn merge_property(schema: &mut Object, name: &str, tighter: &Value, root: &Value) {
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
fn merge(schema: &mut Object, tighter: &Object, root: &Value, level: Level) {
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
