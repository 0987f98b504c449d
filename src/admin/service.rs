//! Runs an operator's command against the store, and records each change in the audit log.

use std::future::ready;
use std::time::Instant;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::change::{Change, ChangeError, ChangeLog};
use super::rows::RowSink;
use super::settlement::{RecordError, settlement};
use super::{AdminCommand, AdminRequest, BudgetFilter, Resolution};
use crate::clock::rfc3339;
use crate::json;
use crate::store::{Record, RecordId, StoreClient, Usage};

pub(crate) struct AdminService<'a> {
    pub store: &'a StoreClient,
    pub log: &'a dyn ChangeLog,
}

impl AdminService<'_> {
    /// A command that has rows gives them to `rows` in no order, and returns null.
    pub(crate) async fn execute(&self, request: AdminRequest, rows: &mut dyn RowSink) -> Result<Value, String> {
        let AdminRequest { by: operator, command, .. } = request;
        match command {
            AdminCommand::List(filter) => {
                let mut records = self.store.backend.records(&filter);
                while let Some(record) = records.try_next().await.map_err(|error| error.cause)? {
                    rows.push(record_json(&record)).await?;
                }
                Ok(Value::Null)
            }
            AdminCommand::Show(id) => {
                let record = self.find(&id).await.map_err(|error| error.to_string())?;
                let mut shown = record_json(&record);
                shown["result"] = record.result.and_then(|text| json::parse_rounding(text.as_bytes()).ok()).into();
                Ok(shown)
            }
            AdminCommand::Resolve { id, resolution, owner, note } => {
                self.resolve(&operator, &id, resolution, owner, note).await.map_err(|error| error.to_string())
            }
            AdminCommand::Budgets(filter) => {
                let mut budgets = self.budgets(&filter);
                while let Some(usage) = budgets.try_next().await? {
                    rows.push(usage_json(&usage)).await?;
                }
                Ok(Value::Null)
            }
            AdminCommand::Reset(filter) => self.reset(&operator, &filter, rows).await.map(|()| Value::Null),
            AdminCommand::Labels(target) => self.labels(&target).await,
            AdminCommand::ClearLabels { target, note } => {
                self.clear_labels(&operator, &target, note.as_deref()).await.map_err(|error| error.to_string())
            }
            AdminCommand::Blocks => self.blocks().await,
            AdminCommand::Block { request, note } => {
                self.block(&operator, &request, note.as_deref()).await.map_err(|error| error.to_string())
            }
            AdminCommand::Unblock { target, note } => {
                self.unblock(&operator, &target, note.as_deref()).await.map_err(|error| error.to_string())
            }
        }
    }

    pub(crate) async fn resolve(
        &self,
        operator: &str,
        id: &RecordId,
        resolution: Resolution,
        owner: Option<String>,
        note: Option<String>,
    ) -> Result<Value, RecordError> {
        let started = Instant::now();
        let record = self.find(id).await?;
        if owner.is_some_and(|owner| json!(record.owner) != owner) {
            return Err(RecordError::Changed);
        }
        let settlement = settlement(&record, resolution)?;
        let details = json!({ "record": id, "resolution": resolution, "was": record.state, "note": note });
        let origin = &record.origin;
        let planned = [Change::planned(operator, "writes/resolve", &origin.upstream, &origin.tool, details.clone())];
        self.log.prepare(&planned).await.map_err(RecordError::NotLogged)?;
        let settled = self.store.backend.settle(&record, settlement).await;
        if matches!(settled, Ok(false)) {
            self.log.record(&planned, &[]).await;
            return Err(RecordError::Changed);
        }
        self.log.record(&planned, &[planned[0].attempted(started, settled.is_ok())]).await;
        settled.map_err(|error| RecordError::Store(error.cause))?;
        Ok(details)
    }

    pub(crate) async fn reset_counter(&self, operator: &str, usage: &Usage) -> Result<(), ChangeError> {
        let (started, planned) = (Instant::now(), [plan_reset(operator, usage)]);
        self.log.prepare(&planned).await.map_err(ChangeError::NotLogged)?;
        self.reset_batch(std::slice::from_ref(usage), &planned, started).await.map_err(ChangeError::Store)
    }

    async fn reset(&self, operator: &str, filter: &BudgetFilter, rows: &mut dyn RowSink) -> Result<(), String> {
        let started = Instant::now();
        let mut batches = self.budgets(filter).chunks(self.log.batch_size());
        let mut count = 0;
        while let Some(batch) = batches.next().await {
            let failure = |cause: String| match count {
                0 => format!("{cause}, so nothing is changed"),
                _ => format!("{cause}, so only {count} counters are reset"),
            };
            let batch = batch.into_iter().collect::<Result<Vec<_>, _>>().map_err(failure)?;
            let planned: Vec<_> = batch.iter().map(|usage| plan_reset(operator, usage)).collect();
            self.log.prepare(&planned).await.map_err(failure)?;
            self.reset_batch(&batch, &planned, started).await?;
            count += batch.len();
            for usage in &batch {
                rows.push(usage_json(usage)).await?;
            }
        }
        Ok(())
    }

    /// Stops at the first counter that the store does not acknowledge.
    async fn reset_batch(&self, batch: &[Usage], planned: &[Change], started: Instant) -> Result<(), String> {
        let mut attempted = Vec::new();
        let mut result = Ok(());
        for (usage, change) in batch.iter().zip(planned) {
            result = self.store.backend.reset(&usage.counter).await;
            attempted.push(change.attempted(started, result.is_ok()));
            if result.is_err() {
                break;
            }
        }
        self.log.record(planned, &attempted).await;
        result.map_err(|error| error.cause)
    }

    async fn find(&self, id: &RecordId) -> Result<Record, RecordError> {
        let found = self.store.backend.lookup_with_result(id).await.map_err(|error| RecordError::Store(error.cause))?;
        found.ok_or_else(|| RecordError::Missing(id.clone()))
    }

    fn budgets<'a>(&'a self, filter: &'a BudgetFilter) -> BoxStream<'a, Result<Usage, String>> {
        let matching = self.store.backend.budgets().try_filter(|usage| ready(filter.matches(&usage.counter)));
        matching.map_err(|error| error.cause).boxed()
    }
}

fn plan_reset(operator: &str, Usage { counter, spent }: &Usage) -> Change {
    let details = json!({ "holder": counter.label, "spent": spent });
    Change::planned(operator, "budgets/reset", &counter.upstream, &counter.id, details)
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
