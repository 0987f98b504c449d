//! Serves a stateless client's request.

use std::pin::pin;

use http::StatusCode;
use serde_json::{Value, json};

use super::client::{Declaration, StatelessClient};
use super::request_state;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::resume;
use crate::gateway::{AuditRecord, Filtered, Operation, ReplyKind, Step, dispatch};
use crate::json::RawObject;
use crate::mcp::{self, Method, Reply, Revision, RpcError, capabilities, meta};

pub(in crate::front) async fn serve(
    request: &mut HttpRequest,
    mut operation: Operation,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    check_log_level(&mut operation.params.meta)?;
    match request_state::open(request, &operation).await {
        Ok(resumption) => operation.resumption = resumption,
        Err(error) => operation.deferred_error = Some(error.into()),
    }
    loop {
        let declared = Declaration::read(request, &operation.params.meta);
        operation.can_ask_person = declared.shows_forms;
        operation.can_open_url = capabilities::opens_urls(&declared.profile.capabilities);
        let on_notification = |method: &str, params: RawObject| {
            if declared.wants(method, &params) {
                request.responder.notify(method, &params);
            }
        };
        let client = StatelessClient { request, declared: &declared, on_notification: &on_notification };
        let step = {
            // The status of a discovery tells the client which generation to speak, so it is never streamed early.
            let is_discovery = operation.method == Method::Discover;
            let serving = pin!(dispatch(request.context(&client), &mut operation, record));
            if is_discovery { serving.await } else { request.responder.keep_alive_during(serving, || {}).await }
        };
        match step? {
            Step::Done(reply, kind) => return answer(operation.method, reply, kind),
            Step::NeedsInput(input) => return request_state::ask(request, &operation, *input),
            Step::Outdated => Box::pin(resume::refresh(request, &mut operation, record)).await?,
        }
    }
}

fn answer(method: Method, reply: Filtered<Reply>, kind: ReplyKind) -> Result<Answer, HttpError> {
    let outcome = kind.outcome(&reply);
    match reply.into_inner() {
        Reply::Result(info) if method == Method::Discover => Ok(Answer::ok(discovery(info), outcome)),
        Reply::Error(error) if error.code == RpcError::MISSING_CAPABILITY => {
            Ok(Answer::Reply { status: StatusCode::BAD_REQUEST, reply: Reply::Error(error), outcome })
        }
        // Any other error of a tool has the status 200, because some clients send a call again after a 400 or a 404.
        Reply::Error(error) if error.code == RpcError::METHOD_NOT_FOUND && method != Method::CallTool => {
            Err(HttpError::new(StatusCode::NOT_FOUND, error))
        }
        reply => Ok(Answer::ok(reply, outcome)),
    }
}

/// A server would refuse an unknown level in a way that cannot be told from its handler's error, and a write would be
/// recorded as done.
fn check_log_level(request_meta: &mut RawObject) -> Result<(), RpcError> {
    match request_meta.get(meta::LOG_LEVEL) {
        Some(Value::Null) => drop(request_meta.remove(meta::LOG_LEVEL)),
        Some(level) if level.as_str().and_then(mcp::severity).is_none() => {
            let levels = mcp::LOG_LEVELS.join(", ");
            return Err(RpcError::invalid_params(format!("`{}` must be one of {levels}.", meta::LOG_LEVEL)));
        }
        Some(_) | None => {}
    }
    Ok(())
}

/// The result of `server/discover`.
fn discovery(info: RawObject) -> Reply {
    let mut result = info.non_null(&["capabilities", "instructions", "ttlMs", "_meta"]);
    result.set("supportedVersions", json!([Revision::STATELESS.as_str()]));
    Reply::Result(result)
}
