//! Callers: who is blocked, blocking and unblocking, and the [budgets](super::budgets).

use askama::Template;
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::budgets::{self, BudgetList, BudgetQuery};
use crate::admin::{AdminService, BlockRequest};
use crate::blocks::{self, Issuer, Target};
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::view::{Frame, Timestamp, filters};
use crate::text::truncate;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/callers", Role::Operator, page),
        Route::page("/callers/block", Role::Operator, filled_page),
        Route::form("/callers/block", Role::Operator, block_form),
        Route::form("/callers/unblock", Role::Operator, unblock_form),
        Route::get("/callers", Role::Operator, "List the blocked callers", list),
        Route::post("/callers/block", Role::Operator, "Block a caller on every replica", block),
        Route::post("/callers/unblock", Role::Operator, "Lift a caller's block", unblock),
    ]
}

#[derive(Serialize, JsonSchema)]
struct CallerList {
    /// In the order of their subjects.
    blocked: Vec<Block>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Block {
    subject: String,
    /// It is null if the subject is blocked under every issuer.
    issuer: Option<String>,
    blocked_at: Timestamp,
    /// The operator who made the block.
    by: String,
    /// That operator's issuer, which is `operator` for the command line.
    by_issuer: Option<String>,
    note: Option<String>,
    /// The subject is the person who asks, or an agent that they own, so they cannot lift the block.
    own: bool,
}

/// A misspelled `issuer` must not widen the change to every issuer, so no other member is accepted.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    /// Exactly as the audit log has it.
    subject: String,
    /// By the name that policies use. Default: every issuer.
    issuer: Option<String>,
    /// The reason, for the audit log.
    note: Option<String>,
    /// Block the subject as it is, also with spaces at its ends or invisible characters.
    #[serde(default)]
    exact: bool,
    #[serde(default, rename = "form_token")]
    #[schemars(skip)]
    _form_token: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "BlockChange")]
struct Changed {
    subject: String,
    issuer: Option<String>,
    blocked: bool,
    /// The block is made, but a caller with a similar subject may have been meant.
    warning: Option<String>,
}

/// What the form for a block is filled with. A link can choose whom to block, and nothing else.
#[derive(Default, Deserialize)]
struct BlockForm {
    subject: Option<String>,
    issuer: Option<String>,
    #[serde(skip)]
    note: Option<String>,
    #[serde(skip)]
    refusal: Option<String>,
    #[serde(skip)]
    warning: Option<String>,
}

#[derive(Template)]
#[template(path = "callers.html")]
struct CallersPage {
    frame: Frame,
    list: CallerList,
    issuers: Vec<String>,
    form: BlockForm,
    query: BudgetQuery,
    budgets: BudgetList,
}

async fn page(request: ConsoleRequest, query: BudgetQuery) -> Result<Response> {
    render(request, BlockForm::default(), query).await
}

async fn filled_page(request: ConsoleRequest, form: BlockForm) -> Result<Response> {
    render(request, form, BudgetQuery::default()).await
}

async fn render(request: ConsoleRequest, form: BlockForm, query: BudgetQuery) -> Result<Response> {
    let issuers = request.site.snapshot.config.auth.issuers().into_iter().map(str::to_owned).collect();
    // Listing the budgets scans the store, which an open page must not do again and again.
    let budgets = if request.is_refresh { BudgetList::default() } else { budgets::fullest(&request, &query).await? };
    html(&CallersPage {
        frame: request.frame("Callers"),
        issuers,
        form,
        query,
        budgets,
        list: list(request, NoInput {}).await?,
    })
}

