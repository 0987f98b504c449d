//! The list of requests. It shortens arguments, so it has no button that decides.

use askama::Template;
use serde::Deserialize;

use super::api::{self, ApprovalList, ListQuery};
use super::arguments::Preview;
use crate::console::error::Result;
use crate::console::http::{Response, html};
use crate::console::request::ConsoleRequest;
use crate::console::view::{Frame, filters};
use crate::gateway::approvals::{ApprovalAction, ApprovalState};

const PAGE_SIZE: usize = 20;

#[derive(Deserialize)]
pub(super) struct Query {
    state: Option<ApprovalState>,
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "approvals.html")]
struct ListPage {
    frame: Frame,
    state: ApprovalState,
    list: ApprovalList,
}

impl ListPage {
    const TABS: [(ApprovalState, &str); 5] = [
        (ApprovalState::Pending, "Waiting"),
        (ApprovalState::Approved, "Approved"),
        (ApprovalState::Used, "Used"),
        (ApprovalState::Denied, "Denied"),
        (ApprovalState::Revoked, "Revoked"),
    ];
}

pub(super) async fn show(request: ConsoleRequest, Query { state, after }: Query) -> Result<Response> {
    let state = state.unwrap_or(ApprovalState::Pending);
    let list = api::list(&request, ListQuery { state: Some(state), after, limit: Some(PAGE_SIZE) }).await?;
    html(&ListPage { frame: request.frame("Approvals"), state, list })
}
