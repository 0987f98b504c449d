//! Access: who may call what under the policies in force. It has the table of `toolgate access`, and draws the paths of
//! `toolgate flows`.

use askama::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::view::{Frame, filters};
use crate::offline::{AudienceFlows, Exit, FlowReport, FlowTarget, FlowVerdict, access_rows, find_flows};

const MAX_SOURCES_DRAWN: usize = 5;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/access", Role::Auditor, page),
        Route::get("/access", Role::Auditor, "List who may call what under the policies in force", list),
        Route::get("/access/flows", Role::Auditor, "List the paths by which each role could leak data", flows),
    ]
}

#[derive(Serialize, JsonSchema)]
struct AccessList {
    upstreams: Vec<UpstreamAccess>,
}

#[derive(Serialize, JsonSchema)]
struct UpstreamAccess {
    name: String,
    /// The digest of its policy, as audit lines have it.
    policy: String,
    /// Without a lock file, only the names and patterns in its rules are listed.
    pinned: bool,
    grants: Vec<Grant>,
}

/// What one allow grants of one tool, prompt or resource. A condition may still refuse a call.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Grant {
    /// `tool`, `prompt` or `resource`.
    kind: String,
    /// A name, a URI or a pattern. An operation is written as TOOL#OPERATION.
    name: String,
    /// For a tool `read`, `write` or `unset`. Otherwise the same as `kind`.
    effect: String,
    /// The allow. It is null where nobody may call.
    rule: Option<String>,
    who: String,
    conditions: Vec<String>,
}

#[derive(Template)]
#[template(path = "access.html")]
struct Page {
    frame: Frame,
    list: AccessList,
    flows: FlowReport,
}

async fn page(request: ConsoleRequest, input: NoInput) -> Result<Response> {
    let flows = read_flows(&request).await?;
    html(&Page { frame: request.frame("Access"), flows, list: list(request, input).await? })
}

async fn flows(request: ConsoleRequest, _: NoInput) -> Result<FlowReport> {
    read_flows(&request).await
}

async fn read_flows(request: &ConsoleRequest) -> Result<FlowReport> {
    request.site.with_project(|project| find_flows(project, &[]).map_err(ConsoleError::internal)).await
}

impl Page {
    /// The tone of a path, and its verdict as a word.
    fn verdict(exit: &Exit) -> (&'static str, &'static str) {
        match exit.verdict {
            FlowVerdict::Closed => ("good", "Closed"),
            FlowVerdict::Conditional => ("warning", "Conditional"),
            FlowVerdict::Open => ("bad", "Open"),
        }
    }

    fn sources(flows: &AudienceFlows) -> [(&'static str, &[FlowTarget]); 2] {
        [("Reads untrusted text", &flows.untrusted), ("Reads private data", &flows.private)]
    }

    /// Those that the picture has room for.
    fn first_sources(sources: &[FlowTarget]) -> &[FlowTarget] {
        &sources[..sources.len().min(MAX_SOURCES_DRAWN)]
    }
}

async fn list(request: ConsoleRequest, _: NoInput) -> Result<AccessList> {
    let listing = request.site.with_project(|project| {
        let mut upstreams = Vec::new();
        for (name, policy) in &project.policies.by_upstream {
            let rows = access_rows(project, name, policy, None);
            upstreams.push(UpstreamAccess {
                name: name.clone(),
                policy: policy.digest.clone(),
                pinned: project.is_pinned(name),
                grants: serde_json::from_value(rows.into()).map_err(ConsoleError::internal)?,
            });
        }
        Ok(AccessList { upstreams })
    });
    listing.await
}
