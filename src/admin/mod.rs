//! What an operator does to write records and budgets, on either store, also while a gateway runs.

mod socket;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::socket::{ask_gateway, listen};
use crate::clock::rfc3339;
use crate::crypto::random;
use crate::store::{Record, RecordFilter, RecordId, RecordState, Settlement, Store, Usage};
use crate::telemetry::{AuditEntry, AuditLog};
use crate::{idempotency, json};

#[derive(Serialize, Deserialize)]
pub(crate) struct AdminRequest {
    /// Who gives it, for the audit log.
    pub by: String,
    pub command: AdminCommand,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum AdminCommand {
    List(RecordFilter),
    Show(RecordId),
    Resolve { id: RecordId, resolution: Resolution, owner: Option<String>, note: Option<String> },
    Budgets(Counters),
    Reset(Counters),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Resolution {
    Done,
    NotRun,
    ClearError,
}

/// Picks budget counters. `None` is any.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub upstream: Option<String>,
    pub id: Option<String>,
    pub holder: Option<String>,
}

pub(crate) struct AdminService<'a> {
    pub store: &'a dyn Store,
    pub audit: &'a AuditLog,
}

type Answer<T = Value> = Result<T, String>;

impl AdminService<'_> {
    pub(crate) async fn execute(&self, AdminRequest { by, command }: AdminRequest) -> Answer {
        if matches!(command, AdminCommand::Resolve { .. } | AdminCommand::Reset(_)) && self.audit.is_failing() {
            return Err("the audit log cannot be written, so nothing is changed".to_owned());
        }
        match command {
            AdminCommand::List(filter) => {
                let mut records = self.store.records(&filter).await.map_err(|error| error.cause)?;
                records.sort_by_key(|record| record.claimed_at);
                Ok(records.iter().map(describe).collect())
            }
            AdminCommand::Show(id) => {
                let record = self.find(&id).await?;
                let mut shown = describe(&record);
                shown["result"] = record.result.and_then(|it| json::parse_rounding(it.as_bytes()).ok()).into();
                Ok(shown)
            }
            AdminCommand::Resolve { id, resolution, owner, note } => {
                self.resolve(&by, &id, resolution, owner, note).await
            }
            AdminCommand::Budgets(counters) => Ok(self.budgets(&counters).await?.iter().map(usage).collect()),
            AdminCommand::Reset(counters) => {
                let (started, found) = (Instant::now(), self.budgets(&counters).await?);
                for one in &found {
                    let reset = self.store.reset(&one.counter).await;
                    let details = json!({ "holder": one.counter.label, "spent": one.spent });
                    self.audit(
                        &by,
                        started,
                        ["budgets/reset", &one.counter.upstream, &one.counter.id],
                        details,
                        reset,
                    )?;
                }
                Ok(found.iter().map(usage).collect())
            }
        }
    }

    async fn resolve(
        &self,
        by: &str,
        id: &RecordId,
        resolution: Resolution,
        owner: Option<String>,
        note: Option<String>,
    ) -> Answer {
        let (started, record) = (Instant::now(), self.find(id).await?);
        let changed = "the record has changed meanwhile; look at it again";
        if owner.is_some_and(|owner| json!(record.owner) != owner) {
            return Err(changed.to_owned());
        }
        let settled = self.store.settle(&record, settlement(&record, resolution)?).await;
        if matches!(settled, Ok(false)) {
            return Err(changed.to_owned());
        }
        let details = json!({ "record": id, "resolution": resolution, "was": record.state, "note": note });
        let about = ["writes/resolve", &record.origin.upstream, &record.origin.tool];
        self.audit(by, started, about, details.clone(), settled.map(drop)).map(|()| details)
    }

    async fn find(&self, id: &RecordId) -> Answer<Record> {
        let found = self.store.lookup(id).await.map_err(|error| error.cause)?;
        found.ok_or_else(|| format!("there is no record {id}: it was released, settled as not run, or has expired"))
    }

    async fn budgets(&self, wanted: &Counters) -> Answer<Vec<Usage>> {
        let mut all = self.store.budgets().await.map_err(|error| error.cause)?;
        let same = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
        all.retain(|Usage { counter, .. }| {
            !counter.is_own()
                && same(&wanted.upstream, &counter.upstream)
                && same(&wanted.id, &counter.id)
                && (same(&wanted.holder, &counter.label) || same(&wanted.holder, &counter.holder))
        });
        all.sort_by_cached_key(|Usage { counter, .. }| {
            [&counter.upstream, &counter.id, &counter.label].map(String::clone)
        });
        Ok(all)
    }

    /// A command that the store did not acknowledge may have taken effect, so it is recorded too.
    fn audit(
        &self,
        by: &str,
        started: Instant,
        [method, upstream, name]: [&str; 3],
        details: Value,
        done: crate::store::Result<()>,
    ) -> Answer<()> {
        self.audit.write(&AuditEntry {
            request_id: &random::unique_hex(),
            issuer: Some("operator"),
            subject: Some(by),
            upstream,
            method: Some(method),
            name: Some(name),
            outcome: if done.is_ok() { "ok" } else { "STORE_UNAVAILABLE" },
            more: Some(&json::into_object(details)),
            ..AuditEntry::after(started.elapsed())
        });
        done.map_err(|error| error.cause)
    }
}

fn settlement(record: &Record, resolution: Resolution) -> Answer<Settlement> {
    let wait = (record.claimed_at + record.origin.max_duration_ms).saturating_sub(record.seen_at);
    let refusal = match (record.state, resolution) {
        (RecordState::Done, Resolution::ClearError) if record.result.clone().is_some_and(idempotency::is_error) => {
            return Ok(Settlement::NotRun);
        }
        (_, Resolution::ClearError) => "the record holds no error".to_owned(),
        (RecordState::Running, _) => "the write is still running".to_owned(),
        (RecordState::Done, _) => {
            "the write is done; if it holds an error that had no effect, use --clear-error".to_owned()
        }
        (RecordState::Unknown | RecordState::Waiting, Resolution::Done) => return Ok(Settlement::Done),
        (RecordState::Unknown | RecordState::Waiting, Resolution::NotRun) if wait == 0 => {
            return Ok(Settlement::NotRun);
        }
        (RecordState::Unknown | RecordState::Waiting, Resolution::NotRun) => {
            let wait = humantime::format_duration(Duration::from_secs(wait.div_ceil(1000)));
            format!("the write may yet run, because `max_duration` has not passed since its claim; try again in {wait}")
        }
    };
    Err(refusal)
}

fn describe(record: &Record) -> Value {
    let origin = &record.origin;
    json!({
        "id": record.id, "state": record.state, "upstream": origin.upstream, "tool": origin.tool,
        "issuer": origin.issuer, "subject": origin.subject, "request_id": origin.request_id,
        "claimed_at": rfc3339(record.claimed_at), "ended_at": record.ended_at.map(rfc3339), "owner": record.owner,
    })
}

fn usage(Usage { counter, spent }: &Usage) -> Value {
    json!({ "upstream": counter.upstream, "id": counter.id, "holder": counter.label, "key": counter.holder, "spent": spent })
}
