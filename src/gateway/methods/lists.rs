//! Lists, whole in one page. A caller whom no rule allows anything gets empty ones, and the upstream is not asked.

use crate::catalog::Freshness;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{Operation, ReplyKind, RequestContext, Step};
use crate::json::RawObject;
use crate::mcp::Method;
use crate::policy::TargetKind;

pub(in crate::gateway) async fn list_tools(
    context: RequestContext<'_>,
    operation: &Operation,
) -> Result<Step, RequestError> {
    refuse_cursor(&operation.params.others)?;
    let caller = &operation.caller;
    let catalog = match context.access(caller) {
        Some(access) => Some(context.backend().catalog(&context.peer(&access, caller), Freshness::Current).await?),
        None => None,
    };
    Ok(Step::Done(context.filter(caller).tools(catalog.as_deref()), ReplyKind::Read))
}

/// Prompts, resources or resource templates.
pub(in crate::gateway) async fn list(context: RequestContext<'_>, operation: &Operation) -> Result<Step, RequestError> {
    refuse_cursor(&operation.params.others)?;
    let (kind, key, name_key) = match operation.method {
        Method::ListPrompts => (TargetKind::Prompt, "prompts", "name"),
        Method::ListTemplates => (TargetKind::Resource, "resourceTemplates", "uriTemplate"),
        _ => (TargetKind::Resource, "resources", "uri"),
    };
    let caller = &operation.caller;
    let items = match context.access(caller) {
        Some(access) => context.backend().upstream.list(&context.peer(&access, caller), operation.method, key).await?,
        None => Vec::new(),
    };
    Ok(Step::Done(context.filter(caller).list(kind, key, name_key, items), ReplyKind::Read))
}

fn refuse_cursor(params: &RawObject) -> Result<(), RequestError> {
    match params.get("cursor").filter(|cursor| !cursor.is_null() && *cursor != "") {
        Some(_) => Err(RequestError::invalid_params("The list has one page, so no cursor is valid.")),
        None => Ok(()),
    }
}
