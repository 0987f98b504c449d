//! One tool as its server defines it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::pins;
use crate::crypto::digest::{
    Digest, {self},
};
use crate::json;
use crate::json::Object;
use crate::schema::InputSchema;
use crate::text::clip;

pub(crate) struct Tool {
    pub name: String,
    pub definition: Object,
    /// What a lock file's entry is compared by.
    pub pin: Digest,
    /// The error says why the tool cannot be offered. One such tool spoils no other.
    pub schema: Result<InputSchema, String>,
}

impl Tool {
    pub(crate) fn new(definition: Object) -> Option<Self> {
        let name = definition.get("name")?.as_str()?.to_owned();
        Some(Self { name, pin: pins::digest_of(&definition), schema: InputSchema::compile(&definition), definition })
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
