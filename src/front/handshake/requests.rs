//! Serves a request in a session, or the `initialize` that opens one.

use std::sync::Arc;

use super::client::HandshakeClient;
use super::session::ClientSession;
use super::session_cache::SessionCache;
use super::{ask, session_id};
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::resume;
use crate::gateway::{AuditRecord, Operation, ReplyKind, RequestError, Step, dispatch};
use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, capabilities, headers, meta, result};
use crate::upstream::{ClientProfile, UpstreamSession};

/// `revision` is the one that the request's headers declare.
pub(in crate::front) async fn serve(
    request: &mut HttpRequest,
    sessions: &SessionCache,
    revision: Revision,
    mut operation: Operation,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    let session = match operation.method {
        Method::Initialize => Arc::new(offered_session(request, &operation.params.others)?),
        _ => session_id::find(request, sessions, &operation.caller, revision).await?,
    };
    request.envelope.revision = Some(session.revision);
    let call = session.open_call(request.envelope.id.clone().unwrap_or_default());
    operation.can_ask_person = session.shows_forms && request.responder.may_stream();

    let (reply, kind) = loop {
        let mut client = HandshakeClient::new(request, &session, &call.cancelled);
        client.progress_token =
            operation.params.meta.raw(meta::PROGRESS_TOKEN).filter(|token| *token != "null").cloned();
        let step = dispatch(request.context(&client), &mut operation, record).await?;
        drop(client);
        match step {
            Step::Done(reply, kind) => break (reply, kind),
            Step::NeedsInput(input) => {
                Box::pin(ask::ask(request, &session, &call.cancelled, *input, &mut operation, record)).await?;
            }
            Step::Outdated => {}
        }
        Box::pin(resume::refresh(request, &mut operation, record)).await?;
    };

    let outcome = kind.outcome(&reply);
    let mut reply = reply.into_inner();
    if let Reply::Result(result) = &mut reply {
        match operation.method {
            Method::Initialize => *result = open_session(request, sessions, &operation, &session, result),
            Method::ListTools => result::downgrade_tool_list(result),
            // The result may have been made under a later revision than this client's.
            Method::CallTool if kind == ReplyKind::Replay || request.route.backend().settings().is_shared_process() => {
                result::downgrade_tool_result(result, session.revision);
            }
            _ => {}
        }
    }
    Ok(Answer::ok(reply, outcome))
}

/// The session that the parameters of `initialize` ask for.
fn offered_session(request: &HttpRequest, params: &RawObject) -> Result<ClientSession, RequestError> {
    let asked = params
        .text("protocolVersion")
        .ok_or_else(|| RequestError::invalid_params("`protocolVersion` must be a string."))?;
    let revision = Revision::parse_handshake(&asked).unwrap_or(Revision::LAST_HANDSHAKE);
    let declared = params.get("capabilities");
    let offered = capabilities::of_client(declared.as_ref(), request.route.backend().settings().client_features());
    let profile = Arc::new(ClientProfile::new(revision, offered, params.get("clientInfo").as_ref()));
    let shows_forms = capabilities::shows_forms(declared.as_ref());
    Ok(ClientSession::new(revision, profile, shows_forms, Arc::new(UpstreamSession::new())))
}

/// Gives the session its id, and returns the result of `initialize`.
fn open_session(
    request: &HttpRequest,
    sessions: &SessionCache,
    operation: &Operation,
    offered: &ClientSession,
    server_info: &RawObject,
) -> RawObject {
    let chosen = server_info.text("protocolVersion").and_then(|name| Revision::parse_handshake(&name));
    let revision = chosen.unwrap_or(offered.revision);
    let id = session_id::issue(request, sessions, &operation.caller, offered, revision);
    request.responder.set_header(headers::SESSION_ID, &id);

    let mut result = server_info.non_null(&["capabilities", "serverInfo", "instructions"]);
    result.set("protocolVersion", revision.as_str());
    result
}
