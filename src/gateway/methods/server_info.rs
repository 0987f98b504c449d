//! What a client is told about the server when it connects.

use std::sync::Arc;

use serde_json::json;

use crate::caller::Caller;
use crate::catalog::pins::LockFile;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{Findings, Operation, ReplyKind, RequestContext, Step};
use crate::gateway::state::Backend;
use crate::json::{self, RawObject};
use crate::mcp::{Reply, capabilities};
use crate::upstream::{Failure, Peer};

/// The server's description of itself, with only the capabilities that the gateway carries. The front picks the members
/// that its revision has. For a caller whom no rule allows anything, the gateway describes itself instead.
pub(in crate::gateway) async fn server_info(
    context: RequestContext<'_>,
    operation: &Operation,
) -> Result<Step, RequestError> {
    let caller = &operation.caller;
    let mut info = match context.access(caller) {
        Some(access) => reviewed_info(context.backend(), &context.peer(&access, caller)).await?,
        None => own_info(),
    };
    if context.is_outdated_for(caller) {
        return Ok(Step::Outdated);
    }
    let mut carried = capabilities::of_server(info.get("capabilities").as_ref());
    // A reload of the policy changes these lists, whatever the server does.
    for list in ["tools", "prompts", "resources"] {
        if let Some(options) = carried.get_mut(list) {
            options["listChanged"] = true.into();
        }
    }
    info.set("capabilities", carried);
    let filtered = context.filter(caller).stored_reply(Reply::Result(info), &mut Findings::default());
    Ok(Step::Done(filtered, ReplyKind::Read))
}

/// Fails if the server cannot serve this client at all.
pub(crate) async fn check_upstream(context: RequestContext<'_>, caller: &Arc<Caller>) -> Result<(), RequestError> {
    if let Some(access) = context.access(caller) {
        match context.backend().upstream.server_info(&context.peer(&access, caller)).await {
            Err(failure) if !failure.needs_login() => return Err(failure.into()),
            _ => {}
        }
    }
    Ok(())
}

/// For a request that the gateway answers by itself.
pub(in crate::gateway) fn empty_result(context: RequestContext, operation: &Operation) -> Step {
    Step::Done(context.filter(&operation.caller).reply(Reply::empty(), &mut Findings::default()), ReplyKind::Read)
}

/// The server's own result, without what differs from the lock file.
async fn reviewed_info(backend: &Backend, peer: &Peer) -> Result<RawObject, Failure> {
    let mut info = match backend.upstream.server_info(peer).await {
        Err(failure) if failure.needs_login() => return Ok(info_before_login(backend)),
        info => info?,
    };
    if let Some(reviewed) = backend.lock.as_ref().and_then(LockFile::server) {
        let differs = reviewed.withhold_differences(&mut info, backend.name.as_str());
        backend.mismatches.note_description(peer, differs);
    }
    Ok(info)
}

/// The server cannot be asked yet, so its instructions come from the lock file.
fn info_before_login(backend: &Backend) -> RawObject {
    let mut info = own_info();
    let reviewed = backend.lock.as_ref().and_then(LockFile::server).map(|server| server.to_object());
    if let Some(instructions) = reviewed.and_then(|mut server| server.remove("instructions")) {
        info.set("instructions", instructions);
    }
    info
}

/// It has all three lists, so that the client asks for them again if a reload gives the caller something.
fn own_info() -> RawObject {
    let info = json!({
        "capabilities": { "tools": {}, "prompts": {}, "resources": {} },
        "serverInfo": { "name": "toolgate", "version": env!("CARGO_PKG_VERSION") },
    });
    json::into_object(info).into()
}
