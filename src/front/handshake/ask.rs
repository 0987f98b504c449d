//! Puts the core's questions to the client, on the stream of the call that waits for them.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::session::{ClientAnswer, ClientSession};
use crate::caller::Caller;
use crate::crypto::random;
use crate::front::http::HttpRequest;
use crate::gateway::{AuditRecord, Code, InputRequest, Operation, RequestError, Resumption, messages};
use crate::json::RawObject;
use crate::mcp::{self, Reply, capabilities};

/// How long a call is held open for each answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Leaves the answers in `operation`, ready for its next round, and the client's latest credential in `request`.
pub(super) async fn ask(
    request: &mut HttpRequest,
    session: &ClientSession,
    cancelled: &CancellationToken,
    input: InputRequest,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<(), RequestError> {
    let questions = input.result.object("inputRequests").unwrap_or_default();
    let questions = Vec::from_iter(questions.iter().map(|(key, it)| (key, RawObject::parse(it).unwrap_or_default())));
    let is_servers = input.asker.is_server();
    if is_servers && !questions.iter().all(|(_, question)| can_be_asked(request, session, question)) {
        return Err(Code::UpstreamError
            .because("The server asks for input that this client cannot be asked for.")
            .into());
    }
    let mut answers = RawObject::default();
    for (key, question) in questions {
        let asked_at = Instant::now();
        let answer = ask_one(request, &operation.caller, session, cancelled, &question).await;
        record.time_with_person += asked_at.elapsed();
        let reply = answer?.map(|ClientAnswer { reply, credential }| {
            request.credential = credential;
            reply
        });
        match reply {
            Some(Reply::Result(answer)) => answers.set_raw(key, answer.to_bytes()),
            Some(Reply::Error(_)) if !is_servers => operation.can_ask_person = false,
            // A stateless server cannot be sent an error, so this counts as a dialog that the person has dismissed.
            _ if question.text("method").is_some_and(|method| method == "elicitation/create") => {
                answers.set(key, json!({ "action": "cancel" }));
            }
            _ => {
                return Err(Code::UpstreamError
                    .because("The client has not given the input that the server needs.")
                    .into());
            }
        }
    }
    operation.resumption = Some(Resumption::kept_by_front(input.continuation, answers));
    Ok(())
}

fn can_be_asked(request: &HttpRequest, session: &ClientSession, question: &RawObject) -> bool {
    let method = question.text("method").unwrap_or_default();
    let params = question.object("params").unwrap_or_default();
    let declared = &session.profile.capabilities;
    request.responder.may_stream() && capabilities::missing_for(&method, &params, |key| declared.get(key)).is_none()
}

/// `None` if no answer comes in time.
async fn ask_one(
    request: &HttpRequest,
    caller: &Caller,
    session: &ClientSession,
    cancelled: &CancellationToken,
    question: &RawObject,
) -> Result<Option<ClientAnswer>, RequestError> {
    // A write that has outlasted its request has nobody to ask. Its record keeps the question for a retry.
    if request.responder.is_finished() {
        return Err(RequestError::Cancelled);
    }
    let overloaded = |message| RequestError::from(Code::Overloaded.because(message));
    let id = session.question_id(&random::hex::<16>());
    let (sender, answered) = oneshot::channel();
    let added = session.add_question(id.clone(), Box::new(|answer| drop(sender.send(answer))));
    added.map_err(|_| overloaded("This session has reached its limit of 256 open questions."))?;

    let method = question.text("method").unwrap_or_default();
    let mut params = question.object("params").unwrap_or_default();
    // Only the handshake revisions have this member.
    if params.text("mode").is_some_and(|mode| mode == "url") && params.raw("elicitationId").is_none() {
        params.set("elicitationId", random::hex::<16>());
    }
    // If the client has gone, the wait below ends at once.
    let _ = request.responder.try_send_event(&mcp::encode_request(&id.as_str().into(), &method, &params));
    let answer = tokio::select! {
        answer = tokio::time::timeout(ANSWER_TIMEOUT, answered) => Ok(answer.ok().and_then(Result::ok).flatten()),
        () = cancelled.cancelled() => Err(RequestError::Cancelled),
        () = session.ended.cancelled() => Err(RequestError::Cancelled),
        () = request.responder.client_gone.cancelled() => Err(RequestError::Cancelled),
        () = request.gateway.blocks.until_blocked(&caller.issuer, &caller.subject) => Err(messages::blocked().into()),
        () = request.gateway.draining.cancelled() => Err(overloaded("The gateway is shutting down.")),
    };
    withdraw_question(request, session, &id);
    answer
}

/// Closes a question that is still open, and tells the client to stop asking it. A server's question gets an error.
pub(super) fn withdraw_question(request: &HttpRequest, session: &ClientSession, id: &str) {
    if session.take_question(id).is_some() {
        notify_withdrawal(request, id);
    }
}

pub(super) fn notify_withdrawal(request: &HttpRequest, id: &str) {
    let mut params = RawObject::default();
    params.set("requestId", id);
    request.responder.notify("notifications/cancelled", &params);
}
