//! `coerce`: undoes what some clients do to arguments, where the schema leaves one reading.

use serde_json::Value;

use super::outline::Outline;
use crate::json;
use crate::json::Object;

pub(super) fn members(object: &mut Object, outline: &Outline, depth: usize) {
    object.retain(|name, value| {
        let property = outline.property(name);
        let types = property.types();
        let is_filler = value.is_null() && !outline.requires(name) && !types.is_empty() && !types.contains(&"null");
        convert(value, &property, depth + 1);
        !is_filler
    });
}

pub(super) fn convert(value: &mut Value, outline: &Outline, depth: usize) {
    // Text inside text could otherwise nest without end.
    if outline.is_empty() || depth > json::MAX_DEPTH {
        return;
    }
    if let Value::String(text) = value {
        let mut types = outline.types();
        types.retain(|kind| *kind != "null");
        let parsed = match types[..] {
            [] | ["string"] => None,
            [_] | ["integer", "number"] => json::parse(text.as_bytes()).ok(),
            _ => None,
        };
        let fits = |parsed: &Value| match (types.last().copied(), parsed) {
            (Some("integer"), Value::Number(number)) => json::integer(number).is_some(),
            (Some("number"), Value::Number(_)) | (Some("boolean"), Value::Bool(_)) => true,
            (Some("object"), Value::Object(_)) | (Some("array"), Value::Array(_)) => true,
            _ => false,
        };
        if let Some(parsed) = parsed.filter(fits) {
            *value = parsed;
        }
    }
    match value {
        Value::Object(object) => members(object, outline, depth),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| convert(item, &outline.item(index), depth + 1))
        }
        _ => {}
    }
}
