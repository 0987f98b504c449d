//! Tells from a tool's definition that the gateway will withhold it.

use crate::catalog::Tool;
use crate::config::upstream::Upstream;
use crate::text::{escape_invisible, truncate};

/// Why the upstream's clients, or some of them, cannot use the tool, as the rest of a sentence that starts with its name.
pub(super) fn why_withheld(tool: &Tool, upstream: &Upstream) -> Option<String> {
    let may_be_stateless = upstream.revision().is_none_or(|revision| revision.is_stateless());
    let (from_whom, cause) = match &tool.schema {
        Err(cause) => ("every client", cause),
        Ok(schema) => ("MCP 2026-07-28 clients", schema.header_fault.as_ref().filter(|_| may_be_stateless)?),
    };
    Some(format!("is withheld from {from_whom}, because {}", escape_invisible(&truncate(cause, 300))))
}
