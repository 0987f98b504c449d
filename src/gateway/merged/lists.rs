//! The lists of a merged endpoint. Its members are asked side by side, and none can fail the list or hold it up for long.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::caller::Caller;
use crate::catalog::{Catalog, Freshness};
use crate::gateway::filter::{Filtered, merged};
use crate::gateway::methods::ListKind;
use crate::gateway::request::{EndpointContext, Operation, RequestContext};
use crate::gateway::state::{Backend, LateList};
use crate::mcp::{Method, Reply};
use crate::policy::{TargetKind, UpstreamAccess};
use crate::upstream::{Failure, FailureKind, Listing, Peer};

/// How long an answer waits for one member.
pub(super) const MEMBER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn tools(context: EndpointContext<'_>, operation: &Operation) -> Filtered<Reply> {
    let caller = &operation.caller;
    let members = context.members_for(caller);
    let parts = members.iter().map(async |(member, access)| {
        let catalog = tools_of(*member, member.peer(access, caller)).await;
        (&member.backend().name, member.filter(caller).tools(catalog.as_deref(), operation))
    });
    merged::list("tools", join_all(parts).await, context.route.endpoint.merged.as_ref())
}

/// Prompts, resources or templates. A member is asked only if some rule allows the caller one of that kind.
pub(super) async fn others(context: EndpointContext<'_>, operation: &Operation) -> Filtered<Reply> {
    let ListKind { kind, key, name_key } = ListKind::of(operation.method);
    let caller = &operation.caller;
    let members = context.route.endpoint.members.iter().filter(|member| is_worth_asking(member, kind));
    let members = members.filter_map(|it| Some((context.at(it), UpstreamAccess::check_for(&it.policy, caller, kind)?)));
    let parts = Vec::from_iter(members).into_iter().map(async |(member, access)| {
        let listing = listing_of(member, member.peer(&access, caller), operation.method).await;
        let listing = Arc::unwrap_or_clone(listing.unwrap_or_default());
        (&member.backend.name, member.filter(caller).list(kind, key, name_key, listing))
    });
    let naming = context.route.endpoint.merged.as_ref().filter(|_| kind == TargetKind::Prompt);
    merged::list(key, join_all(parts).await, naming)
}

/// No process is started for a list that its lock file says that it does not have.
fn is_worth_asking(member: &Backend, kind: TargetKind) -> bool {
    let capability = if kind == TargetKind::Prompt { "prompts" } else { "resources" };
    let pinned = member.lock.as_ref().and_then(|lock| lock.capabilities()).filter(|_| member.starts_on_demand());
    pinned.is_none_or(|capabilities| capabilities.contains_key(capability))
}

/// Whatever this lists, a call is checked against the server's own tools.
async fn tools_of(member: RequestContext<'_>, peer: Peer) -> Option<Arc<Catalog>> {
    let backend = member.backend();
    let fetching = {
        let (backend, peer) = (backend.clone(), peer.clone());
        async move {
            if backend.starts_on_demand()
                && !backend.upstream.has_process(&peer).await
                && let Some(locked) = backend.locked_tools()
            {
                return Ok(locked);
            }
            backend.catalog(&peer, Freshness::Usable).await
        }
    };
    let stand_in = |failure: Option<&Failure>| match failure {
        Some(failure) if failure.kind == FailureKind::NoCredential => None,
        // The cache has used the last list already, if this failure allows that.
        Some(_) => backend.locked_tools(),
        None => backend.catalogs.last(&peer).or_else(|| backend.locked_tools()),
    };
    fetch_in_time(member, &peer, Method::ListTools, fetching, stand_in, Arc::ptr_eq).await
}

async fn listing_of(member: RequestContext<'_>, peer: Peer, method: Method) -> Option<Arc<Listing>> {
    let fetching = {
        let (backend, peer) = (member.backend().clone(), peer.clone());
        async move {
            let fetched = backend.upstream.list(&peer, method, ListKind::of(method).key).await;
            // A server that refuses the caller's credential is not down, and what it listed before is shown no longer.
            if fetched.as_ref().err().is_none_or(|failure| failure.is_access_denied() || failure.is_about_the_caller())
            {
                backend.last_listings.set(&peer, method, fetched.as_ref().ok());
            }
            fetched.map(Arc::new)
        }
    };
    let stand_in = |_: Option<&Failure>| member.backend().last_listings.get(&peer, method);
    fetch_in_time(member, &peer, method, fetching, stand_in, |one, other| one.items == other.items).await
}

/// What `fetching` gives in time, or else what `stand_in` gives for its failure. A list that comes late is announced to the
/// caller's streams, unless it `is_same` as what stood in for it. Until it has come, no further list waits for it.
async fn fetch_in_time<T: Send + Sync + 'static>(
    member: RequestContext<'_>,
    peer: &Peer,
    method: Method,
    fetching: impl Future<Output = Result<Arc<T>, Failure>> + Send + 'static,
    stand_in: impl FnOnce(Option<&Failure>) -> Option<Arc<T>>,
    is_same: fn(&Arc<T>, &Arc<T>) -> bool,
) -> Option<Arc<T>> {
    let (caller, late_lists) = (peer.caller(), &member.gateway.late_lists);
    let upstream = member.backend().name.clone();
    let late = LateList { upstream, caller: caller.identity, profile: peer.profile().clone(), method };
    if late_lists.is_awaited(&late) {
        member.gateway.metrics.endpoints.count_missed_list(late.upstream.label());
        return stand_in(None);
    }
    let mut fetching = Box::pin(fetching);
    let failure = match tokio::time::timeout(MEMBER_TIMEOUT, &mut fetching).await {
        Ok(Ok(list)) => return Some(list),
        Ok(Err(failure)) => Some(failure),
        Err(_) => None,
    };
    report(member, caller, method, failure.as_ref());
    let shown = stand_in(failure.as_ref());
    if failure.is_none() {
        let shown = shown.clone();
        let differs = async move { fetching.await.is_ok_and(|late| shown.is_none_or(|shown| !is_same(&shown, &late))) };
        late_lists.announce_if(late, differs);
    }
    shown
}

/// Tells the operator, since the client sees no error. Without a `failure`, the member was slow.
fn report(member: RequestContext, caller: &Caller, method: Method, failure: Option<&Failure>) {
    if failure.is_some_and(|failure| failure.needs_login() || failure.kind == FailureKind::NoCredential) {
        return;
    }
    let upstream = member.backend().name.label();
    member.gateway.metrics.endpoints.count_missed_list(upstream);
    let redactor = member.route.snapshot.secrets.redactor(Some(caller));
    let cause = redactor.text(failure.map_or("it has not answered within 2 s", |failure| &failure.cause));
    tracing::warn!(
        upstream = &**upstream,
        method = method.as_str(),
        cause = &*cause,
        "an endpoint's list lacks a member's answer"
    );
}
