//! Labels: what a caller's earlier calls have put in `seen`, and clearing that.

use askama::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admin::{AdminService, LabelTarget};
use crate::clock::now_ms;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::Route;
use crate::console::view::{Frame, ShownLabel, filters};
use crate::text::truncate;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/callers/labels", Role::Operator, page),
        Route::form("/callers/clear", Role::Operator, clear_form),
        Route::get("/callers/labels", Role::Operator, "List the labels on a caller's earlier calls", list),
        Route::post("/callers/clear", Role::Operator, "Clear a caller's labels on every replica", clear),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct LabelQuery {
    /// Exactly as the audit log has it.
    subject: String,
    /// By the name that policies use. Default: every issuer.
    issuer: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct CallersLabels {
    subject: String,
    lists: Vec<LabelList>,
}

#[derive(Serialize, JsonSchema)]
struct LabelList {
    issuer: String,
    /// The value of `labels.by`. It is null where each caller has one list.
    by: Option<String>,
    labels: Vec<ShownLabel>,
}

/// A misspelled `issuer` must not widen the change to every issuer, so no other member is accepted.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Clearing {
    /// Exactly as the audit log has it.
    subject: String,
    /// By the name that policies use. Default: every issuer.
    issuer: Option<String>,
    /// The reason, for the audit log.
    note: Option<String>,
    #[serde(default, rename = "form_token")]
    #[schemars(skip)]
    _form_token: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ClearedLabels {
    subject: String,
    issuer: Option<String>,
    /// The labels that the caller had.
    cleared: Vec<String>,
}

#[derive(Template)]
#[template(path = "labels.html")]
struct Page {
    frame: Frame,
    issuer: Option<String>,
    is_own: bool,
    labels: CallersLabels,
}

async fn page(request: ConsoleRequest, query: LabelQuery) -> Result<Response> {
    let (frame, is_own) = (request.frame("Labels"), request.is_own_subject(&query.subject));
    html(&Page { frame, issuer: query.issuer.clone(), is_own, labels: list(request, query).await? })
}

async fn list(request: ConsoleRequest, LabelQuery { subject, issuer }: LabelQuery) -> Result<CallersLabels> {
    let target = target(&request, &subject, issuer.as_deref())?;
    let stored = target.lists(&request.gateway().store).await;
    let lists =
        stored.map_err(|error| ConsoleError::store_unavailable(&error.cause))?.into_iter().map(|(issuer, list)| {
            let labels = list.in_force(now_ms()).map(ShownLabel::from).collect();
            LabelList { issuer: issuer.to_owned(), by: list.partition, labels }
        });
    Ok(CallersLabels { subject, lists: lists.collect() })
}

async fn clear_form(request: ConsoleRequest, form: Clearing) -> Result<Response> {
    let ClearedLabels { subject, .. } = clear_labels(&request, form).await?;
    request.redirect("/callers", &format!("The labels of {} are cleared.", truncate(&subject, 200)))
}

async fn clear(request: ConsoleRequest, body: Clearing) -> Result<ClearedLabels> {
    clear_labels(&request, body).await
}

/// An agent that acts with an operator's token could otherwise lift the rules on what it has read.
async fn clear_labels(
    request: &ConsoleRequest,
    Clearing { subject, issuer, note, .. }: Clearing,
) -> Result<ClearedLabels> {
    if request.is_own_subject(&subject) {
        return Err(ConsoleError::forbidden(
            "You cannot clear your own labels, or those of an agent that you own. Ask another operator.",
        ));
    }
    let target = target(request, &subject, issuer.as_deref())?;
    let (note, log) = (request.note(note)?, request.change_log());
    let service = AdminService { store: &request.gateway().store, log: &log };
    let change = service.clear_labels(&request.person.caller.subject, &target, note.as_deref()).await?;
    let cleared = serde_json::from_value(change["cleared"].clone()).map_err(ConsoleError::internal)?;
    Ok(ClearedLabels { subject, issuer, cleared })
}

fn target(request: &ConsoleRequest, subject: &str, issuer: Option<&str>) -> Result<LabelTarget> {
    LabelTarget::new(subject, issuer, &request.site.snapshot.config.auth)
        .map_err(|cause| ConsoleError::invalid(format!("The caller cannot be found, because {cause}.")))
}
