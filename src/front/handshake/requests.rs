//! Serves a request in a session, or the `initialize` that opens one.

use std::pin::pin;
use std::sync::Arc;

use super::client::HandshakeClient;
use super::rounds::ServerRounds;
use super::session::ClientSession;
use super::session_id::NewId;
use super::sessions::Sessions;
use super::stored_session::Purpose;
use super::{ask, session_id};
use crate::crypto::digest::Digest;
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::resume;
use crate::gateway::{AuditRecord, Code, Operation, ReplyKind, RequestError, Step, dispatch};
use crate::json::RawObject;
use crate::mcp::{Method, Reply, Revision, capabilities, meta, result};
use crate::upstream::{ClientProfile, UpstreamSession, UpstreamSessions};

/// `revision` is the one that the request's headers declare.
pub(in crate::front) async fn serve(
    request: &mut HttpRequest,
    sessions: &Sessions,
    revision: Revision,
    mut operation: Operation,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    let mut session = match operation.method {
        Method::Initialize => Arc::new(offered_session(request, &operation.params.others)?),
        _ => session_id::find(request, sessions, &operation.caller, revision).await?,
    };
    request.envelope.revision = Some(session.revision);
    let changes_settings = matches!(operation.method, Method::SetLogLevel | Method::Subscribe | Method::Unsubscribe);
    if changes_settings && session.is_stand_in {
        let refusal = Code::StoreUnavailable.because("The session cannot be changed just now. Try again.");
        return Err(RequestError::from(refusal).into());
    }
    let call = session.open_call(request.envelope.id.clone().unwrap_or_default());
    operation.can_ask_person = session.shows_forms && request.responder.may_stream();
    operation.needs_object_outputs = true;
    operation.can_open_url = capabilities::opens_urls(&session.profile.capabilities) && request.responder.may_stream();

    let mut early_id = None;
    let mut rounds = ServerRounds::default();
    let (reply, kind) = loop {
        let mut client = HandshakeClient::new(request, &session, &call.cancelled);
        client.progress = Some(&rounds.progress);
        client.progress_token =
            operation.params.meta.raw(meta::PROGRESS_TOKEN).filter(|token| *token != "null").cloned();
        let opener = (operation.method == Method::Initialize).then(|| operation.caller.clone());
        // The id is a header, so a slow `initialize` must give it before the server has answered.
        let before_stream = || {
            if let Some(caller) = &opener {
                early_id.get_or_insert_with(|| session_id::issue(request, caller, &session, session.revision));
            }
        };
        let step = {
            let serving = pin!(dispatch(request.context(&client), &mut operation, record));
            request.responder.keep_alive_during(serving, before_stream).await
        };
        if step.is_err() && record.time_at_upstream.is_some() {
            client.withdraw_unattributed_questions();
        }
        drop(client);
        match step? {
            Step::Done(reply, kind) => break (reply, kind),
            Step::NeedsInput(input) => {
                if input.asker.is_server() {
                    let max_duration = record.upstream(&request.route).map(|it| it.settings().max_duration());
                    let pause = rounds.count(max_duration.unwrap_or_default())?;
                    if input.result.object("inputRequests").is_none_or(|questions| questions.is_empty()) {
                        call.cancelled.run_until_cancelled(Box::pin(tokio::time::sleep(pause))).await;
                    }
                    // These rounds have their own bound.
                    request.resumptions = 0;
                }
                Box::pin(ask::ask(request, &session, &call.cancelled, *input, &mut operation, record)).await?;
                Box::pin(sessions.check_for_missed_cancellation(&session, &call)).await;
                if call.cancelled.is_cancelled() {
                    return Err(RequestError::Cancelled.into());
                }
            }
            Step::Outdated => {}
        }
        Box::pin(resume::refresh(request, &mut operation, record)).await?;
    };

    drop(call);

    let outcome = kind.outcome(&reply);
    let mut reply = reply.into_inner();
    if let Reply::Result(result) = &mut reply {
        // The result may have been made under a later revision than this client's.
        let is_shared_process = || record.upstream(&request.route).is_some_and(|it| it.settings().is_shared_process());
        if kind == ReplyKind::Replay || record.is_translated(&request.route) || is_shared_process() {
            result::downgrade(result, operation.method, session.revision);
        }
        if operation.method == Method::Initialize {
            session = open_session(request, sessions, &operation, &session, early_id, result);
            *result = initialize_result(result, session.revision);
        }
    }
    if let Some(stored) = &session.stored
        && (stored.has_unsaved_remote(&session.upstream, record.member_name())
            || (changes_settings && stored.has_unsaved_changes(&session.upstream)))
    {
        Box::pin(sessions.save(&session, Purpose::Use)).await;
    }
    Ok(Answer::ok(reply, outcome))
}

/// The session that the parameters of `initialize` ask for. It has no key, since it has no id yet.
fn offered_session(request: &HttpRequest, params: &RawObject) -> Result<ClientSession, RequestError> {
    let asked = params
        .text("protocolVersion")
        .ok_or_else(|| RequestError::invalid_params("`protocolVersion` must be a string."))?;
    let revision = Revision::parse_handshake(&asked).unwrap_or(Revision::LAST_HANDSHAKE);
    let declared = params.get("capabilities");
    let offered = capabilities::of_client(declared.as_ref(), &request.route.endpoint.client_features);
    let profile = Arc::new(ClientProfile::new(revision, offered, params.get("clientInfo").as_ref()));
    let shows_forms = capabilities::shows_forms(declared.as_ref());
    Ok(ClientSession::new(
        Digest::default(),
        revision,
        profile,
        shows_forms,
        Arc::new(UpstreamSessions::new(UpstreamSession::new())),
    ))
}

/// Settles an offered session on the revision that the server chose, and gives it its id unless it has one.
fn open_session(
    request: &HttpRequest,
    sessions: &Sessions,
    operation: &Operation,
    offered: &ClientSession,
    early_id: Option<NewId>,
    server_info: &RawObject,
) -> Arc<ClientSession> {
    let chosen = server_info.text("protocolVersion").and_then(|name| Revision::parse_handshake(&name));
    let revision = chosen.unwrap_or(offered.revision);
    let id = early_id.unwrap_or_else(|| session_id::issue(request, &operation.caller, offered, revision));
    session_id::open(request, sessions, &operation.caller, id, offered, revision)
}

fn initialize_result(server_info: &RawObject, revision: Revision) -> RawObject {
    let mut result = server_info.non_null(&["capabilities", "serverInfo", "instructions"]);
    result.set("protocolVersion", revision.as_str());
    result
}
