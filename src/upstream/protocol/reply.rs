//! Tells a server's final reply from one that asks for something first, by the rules of the server's revision.

use crate::json::RawObject;
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::{Reply, Revision, RpcError};
use crate::upstream::outcome::{DroppedReply, Failure};

pub(crate) enum ServerReply {
    Complete(Reply),
    /// A result with questions in its `inputRequests`. The answers come in the next round of the request.
    InputRequired(RawObject),
    /// An error that sends the user to a URL, after which the client repeats the request.
    UrlElicitation(Reply),
    /// An error that says that the server would have to ask something which this client cannot be asked.
    MissingCapability(Reply),
}

/// Fails for a reply that cannot be handed on. `features` are what the server may ask of a client.
pub(in crate::upstream) fn classify(
    reply: Reply,
    revision: Revision,
    features: &[ClientFeature],
) -> Result<ServerReply, Failure> {
    let result = match reply {
        // Other revisions leave this code to a server's own use.
        Reply::Error(RpcError { code: RpcError::URL_ELICITATION_REQUIRED, .. })
            if revision == Revision::V2025_11_25 =>
        {
            return Ok(ServerReply::UrlElicitation(reply));
        }
        Reply::Error(RpcError { code: RpcError::MISSING_CAPABILITY, .. }) if revision.is_stateless() => {
            return Ok(ServerReply::MissingCapability(reply));
        }
        Reply::Error(_) => return Ok(ServerReply::Complete(reply)),
        Reply::Result(result) => result,
    };
    let result_type = result.raw("resultType").map(|_| result.text("resultType").unwrap_or_default());
    match result_type.as_deref() {
        Some("input_required") if revision.is_stateless() && asks_only_for(&result, features) => {
            Ok(ServerReply::InputRequired(result))
        }
        Some("input_required") => {
            Err(Failure::unusable("the server asks for input that its revision or `client_features` does not allow"))
        }
        Some(other) if other != "complete" && revision.is_stateless() => {
            Err(Failure::unusable("the server's result is of a type that is not carried"))
        }
        _ => Ok(ServerReply::Complete(Reply::Result(result))),
    }
}

/// Like [`classify`], for a reply of which only the outline is left. `None` if that does not tell what became of the call.
pub(in crate::upstream) fn classify_outline(outline: &Reply, revision: Revision) -> Option<DroppedReply> {
    match classify(outline.clone(), revision, &[]).ok()? {
        ServerReply::Complete(reply) if !reply.may_mean_not_run() => {
            Some(DroppedReply::Complete { is_error: reply.is_error() })
        }
        ServerReply::InputRequired(_) => Some(DroppedReply::InputRequired),
        ServerReply::Complete(_) | ServerReply::UrlElicitation(_) | ServerReply::MissingCapability(_) => None,
    }
}

/// Questions that are ambiguous JSON are not allowed, since they are forwarded as they came.
fn asks_only_for(result: &RawObject, features: &[ClientFeature]) -> bool {
    let Some(questions) = result.raw("inputRequests").filter(|questions| *questions != "null") else { return true };
    let is_allowed =
        |method: String| ClientFeature::of_method(&method).is_some_and(|feature| features.contains(&feature));
    RawObject::parse(questions).is_ok_and(|questions| {
        questions.iter().all(|(_, question)| RawObject::text_in(question, "method").is_some_and(is_allowed))
    })
}
