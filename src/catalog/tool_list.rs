//! The tools that a server lists, by name.

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;

use super::tool::Tool;
use crate::crypto::digest::{self, Digest};
use crate::upstream::ListNotes;

pub(crate) struct Catalog {
    tools: IndexMap<String, Arc<Tool>, foldhash::fast::RandomState>,
    /// A digest of the definitions as the server sent them.
    pub(super) digest: Digest,
    pub notes: ListNotes,
}

impl Catalog {
    /// A definition without a name cannot be called, so it is left out.
    pub(crate) fn new(upstream: &str, definitions: &[Bytes]) -> Self {
        let mut tools = IndexMap::default();
        for tool in definitions.iter().filter_map(|definition| Tool::interned(upstream, definition)) {
            let tool = match tools.get(&tool.name) {
                Some(first) if !Arc::ptr_eq(first, &tool) => Arc::new(tool.ambiguous(upstream)),
                _ => tool,
            };
            tools.insert(tool.name.clone(), tool);
        }
        Self { tools, digest: digest::of_fields(definitions), notes: ListNotes::default() }
    }

    pub(super) fn with_notes(self, notes: ListNotes) -> Self {
        Self { notes, ..self }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values()
    }
}
