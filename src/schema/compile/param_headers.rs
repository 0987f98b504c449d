//! Finds the arguments that a tool wants mirrored in `Mcp-Param-*` headers.

use std::collections::HashSet;

use serde_json::Value;

use crate::json::Object;
use crate::json::schema::{subschema, violation};
use crate::mcp::headers::ParamHeader;

/// Under the specification, a tool is invalid if any of its `x-mcp-header` annotations is.
pub(super) fn find_param_headers(schema: &mut Value) -> Result<Vec<ParamHeader>, String> {
    let mut found = Vec::new();
    subschema::walk(schema, "", &mut |property, pointer| {
        if let Some(annotation) = property.get("x-mcp-header") {
            let header = parse_annotation(annotation, property, pointer);
            found.push(header.ok_or_else(|| format!("its x-mcp-header at {pointer} is not valid")));
        }
    });
    let headers: Vec<_> = found.into_iter().collect::<Result<_, _>>()?;
    let names: HashSet<_> = headers.iter().map(|header| &header.name).collect();
    if names.len() < headers.len() {
        return Err("two of its arguments have the same x-mcp-header".to_owned());
    }
    Ok(headers)
}

/// The annotation must make a valid header name, on a primitive property that is reached through `properties` alone.
fn parse_annotation(annotation: &Value, property: &Object, pointer: &str) -> Option<ParamHeader> {
    let suffix = annotation.as_str().filter(|suffix| !suffix.is_empty())?;
    let segments: Vec<_> = violation::segments(pointer).collect();
    let is_under_properties = !segments.is_empty() && segments.chunks(2).all(|step| step[0] == "properties");
    if !is_under_properties || !has_primitive_type(property) {
        return None;
    }
    let name = format!("mcp-param-{suffix}").parse().ok()?;
    Some(ParamHeader { name, path: segments.into_iter().skip(1).step_by(2).collect() })
}

fn has_primitive_type(property: &Object) -> bool {
    let is_primitive = |kind: &Value| ["string", "integer", "boolean", "null"].iter().any(|name| kind == name);
    match property.get("type") {
        None => true,
        Some(Value::Array(kinds)) => kinds.iter().all(is_primitive),
        Some(kind) => is_primitive(kind),
    }
}
