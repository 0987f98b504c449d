//! Rewrites the parts of requests and replies that the two generations spell differently.

use serde_json::{Value, json};

use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, RpcError, meta};
use crate::upstream::protocol::peer::Peer;

/// A server of both generations would take a request with these keys for a stateless one.
const STATELESS_META_KEYS: [&str; 4] =
    [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL];

/// Makes the `_meta` of a request by `peer` fit for the other generation. Returns whether it named a log level.
pub(in crate::upstream) fn adapt_meta(request_meta: &mut RawObject, peer: &Peer) -> bool {
    let named_level = request_meta.raw(meta::LOG_LEVEL).is_some();
    request_meta.retain(|key| !STATELESS_META_KEYS.contains(&key));
    if let Some(level) = peer.session.as_ref().and_then(|session| session.log_level()) {
        request_meta.set(meta::LOG_LEVEL, level);
    }
    named_level
}

/// The result of `initialize` from that of `server/discover`, or the reverse, for a client of `revision`.
pub(in crate::upstream) fn server_info_for(revision: Revision, info: &RawObject, upstream: &str) -> RawObject {
    let mut translated = info.non_null(&["capabilities", "instructions"]);
    let named =
        info.get("serverInfo").or_else(|| info.object("_meta")?.get(meta::SERVER_INFO)).filter(Value::is_object);
    if !revision.is_stateless() {
        // Only the handshake revisions require it.
        translated.set("serverInfo", named.unwrap_or_else(|| json!({ "name": upstream, "version": "unknown" })));
    } else if let Some(named) = named {
        translated.set_within("_meta", meta::SERVER_INFO, named);
    }
    translated
}

/// The reply to `logging/setLevel`, `resources/subscribe` or `resources/unsubscribe` in place of a stateless server,
/// which has none of them. The session keeps the setting. `info` is the server's discovery, if that is at hand.
pub(in crate::upstream) fn reply_to_setting(method: Method, info: Option<&RawObject>) -> Reply {
    let capabilities = info.and_then(|info| info.get("capabilities"));
    if method == Method::Subscribe && capabilities.is_some_and(|offered| offered["resources"]["subscribe"] != true) {
        return Reply::Error(RpcError::new(RpcError::METHOD_NOT_FOUND, "The server offers no subscriptions."));
    }
    Reply::empty()
}

/// A handshake server's final reply, without what a stateless client would read another meaning into.
pub(in crate::upstream) fn reply_for_stateless_client(mut reply: Reply) -> Reply {
    match &mut reply {
        Reply::Result(result) => drop(result.remove("resultType")),
        Reply::Error(error) => {
            error.code = match error.code {
                RpcError::RESOURCE_NOT_FOUND => RpcError::INVALID_PARAMS,
                // These would tell the client that the request has not run.
                RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::UNSUPPORTED_VERSION => {
                    RpcError::INTERNAL
                }
                other => other,
            };
        }
    }
    reply
}
