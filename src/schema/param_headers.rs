//! Finds the arguments that a tool wants mirrored in `Mcp-Param-*` headers.

use serde_json::Value;

use crate::json::schema::{subschema, violation};
use crate::mcp::headers::ParamHeader;

/// The specification makes a tool invalid whose `x-mcp-header` breaks any of these rules.
pub(super) fn param_headers(schema: &mut Value) -> Result<Vec<ParamHeader>, String> {
    let mut found = Vec::new();
    subschema::walk(schema, "", &mut |property, pointer| {
        let Some(suffix) = property.get("x-mcp-header") else { return };
        let segments: Vec<_> = violation::segments(pointer).collect();
        let reachable = !segments.is_empty() && segments.chunks(2).all(|step| step[0] == "properties");
        let mirrorable = |kind: &Value| ["string", "integer", "boolean", "null"].iter().any(|name| kind == name);
        let primitive = property
            .get("type")
            .is_none_or(|kind| kind.as_array().map_or(mirrorable(kind), |kinds| kinds.iter().all(mirrorable)));
        let name = suffix.as_str().filter(|suffix| !suffix.is_empty() && reachable && primitive);
        let name = name.and_then(|suffix| format!("mcp-param-{suffix}").parse().ok());
        let path = segments.into_iter().skip(1).step_by(2).collect();
        found.push(
            name.map(|name| ParamHeader { name, path })
                .ok_or_else(|| format!("its x-mcp-header at {pointer} is not valid")),
        );
    });
    let headers: Vec<_> = found.into_iter().collect::<Result<_, _>>()?;
    let names: std::collections::HashSet<_> = headers.iter().map(|header| &header.name).collect();
    if names.len() < headers.len() { Err("two of its arguments have one x-mcp-header".to_owned()) } else { Ok(headers) }
}
