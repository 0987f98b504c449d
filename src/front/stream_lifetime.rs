//! How long a stream of change notifications lasts.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::http::HttpRequest;
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::gateway::{Route, has_access};

/// Returns when the stream must end: with its client, its credential or the gateway, when `stopped` fires, when the
/// caller is blocked, and when a reload changes who the caller is, which upstreams they may use, or where those are.
/// The client then opens another.
/// `lists_changed` is called for each reload that may change what the caller is shown.
pub(super) async fn until_stream_ends(
    request: &HttpRequest,
    caller: &Caller,
    stopped: &CancellationToken,
    lists_changed: impl Fn(),
) {
    let credential_lasts =
        caller.expires.map_or(Duration::MAX, |at| Duration::from_millis(at.saturating_sub(now_ms())));
    tokio::select! {
        _ = tokio::time::timeout(credential_lasts, follow_reloads(request, caller, lists_changed)) => {}
        () = stopped.cancelled() => {}
        () = request.gateway.blocks.until_blocked(&caller.issuer, &caller.subject) => {}
        () = request.responder.client_gone.cancelled() => {}
        () = request.gateway.draining.cancelled() => {}
    }
}

/// Returns when a reload ends the stream.
async fn follow_reloads(request: &HttpRequest, caller: &Caller, lists_changed: impl Fn()) {
    let first = &request.route;
    let access_at = |route: &Route| Vec::from_iter(route.endpoint.members.iter().map(|it| has_access(it, caller)));
    let had_access = access_at(first);
    let mut listed = first.endpoint.clone();
    let mut snapshots = request.gateway.watch_reloads();
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let Some(route) = Route::new(snapshot, first.endpoint.name.as_str()) else { return };
        let has_moved = !route.endpoint.has_same_servers(&first.endpoint);
        if !route.endpoint.has_same_lists(&listed) {
            listed = route.endpoint.clone();
            lists_changed();
        }
        let is_same_caller = |now: &Caller| Caller::FIELDS.iter().all(|field| now.field(field) == caller.field(field));
        let caller_now = Box::pin(request.credential.check(&route)).await;
        if has_moved || !caller_now.is_ok_and(|now| is_same_caller(&now)) || access_at(&route) != had_access {
            return;
        }
        drop(route);
        let _ = snapshots.changed().await;
    }
}
