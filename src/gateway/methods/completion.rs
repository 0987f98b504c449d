//! Completions of a prompt's or a resource template's arguments, under the rules and rate limits of what they complete.

use crate::clearance::Cleared;
use crate::gateway::call::{LiveEnvironment, LiveFacts, authorize_and_count};
use crate::gateway::filter::{Completion, Origin};
use crate::gateway::refusal::RequestError;
use crate::gateway::request::{AuditRecord, Operation, ReplyKind, RequestContext, Step, required_text};
use crate::gateway::send::forward_read;
use crate::policy::TargetKind;

pub(in crate::gateway) async fn complete(
    context: RequestContext<'_>,
    operation: &mut Operation,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let reference = operation.params.others.object("ref").unwrap_or_default();
    let (kind, name) = match &*required_text(&reference, "type")? {
        "ref/prompt" => (TargetKind::Prompt, required_text(&reference, "name")?),
        "ref/resource" => (TargetKind::Resource, required_text(&reference, "uri")?),
        _ => return Err(RequestError::invalid_params("`ref` is neither of a prompt nor of a resource.")),
    };
    let live = LiveEnvironment::new(context, operation.caller.clone());
    let source = LiveFacts::new(&live, operation, record);
    let (authorized, within_rates) =
        authorize_and_count(&live, &source, operation, kind, &name, live.now(), &mut record.findings).await?;

    let cleared = Cleared::complete(&authorized, &within_rates, operation.extras());
    let Some(reply) = forward_read(context, live.peer(&authorized), cleared, record).await? else {
        return Ok(Step::Outdated);
    };
    let completion = Completion::new(&operation.params.others);
    let policy = context.backend().policy.for_target(kind, &name);
    let origin = Origin { policy: &policy, arguments: None, tool: None, now: None };
    let filter = context.filter(&operation.caller);
    let filtered = filter.completions(reply, origin, &completion, &mut record.findings)?;
    Ok(Step::Done(filtered, ReplyKind::Read))
}
