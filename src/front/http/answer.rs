//! What a front answers to one HTTP request, and how a refusal looks in JSON-RPC.

use http::StatusCode;
use serde_json::json;

use crate::gateway::Refusal;
use crate::json;
use crate::mcp::{Reply, RpcError};

/// The JSON-RPC code of a refusal that is not a tool result.
const REFUSED: i64 = -31000;

pub(in crate::front) enum Answer {
    /// `outcome` is for the audit log and the metrics.
    Reply { status: StatusCode, reply: Reply, outcome: &'static str },
    /// The message has no answer of its own, only a status.
    Empty(StatusCode),
    /// The message is acknowledged with 202, and has had no effect.
    Ignored,
}

impl Answer {
    pub(in crate::front) fn ok(reply: Reply, outcome: &'static str) -> Self {
        Self::Reply { status: StatusCode::OK, reply, outcome }
    }
}

/// A refusal that the model reads. It has no `structuredContent`: some clients would hold that to the output schema.
pub(super) fn refusal_as_tool_result(refusal: &Refusal, request_id: &str) -> Reply {
    let error = refusal.to_json(request_id);
    let content = [json!({ "type": "text", "text": error.to_string() })];
    let result = json!({ "content": content, "isError": true, "_meta": { "toolgate/error": error } });
    Reply::Result(json::into_object(result).into())
}

pub(super) fn refusal_as_error(refusal: &Refusal, request_id: &str) -> Reply {
    let message = refusal.hint.as_ref().map_or(refusal.message.clone(), |hint| format!("{} {hint}", refusal.message));
    Reply::Error(RpcError { code: REFUSED, message, data: Some(refusal.to_json(request_id).to_string().into()) })
}
