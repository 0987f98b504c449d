//! A tool's input schema, compiled.

use jsonschema::Validator;
use serde_json::Value;

use super::dialect::{self, CompiledSchema};
use super::loose;
use super::param_headers::find_param_headers;
use crate::json::Object;
use crate::json::schema::subschema;
use crate::mcp::headers::ParamHeader;

pub(crate) struct InputSchema {
    /// The input schema after it has been rewritten to standard keywords.
    pub input: Value,
    pub validator: Validator,
    pub headers: Vec<ParamHeader>,
    /// Why the tool's `x-mcp-header` annotations are not valid. Only a client whose revision has them is denied the tool.
    pub header_fault: Option<String>,
    pub has_slow_pattern: bool,
    pub has_default: bool,
}

impl InputSchema {
    /// The error says why the tool cannot be used.
    pub(crate) fn compile(definition: &Object) -> Result<Self, String> {
        if definition.get("execution").is_some_and(|execution| execution["taskSupport"] == "required") {
            return Err("it runs only as a task, and the gateway does not support tasks".to_owned());
        }
        // Clients compile the output schema, and some drop every tool when one fails.
        if let Some(output) = definition.get("outputSchema").filter(|schema| !schema.is_null()) {
            dialect::compile(output.clone()).map_err(|cause| format!("its outputSchema {cause}"))?;
        }
        let input = definition.get("inputSchema").filter(|schema| schema.is_object()).ok_or("it has no inputSchema")?;
        if input.get("type").is_some_and(|kind| kind != "object") {
            return Err("its inputSchema does not have the type `object`".to_owned());
        }
        let CompiledSchema { schema: mut input, validator } =
            dialect::compile(loose::correct(input.clone())).map_err(|cause| format!("its inputSchema {cause}"))?;
        let has_slow_pattern = subschema::has_slow_pattern(&input);
        let has_default = subschema::has_default(&input);
        let (headers, header_fault) = match find_param_headers(&mut input) {
            Ok(headers) => (headers, None),
            Err(fault) => (Vec::new(), Some(fault)),
        };
        Ok(Self { input, validator, headers, header_fault, has_slow_pattern, has_default })
    }
}
