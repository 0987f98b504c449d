//! What a client with a session sets at its upstream: the log level, subscriptions, and the session's end.

use std::sync::Arc;

use super::server_info::empty_result;
use crate::caller::Caller;
use crate::clearance::Cleared;
use crate::gateway::call::{LiveEnvironment, authorize_and_count};
use crate::gateway::filter::MAX_URI;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{AuditRecord, Operation, ReplyKind, RequestContext, Step, required_text};
use crate::gateway::send::forward_read;
use crate::gateway::state::Route;
use crate::mcp::{self, Reply};
use crate::policy::{Facts, TargetKind, UpstreamAccess};
use crate::upstream::{ClientProfile, UpstreamSession};

pub(in crate::gateway) async fn set_log_level(
    context: RequestContext<'_>,
    operation: &Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let level = required_text(&operation.params.others, "level")?;
    mcp::severity(&level).ok_or_else(|| RequestError::invalid_params("`level` is not a log level."))?;
    let reply = match context.access(&operation.caller) {
        Some(access) => {
            let cleared = Cleared::set_log_level(&access, context.backend().upstream.level_to_ask(&level));
            forward_read(context, &context.peer(&access, &operation.caller), cleared, record).await?
        }
        None => Some(Reply::empty()),
    };
    if let (Some(Reply::Result(_)), Some(session)) = (&reply, context.client.session()) {
        session.set_log_level(&level);
    }
    Ok(into_step(context, operation, reply, record))
}

pub(in crate::gateway) async fn subscribe(
    context: RequestContext<'_>,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let uri = required_text(&operation.params.others, "uri")?.into_owned();
    let live = LiveEnvironment::new(context, operation.caller.clone());
    let (authorized, within_rates) =
        authorize_and_count(&live, operation, TargetKind::Resource, &uri, live.now(), &mut record.findings).await?;
    let session = context.client.session().filter(|session| session.has_room_to_subscribe() && uri.len() <= MAX_URI);
    let session = session
        .ok_or_else(|| RequestError::invalid_params("A session takes 1,000 subscriptions, of 128 KiB in all."))?;

    let cleared = Cleared::subscribe(&authorized, &within_rates, operation.extras());
    let reply = forward_read(context, live.peer(&authorized), cleared, record).await?;
    if reply.as_ref().is_some_and(|reply| !reply.is_error()) {
        session.subscribe(&uri);
    }
    Ok(into_step(context, operation, reply, record))
}

pub(in crate::gateway) async fn unsubscribe(
    context: RequestContext<'_>,
    operation: &Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let uri = required_text(&operation.params.others, "uri")?;
    if let Some(session) = context.client.session() {
        session.unsubscribe(&uri);
    }
    let backend = context.backend();
    let authorized = backend.policy.rules_for(TargetKind::Resource, &uri).authorize(Facts::new(
        &operation.caller,
        TargetKind::Resource,
        &uri,
    ));
    // Another session on the same process may still want the updates.
    let Some(authorized) = authorized.ok().filter(|_| !backend.upstream.pools_sessions()) else {
        return Ok(empty_result(context, operation));
    };
    let peer = context.peer(&(&authorized).into(), &operation.caller);
    let reply = forward_read(context, &peer, Cleared::unsubscribe(&authorized, operation.extras()), record).await?;
    Ok(into_step(context, operation, reply, record))
}

/// Tells the server that the client's roots have changed.
pub(crate) async fn forward_roots_change(context: RequestContext<'_>, caller: &Arc<Caller>) {
    if let Some(access) = context.access(caller) {
        context.backend().upstream.notify_roots_changed(&context.peer(&access, caller)).await;
    }
}

/// Gives this replica's process or connection the log level and subscriptions that the client has set at another.
pub(crate) async fn restore_session(context: RequestContext<'_>, caller: &Arc<Caller>) {
    if let Some(access) = context.access(caller) {
        context.backend().upstream.restore(&context.peer(&access, caller)).await;
    }
}

/// Ends the server's side of a client's session. If that takes too long, the server is left to expire it.
pub(crate) async fn close_session(
    route: &Route,
    caller: &Arc<Caller>,
    profile: &Arc<ClientProfile>,
    session: &Arc<UpstreamSession>,
) {
    let upstream = &route.backend().upstream;
    let closing = upstream.close(caller.clone(), profile.clone(), session.clone());
    let _ = tokio::time::timeout(upstream.settings.timeout(), closing).await;
}

/// Whether any rule allows the caller something at the endpoint.
pub(crate) fn has_access(route: &Route, caller: &Caller) -> bool {
    UpstreamAccess::check(&route.backend().policy, caller).is_some()
}

/// No reply means that the operation is outdated.
fn into_step(context: RequestContext, operation: &Operation, reply: Option<Reply>, record: &mut AuditRecord) -> Step {
    let Some(reply) = reply else { return Step::Outdated };
    Step::Done(context.filter(&operation.caller).reply(reply, &mut record.findings), ReplyKind::Read)
}
