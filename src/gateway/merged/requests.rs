//! The requests that a merged endpoint answers for all of its members together.

use super::{lists, server_info};
use crate::gateway::methods;
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{EndpointContext, Operation, ReplyKind, Step};
use crate::mcp::Method;

pub(in crate::gateway) fn is_for_one_member(method: Method) -> bool {
    method.name_key().is_some() || method == Method::Complete
}

pub(in crate::gateway) async fn serve(
    context: EndpointContext<'_>,
    operation: &Operation,
) -> Result<Step, RequestError> {
    let caller = &operation.caller;
    if operation.method.is_list() {
        methods::refuse_cursor(&operation.params.others)?;
    }
    let gathering = async {
        match operation.method {
            Method::Initialize | Method::Discover => server_info::server_info(context, caller).await,
            Method::ListTools => lists::tools(context, operation).await,
            _ => lists::others(context, operation).await,
        }
    };
    let reply = match operation.method {
        Method::Ping => return Ok(Step::empty()),
        Method::SetLogLevel => return set_log_level(context, operation),
        _ => context.client.cancellation().run_until_cancelled(gathering).await.ok_or(RequestError::Cancelled)?,
    };
    // A reload may have taken a member away from the caller meanwhile.
    if !context.gateway.is_in_force(&context.route.snapshot) {
        return Ok(Step::Outdated);
    }
    Ok(Step::Done(reply, ReplyKind::Read))
}

/// No member is contacted for this. Each is told before the session's next request to it.
fn set_log_level(context: EndpointContext, operation: &Operation) -> Result<Step, RequestError> {
    let level = methods::log_level(operation)?;
    if let Some(sessions) = context.client.sessions() {
        sessions.own.set_log_level(&level);
    }
    for session in context.members_for(&operation.caller).iter().filter_map(|(member, _)| member.session()) {
        session.set_log_level_lazily(&level);
    }
    Ok(Step::empty())
}