async fn block_form(request: ConsoleRequest, form: Change) -> Result<Response> {
    let blocked = format!("{} is blocked", truncate(&form.subject, 200));
    match add_block(&request, form.clone()).await {
        Ok(Changed { warning: None, .. }) => {
            request.redirect("/callers", &format!("{blocked}. Replicas of this version follow within 2 seconds."))
        }
        Ok(Changed { warning: Some(warning), .. }) => {
            let warning = Some(format!("{blocked}, but {warning}."));
            filled_page(request, BlockForm { warning, ..BlockForm::default() }).await
        }
        Err(refusal) if matches!(refusal.status, StatusCode::BAD_REQUEST | StatusCode::CONFLICT) => {
            let Change { subject, issuer, note, .. } = form;
            let form =
                BlockForm { subject: Some(subject), issuer, note, refusal: Some(refusal.message), warning: None };
            let mut response = filled_page(request, form).await?;
            *response.status_mut() = refusal.status;
            Ok(response)
        }
        Err(error) => Err(error),
    }
}

async fn unblock_form(request: ConsoleRequest, form: Change) -> Result<Response> {
    let Changed { subject, .. } = lift_block(&request, form).await?;
    request.redirect("/callers", &format!("The block on {} is lifted.", truncate(&subject, 200)))
}

async fn list(request: ConsoleRequest, _: NoInput) -> Result<CallerList> {
    let list = blocks::read(&request.gateway().store).await.map_err(|cause| ConsoleError::store_unavailable(&cause))?;
    Ok(CallerList { blocked: list.in_force().map(|block| Block::of(&request, block)).collect() })
}

async fn block(request: ConsoleRequest, body: Change) -> Result<Changed> {
    add_block(&request, body).await
}

async fn unblock(request: ConsoleRequest, body: Change) -> Result<Changed> {
    lift_block(&request, body).await
}

async fn add_block(request: &ConsoleRequest, Change { subject, issuer, note, exact, .. }: Change) -> Result<Changed> {
    let (config, person) = (&request.site.snapshot.config, &request.person.caller);
    let block = BlockRequest::new(&subject, issuer.as_deref(), exact, config);
    let block = block.map_err(|cause| ConsoleError::invalid(format!("Nothing is changed: {cause}.")))?;
    if subject == person.subject && block.target.covers(&Issuer::named(&person.issuer, &Issuer::all(&config.auth))) {
        return Err(ConsoleError::invalid(
            "You cannot block yourself here, because you could not undo it. Ask another operator, or use \
             `toolgate callers block`.",
        ));
    }
    let (note, log) = (request.note(note)?, request.change_log());
    let service = AdminService { store: &request.gateway().store, log: &log };
    let change = service.block(&person.subject, &block, note.as_deref()).await?;
    follow_change(request).await;
    Ok(Changed { subject, issuer, blocked: true, warning: change["warning"].as_str().map(str::to_owned) })
}

async fn lift_block(request: &ConsoleRequest, Change { subject, issuer, note, .. }: Change) -> Result<Changed> {
    if request.is_own_subject(&subject) {
        return Err(ConsoleError::forbidden(
            "You cannot unblock yourself or an agent that you own. Ask another operator.",
        ));
    }
    let target = Target::new(&subject, issuer.as_deref(), &request.site.snapshot.config.auth);
    let (note, log) = (request.note(note)?, request.change_log());
    let service = AdminService { store: &request.gateway().store, log: &log };
    service.unblock(&request.person.caller.subject, &target, note.as_deref()).await?;
    follow_change(request).await;
    Ok(Changed { subject, issuer, blocked: false, warning: None })
}

/// Puts the change in force at this replica at once. If that fails, its next refresh does.
async fn follow_change(request: &ConsoleRequest) {
    let _ = request.gateway().blocks.refresh(&request.gateway().store).await;
}

impl Block {
    fn of(request: &ConsoleRequest, block: &blocks::Block) -> Self {
        Self {
            subject: block.target.subject.clone(),
            issuer: block.target.issuer_name().map(str::to_owned),
            blocked_at: Timestamp(block.changed_at),
            by: block.by.clone().unwrap_or_default(),
            by_issuer: block.by_issuer.clone(),
            note: block.note.clone(),
            own: request.is_own_subject(&block.target.subject),
        }
    }
}
