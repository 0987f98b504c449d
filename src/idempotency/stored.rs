//! A reply as a record keeps it, and as a retry gets it.

use serde_json::{Value, json};

use crate::clock::rfc3339;
use crate::json;
use crate::json::RawObject;
use crate::mcp::{self, Message, Reply, result};

/// The member in which a stored request for input keeps what the call brings to its next round.
pub(super) const PROGRESS: &str = "toolgate/progress";
/// The member that is true if no answer had gone to the server when it asked.
pub(super) const IS_FIRST: &str = "toolgate/first";
/// The member that is there in place of the questions, if they were not stored.
pub(super) const IS_OMITTED: &str = "toolgate/omitted";

/// A server's request for input, as it is stored. The gateway's members replace any that the server sent.
pub(super) fn question(mut question: RawObject, progress: Value, is_first: bool) -> Reply {
    question.set(IS_FIRST, is_first);
    question.set(PROGRESS, progress);
    Reply::Result(question)
}

/// Stands in for a first question that is too large to store. A retry then starts the call again.
pub(super) fn omitted_first_question() -> Option<String> {
    encode(&question(RawObject::from(json::into_object(json!({ IS_OMITTED: true }))), Value::Null, true))
}

/// A JSON-RPC response without an id.
pub(crate) fn encode(reply: &Reply) -> Option<String> {
    String::from_utf8(mcp::encode_response(None, reply).into()).ok()
}

pub(crate) fn decode(stored: String) -> Option<Reply> {
    match Message::parse(&stored.into()) {
        Ok(Message::Response { reply, .. }) => Some(reply),
        _ => None,
    }
}

pub(crate) fn is_error(stored: String) -> bool {
    decode(stored).is_some_and(|reply| reply.is_error())
}

/// Marks a reply as a replay. A JSON-RPC error comes back as a tool result, since only that can carry the warning to the model.
pub(crate) fn replay(reply: Reply, first_ran: u64) -> Reply {
    let mut note = format!("This call first ran at {} and was not run again.", rfc3339(first_ran));
    if reply.is_error() {
        note += " It reported an error, but the action may have happened: check that before trying with a new key.";
    }
    let mut replayed = match reply {
        Reply::Result(result) => result,
        Reply::Error(error) => {
            let content = [json!({ "type": "text", "text": String::from_utf8_lossy(&error.to_bytes()) })];
            RawObject::from(json::into_object(json!({ "content": content, "isError": true })))
        }
    };
    let mut content = replayed.items("content").unwrap_or_default();
    content.push(result::text_block(&note));
    replayed.set_items("content", &content);
    replayed.set_within("_meta", "toolgate/replayed", true);
    Reply::Result(replayed)
}
