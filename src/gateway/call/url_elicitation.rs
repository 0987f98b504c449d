//! Turns a handshake server's error that sends the user to URLs into questions, for a client without a session.
//!
//! The server has ended the call and expects it again from the start. So the answers stay with the gateway, and the next
//! round is a new call in all but its rate limits.

use super::rounds;
use crate::gateway::refusal::{Code, RequestError};
use crate::gateway::request::{Asker, AuditRecord, InputRequest, Operation, Payment, RequestContext, Step};
use crate::json::RawObject;
use crate::mcp::Reply;
use crate::store::StoreClient;

/// `error` has passed the filter.
pub(super) fn ask(context: RequestContext, operation: &Operation, error: &Reply, record: &mut AuditRecord) -> Step {
    let mut questions = RawObject::default();
    for (index, mut params) in error.url_elicitations().into_iter().enumerate() {
        params.remove("elicitationId");
        params.set("mode", "url");
        let mut question = RawObject::default();
        question.set("method", "elicitation/create");
        question.set_raw("params", params.to_bytes());
        questions.set_raw(&format!("url-{index}"), question.to_bytes());
    }
    let mut result = RawObject::default();
    result.set_raw("inputRequests", questions.to_bytes());
    let mut continuation = rounds::next_round(operation, Payment::default());
    continuation.open_questions = rounds::question_keys(&result);
    continuation.restarts_call = true;
    let result = context.filter(&operation.caller).own_questions(result, &mut record.findings);
    Step::NeedsInput(Box::new(InputRequest { result, continuation, asker: Asker::Server }))
}

/// Whether the operation is the round that follows [`ask`].
pub(super) fn was_asked(operation: &Operation) -> bool {
    operation.resumption.as_ref().is_some_and(|resumption| resumption.continuation.restarts_call)
}

/// Makes the operation a call in its first round, unless the person has refused to open a URL.
pub(super) async fn start_afresh(store: &StoreClient, operation: &mut Operation) -> Result<(), RequestError> {
    rounds::carry_over_rate_counts(store, operation).await;
    let answers = operation.resumption.take().map(|resumption| resumption.answers).unwrap_or_default();
    if answers.iter().any(|(_, answer)| RawObject::text_in(answer, "action").is_none_or(|action| action != "accept")) {
        let message = "The person did not open the link that the server needs, so the call was not sent again.";
        return Err(Code::ConfirmationDeclined.because(message).into());
    }
    Ok(())
}
