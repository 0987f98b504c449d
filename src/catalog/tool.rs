//! One tool as its server defines it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use bytes::Bytes;
use jsonschema::Validator;
use parking_lot::Mutex;
use serde_json::Value;

use super::{dialect, mirror, pins};
use crate::common::digest::{self, Digest};
use crate::common::subschema;
use crate::common::text::clip;
use crate::mcp::headers::ParamHeader;
use crate::mcp::{Object, json};

pub(crate) struct Tool {
    pub name: String,
    pub definition: Object,
    /// What a lock file's entry is compared by.
    pub pin: Digest,
    /// The error says why the tool cannot be offered. One such tool spoils no other.
    pub schema: Result<Schema, String>,
}

pub(crate) struct Schema {
    /// The input schema in standard spelling.
    pub input: Value,
    pub validator: Validator,
    pub headers: Vec<ParamHeader>,
    pub has_slow_pattern: bool,
}

impl Tool {
    pub(crate) fn new(definition: Object) -> Option<Self> {
        let name = definition.get("name")?.as_str()?.to_owned();
        Some(Self { name, pin: pins::digest_of(&definition), schema: Schema::compile(&definition), definition })
    }

    /// Compiles a definition once, however many catalogs hold it and however often they are renewed.
    pub(super) fn shared(upstream: &str, definition: &Bytes) -> Option<Arc<Self>> {
        static COMPILED: LazyLock<Mutex<HashMap<Digest, Weak<Tool>>>> = LazyLock::new(Mutex::default);
        let key = digest::sha256(definition);
        if let Some(tool) = COMPILED.lock().get(&key).and_then(Weak::upgrade) {
            return Some(tool);
        }
        let parsed = json::parse_rounding(definition).map_err(|error| error.to_string());
        let tool =
            parsed.and_then(|parsed| Self::new(json::into_object(parsed)).ok_or_else(|| "it has no name".to_owned()));
        let tool = Arc::new(
            tool.inspect_err(|cause| tracing::warn!(upstream, cause, "a tool's definition cannot be read")).ok()?,
        );
        tool.report(upstream);
        let mut compiled = COMPILED.lock();
        if compiled.len() == compiled.capacity() {
            compiled.retain(|_, tool| tool.strong_count() > 0);
        }
        compiled.insert(key, Arc::downgrade(&tool));
        Some(tool)
    }

    pub(super) fn ambiguous(&self, upstream: &str) -> Self {
        let schema = Err("the server defines it twice, differently".to_owned());
        let tool = Self { name: self.name.clone(), definition: self.definition.clone(), pin: self.pin, schema };
        tool.report(upstream);
        tool
    }

    fn report(&self, upstream: &str) {
        if let Err(cause) = &self.schema {
            tracing::warn!(
                upstream,
                tool = &*clip(&self.name, 200),
                cause = &*clip(cause, 500),
                "a tool is unavailable"
            );
        }
    }
}

impl Schema {
    fn compile(definition: &Object) -> Result<Self, String> {
        if definition.get("execution").is_some_and(|execution| execution["taskSupport"] == "required") {
            return Err("it runs only as a task, and tasks are not carried".to_owned());
        }
        // Clients compile the output schema, and some drop every tool when one fails.
        if let Some(output) = definition.get("outputSchema").filter(|schema| !schema.is_null()) {
            dialect::compile(output.clone()).map_err(|cause| format!("its outputSchema {cause}"))?;
        }
        let input = definition.get("inputSchema").filter(|schema| schema.is_object()).ok_or("it has no inputSchema")?;
        if input.get("type").is_some_and(|kind| kind != "object") {
            return Err("its inputSchema is not of an object".to_owned());
        }
        let (mut input, validator) =
            dialect::compile(input.clone()).map_err(|cause| format!("its inputSchema {cause}"))?;
        let has_slow_pattern = subschema::has_slow_pattern(&input);
        Ok(Self { headers: mirror::param_headers(&mut input)?, input, validator, has_slow_pattern })
    }
}
