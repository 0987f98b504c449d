//! What a client is told about the server when it connects.

use std::sync::Arc;

use serde_json::json;

use crate::caller::Caller;
use crate::catalog::pins::LockFile;
use crate::gateway::filter::Filtered;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{EndpointContext, Findings, Operation, ReplyKind, RequestContext, Step};
use crate::gateway::state::Backend;
use crate::json::{self, RawObject};
use crate::mcp::{Method, Reply, capabilities};
use crate::policy::UpstreamAccess;
use crate::upstream::{Failure, Peer};

/// The server's description of itself, with only the capabilities that the gateway carries. The front picks the members
/// that its revision has. For a caller whom no rule allows anything, the gateway describes itself instead.
pub(in crate::gateway) async fn server_info(
    context: RequestContext<'_>,
    operation: &Operation,
) -> Result<Step, RequestError> {
    let caller = &operation.caller;
    let info = match context.access(caller) {
        Some(access) if operation.method == Method::Discover => {
            reviewed_info(context.backend(), &discovering_peer(context, &access, caller)).await?
        }
        Some(access) => reviewed_info(context.backend(), &context.peer(&access, caller)).await?,
        None => own_info(),
    };
    if context.is_outdated_for(caller) {
        return Ok(Step::Outdated);
    }
    Ok(Step::Done(show_info(context, caller, info), ReplyKind::Read))
}

/// Cuts a server's description down to what the gateway carries, and filters it.
pub(in crate::gateway) fn show_info(context: RequestContext, caller: &Caller, mut info: RawObject) -> Filtered<Reply> {
    let mut carried = capabilities::of_server(info.get("capabilities").as_ref());
    // A reload of the policy changes these lists, whatever the server does.
    for list in ["tools", "prompts", "resources"] {
        if let Some(options) = carried.get_mut(list) {
            options["listChanged"] = true.into();
        }
    }
    info.set("capabilities", carried);
    context.filter(caller).stored_reply(Reply::Result(info), &mut Findings::default())
}

/// Fails if the endpoint's own upstream cannot serve this client at all. A merged endpoint serves it whatever the state
/// of its members.
pub(crate) async fn check_upstream(context: EndpointContext<'_>, caller: &Arc<Caller>) -> Result<(), RequestError> {
    check(context, caller, |context, access| context.peer(access, caller)).await
}

/// Like [`check_upstream`], but it also fails where the client's discovery would be told to fall back to `initialize`.
pub(crate) async fn check_generation(context: EndpointContext<'_>, caller: &Arc<Caller>) -> Result<(), RequestError> {
    check(context, caller, |context, access| discovering_peer(context, access, caller)).await
}

async fn check(
    context: EndpointContext<'_>,
    caller: &Caller,
    peer: impl FnOnce(RequestContext, &UpstreamAccess) -> Peer,
) -> Result<(), RequestError> {
    let Some(context) = context.route.endpoint.own_upstream().map(|backend| context.at(backend)) else { return Ok(()) };
    let Some(access) = context.access(caller) else { return Ok(()) };
    match context.backend().upstream.server_info(&peer(context, &access)).await {
        Err(failure) if !failure.needs_login() => Err(failure.into()),
        _ => Ok(()),
    }
}

/// A client that discovers can usually fall back to `initialize`, and is better off with a session of its own.
fn discovering_peer(context: RequestContext, access: &UpstreamAccess, caller: &Arc<Caller>) -> Peer {
    let peer = context.peer(access, caller);
    if context.backend().settings().translate { peer } else { peer.without_translation() }
}

/// The server's own result, without what differs from the lock file.
pub(in crate::gateway) async fn reviewed_info(backend: &Backend, peer: &Peer) -> Result<RawObject, Failure> {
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
    if let Some(instructions) = backend.lock.as_ref().and_then(|lock| lock.server()?.instructions()) {
        info.set("instructions", instructions.clone());
    }
    info
}

/// It has all three lists, so that the client asks for them again if a reload gives the caller something.
pub(in crate::gateway) fn own_info() -> RawObject {
    let changing = json!({ "listChanged": true });
    let info = json!({
        "capabilities": { "tools": changing, "prompts": changing, "resources": changing },
        "serverInfo": { "name": "toolgate", "version": env!("CARGO_PKG_VERSION") },
    });
    json::into_object(info).into()
}
