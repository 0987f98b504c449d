//! One request with all its arguments, and the form that decides it.

use askama::Template;
use http::StatusCode;
use serde::Deserialize;

use super::api::{self, Note};
use super::approval::Approval;
use super::arguments::Rows;
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::request::ConsoleRequest;
use crate::console::route::NoInput;
use crate::console::view::{Frame, filters};
use crate::gateway::approvals::{ApprovalAction, ApprovalState};

#[derive(Deserialize)]
pub(super) struct Form {
    decision: ApprovalAction,
    note: Option<String>,
}

#[derive(Template)]
#[template(path = "approval.html")]
struct RequestPage<'a> {
    frame: Frame,
    approval: &'a Approval,
    arguments: Rows<'a>,
    /// Why the form that was just sent has changed nothing.
    refusal: Option<ConsoleError>,
}

pub(super) async fn show(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    render(&request, None).await
}

/// A request's arguments never change, and its id is never used again. So a form can be stale only about the state,
/// which the service checks as it decides.
pub(super) async fn decide(request: ConsoleRequest, Form { decision, note }: Form) -> Result<Response> {
    let approval = match api::decide(&request, decision, Note { note }).await {
        Ok(approval) => approval,
        // The page shows who was quicker.
        Err(refusal) if refusal.status == StatusCode::CONFLICT => {
            let mut response = render(&request, Some(refusal)).await?;
            *response.status_mut() = StatusCode::CONFLICT;
            return Ok(response);
        }
        Err(error) => return Err(error),
    };
    let notice = match decision {
        ApprovalAction::Approve if approval.state == ApprovalState::Pending => {
            "Your approval is recorded. The request still needs someone else's."
        }
        ApprovalAction::Approve => "Your approval is recorded.",
        ApprovalAction::Deny => "Your denial is recorded.",
        ApprovalAction::Revoke => "You have revoked the request.",
    };
    request.redirect(&format!("/approvals/{}", approval.id), notice)
}

async fn render(request: &ConsoleRequest, refusal: Option<ConsoleError>) -> Result<Response> {
    let approval = &api::show(request).await?;
    html(&RequestPage { frame: request.frame("Approval request"), approval, arguments: Rows::of(approval), refusal })
}
