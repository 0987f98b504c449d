//! Hands each operation to the code for its method. A method that is not named here is not forwarded.
//!
//! Streams, notifications and a session's end are not operations. Fronts call [`super::methods`] for them.

use super::refusal::RequestError;
use super::request::{AuditRecord, EndpointContext, Findings, Operation, RequestContext, Step};
use super::{call, merged, methods};
use crate::mcp::{Method, RpcError};

/// Serves one operation, up to its reply or to the next thing that it must wait for. It adds to `record` what it finds.
pub(crate) async fn dispatch(
    context: EndpointContext<'_>,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    record.client = Some(context.client.profile().clone());
    // An operation that has waited is decided afresh, except that no rate limit counts it again.
    let mut monitored = std::mem::take(&mut record.findings.monitored);
    monitored.retain(|id| operation.counted_rates.contains(id));
    record.findings = Findings { monitored, ..Findings::default() };
    context.gateway.check_not_blocked(&operation.caller)?;
    let context = match context.route.endpoint.own_upstream() {
        Some(backend) => context.at(backend),
        None if merged::is_for_one_member(operation.method) => merged::resolve(context, operation, record)?,
        None => return Box::pin(merged::serve(context, operation)).await,
    };
    let step = match operation.method {
        Method::CallTool | Method::GetPrompt | Method::ReadResource => call::call(context, operation, record).await,
        // Boxed, so that the methods that are seldom called do not add to the size of every call's future.
        _ => Box::pin(other_method(context, operation, record)).await,
    };
    step.map_err(|error| call::with_login_link(context, error))
}

async fn other_method(
    context: RequestContext<'_>,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    match operation.method {
        Method::Initialize | Method::Discover => methods::server_info(context, operation).await,
        Method::Ping => Ok(Step::empty()),
        Method::SetLogLevel => methods::set_log_level(context, operation, record).await,
        Method::ListTools => methods::list_tools(context, operation).await,
        Method::ListResources | Method::ListTemplates | Method::ListPrompts => methods::list(context, operation).await,
        Method::Subscribe => methods::subscribe(context, operation, record).await,
        Method::Unsubscribe => methods::unsubscribe(context, operation, record).await,
        Method::Complete => methods::complete(context, operation, record).await,
        // The calls go down the pipeline, and a stream is opened as a `Subscription`.
        Method::CallTool | Method::GetPrompt | Method::ReadResource | Method::Listen => {
            Err(RpcError::new(RpcError::METHOD_NOT_FOUND, "The method is not available.").into())
        }
    }
}
