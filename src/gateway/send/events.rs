//! Filters a server's notifications and questions, and hands them to the client.

use crate::caller::Caller;
use crate::gateway::filter::Origin;
use crate::gateway::request::{Findings, RequestContext};
use crate::mcp::meta;
use crate::upstream::ServerEvent;

/// For an event that belongs to no request, and so has no audit line.
pub(in crate::gateway) fn pass_event(context: RequestContext, caller: &Caller, event: ServerEvent) {
    let findings = pass_event_of_request(context, caller, event, None);
    let upstream = context.backend().name.label();
    context.gateway.metrics.policy.monitor_hits(upstream, &findings.monitored);
    context.gateway.metrics.policy.filtered(upstream, &findings.filtered);
}

/// Gives what the filters did, for the request's audit line. Without an `origin`, every filter for the caller applies.
pub(super) fn pass_event_of_request(
    context: RequestContext,
    caller: &Caller,
    mut event: ServerEvent,
    origin: Option<Origin>,
) -> Findings {
    let mut findings = Findings::default();
    if let ServerEvent::Notification { method, params } = &mut event
        && method == "notifications/progress"
    {
        // The server was given a token of the gateway's own.
        let Some(token) = context.client.progress_token() else { return findings };
        params.set_raw(meta::PROGRESS_TOKEN, token.clone());
    }
    if let Some(event) = context.filter(caller).event(event, origin, &mut findings) {
        context.client.deliver(event);
    }
    if findings.withheld > 0 {
        context.gateway.metrics.withheld(context.backend().name.label(), findings.withheld);
    }
    findings
}
