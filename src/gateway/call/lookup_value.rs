//! The value that conditions read of a tool's result.

use bytes::Bytes;
use serde_json::Value;

use crate::json::{self, RawObject};

/// A value that would take more memory than this as a tree is not read.
const MAX_BYTES: usize = 16 << 20;

pub(super) struct ReadValue {
    pub value: Value,
    /// The memory that it takes.
    pub bytes: usize,
}

/// The result's `structuredContent`, else its first text block read as JSON, else that text.
pub(super) fn read(result: &RawObject) -> Result<ReadValue, &'static str> {
    if let Some(structured) = result.raw("structuredContent").filter(|structured| **structured != b"null"[..]) {
        let bytes = weigh(structured)?;
        let value = json::parse_rounding(structured).map_err(|_| "its structured content cannot be read")?;
        return Ok(ReadValue { value, bytes });
    }
    let is_text = |block: &&Bytes| RawObject::text_in(block, "type").as_deref() == Some("text");
    let blocks = result.items("content").unwrap_or_default();
    let text = blocks.iter().find(is_text).and_then(|block| RawObject::text_in(block, "text"));
    let text = text.ok_or("its result has neither structured content nor text")?;
    let bytes = weigh(text.as_bytes())?;
    Ok(ReadValue { value: json::parse_rounding(text.as_bytes()).unwrap_or_else(|_| text.into()), bytes })
}

fn weigh(text: &[u8]) -> Result<usize, &'static str> {
    Some(text.len() + json::tree_weight(text)).filter(|bytes| *bytes <= MAX_BYTES).ok_or("its result is too large")
}
