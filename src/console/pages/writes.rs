//! Unknown writes: those that were sent and got no usable answer. An operator settles them under their own name.

use std::collections::BTreeMap;

use askama::Template;
use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::admin::{AdminService, RecordError, Resolution, may_still_run_for};
use crate::clock::millis;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, check_after, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::view::{Frame, Timestamp, filters};
use crate::store::{Record, RecordFilter, RecordId, RecordState};

const PAGE_SIZE: usize = 100;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/writes", Role::Operator, list_page),
        Route::page("/writes/{id}", Role::Operator, write_page),
        Route::form("/writes/{id}/resolve", Role::Operator, resolve_form),
        Route::get("/writes", Role::Operator, "List write records, oldest first", list),
        Route::get("/writes/{id}", Role::Operator, "Show a write record", show),
        Route::post("/writes/{id}/resolve", Role::Operator, "Settle a write record", resolve),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct WriteQuery {
    /// Default: unknown.
    state: Option<RecordState>,
    upstream: Option<String>,
    tool: Option<String>,
    subject: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct WriteList {
    writes: Vec<Write>,
    /// Pass this as `after` for the next page. It is null on the last one.
    next: Option<String>,
}

/// The record of a write that had an idempotency key. Its key and arguments are not stored.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Write {
    id: String,
    state: RecordState,
    upstream: String,
    tool: String,
    issuer: String,
    subject: String,
    /// Finds the call in the audit log.
    request_id: String,
    claimed_at: Timestamp,
    ended_at: Option<Timestamp>,
    /// Until then the server may still carry the write out, and it cannot be settled as not run.
    may_run_until: Option<Timestamp>,
    /// Changes whenever another attempt takes the record over.
    owner: String,
}

#[derive(Deserialize, JsonSchema)]
struct Settle {
    /// After `done`, retries get ALREADY_DONE. After `not_run` or `clear_error`, the next retry runs the write.
    resolution: Resolution,
    /// The reason, for the audit log.
    note: Option<String>,
    /// Settles the record only if it still has this `owner`.
    owner: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Settled {
    id: String,
    resolution: Resolution,
}

#[derive(Template)]
#[template(path = "writes.html")]
struct ListPage {
    frame: Frame,
    list: WriteList,
}

#[derive(Template)]
#[template(path = "write.html")]
struct WritePage {
    frame: Frame,
    write: Write,
}

async fn list_page(request: ConsoleRequest, query: WriteQuery) -> Result<Response> {
    let frame = request.frame("Unknown writes");
    let unknown = WriteQuery { state: None, upstream: None, tool: None, subject: None, ..query };
    html(&ListPage { frame, list: list(request, unknown).await? })
}

async fn write_page(request: ConsoleRequest, input: NoInput) -> Result<Response> {
    html(&WritePage { frame: request.frame("Settle a write"), write: show(request, input).await? })
}

async fn resolve_form(request: ConsoleRequest, form: Settle) -> Result<Response> {
    let notice = match settle(&request, form).await?.resolution {
        Resolution::Done => "The write is settled as done. A retry will be told so, and will not run it.",
        Resolution::NotRun | Resolution::ClearError => "The write is settled as not run. The next retry will run it.",
    };
    request.redirect("/writes", notice)
}

/// The store yields records in no order, so the oldest are kept while all are read.
async fn list(request: ConsoleRequest, query: WriteQuery) -> Result<WriteList> {
    let WriteQuery { state, upstream, tool, subject, after } = query;
    check_after(after.as_deref(), 15)?;
    let filter = RecordFilter { state: state.or(Some(RecordState::Unknown)), upstream, tool, subject };
    let store = &request.gateway().store;
    let mut records = store.backend.records(&filter);
    let mut oldest = BTreeMap::new();
    let mut has_more = false;
    while let Some(record) = store.count_error(records.try_next().await)? {
        let position = format!("{:015}-{}", record.claimed_at, record.id);
        if after.as_ref().is_none_or(|after| position > *after) {
            oldest.insert(position, Write::from(record));
        }
        if oldest.len() > PAGE_SIZE {
            oldest.pop_last();
            has_more = true;
        }
    }
    let next = oldest.last_key_value().filter(|_| has_more).map(|(position, _)| position.clone());
    Ok(WriteList { writes: oldest.into_values().collect(), next })
}

async fn show(request: ConsoleRequest, _: NoInput) -> Result<Write> {
    let store = &request.gateway().store;
    let record = store.count_error(store.backend.lookup(&record_id(&request)?).await)?;
    record.map(Write::from).ok_or_else(no_such_record)
}

async fn resolve(request: ConsoleRequest, body: Settle) -> Result<Settled> {
    settle(&request, body).await
}

async fn settle(request: &ConsoleRequest, Settle { resolution, note, owner }: Settle) -> Result<Settled> {
    let (id, note) = (record_id(request)?, request.note(note)?);
    let service = AdminService { store: &request.gateway().store, log: &request.change_log() };
    service.resolve(&request.person.caller.subject, &id, resolution, owner, note).await.map_err(not_settled)?;
    Ok(Settled { id: id.to_string(), resolution })
}

/// The id may also be the request id of a call, which ends in its record's id.
fn record_id(request: &ConsoleRequest) -> Result<RecordId> {
    RecordId::parse(request.parameter("id").rsplit('.').next().unwrap_or_default()).ok_or_else(no_such_record)
}

fn no_such_record() -> ConsoleError {
    ConsoleError::not_found("There is no such write. It may have been settled as not run, or have expired.")
}

fn not_settled(error: RecordError) -> ConsoleError {
    match error {
        RecordError::Missing(_) => no_such_record(),
        RecordError::Changed => ConsoleError::conflict("The write has changed since you read it. Look at it again."),
        RecordError::HoldsNoError => ConsoleError::conflict("The write's record holds no error to clear."),
        RecordError::Running => ConsoleError::conflict("The write is still running."),
        RecordError::Done => ConsoleError::conflict("The write is already known to be done."),
        RecordError::MayStillRun(wait) => ConsoleError::conflict(format!(
            "The server may still carry the write out. It can be settled as not run in {}.",
            humantime::format_duration(wait)
        )),
        RecordError::NotLogged(_) => {
            ConsoleError::unavailable("The audit log cannot be written, so nothing is changed.")
        }
        RecordError::Store(cause) => ConsoleError::store_unavailable(&cause),
    }
}

impl From<Record> for Write {
    fn from(record: Record) -> Self {
        let wait = may_still_run_for(&record).filter(|_| record.state != RecordState::Done);
        Self {
            id: record.id.to_string(),
            state: record.state,
            claimed_at: Timestamp(record.claimed_at),
            ended_at: record.ended_at.map(Timestamp),
            may_run_until: wait.map(|wait| Timestamp(record.seen_at + millis(wait))),
            owner: json!(record.owner).as_str().unwrap_or_default().to_owned(),
            upstream: record.origin.upstream,
            tool: record.origin.tool,
            issuer: record.origin.issuer,
            subject: record.origin.subject,
            request_id: record.origin.request_id,
        }
    }
}
