//! Makes a result valid for the revision of the client that gets it.

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Method, Revision};
use crate::json;
use crate::json::RawObject;

/// Adds what the stateless revision requires. Whatever passes the gateway may depend on the caller,
/// so nothing is cacheable in public.
pub(crate) fn complete(result: &mut RawObject, method: Method, revision: Revision) {
    if !revision.is_stateless() {
        return;
    }
    if result.raw("resultType").is_none() {
        result.set("resultType", "complete");
    }
    if method.is_cacheable() && result.get("resultType").is_some_and(|kind| kind == "complete") {
        if !result.get("ttlMs").is_some_and(|ttl| ttl.is_u64()) {
            result.set("ttlMs", 0);
        }
        result.set("cacheScope", "private");
    }
}

/// Takes out of a tool result, which may have been made under a later revision, what `revision`
/// does not know. Such a content block becomes text.
pub(crate) fn restrict(result: &mut RawObject, revision: Revision) {
    if revision.is_stateless() {
        return;
    }
    result.remove("resultType");
    if result.raw("structuredContent").is_some_and(|structured| !structured.starts_with(b"{")) {
        result.remove("structuredContent");
    }
    let known = |block: &Value| match block["type"].as_str() {
        Some("resource_link") => revision >= Revision::V2025_06_18,
        Some("audio") => revision >= Revision::V2025_03_26,
        _ => true,
    };
    if revision < Revision::V2025_06_18
        && let Some(mut content) = result.items("content")
    {
        for item in &mut content {
            if let Some(block) = json::parse_rounding(item).ok().filter(|block| !known(block)) {
                *item = text_block(&block.to_string());
            }
        }
        result.set_items("content", &content);
    }
}

pub(crate) fn text_block(text: &str) -> Bytes {
    json!({ "type": "text", "text": text }).to_string().into()
}
