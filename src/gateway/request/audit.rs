//! The record of one request, from which its audit line, its metrics and the end of its span are made.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::findings::Findings;
use crate::caller::Caller;
use crate::config::gateway::OnFailure;
use crate::crypto::random;
use crate::gateway::refusal::{Code, Refusal, RequestError};
use crate::gateway::state::{Backend, Gateway, Route, Snapshot};
use crate::json::{self, Object, ParsedObject};
use crate::mcp::Method;
use crate::redact::{MASK, MIN_LENGTH, Redactor};
use crate::store::RecordId;
use crate::telemetry::{self, AuditEntry, DeclaredClient, LineOwner, LookupAudit, Metrics, TraceSpan};
use crate::text::truncate;
use crate::upstream::{ClientProfile, Failure, FailureKind};

/// Fronts and stages write to this. No decision of the policy depends on what it holds.
pub(crate) struct AuditRecord {
    pub request_id: String,
    pub started: Instant,
    pub caller: Option<Arc<Caller>>,
    pub client: Option<Arc<ClientProfile>>,
    pub address: Option<IpAddr>,
    /// The member that a merged endpoint has resolved the request to, or the upstream that a lookup asks.
    pub(in crate::gateway) member: Option<Arc<Backend>>,
    /// As the client spelled it.
    pub method: Option<String>,
    /// Of the tool, the prompt or the resource.
    pub name: Option<String>,
    /// As the client sent them. They are kept only where the config has `audit.arguments`.
    pub arguments: Option<ParsedObject>,
    pub findings: Findings,
    /// A person said yes to the gateway's question.
    pub confirmed: bool,
    /// `None` if the upstream was not contacted.
    pub time_at_upstream: Option<Duration>,
    /// Time that is neither the upstream's nor the gateway's.
    pub time_with_person: Duration,
    pub span: Option<TraceSpan>,
    /// Set in the record of a lookup.
    lookup: Option<Box<LookupAudit>>,
    /// The audit log had room when the request was let in, and so drops none of its lines.
    was_promised_room: bool,
}

impl AuditRecord {
    pub(crate) fn start() -> Self {
        Self {
            request_id: random::unique_hex(),
            started: Instant::now(),
            caller: None,
            client: None,
            address: None,
            member: None,
            method: None,
            name: None,
            arguments: None,
            findings: Findings::default(),
            confirmed: false,
            time_at_upstream: None,
            time_with_person: Duration::ZERO,
            span: None,
            lookup: None,
            was_promised_room: false,
        }
    }

    /// A record with the same id and caller, for a stage that writes lines while this one is being filled in.
    pub(in crate::gateway) fn for_same_request(&self) -> Self {
        Self {
            request_id: self.request_id.clone(),
            caller: self.caller.clone(),
            address: self.address,
            span: self.span.clone(),
            was_promised_room: self.was_promised_room,
            ..Self::start()
        }
    }

    /// The record of a lookup that this request needs.
    pub(in crate::gateway) fn start_lookup(&self, name: &str, asked: &Arc<Backend>, tool: &str) -> Self {
        Self {
            request_id: random::unique_hex(),
            member: Some(asked.clone()),
            method: Some(Method::CallTool.as_str().to_owned()),
            name: Some(tool.to_owned()),
            lookup: Some(Box::new(LookupAudit { lookup: name.to_owned(), lookup_for: self.request_id.clone() })),
            ..self.for_same_request()
        }
    }

    /// Writes a lookup's line. It is no request of a client, and so is not counted as one.
    pub(in crate::gateway) fn finish_lookup(
        &self,
        gateway: &Gateway,
        route: &Route,
        outcome: &str,
        error: Option<&RequestError>,
    ) {
        self.write_line(gateway, route, outcome, error, self.started.elapsed(), false);
    }

    /// Makes sure that the request's lines will be written, or refuses it. Only `on_failure: continue` lets a request in
    /// without that promise, and only while the log is failing.
    pub(crate) fn secure_room(&mut self, gateway: &Gateway, on_failure: OnFailure) -> Result<(), Box<Refusal>> {
        if gateway.audit.is_failing() {
            return match on_failure {
                OnFailure::Refuse => Err(Code::Overloaded.because("The gateway cannot write its audit log.")),
                OnFailure::Continue => Ok(()),
            };
        }
        if gateway.audit.has_used_share(self.line_owner()) {
            return Err(Code::Overloaded.because("This caller's requests come faster than the audit log takes them."));
        }
        self.was_promised_room = true;
        Ok(())
    }

    /// `None` on a merged endpoint, for a request that is about all members or about none.
    pub(crate) fn upstream<'a>(&'a self, route: &'a Route) -> Option<&'a Arc<Backend>> {
        self.member.as_ref().or(route.endpoint.own_upstream())
    }

