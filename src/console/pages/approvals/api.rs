//! `/api/approvals`. The pages use the same functions.

use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approval::Approval;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::check_after;
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::gateway::approvals::{ApprovalAction, ApprovalError, ApprovalQuery, ApprovalState, Approvals};

/// Each request on a page comes with its arguments, which may take 256 KiB.
const MAX_PAGE_SIZE: usize = 50;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get(
            "/approvals",
            Role::Member,
            "List the approval requests that this person may see, newest first",
            |request, query| async move { list(&request, query).await },
        ),
        Route::get("/approvals/{id}", Role::Member, "Show an approval request", |request, _: NoInput| async move {
            show(&request).await
        }),
        Route::post("/approvals/{id}/approve", Role::Member, "Approve a pending request", |request, body| async move {
            decide(&request, ApprovalAction::Approve, body).await
        }),
        Route::post("/approvals/{id}/deny", Role::Member, "Deny a pending request", |request, body| async move {
            decide(&request, ApprovalAction::Deny, body).await
        }),
        Route::post(
            "/approvals/{id}/revoke",
            Role::Member,
            "Revoke a request that is pending, or approved and unused",
            |request, body| async move { decide(&request, ApprovalAction::Revoke, body).await },
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListQuery {
    /// Default: every state.
    pub state: Option<ApprovalState>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// The most requests on one page. Default: 50.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    pub limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ApprovalList {
    /// Those that this person may decide or has asked for. Auditors and operators see all.
    pub approvals: Vec<Approval>,
    /// Pass this as `after` for the next page. It is null on the last one.
    pub next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Note {
    /// For the audit log and the request's page. The agent is told the note of a denial.
    pub note: Option<String>,
}

pub(super) async fn list(request: &ConsoleRequest, query: ListQuery) -> Result<ApprovalList> {
    let limit = query.limit.unwrap_or(MAX_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&limit) {
        return Err(ConsoleError::invalid(format!("`limit` must be from 1 to {MAX_PAGE_SIZE}.")));
    }
    check_after(query.after.as_deref(), 15)?;
    let (approvals, viewer) = (Approvals::of(request.gateway()), request.viewer());
    let page = approvals.list(viewer, &ApprovalQuery { state: query.state, cursor: query.after, limit }).await?;
    let loads = page.requests.into_iter().map(|found| Approval::load(approvals, viewer, found));
    Ok(ApprovalList { approvals: try_join_all(loads).await?, next: page.next })
}

pub(super) async fn show(request: &ConsoleRequest) -> Result<Approval> {
    let (approvals, viewer) = (Approvals::of(request.gateway()), request.viewer());
    let found = approvals.show(viewer, request.parameter("id")).await?;
    Approval::load(approvals, viewer, found).await
}

pub(super) async fn decide(request: &ConsoleRequest, action: ApprovalAction, Note { note }: Note) -> Result<Approval> {
    let (approvals, viewer) = (Approvals::of(request.gateway()), request.viewer());
    let decided = approvals.decide(viewer, request.parameter("id"), action, request.note(note)?).await?;
    Approval::load(approvals, viewer, decided).await
}

impl From<ApprovalError> for ConsoleError {
    fn from(error: ApprovalError) -> Self {
        let message = error.to_string();
        match error {
            ApprovalError::NotFound => Self::not_found(message),
            ApprovalError::Forbidden(_) => Self::forbidden(message),
            ApprovalError::Conflict(_) => Self::conflict(message),
            ApprovalError::Unavailable(cause) => {
                tracing::warn!(cause, "the console cannot serve approval requests");
                Self::unavailable(message).with_advice_after_change("Your decision may not last, so send it again.")
            }
        }
    }
}
