//! The audit lines of sign-ins, sign-outs, connections and refused requests.

use std::time::Instant;

use crate::caller::Caller;
use crate::config::gateway::OnFailure;
use crate::console::site::Site;
use crate::crypto::random;
use crate::telemetry::{AuditEntry, LineOwner};

pub(in crate::console) struct Event<'a> {
    pub started: Instant,
    pub method: &'static str,
    /// The way of signing in, the route, or the upstream.
    pub name: Option<&'a str>,
    /// `None` if it is not known who sent the request.
    pub caller: Option<&'a Caller>,
    pub outcome: &'static str,
}

/// Anyone can cause a refusal, so its line is kept only while the log has room for it.
pub(in crate::console) fn record(site: &Site, event: Event) {
    let entry = AuditEntry {
        request_id: &random::unique_hex(),
        issuer: event.caller.map(|caller| caller.issuer.as_str()),
        subject: event.caller.map(|caller| caller.subject.as_str()),
        method: Some(event.method),
        name: event.name,
        outcome: event.outcome,
        address: site.client_address,
        ..AuditEntry::after(event.started.elapsed())
    };
    let owner = event.caller.map_or(LineOwner::Unauthenticated, |caller| LineOwner::Caller(caller.identity));
    site.gateway.audit.write_for(owner, event.outcome == "ok", &entry);
}

/// Whether something that this person does now would get its line, or may go without.
pub(in crate::console) fn can_record(site: &Site, person: &Caller) -> bool {
    let audit = &site.gateway.audit;
    let must_refuse = audit.is_failing() && site.snapshot.config.audit.on_failure == OnFailure::Refuse;
    !must_refuse && !audit.has_used_share(LineOwner::Caller(person.identity))
}
