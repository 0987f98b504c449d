//! The value that conditions read of a tool's result.

use bytes::Bytes;
use serde::de::IgnoredAny;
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
    let mut texts = blocks.iter().filter(is_text).filter_map(|block| RawObject::text_in(block, "text"));
    let text = texts.next().ok_or("its result has neither structured content nor text")?;
    let bytes = weigh(text.as_bytes())?;
    let parsed = json::parse_rounding(text.as_bytes()).ok();
    // Some servers send a list as a block for each item. Its first item alone would pass for the whole answer.
    let is_remark = |other: &str| serde_json::from_str::<IgnoredAny>(other).is_err();
    let has_data = parsed.as_ref().is_some_and(|value| value.is_object() || value.is_array());
    if texts.any(|other| !(has_data && is_remark(&other))) {
        return Err("its result is spread over several text blocks");
    }
    Ok(ReadValue { value: parsed.unwrap_or_else(|| text.into()), bytes })
}

fn weigh(text: &[u8]) -> Result<usize, &'static str> {
    Some(text.len() + json::tree_weight(text)).filter(|bytes| *bytes <= MAX_BYTES).ok_or("its result is too large")
}
