//! One tool as its server defines it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::crypto::digest::{
    Digest, {self},
};
use crate::json;
use crate::json::Object;
use crate::policy::{Policy, TargetPolicy};
use crate::schema::{self, InputSchema, OutputSchema, ToolSignature};
use crate::text::truncate;

/// The members that a lock file of version 1 pins.
const BASIC_MEMBERS: [&str; 6] = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];
/// The one member that the gateway takes out of a listed definition.
const UNLISTED_MEMBER: &str = "execution";

/// How much a lock file pins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coverage {
    /// Version 1: each tool's name, title, description, schemas and annotations.
    Basic,
    /// Version 2: all that a client is shown of each tool, and what the server says of itself.
    Full,
}

pub(crate) struct Tool {
    pub name: String,
    pub definition: Object,
    /// The definition as JSON text, in which numbers have the digits that the server sent.
    pub source: Bytes,
    basic_pin: Digest,
    full_pin: Digest,
    /// The error says why the tool cannot be offered. Other tools are not affected.
    pub schema: Result<InputSchema, String>,
    /// Few tools need it, so it is compiled when it is first used.
    output_schema: OnceLock<Option<OutputSchema>>,
}

impl Tool {
    pub(crate) fn new(definition: Object) -> Option<Self> {
        let source = serde_json::to_vec(&definition).ok()?.into();
        Self::with_source(definition, source)
    }

    fn with_source(definition: Object, source: Bytes) -> Option<Self> {
        let name = definition.get("name")?.as_str()?.to_owned();
        let basic_pin = pin_of(&definition, Coverage::Basic);
        let full_pin = pin_of(&definition, Coverage::Full);
        let schema = InputSchema::compile(&definition);
        Some(Self { name, definition, source, basic_pin, full_pin, schema, output_schema: OnceLock::new() })
    }

    /// `None` if the tool has none. A tool whose output schema does not compile cannot be called.
    pub(crate) fn output_schema(&self) -> Option<&OutputSchema> {
        let published = self.definition.get("outputSchema").filter(|schema| schema.is_object())?;
        self.output_schema.get_or_init(|| OutputSchema::compile(published).ok()).as_ref()
    }

    /// The digest that is compared with a lock file's entry.
    pub(crate) fn pin(&self, coverage: Coverage) -> Digest {
        match coverage {
            Coverage::Basic => self.basic_pin,
            Coverage::Full => self.full_pin,
        }
    }

    /// Every policy that a call of the tool can come under: one for each of its operations, or else the tool's own.
    pub(crate) fn policies(&self, policy: &Policy) -> Vec<Arc<TargetPolicy>> {
        let tool = policy.tool(&self.name);
        if tool.settings.operations.is_none() {
            return vec![tool];
        }
        ToolSignature { server: self.schema.as_ref().ok(), policy: &tool }
            .operations(|name| policy.operation(&tool, name))
    }

    fn parse(source: &[u8]) -> Result<Self, String> {
        let definition = json::parse_rounding(source).map_err(|error| error.to_string())?;
        // A slice would keep the whole page alive.
        let source = Bytes::copy_from_slice(source);
        Self::with_source(json::into_object(definition), source).ok_or_else(|| "the tool has no name".to_owned())
    }

    /// Compiles a definition once, however many catalogs hold it and however often they are refreshed.
    pub(super) fn interned(upstream: &str, definition: &Bytes) -> Option<Arc<Self>> {
        static COMPILED: LazyLock<Mutex<HashMap<Digest, Weak<Tool>>>> = LazyLock::new(Mutex::default);
        let key = digest::sha256(definition);
        if let Some(tool) = COMPILED.lock().get(&key).and_then(Weak::upgrade) {
            return Some(tool);
        }
        let tool = match Self::parse(definition) {
            Ok(tool) => Arc::new(tool),
            Err(cause) => {
                tracing::warn!(upstream, cause, "a tool's definition cannot be read");
                return None;
            }
        };
        tool.warn_if_unavailable(upstream);
        let mut compiled = COMPILED.lock();
        if compiled.len() == compiled.capacity() {
            compiled.retain(|_, tool| tool.strong_count() > 0);
        }
        compiled.insert(key, Arc::downgrade(&tool));
        Some(tool)
    }

    /// An unavailable copy, for a name that the server lists with two different definitions.
    pub(super) fn ambiguous(&self, upstream: &str) -> Self {
        let schema = Err("the server defines it twice, differently".to_owned());
        let tool = Self {
            name: self.name.clone(),
            definition: self.definition.clone(),
            source: self.source.clone(),
            basic_pin: self.basic_pin,
            full_pin: self.full_pin,
            schema,
            output_schema: OnceLock::new(),
        };
        tool.warn_if_unavailable(upstream);
        tool
    }

    fn warn_if_unavailable(&self, upstream: &str) {
        let (cause, to_whom) = match &self.schema {
            Err(cause) => (cause, ""),
            Ok(InputSchema { header_fault: Some(cause), .. }) => (cause, " to MCP 2026-07-28 clients"),
            Ok(_) => return,
        };
        tracing::warn!(
            upstream,
            tool = &*truncate(&self.name, 200),
            cause = &*truncate(cause, 500),
            "a tool is unavailable{to_whom}"
        );
    }
}

/// The basic members come first, in a fixed order. A null member is never listed, and so is not pinned.
fn pinned_members(definition: &Object, coverage: Coverage) -> Object {
    let is_further = |key: &&str| coverage == Coverage::Full && !BASIC_MEMBERS.contains(key) && *key != UNLISTED_MEMBER;
    let further = definition.keys().map(String::as_str).filter(is_further);
    let member = |key: &str| Some((key.to_owned(), definition.get(key).filter(|value| !value.is_null())?.clone()));
    BASIC_MEMBERS.into_iter().chain(further).filter_map(member).collect()
}

/// What a lock file holds of a tool: what is pinned, and whether it runs only as a task, since it is then never listed.
pub(super) fn recorded_members(definition: &Object, coverage: Coverage) -> Object {
    let mut recorded = pinned_members(definition, coverage);
    let execution = definition.get(UNLISTED_MEMBER).filter(|execution| execution["taskSupport"] == "required");
    recorded.extend(execution.map(|execution| (UNLISTED_MEMBER.to_owned(), execution.clone())));
    recorded
}

pub(super) fn pin_of(definition: &Object, coverage: Coverage) -> Digest {
    json::canonical::digest(&with_sorted_schemas(pinned_members(definition, coverage)))
}

/// The definition in the form in which it is compared: without the orders that mean nothing in its schemas.
pub(crate) fn with_sorted_schemas(mut definition: Object) -> Object {
    for key in ["inputSchema", "outputSchema"] {
        if let Some(found) = definition.get_mut(key) {
            schema::sort_unordered_lists(found);
        }
    }
    definition
}
