//! Reads a request's protocol revision from `MCP-Protocol-Version` and `_meta`.

use http::HeaderMap;
use serde_json::json;

use super::mirror::{mismatch, single_value};
use super::names::PROTOCOL_VERSION;
use crate::mcp::{Request, Revision, RpcError, meta};

/// The revision that a request declares. A request without the header is from 2025-03-26, which did not have it.
pub(crate) fn revision(headers: &HeaderMap, request: Option<&Request>) -> Result<Revision, RpcError> {
    let header = single_value(headers, &PROTOCOL_VERSION)?;
    let body_meta = request.map(|request| &request.params.meta);
    let meta_with_version = body_meta.filter(|body_meta| body_meta.raw(meta::PROTOCOL_VERSION).is_some());
    if let Some(body_meta) = meta_with_version
        && (header.is_none() || body_meta.text(meta::PROTOCOL_VERSION).as_deref() != header)
    {
        return Err(mismatch(&PROTOCOL_VERSION));
    }
    let has_version_in_meta = meta_with_version.is_some();
    let Some(header) = header else { return Ok(Revision::V2025_03_26) };
    let revision = match Revision::parse(header) {
        Some(revision) => revision,
        // `initialize` negotiates the revision in its body, so an unknown one in the header is not an error.
        None if !has_version_in_meta && request.is_some_and(|request| request.method == "initialize") => {
            Revision::LAST_HANDSHAKE
        }
        None => return Err(unsupported_version(header, &[Revision::STATELESS])),
    };
    let Some(request) = request else { return Ok(revision) };
    if revision.is_stateless() {
        let has_capabilities =
            request.params.meta.raw(meta::CLIENT_CAPABILITIES).is_some_and(|declared| declared.starts_with(b"{"));
        if !has_version_in_meta || !has_capabilities {
            let message = format!("`_meta` needs `{}` and `{}`.", meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES);
            return Err(RpcError::invalid_params(message));
        }
    } else if has_version_in_meta {
        return Err(unsupported_version(header, &[Revision::STATELESS]));
    }
    Ok(revision)
}

pub(crate) fn unsupported_version(requested: &str, supported: &[Revision]) -> RpcError {
    let supported = Vec::from_iter(supported.iter().map(|revision| revision.as_str()));
    let data = json!({ "supported": supported, "requested": requested });
    RpcError {
        data: Some(data.to_string().into()),
        ..RpcError::new(RpcError::UNSUPPORTED_VERSION, "Unsupported protocol version")
    }
}
