//! The `coerce` setting. Some clients send numbers, booleans, objects and arrays as strings, and send null for an
//! optional argument that they mean to omit. This undoes both, where the schema allows only one interpretation.

use serde_json::Value;

use crate::json::{self, Object};
use crate::schema::view::SchemaView;

pub(super) fn coerce_members(object: &mut Object, view: &SchemaView, depth: usize) {
    object.retain(|name, value| {
        let property = view.property(name);
        let types = property.types();
        let means_omitted = value.is_null() && !view.requires(name) && !types.is_empty() && !types.contains(&"null");
        coerce_value(value, &property, depth + 1);
        !means_omitted
    });
}

pub(super) fn coerce_value(value: &mut Value, view: &SchemaView, depth: usize) {
    // Without the depth limit, JSON strings inside JSON strings could nest without end.
    if view.is_empty() || depth > json::MAX_DEPTH {
        return;
    }
    if let Value::String(text) = value
        && let Some(parsed) = parse_as_declared_type(text, view)
    {
        *value = parsed;
    }
    match value {
        Value::Object(object) => coerce_members(object, view, depth),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                coerce_value(item, &view.item(index), depth + 1);
            }
        }
        _ => {}
    }
}

/// `None` unless the schema names one type besides null, that type is not string, and `text` is JSON of that type.
fn parse_as_declared_type(text: &str, view: &SchemaView) -> Option<Value> {
    let mut types = view.types();
    types.retain(|name| *name != "null");
    let declared = match types[..] {
        ["string"] => return None,
        [single] => single,
        ["integer", "number"] => "number",
        _ => return None,
    };
    let parsed = json::parse(text.as_bytes()).ok()?;
    let has_declared_type = match (declared, &parsed) {
        ("integer", Value::Number(number)) => json::integer(number).is_some(),
        ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => true,
        ("object", Value::Object(_)) | ("array", Value::Array(_)) => true,
        _ => false,
    };
    has_declared_type.then_some(parsed)
}
