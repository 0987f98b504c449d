//! The wire: messages, event streams and protocol revisions. Knows nothing of policy.

pub(crate) mod capabilities;
pub(crate) mod echoed_id;
mod encode;
pub(crate) mod framing;
pub(crate) mod headers;
mod message;
mod method;
mod request;
pub(crate) mod result;
mod revision;
pub(crate) mod sse;

pub(crate) use self::encode::{encode_notification, encode_request, encode_response, response_parts, write_json};
pub(crate) use self::message::{Envelope, Message, Reply, RpcError};
pub(crate) use self::method::Method;
pub(crate) use self::request::{ClientMessage, Params, Request};
pub(crate) use self::revision::Revision;

/// The first message of a `subscriptions/listen` stream, which says what the server agrees to report.
pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

/// Each notification that a list has changed, with the name by which a subscription asks for it.
pub(crate) const LIST_CHANGES: [(&str, &str); 3] = [
    ("notifications/tools/list_changed", "toolsListChanged"),
    ("notifications/prompts/list_changed", "promptsListChanged"),
    ("notifications/resources/list_changed", "resourcesListChanged"),
];

/// Keys of `_meta` that the protocol defines.
pub(crate) mod meta {
    pub(crate) const PROGRESS_TOKEN: &str = "progressToken";
    pub(crate) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub(crate) const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub(crate) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub(crate) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    pub(crate) const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
}

pub(crate) const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// The rank of a log level, from `debug` upwards.
pub(crate) fn severity(level: &str) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| *known == level)
}

/// Whether `uri` names the resource `whole` or a part of it, which a subscriber of `whole` hears about. `doc://1/a` and
/// `doc://1#a` are parts of `doc://1`, and `doc://10` is not.
pub(crate) fn is_part_of(uri: &str, whole: &str) -> bool {
    const SEPARATORS: [char; 3] = ['/', '?', '#'];
    uri.strip_prefix(whole)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS) || whole.ends_with(SEPARATORS))
}
