//! Serves a stateless client's request.

use http::StatusCode;
use serde_json::json;

use super::client::{Declaration, StatelessClient};
use super::request_state;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::resume;
use crate::gateway::{AuditRecord, Filtered, Operation, ReplyKind, Step, dispatch};
use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, RpcError};

pub(in crate::front) async fn serve(
    request: &mut HttpRequest,
    mut operation: Operation,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    match request_state::open(request, &operation).await {
        Ok(resumption) => operation.resumption = resumption,
        Err(error) => operation.deferred_error = Some(error.into()),
    }
    loop {
        let declared = Declaration::read(request, &operation.params.meta);
        operation.can_ask_person = declared.shows_forms;
        let on_notification = |method: &str, params: RawObject| {
            if declared.wants(method, &params) {
                request.responder.notify(method, &params);
            }
        };
        let client = StatelessClient { request, declared: &declared, on_notification: &on_notification };
        match dispatch(request.context(&client), &mut operation, record).await? {
            Step::Done(reply, kind) => return answer(operation.method, reply, kind),
            Step::NeedsInput(input) => {
                let outcome = input.asker.outcome();
                return Ok(Answer::ok(request_state::seal(request, &operation, *input), outcome));
            }
            Step::Outdated => Box::pin(resume::refresh(request, &mut operation, record)).await?,
        }
    }
}

fn answer(method: Method, reply: Filtered<Reply>, kind: ReplyKind) -> Result<Answer, HttpError> {
    let outcome = kind.outcome(&reply);
    match reply.into_inner() {
        Reply::Result(info) if method == Method::Discover => Ok(Answer::ok(discovery(info), outcome)),
        // Once a write was sent the status is 200, because some clients send it again after a 400 or a 404.
        Reply::Error(error) if kind == ReplyKind::Read => match error.code {
            RpcError::MISSING_CAPABILITY => Err(HttpError::new(StatusCode::BAD_REQUEST, error)),
            RpcError::METHOD_NOT_FOUND if method != Method::CallTool => {
                Err(HttpError::new(StatusCode::NOT_FOUND, error))
            }
            _ => Ok(Answer::ok(Reply::Error(error), outcome)),
        },
        reply => Ok(Answer::ok(reply, outcome)),
    }
}

/// The result of `server/discover`.
fn discovery(info: RawObject) -> Reply {
    let mut result = info.non_null(&["capabilities", "instructions", "_meta"]);
    result.set("supportedVersions", json!([Revision::STATELESS.as_str()]));
    Reply::Result(result)
}
