//! One HTTP request to an endpoint, and its end: the answer, the audit line, the metrics and the span.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};

use super::refusal::{Code, Outcome, Stop};
use super::responder::Responder;
use super::snapshot::{Endpoint, Snapshot};
use super::{Gateway, login};
use crate::caller::Caller;
use crate::json;
use crate::json::Object;
use crate::limits::Monitored;
use crate::mcp::{
    Method, Reply, Revision, RpcError, result, {self},
};
use crate::telemetry::{
    AuditEntry, TraceSpan, {self},
};
use crate::text::clip;

pub(crate) struct Visit {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    pub endpoint: Arc<Endpoint>,
    pub headers: HeaderMap,
    pub certificate: Option<Arc<CertificateDer<'static>>>,
    pub responder: Responder,
    pub started: Instant,
    pub span: OnceLock<TraceSpan>,
    pub trail: Mutex<Trail>,
}

/// What the stages have learned so far.
#[derive(Default)]
pub(crate) struct Trail {
    pub request_id: String,
    pub caller: Option<Arc<Caller>>,
    /// The client's own id for the request.
    pub id: Option<Value>,
    /// As the client spelled it.
    pub method: Option<String>,
    pub revision: Option<Revision>,
    pub name: Option<String>,
    /// The metric label, once the server is known to have the tool.
    pub tool: Option<Arc<str>>,
    pub rule: Option<String>,
    pub monitored: Monitored,
    pub arguments: Option<Value>,
    pub replayed: bool,
    /// The answer is the gateway's own question.
    pub asks_to_confirm: bool,
    pub confirmed: bool,
    /// The message has no answer of its own, only a status.
    pub accepted: Option<StatusCode>,
    pub at_upstream: Option<Duration>,
    /// Time that is neither the upstream's nor the gateway's.
    pub with_person: Duration,
    concluded: bool,
}

impl Visit {
    /// Answers and records the request. For a write that went on afterwards it is called a second
    /// time, and then only adds a line to the audit log.
    pub(crate) fn conclude(&self, outcome: Outcome) {
        let mut trail = self.trail.lock();
        let late = std::mem::replace(&mut trail.concluded, true);
        let label = match &outcome {
            Ok(_) if trail.replayed => "replayed",
            Ok(_) if trail.asks_to_confirm => Code::ConfirmationRequired.as_str(),
            Ok(reply) if reply.is_error() && !trail.revision.is_some_and(|revision| reply.wants_input(revision)) => {
                "tool_error"
            }
            Ok(_) => "ok",
            Err(stop) => stop.label(),
        };
        if let Err(Stop::Refused(refusal)) = &outcome {
            trail.rule = refusal.rule.clone().or(trail.rule.take());
        }
        let duration = self.started.elapsed();
        self.audit(&trail, label, duration, late);
        if late {
            return;
        }
        let (metrics, upstream) = (&self.gateway.metrics, &self.endpoint.name);
        let method = trail.method.as_deref().and_then(Method::parse);
        metrics.request(upstream, method.map_or("other", Method::as_str), trail.tool.clone(), label);
        if let Some(at_upstream) = trail.at_upstream {
            metrics.latency(upstream, at_upstream, duration.saturating_sub(at_upstream + trail.with_person));
        }
        if let Some(span) = self.span.get() {
            span.set("toolgate.request_id", &trail.request_id);
            span.end(Some(label).filter(|label| !["ok", "replayed"].contains(label)));
        }
        self.answer(&trail, method, outcome);
    }

    fn answer(&self, trail: &Trail, method: Option<Method>, outcome: Outcome) {
        let (status, mut reply) = match outcome {
            Ok(reply) => match trail.accepted {
                Some(status) => return self.responder.finish(status, Vec::new()),
                None => (StatusCode::OK, reply),
            },
            Err(Stop::Protocol(status, error)) => (status, Reply::Error(*error)),
            Err(Stop::Refused(refusal)) => {
                if let Some(challenge) = login::challenge(self, trail.caller.as_deref(), &refusal) {
                    self.responder.set_header(WWW_AUTHENTICATE, &challenge);
                } else if refusal.status == StatusCode::SERVICE_UNAVAILABLE {
                    self.responder.set_header(RETRY_AFTER, "1");
                }
                (refusal.status, refusal.to_reply(&trail.request_id, method == Some(Method::CallTool)))
            }
            // A cancelled request gets no response: a stream that just ends.
            Err(Stop::Cancelled) if self.responder.may_stream() => {
                self.responder.open();
                return self.responder.finish(StatusCode::OK, Vec::new());
            }
            Err(Stop::Cancelled) => (StatusCode::OK, Reply::Error(RpcError::new(RpcError::INTERNAL, "Cancelled."))),
        };
        if let (Reply::Result(result), Some(method), Some(revision)) = (&mut reply, method, trail.revision) {
            result::complete(result, method, revision);
        }
        self.responder.finish(status, mcp::response_parts(trail.id.as_ref(), &reply));
    }

    fn audit(&self, trail: &Trail, outcome: &str, duration: Duration, late: bool) {
        let caller = trail.caller.as_deref();
        let (method, name) =
            (trail.method.as_deref().map(|it| clip(it, 100)), trail.name.as_deref().map(|it| clip(it, 2000)));
        self.gateway.audit.write(&AuditEntry {
            request_id: &trail.request_id,
            issuer: caller.map(|caller| caller.issuer.as_str()),
            subject: caller.map(|caller| caller.subject.as_str()),
            upstream: &self.endpoint.name,
            method: method.as_deref(),
            name: name.as_deref(),
            outcome,
            rule: trail.rule.as_deref(),
            policy: Some(&self.endpoint.policy.digest),
            late,
            confirmed: trail.confirmed,
            monitored: &trail.monitored,
            trace_id: self.span.get().map(TraceSpan::trace_id),
            more: self.opted_in(trail).as_ref(),
            ..AuditEntry::after(duration)
        });
    }

    /// The arguments and claims that the operator asked for, masked and without the gateway's secrets.
    fn opted_in(&self, trail: &Trail) -> Option<Object> {
        let caller = trail.caller.as_deref()?;
        let mut more = Object::new();
        if self.snapshot.config.audit.claims {
            more =
                json::into_object(json!({ "roles": caller.roles, "scopes": caller.scopes, "claims": caller.claims }));
        }
        more.extend(trail.arguments.clone().map(|arguments| ("arguments".to_owned(), arguments)));
        if more.is_empty() {
            return None;
        }
        more.values_mut().for_each(|value| telemetry::mask(value, &self.snapshot.mask));
        let redacted = self.snapshot.secrets.redactor(Some(caller)).json(Value::Object(more).to_string().into());
        json::parse_rounding(&redacted).ok().map(json::into_object)
    }
}
