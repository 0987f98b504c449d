//! A continuation as the `requestState` that a client carries from one round to the next.
//!
//! The upstream sees only the gateway and cannot tell callers apart. So the continuation, with the upstream's own state
//! in it, is sealed over the caller and the call.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::clock::{millis, now_ms};
use crate::crypto::digest::{Digest, Hasher};
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::gateway::{CONTINUATION_LIFETIME, Continuation, InputRequest, Operation, Resumption};
use crate::json::{RawObject, canonical};
use crate::mcp::{Reply, RpcError, capabilities, meta};

#[derive(Serialize, Deserialize)]
struct RequestState {
    /// In Unix milliseconds.
    expires: u64,
    #[serde(flatten)]
    continuation: Continuation,
}

/// The answer that asks the client for input.
pub(super) fn ask(request: &HttpRequest, operation: &Operation, input: InputRequest) -> Result<Answer, HttpError> {
    check_capabilities(&input.result, &operation.params.meta)?;
    let state = RequestState { expires: now_ms() + millis(CONTINUATION_LIFETIME), continuation: input.continuation };
    let mut result = input.result.into_inner();
    if result.object("inputRequests").is_none_or(|questions| questions.is_empty()) {
        result.remove("inputRequests");
    }
    result.set("resultType", "input_required");
    result.set("requestState", request.gateway.seals.seal(&binding(request, operation), &state));
    Ok(Answer::ok(Reply::Result(result), input.asker.outcome()))
}

/// Fails if `result` has a question that the client has not declared support for. The question may be a stored one,
/// which another of the caller's clients was asked.
fn check_capabilities(result: &RawObject, request_meta: &RawObject) -> Result<(), RpcError> {
    let declared = request_meta.get(meta::CLIENT_CAPABILITIES).unwrap_or_default();
    let questions = result.object("inputRequests").unwrap_or_default();
    let missing_for = |(_, question)| {
        let question = RawObject::parse(question).ok()?;
        let params = question.object("params").unwrap_or_default();
        capabilities::missing_for(&question.text("method")?, &params, |key| declared.get(key))
    };
    let missing = Value::from_iter(questions.iter().filter_map(missing_for));
    if missing == json!({}) { Ok(()) } else { Err(RpcError::missing_capabilities(&missing)) }
}

/// `None` for the first round of a call, and for a method that has only one.
pub(super) async fn open(request: &HttpRequest, operation: &Operation) -> Result<Option<Resumption>, RpcError> {
    let params = &operation.params.others;
    if !operation.method.is_call() || params.raw("requestState").is_none_or(|state| state == "null") {
        return Ok(None);
    }
    let binding = binding(request, operation);
    let unseal = || request.gateway.seals.open::<RequestState>(&binding, &params.text("requestState")?);
    // Another replica may have sealed it under a key that this one has yet to take up.
    let mut state = unseal();
    if state.is_none() {
        let _ = Box::pin(request.gateway.sync_seals_on_demand()).await;
        state = unseal();
    }
    let state = state.filter(|state| state.expires > now_ms());
    let state = state.ok_or_else(|| RpcError::invalid_params("`requestState` is not of this call, or has expired."))?;
    let answers = match params.raw("inputResponses").filter(|answers| *answers != "null") {
        Some(answers) => {
            RawObject::parse(answers).map_err(|_| RpcError::invalid_params("`inputResponses` must be an object."))?
        }
        None => RawObject::default(),
    };
    Ok(Some(Resumption::carried_by_client(state.continuation, answers)))
}

/// Digest of all that must be the same in every round of a call.
fn binding(request: &HttpRequest, operation: &Operation) -> Digest {
    Hasher::new()
        .field(operation.caller.identity)
        .field(request.route.endpoint.name.as_str())
        .field(operation.method.as_str())
        .field(&*operation.name_as_called())
        .field(canonical::digest(operation.params.arguments.members()))
        .finish()
}
