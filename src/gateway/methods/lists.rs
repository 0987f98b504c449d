//! Lists, whole in one page. A caller whom no rule allows anything gets empty ones, and the upstream is not asked.

use crate::catalog::Freshness;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{Operation, ReplyKind, RequestContext, Step};
use crate::json::RawObject;
use crate::mcp::Method;
use crate::policy::TargetKind;
use crate::upstream::{Failure, Listing};

/// What a list of prompts, resources or templates holds.
#[derive(Clone, Copy)]
pub(in crate::gateway) struct ListKind {
    pub kind: TargetKind,
    /// The member of the result that has the items.
    pub key: &'static str,
    /// The member of an item that rules name it by.
    pub name_key: &'static str,
}

impl ListKind {
    pub(in crate::gateway) fn of(method: Method) -> Self {
        match method {
            Method::ListPrompts => Self { kind: TargetKind::Prompt, key: "prompts", name_key: "name" },
            Method::ListTemplates => {
                Self { kind: TargetKind::Resource, key: "resourceTemplates", name_key: "uriTemplate" }
            }
            _ => Self { kind: TargetKind::Resource, key: "resources", name_key: "uri" },
        }
    }
}

pub(in crate::gateway) async fn list_tools(
    context: RequestContext<'_>,
    operation: &Operation,
) -> Result<Step, RequestError> {
    refuse_cursor(&operation.params.others)?;
    let caller = &operation.caller;
    let catalog = match context.access(caller) {
        Some(access) => {
            let peer = context.peer(&access, caller);
            let backend = context.backend();
            let reading = async {
                // A caller who has yet to log in must see tools, since it is a call that gives them the link.
                let catalog = backend.catalog(&peer, Freshness::Current).await;
                catalog
                    .or_else(|failure| failure.needs_login().then(|| backend.locked_tools()).flatten().ok_or(failure))
            };
            Some(unless_cancelled(context, reading).await?)
        }
        None => None,
    };
    Ok(Step::Done(context.filter(caller).tools(catalog.as_deref(), operation), ReplyKind::Read))
}

/// Prompts, resources or resource templates.
pub(in crate::gateway) async fn list(context: RequestContext<'_>, operation: &Operation) -> Result<Step, RequestError> {
    refuse_cursor(&operation.params.others)?;
    let ListKind { kind, key, name_key } = ListKind::of(operation.method);
    let caller = &operation.caller;
    let listing = match context.access(caller) {
        Some(access) => {
            let peer = context.peer(&access, caller);
            let reading = async {
                match context.backend().upstream.list(&peer, operation.method, key).await {
                    Err(failure) if failure.needs_login() => Ok(Listing::default()),
                    listing => listing,
                }
            };
            unless_cancelled(context, reading).await?
        }
        None => Listing::default(),
    };
    Ok(Step::Done(context.filter(caller).list(kind, key, name_key, listing), ReplyKind::Read))
}

async fn unless_cancelled<T>(
    context: RequestContext<'_>,
    reading: impl Future<Output = Result<T, Failure>>,
) -> Result<T, RequestError> {
    let read = context.client.cancellation().run_until_cancelled(reading).await;
    Ok(read.ok_or(RequestError::Cancelled)??)
}

pub(in crate::gateway) fn refuse_cursor(params: &RawObject) -> Result<(), RequestError> {
    match params.get("cursor").filter(|cursor| !cursor.is_null() && *cursor != "") {
        Some(_) => Err(RequestError::invalid_params("The list has one page, so no cursor is valid.")),
        None => Ok(()),
    }
}
