//! Evaluates `idempotency.verify` for one call. What a finding does to the record is in [`crate::idempotency`].

use std::time::Duration;

use async_trait::async_trait;
use chrono::DateTime;
use serde_json::json;

use super::consult::examine_write;
use super::decide::Decision;
use super::live::LiveEnvironment;
use super::live_facts::LiveFacts;
use crate::gateway::request::{AuditRecord, Operation};
use crate::idempotency::Verifier;
use crate::json;
use crate::policy::{Facts, Verify, WriteFinding};
use crate::telemetry::AuditEntry;

pub(super) struct Verification<'a> {
    verify: &'a Verify,
    decision: &'a Decision,
    live: &'a LiveEnvironment<'a>,
    source: LiveFacts<'a>,
}

impl<'a> Verification<'a> {
    /// `None` unless the call is a keyed write whose tool has `idempotency.verify`.
    pub(super) fn of(
        decision: &'a Decision,
        live: &'a LiveEnvironment<'a>,
        operation: &Operation,
        record: &AuditRecord,
    ) -> Option<Box<Self>> {
        let verify = decision.idempotency.settings()?.verify.as_deref()?;
        Some(Box::new(Self { verify, decision, live, source: LiveFacts::new(live, operation, record).for_verify() }))
    }

    /// The error says why nothing can be told.
    async fn find(&self, started: u64) -> Result<WriteFinding, String> {
        let Decision { policy, within_rates, .. } = self.decision;
        let started = DateTime::from_timestamp_millis(started.cast_signed()).unwrap_or_default().fixed_offset();
        let facts = Facts { now: self.live.now(), ..self.decision.facts(&self.live.caller) };
        let examined = examine_write(&self.source, self.verify, policy, facts, within_rates, started).await;
        examined.map_err(|error| format!("a lookup has failed with {}", error.outcome()))?
    }
}

#[async_trait]
impl Verifier for Verification<'_> {
    async fn examine(&self, started: u64) -> WriteFinding {
        let context = self.live.context;
        let finding = self.find(started).await.unwrap_or_else(|cause| {
            let cause = context.route.snapshot.secrets.redactor(Some(&self.live.caller)).truncated_text(&cause);
            tracing::warn!(request_id = self.source.request.request_id, cause, "a write cannot be verified");
            WriteFinding::Inconclusive
        });
        context.gateway.metrics.lookups.count_verifications(context.backend().name.label(), finding.as_str(), 1);
        finding
    }

    fn note_settlement(&self, finding: WriteFinding) {
        let (context, caller) = (self.live.context, &self.live.caller);
        let target = self.decision.authorized.target();
        let details = json!({ "record": self.decision.idempotency.record_id(), "resolution": finding.as_str() });
        context.gateway.audit.write(&AuditEntry {
            request_id: &self.source.request.request_id,
            issuer: Some(&caller.issuer),
            subject: Some(&caller.subject),
            upstream: context.backend().name.as_str(),
            method: Some("writes/verify"),
            name: Some(&target.name),
            outcome: "ok",
            policy: Some(&context.backend().policy.digest),
            more: Some(&json::into_object(details)),
            ..AuditEntry::after(Duration::ZERO)
        });
    }
}
