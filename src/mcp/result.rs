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

/// Takes out of a tool result, which may have been stored under a later revision, what the handshake revision
/// `revision` does not know. Such a content block becomes text.
pub(crate) fn downgrade_tool_result(result: &mut RawObject, revision: Revision) {
    result.remove("resultType");
    if result.raw("structuredContent").is_some_and(|structured| !structured.starts_with(b"{")) {
        result.remove("structuredContent");
    }
    if revision >= Revision::V2025_06_18 {
        return;
    }
    let Some(mut content) = result.items("content") else { return };
    for block in &mut content {
        let is_known = match RawObject::text_in(block, "type").as_deref() {
            Some("resource_link") => false,
            Some("audio") => revision >= Revision::V2025_03_26,
            _ => true,
        };
        if !is_known {
            *block = text_block(&String::from_utf8_lossy(block));
        }
    }
    result.set_items("content", &content);
}

/// Under the handshake revisions an output schema must be of an object. Clients refuse the whole list over one that
/// is not, so it is taken out.
pub(crate) fn downgrade_tool_list(result: &mut RawObject) {
    let Some(mut tools) = result.items("tools") else { return };
    for tool in &mut tools {
        let Ok(mut definition) = RawObject::parse(tool) else { continue };
        let is_of_object = |schema: &Bytes| RawObject::text_in(schema, "type").is_some_and(|kind| kind == "object");
        if definition.raw("outputSchema").is_some_and(|schema| !is_of_object(schema)) {
            definition.remove("outputSchema");
            *tool = definition.to_bytes();
        }
    }
    result.set_items("tools", &tools);
}

pub(crate) fn text_block(text: &str) -> Bytes {
    json!({ "type": "text", "text": text }).to_string().into()
}
