//! Finds the member that a request is for, and that member's own name for its target.
//!
//! This comes before every check. Policies, pins, limits, approvals and write records know only that pair, so a call is
//! the same call at whichever endpoint it is made.

use crate::caller::Caller;
use crate::gateway::refusal::{Code, RequestError, messages};
use crate::gateway::request::{AuditRecord, EndpointContext, Operation, RequestContext, required_text};
use crate::gateway::state::Endpoint;
use crate::json::RawObject;
use crate::mcp::Method;
use crate::policy::{Denial, UriOwner};

/// Puts the member's own name for a tool or a prompt into `operation` and `record`.
pub(in crate::gateway) fn resolve<'a>(
    context: EndpointContext<'a>,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<RequestContext<'a>, RequestError> {
    let endpoint = &context.route.endpoint;
    record.member = None;
    let backend = &endpoint.members[find_member(context, operation, record)?];
    record.member = Some(backend.clone());
    // What another member's limits have counted does not count here.
    if operation.member.replace(backend.name.clone()).is_some_and(|earlier| earlier != backend.name) {
        operation.counted_rates.clear();
    }
    if operation.resumption.as_ref().is_some_and(|it| it.continuation.resolved_to != operation.resolved_to()) {
        let message =
            "The gateway's config has changed since the question was asked, and the call now leads elsewhere.";
        return Err(RequestError::invalid_params(message));
    }
    context.client.count_against(&backend.name)?;
    Ok(context.at(backend))
}

/// Gives the member's place in the endpoint.
fn find_member(
    context: EndpointContext,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<usize, RequestError> {
    let endpoint = &context.route.endpoint;
    let Operation { caller, method, params, listed_name, .. } = operation;
    match method {
        Method::CallTool | Method::GetPrompt => {
            let index = by_name(endpoint, &mut params.others, listed_name, *method == Method::CallTool)?;
            record.name = params.name(*method).map(String::from);
            Ok(index)
        }
        Method::Complete => {
            let mut reference = params.others.object("ref").unwrap_or_default();
            if required_text(&reference, "type")? != "ref/prompt" {
                return by_uri(endpoint, caller, &required_text(&reference, "uri")?);
            }
            let index = by_name(endpoint, &mut reference, listed_name, false)?;
            params.others.set_raw("ref", reference.to_bytes());
            Ok(index)
        }
        // A subscription can be ended whatever the policies say by now.
        Method::Unsubscribe => {
            let uri = required_text(&params.others, "uri")?;
            let has_it = |member| context.at(member).session().is_some_and(|session| session.has_subscription(&uri));
            endpoint.members.iter().position(has_it).map_or_else(|| by_uri(endpoint, caller, &uri), Ok)
        }
        _ => by_uri(endpoint, caller, &required_text(&params.others, "uri")?),
    }
}

/// Replaces the `name` in `holder`. The name that the client gave is kept in `listed`, for the next time that the request
/// is resolved. A name of no member is refused like one that the policy hides, so the refusal does not say who is a member.
fn by_name(
    endpoint: &Endpoint,
    holder: &mut RawObject,
    listed: &mut Option<String>,
    is_tool: bool,
) -> Result<usize, RequestError> {
    let listed = match listed {
        Some(listed) => listed,
        None => listed.insert(required_text(holder, "name")?.into_owned()),
    };
    let Some(found) = endpoint.merged.as_ref().and_then(|merged| merged.resolve(listed)) else {
        let mut refusal = messages::denial(Denial::default());
        refusal.is_unlisted_tool = is_tool;
        return Err(refusal.into());
    };
    holder.set_text("name", found.name);
    Ok(found.index)
}

/// Members are never tried in turn, since each would learn what the caller was looking for at the others.
fn by_uri(endpoint: &Endpoint, caller: &Caller, uri: &str) -> Result<usize, RequestError> {
    match UriOwner::find(endpoint.members.iter().map(|member| &*member.policy), caller, uri) {
        UriOwner::One(index) => Ok(index),
        UriOwner::None => Err(messages::denial(Denial::default()).into()),
        UriOwner::Several(owners) => {
            let names = Vec::from_iter(owners.into_iter().map(|index| endpoint.members[index].name.as_str()));
            let message = format!("This URI could belong to any of these servers: {}.", names.join(", "));
            let hint = "An operator must change the policies so that only one of them allows it.";
            Err(Code::Forbidden.because(message).with_hint(Some(hint)).into())
        }
    }
}