    /// The member that a merged endpoint has resolved the request to.
    pub(crate) fn member_name(&self) -> Option<&str> {
        self.member.as_ref().map(|member| member.name.as_str())
    }

    /// Whether the request's upstream speaks only the other generation of MCP than its client.
    pub(crate) fn is_translated(&self, route: &Route) -> bool {
        self.upstream(route).zip(self.client.as_ref()).is_some_and(|(upstream, client)| upstream.translates(client))
    }

    /// Stands for the upstream in metrics and in the log.
    fn upstream_label<'a>(&'a self, route: &'a Route) -> &'a Arc<str> {
        self.member.as_ref().map_or(route.endpoint.name.label(), |member| member.name.label())
    }

    fn line_owner(&self) -> LineOwner {
        self.caller.as_ref().map_or(LineOwner::Unauthenticated, |caller| LineOwner::Caller(caller.identity))
    }

    /// Makes the request's id end in the id of its write record, so that any refusal leads an operator to the record.
    pub(in crate::gateway) fn name_write_record(&mut self, id: Option<&RecordId>) {
        let Some(id) = id else { return };
        let own = self.request_id.split('.').next().unwrap_or_default();
        self.request_id = format!("{own}.{id}");
    }

    /// The metric label of the tool, if the server lists it.
    pub(in crate::gateway) fn tool_label(&self, metrics: &Metrics) -> Option<Arc<str>> {
        self.name.as_deref().filter(|_| self.findings.tool_exists).map(|name| metrics.tool_label(name))
    }

    /// Writes the audit line, counts the request and ends its span. `error` is what `outcome` stands for, if the
    /// request failed.
    pub(crate) fn finish(&self, gateway: &Gateway, route: &Route, outcome: &'static str, error: Option<&RequestError>) {
        let duration = self.started.elapsed();
        self.write_line(gateway, route, outcome, error, duration, false);

        let metrics = &gateway.metrics;
        let upstream = self.upstream_label(route);
        let method = self.method.as_deref().and_then(Method::parse).map_or("other", Method::as_str);
        metrics.request(upstream, method, self.tool_label(metrics), outcome);
        if let Some(at_upstream) = self.time_at_upstream {
            metrics.latency(upstream, at_upstream, duration.saturating_sub(at_upstream + self.time_with_person));
        }
        if self.is_translated(route) {
            metrics.endpoints.count_translated(upstream);
        }
        if self.findings.withheld > 0 {
            metrics.withheld(upstream, self.findings.withheld);
        }
        metrics.policy.monitor_hits(upstream, &self.findings.monitored);
        metrics.policy.filtered(upstream, &self.findings.filtered);
        for label in &self.findings.labels {
            metrics.lookups.count_labelled(upstream, label, 1);
        }
        if let Some(RequestError::Refused(refusal)) = error {
            match (refusal.code, &refusal.rule) {
                (Code::BudgetExceeded, Some(budget)) => {
                    let owner = self.upstream(route).map(|it| it.policy.counter_owner(&it.name, budget));
                    metrics.policy.budget_refused(owner.unwrap_or(upstream), budget);
                }
                (Code::ToolUnavailable, _) => metrics.tool_unavailable(upstream, self.tool_label(metrics)),
                _ => {}
            }
        }
        if let Some(span) = &self.span {
            span.set("toolgate.request_id", &self.request_id);
            if let Some(member) = &self.member {
                span.set("toolgate.upstream", member.name.as_str());
            }
            span.end(Some(outcome).filter(|outcome| !["ok", "replayed"].contains(outcome)), self.findings.tool_exists);
        }
    }

    /// Writes a second audit line, for a write that went on after [`Self::finish`].
    pub(crate) fn finish_late(&self, gateway: &Gateway, route: &Route, outcome: &str, error: Option<&RequestError>) {
        self.write_line(gateway, route, outcome, error, self.started.elapsed(), true);
    }

    /// Logs why an upstream failed this request. The caller is told only the kind of failure.
    pub(crate) fn log_failure(&self, route: &Route, failure: &Failure) {
        let request_id = self.request_id.as_str();
        let upstream = &**self.upstream_label(route);
        let cause = route.snapshot.secrets.redactor(self.caller.as_deref()).text(&failure.cause);
        let cause = &*cause;
        match failure.kind {
            FailureKind::CircuitOpen(_) | FailureKind::GenerationMismatch | FailureKind::LoginRequired => {
                tracing::debug!(request_id, upstream, cause, "a request was not sent");
            }
            _ => tracing::warn!(request_id, upstream, cause, "the upstream failed a request"),
        }
    }

