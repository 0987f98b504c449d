//! Runs an operator's command against the store, and records each change in the audit log.

use std::time::Instant;

use serde_json::{Value, json};

use super::settlement::settlement;
use super::{AdminCommand, AdminRequest, BudgetFilter, Resolution};
use crate::clock::rfc3339;
use crate::crypto::random;
use crate::json;
use crate::store::{Record, RecordId, Store, Usage};
use crate::telemetry::{AuditEntry, AuditLog};

pub(crate) struct AdminService<'a> {
    pub store: &'a dyn Store,
    pub audit: &'a AuditLog,
}

/// A change to the store, as its audit line describes it.
struct AuditedChange<'a> {
    operator: &'a str,
    started: Instant,
    method: &'a str,
    upstream: &'a str,
    /// The tool, or the budget's id.
    name: &'a str,
    details: &'a Value,
}

impl AdminService<'_> {
    pub(crate) async fn execute(&self, request: AdminRequest) -> Result<Value, String> {
        let AdminRequest { by: operator, command } = request;
        if command.changes_store() && self.audit.is_failing() {
            return Err("the audit log cannot be written, so nothing is changed".to_owned());
        }
        match command {
            AdminCommand::List(filter) => {
                let mut records = self.store.records(&filter).await.map_err(|error| error.cause)?;
                records.sort_by_key(|record| record.claimed_at);
                Ok(records.iter().map(record_json).collect())
            }
            AdminCommand::Show(id) => {
                let record = self.find(&id).await?;
                let mut shown = record_json(&record);
                shown["result"] = record.result.and_then(|text| json::parse_rounding(text.as_bytes()).ok()).into();
                Ok(shown)
            }
            AdminCommand::Resolve { id, resolution, owner, note } => {
                self.resolve(&operator, &id, resolution, owner, note).await
            }
            AdminCommand::Budgets(filter) => Ok(self.budgets(&filter).await?.iter().map(usage_json).collect()),
            AdminCommand::Reset(filter) => self.reset(&operator, &filter).await,
        }
    }

    async fn resolve(
        &self,
        operator: &str,
        id: &RecordId,
        resolution: Resolution,
        owner: Option<String>,
        note: Option<String>,
    ) -> Result<Value, String> {
        let started = Instant::now();
        let record = self.find(id).await?;
        let changed = "the record has changed since it was read; check it with `toolgate writes show`";
        if owner.is_some_and(|owner| json!(record.owner) != owner) {
            return Err(changed.to_owned());
        }
        let settled = self.store.settle(&record, settlement(&record, resolution)?).await;
        if matches!(settled, Ok(false)) {
            return Err(changed.to_owned());
        }
        let details = json!({ "record": id, "resolution": resolution, "was": record.state, "note": note });
        let change = AuditedChange {
            operator,
            started,
            method: "writes/resolve",
            upstream: &record.origin.upstream,
            name: &record.origin.tool,
            details: &details,
        };
        self.audit_change(change, &settled);
        settled.map_err(|error| error.cause)?;
        Ok(details)
    }

    async fn reset(&self, operator: &str, filter: &BudgetFilter) -> Result<Value, String> {
        let started = Instant::now();
        let budgets = self.budgets(filter).await?;
        for Usage { counter, spent } in &budgets {
            let result = self.store.reset(counter).await;
            let details = json!({ "holder": counter.label, "spent": spent });
            let change = AuditedChange {
                operator,
                started,
                method: "budgets/reset",
                upstream: &counter.upstream,
                name: &counter.id,
                details: &details,
            };
            self.audit_change(change, &result);
            result.map_err(|error| error.cause)?;
        }
        Ok(budgets.iter().map(usage_json).collect())
    }

    async fn find(&self, id: &RecordId) -> Result<Record, String> {
        let found = self.store.lookup_with_result(id).await.map_err(|error| error.cause)?;
        found.ok_or_else(|| format!("there is no record {id}: it was released, settled as not run, or has expired"))
    }

    async fn budgets(&self, filter: &BudgetFilter) -> Result<Vec<Usage>, String> {
        let mut all = self.store.budgets().await.map_err(|error| error.cause)?;
        all.retain(|usage| filter.matches(&usage.counter));
        all.sort_by_cached_key(|Usage { counter, .. }| {
            [&counter.upstream, &counter.id, &counter.label].map(String::clone)
        });
        Ok(all)
    }

    /// A command that the store did not acknowledge may have taken effect, so it is recorded too.
    fn audit_change<T>(&self, change: AuditedChange, result: &crate::store::Result<T>) {
        self.audit.write(&AuditEntry {
            request_id: &random::unique_hex(),
            issuer: Some("operator"),
            subject: Some(change.operator),
            upstream: change.upstream,
            method: Some(change.method),
            name: Some(change.name),
            outcome: if result.is_ok() { "ok" } else { "STORE_UNAVAILABLE" },
            more: Some(&json::into_object(change.details.clone())),
            ..AuditEntry::after(change.started.elapsed())
        });
    }
}

fn record_json(record: &Record) -> Value {
    let origin = &record.origin;
    json!({
        "id": record.id, "state": record.state, "upstream": origin.upstream, "tool": origin.tool,
        "issuer": origin.issuer, "subject": origin.subject, "request_id": origin.request_id,
        "claimed_at": rfc3339(record.claimed_at), "ended_at": record.ended_at.map(rfc3339), "owner": record.owner,
    })
}

fn usage_json(Usage { counter, spent }: &Usage) -> Value {
    json!({
        "upstream": counter.upstream, "id": counter.id, "holder": counter.label, "key": counter.holder, "spent": spent,
    })
}
