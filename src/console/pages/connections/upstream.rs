//! The upstream that a request about a connection names, and the audit line of what was done to it.

use std::time::Instant;

use crate::console::error::{ConsoleError, Result};
use crate::console::identity::{self, Event, Role};
use crate::console::request::ConsoleRequest;
use crate::console::site::Site;
use crate::login::Connections;
use crate::names::UpstreamName;

pub(super) fn connections_of<'a>(site: &'a Site, upstream: &str) -> Result<&'a Connections> {
    let connections = site.snapshot.backend(&UpstreamName::new(upstream)).and_then(|backend| backend.login.as_deref());
    connections.ok_or_else(|| ConsoleError::not_found("No server of this name has a login."))
}

/// The connections of the route's `{upstream}`. Only an operator may change an account that all callers share.
pub(super) fn to_change(request: &ConsoleRequest) -> Result<&Connections> {
    let connections = connections_of(&request.site, request.parameter("upstream"))?;
    request.person.require(if connections.is_personal() { Role::Member } else { Role::Operator })?;
    Ok(connections)
}

/// Makes a change, and writes its audit line whatever comes of it.
pub(super) async fn recorded<T>(
    request: &ConsoleRequest,
    method: &'static str,
    change: impl Future<Output = Result<T>>,
) -> Result<T> {
    let started = Instant::now();
    let caller = &request.person.caller;
    if !identity::can_record(&request.site, caller) {
        return Err(ConsoleError::unavailable("The audit log cannot be written, so nothing is changed."));
    }
    let result = change.await;
    let outcome = result.as_ref().map_or_else(|error| error.code, |_| "ok");
    let name = Some(request.parameter("upstream"));
    identity::record(&request.site, Event { started, method, name, caller: Some(caller), outcome });
    result
}