    fn write_line(
        &self,
        gateway: &Gateway,
        route: &Route,
        outcome: &str,
        error: Option<&RequestError>,
        duration: Duration,
        late: bool,
    ) {
        let refusal = if let Some(RequestError::Refused(refusal)) = error { Some(refusal) } else { None };
        if let Some(failure) = refusal.and_then(|refusal| refusal.failure.as_ref()) {
            self.log_failure(route, failure);
        }
        let caller = self.caller.as_deref();
        // Redaction comes first, because a secret that has been cut is no longer found.
        let redactor = route.snapshot.secrets.redactor(caller);
        let [method, name] = [&self.method, &self.name].map(|text| text.as_deref().map(|text| redactor.text(text)));
        let method = method.as_deref().map(|method| truncate(method, 100));
        let name = name.as_deref().map(|name| truncate(name, 2000));
        let operation = self.findings.operation.as_deref().map(|operation| redactor.text(operation));
        let client = self.client.as_ref().and_then(|profile| profile.client_info.declared());
        let more = self.optional_fields(&route.snapshot, &redactor);
        let upstream = self.upstream(route);
        let entry = AuditEntry {
            request_id: &self.request_id,
            issuer: caller.map(|caller| caller.issuer.as_str()),
            subject: caller.map(|caller| caller.subject.as_str()),
            upstream: upstream.map_or("", |upstream| upstream.name.as_str()),
            endpoint: route.endpoint.merged.is_some().then(|| route.endpoint.name.as_str()),
            translated: self.is_translated(route),
            method: method.as_deref(),
            name: name.as_deref(),
            operation: operation.as_deref(),
            outcome,
            rule: refusal.and_then(|refusal| refusal.rule.as_deref()).or(self.findings.rule.as_deref()),
            policy: upstream.map(|upstream| upstream.policy.digest.as_str()),
            client: client.map(|client| declared_client(client, &redactor)),
            address: self.address,
            late,
            confirmed: self.confirmed,
            monitored: &self.findings.monitored,
            withheld: self.findings.withheld,
            filtered: &self.findings.filtered,
            labels: &self.findings.labels,
            seen: self.findings.seen.as_deref(),
            lookup: self.lookup.as_deref(),
            trace_id: self.span.as_ref().map(TraceSpan::trace_id),
            approval: self.findings.approval.as_ref(),
            more: more.as_ref(),
            ..AuditEntry::after(duration)
        };
        gateway.audit.write_for(self.line_owner(), self.was_promised_room, &entry);
        if route.snapshot.config.console.is_some() && self.lookup.is_none() {
            gateway.activity.record(&entry);
        }
    }

    /// The arguments and claims that the operator asked for, masked and without the gateway's secrets.
    fn optional_fields(&self, snapshot: &Snapshot, redactor: &Redactor) -> Option<Object> {
        let caller = self.caller.as_deref().filter(|_| snapshot.config.audit.claims || self.arguments.is_some())?;
        let mask = |value: &mut Value| telemetry::mask(value, &snapshot.audit_mask);
        let redact = |value: &Value| redactor.json(value.to_string().into());
        let mut fields = Object::new();
        if snapshot.config.audit.claims {
            let mut described = json!({ "roles": caller.roles, "scopes": caller.scopes, "claims": caller.claims });
            mask(&mut described["claims"]);
            fields = json::into_object(json::parse_rounding(&redact(&described)).ok()?);
        }
        if let Some(arguments) = &self.arguments {
            let mut arguments = Cow::Borrowed(arguments.value());
            if !snapshot.audit_mask.is_empty() {
                mask(arguments.to_mut());
            }
            fields
                .extend(telemetry::arguments_field(&redact(&arguments)).map(|(name, value)| (name.to_owned(), value)));
        }
        Some(fields)
    }
}

/// A long name or version was cut when it was read, perhaps in the middle of a secret. Its last few bytes are too few to
/// be recognized as the beginning of one, so they are left out.
fn declared_client<'a>((name, version): (&'a str, Option<&'a str>), redactor: &Redactor) -> DeclaredClient<'a> {
    let redact = |text: &'a str| {
        if !text.ends_with('…') {
            return redactor.text(text);
        }
        let clean = redactor.truncated_text(text);
        let kept = clean.strip_suffix('…').unwrap_or(&clean);
        let last_mask_end = kept.rfind(MASK).map_or(0, |at| at + MASK.len());
        let end = kept.floor_char_boundary(kept.len().saturating_sub(MIN_LENGTH - 1)).max(last_mask_end);
        format!("{}…", &kept[..end]).into()
    };
    DeclaredClient { name: redact(name), version: version.map(redact) }
}
