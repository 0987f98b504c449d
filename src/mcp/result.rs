//! Makes a result valid for the revision of the client that gets it.

use bytes::Bytes;
use serde_json::json;

use super::method::Method;
use super::revision::Revision;
use crate::json::RawObject;

/// Adds what the stateless revision requires. Whatever passes the gateway may depend on the caller,
/// so nothing is cacheable in public.
pub(crate) fn add_stateless_members(result: &mut RawObject, method: Method) {
    if result.raw("resultType").is_none() {
        result.set_raw("resultType", Bytes::from_static(b"\"complete\""));
    }
    if method.is_cacheable() && result.text("resultType").is_some_and(|kind| kind == "complete") {
        if !result.get("ttlMs").is_some_and(|ttl| ttl.is_u64()) {
            result.set("ttlMs", 0);
        }
        result.set("cacheScope", "private");
    }
}

/// Takes out of a result that was made under a later revision what the handshake revision `revision` does not know. Such a
/// content block becomes text.
pub(crate) fn downgrade(result: &mut RawObject, method: Method, revision: Revision) {
    result.retain(|key| !["resultType", "ttlMs", "cacheScope"].contains(&key));
    if result.raw("structuredContent").is_some_and(|structured| !structured.starts_with(b"{"))
        && let Some(structured) = result.remove("structuredContent")
        && result.items("content").is_none_or(|content| content.is_empty())
    {
        result.set_items("content", &[as_text_block(&structured)]);
    }
    if revision >= Revision::V2025_06_18 {
        return;
    }
    if let Some(content) = result.items("content").filter(|_| method == Method::CallTool) {
        result.set_items("content", &Vec::from_iter(content.iter().map(|block| downgrade_block(block, revision))));
    }
    if let Some(mut messages) = result.items("messages").filter(|_| method == Method::GetPrompt) {
        for message in &mut messages {
            let Ok(mut parsed) = RawObject::parse(message) else { continue };
            let Some(block) = parsed.raw("content") else { continue };
            parsed.set_raw("content", downgrade_block(block, revision));
            *message = parsed.to_bytes();
        }
        result.set_items("messages", &messages);
    }
}

/// `revision` is one before 2025-06-18.
fn downgrade_block(block: &Bytes, revision: Revision) -> Bytes {
    let is_known = match RawObject::text_in(block, "type").as_deref() {
        Some("resource_link") => false,
        Some("audio") => revision >= Revision::V2025_03_26,
        _ => true,
    };
    if is_known { block.clone() } else { as_text_block(block) }
}

fn as_text_block(json: &[u8]) -> Bytes {
    text_block(&String::from_utf8_lossy(json))
}

pub(crate) fn text_block(text: &str) -> Bytes {
    json!({ "type": "text", "text": text }).to_string().into()
}
