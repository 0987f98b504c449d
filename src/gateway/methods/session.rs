//! What a client with a session sets at its upstream: the log level, subscriptions, and the session's end.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::caller::Caller;
use crate::clearance::Cleared;
use crate::gateway::call::{LiveEnvironment, LiveFacts, authorize_and_count};
use crate::gateway::filter::MAX_URI;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{
    AuditRecord, EndpointContext, Operation, ReplyKind, RequestContext, Step, required_text,
};
use crate::gateway::send::forward_read;
use crate::gateway::state::{Backend, Route};
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::{self, Reply};
use crate::names::UpstreamName;
use crate::policy::{Facts, TargetKind, UpstreamAccess};
use crate::upstream::{ClientProfile, UpstreamSession, UpstreamSessions};

/// How long a subscription waits until the session's notification stream follows it.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(3);

pub(in crate::gateway) async fn set_log_level(
    context: RequestContext<'_>,
    operation: &Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let level = log_level(operation)?;
    let reply = match context.access(&operation.caller) {
        Some(access) => {
            let cleared = Cleared::set_log_level(&access, context.backend().upstream.level_to_ask(&level));
            forward_read(context, &context.peer(&access, &operation.caller), cleared, record).await?
        }
        None => Some(Reply::empty()),
    };
    if let (Some(Reply::Result(_)), Some(session)) = (&reply, context.session()) {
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
    let source = LiveFacts::new(&live, operation, record);
    let (authorized, within_rates) =
        authorize_and_count(&live, &source, operation, TargetKind::Resource, &uri, live.now(), &mut record.findings)
            .await?;
    let session = context.session().filter(|session| session.has_room_to_subscribe() && uri.len() <= MAX_URI);
    let session = session
        .ok_or_else(|| RequestError::invalid_params("A session takes 1,000 subscriptions, of 128 KiB in all."))?;

    let cleared = Cleared::subscribe(&authorized, &within_rates, operation.extras());
    let reply = forward_read(context, live.peer(&authorized), cleared, record).await?;
    if reply.as_ref().is_some_and(|reply| !reply.is_error()) {
        session.subscribe(&uri);
        let _ = tokio::time::timeout(FOLLOW_TIMEOUT, session.until_subscriptions_are_followed()).await;
    }
    Ok(into_step(context, operation, reply, record))
}

pub(in crate::gateway) async fn unsubscribe(
    context: RequestContext<'_>,
    operation: &Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let uri = required_text(&operation.params.others, "uri")?;
    if let Some(session) = context.session() {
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
        return Ok(Step::empty());
    };
    let peer = context.peer(&(&authorized).into(), &operation.caller);
    let reply = forward_read(context, &peer, Cleared::unsubscribe(&authorized, operation.extras()), record).await?;
    Ok(into_step(context, operation, reply, record))
}

/// The level that a `logging/setLevel` asks for.
pub(in crate::gateway) fn log_level(operation: &Operation) -> Result<Cow<'_, str>, RequestError> {
    let level = required_text(&operation.params.others, "level")?;
    mcp::severity(&level).ok_or_else(|| RequestError::invalid_params("`level` is not a log level."))?;
    Ok(level)
}

/// Tells the servers that may ask for the client's roots that they have changed.
pub(crate) async fn forward_roots_change(context: EndpointContext<'_>, caller: &Arc<Caller>) {
    let mut members = context.members_for(caller);
    members.retain(|(member, _)| member.backend().settings().client_features().contains(&ClientFeature::Roots));
    join_all(members.iter().map(async |(member, access)| {
        member.backend().upstream.notify_roots_changed(&member.background_peer(access, caller)).await;
    }))
    .await;
}

/// Gives this replica's processes or connections the log level and subscriptions that the client has set at another.
pub(crate) async fn restore_session(context: EndpointContext<'_>, caller: &Arc<Caller>) {
    let members = context.members_for(caller);
    join_all(members.iter().map(async |(member, access)| {
        member.backend().upstream.restore(&member.background_peer(access, caller)).await;
    }))
    .await;
}

/// Ends the servers' sides of a client's session, each given with its member's name. If that takes too long, a server is
/// left to expire its side.
pub(crate) async fn close_session(
    route: &Route,
    caller: &Arc<Caller>,
    profile: &Arc<ClientProfile>,
    sessions: Vec<(String, Arc<UpstreamSession>)>,
) {
    join_all(sessions.into_iter().map(async |(member, session)| {
        let name = if member == UpstreamSessions::OWN { route.endpoint.name.as_str() } else { &member };
        let Some(backend) = route.snapshot.backend(&UpstreamName::new(name)) else { return };
        let closing = backend.upstream.close(caller.clone(), profile.clone(), session);
        let _ = tokio::time::timeout(backend.settings().timeout(), closing).await;
    }))
    .await;
}

/// Whether any rule allows the caller something at the upstream.
pub(crate) fn has_access(backend: &Backend, caller: &Caller) -> bool {
    UpstreamAccess::check(&backend.policy, caller).is_some()
}

/// No reply means that the operation is outdated.
fn into_step(context: RequestContext, operation: &Operation, reply: Option<Reply>, record: &mut AuditRecord) -> Step {
    let Some(reply) = reply else { return Step::Outdated };
    Step::Done(context.filter(&operation.caller).reply(reply, &mut record.findings), ReplyKind::Read)
}
