//! Makes one lookup: a call of a read tool with the caller's credential, through that tool's pin, schema, `inject`, timeout
//! and circuit breaker. No rule, limit or filter applies to it, and nothing of its answer reaches the client.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::decide::{Environment, render_injected, usable_schema};
use super::live::LiveEnvironment;
use super::login::with_login_link;
use super::lookup_client::LookupClient;
use super::lookup_value::{self, ReadValue};
use crate::clearance::Cleared;
use crate::crypto::digest::{Digest, Hasher};
use crate::gateway::refusal::{Code, RequestError, messages};
use crate::gateway::request::{AuditRecord, RequestContext};
use crate::gateway::send::{self, Delivery, NotRun, SendOptions};
use crate::json::{ParsedObject, canonical};
use crate::limits::WithinRates;
use crate::mcp::Reply;
use crate::mcp::headers::ParamCopies;
use crate::names::UpstreamName;
use crate::policy::{Facts, Lookup, LookupTool, LookupValue};
use crate::schema::ToolSignature;
use crate::telemetry::MASKED;
use crate::text::Pattern;
use crate::upstream::ServerReply;

const NOT_SENT_HINT: &str =
    "The policy must look something up to decide this call, and could not. The call was not sent.";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Rules,
    /// It uses no cache, and goes on without the client, since it settles a record.
    Verify,
}

enum LookupError {
    /// The lookup has no value, so a condition on it cannot be evaluated.
    NoValue { outcome: &'static str, cause: String },
    /// The server could not be asked, and the request is refused for that.
    Refused(RequestError),
}

impl<T: Into<RequestError>> From<T> for LookupError {
    fn from(error: T) -> Self {
        Self::Refused(error.into())
    }
}

/// `call` and `request` are the environment and the record of the request that needs the lookup.
pub(super) async fn make(
    call: &LiveEnvironment<'_>,
    request: &AuditRecord,
    lookup: &Lookup,
    facts: Facts<'_>,
    rates: &WithinRates,
    purpose: Purpose,
) -> Result<LookupValue, RequestError> {
    let RequestContext { gateway, route, .. } = call.context;
    let upstream = lookup.upstream_for(call.upstream().as_str());
    // A policy does not load unless both exist.
    let asked = route.snapshot.backend(&UpstreamName::new(upstream)).ok_or_else(unavailable)?;
    let tool = LookupTool::find(lookup, &asked.policy).map_err(|_| unavailable())?;
    let cancellation = match purpose {
        Purpose::Rules => call.context.client.cancellation().clone(),
        Purpose::Verify => CancellationToken::new(),
    };
    let client = LookupClient::new(call.context, asked, cancellation);
    let live =
        LiveEnvironment::new(RequestContext { client: &client, backend: asked, ..call.context }, call.caller.clone());
    let arguments = lookup.arguments_for(facts).map(|arguments| tool.complete(arguments));
    let is_cached = purpose == Purpose::Rules && !lookup.cache.is_zero();
    let key = arguments.as_ref().ok().filter(|_| is_cached).map(|it| cache_key(call, &live, lookup, &tool, it));
    if let Some(value) = key.and_then(|key| route.snapshot.lookup_cache.get(&key)) {
        gateway.metrics.lookups.count_lookups(upstream, &lookup.name, "cached", 1);
        return Ok(Some(value));
    }

    let target = tool.policy.target();
    let mut record = request.start_lookup(&lookup.name, asked, &target.name);
    record.findings.operation = target.operation.clone();
    let recorded = arguments.as_ref().ok().filter(|_| route.snapshot.config.audit.arguments);
    record.arguments = recorded.map(|arguments| masked(arguments, lookup, &route.snapshot.audit_mask));
    let answer = match arguments {
        Ok(arguments) => ask(&live, &tool, &arguments, rates, &mut record).await,
        Err(cause) => Err(LookupError::NoValue { outcome: Code::ValidationError.as_str(), cause }),
    };
    let (outcome, error) = match &answer {
        Ok(_) => ("ok", None),
        Err(LookupError::NoValue { outcome, .. }) => (*outcome, None),
        Err(LookupError::Refused(error)) => (error.outcome(), Some(error)),
    };
    record.finish_lookup(gateway, route, outcome, error);
    gateway.metrics.lookups.count_lookups(upstream, &lookup.name, outcome, 1);

    match answer {
        Ok(ReadValue { value, bytes }) => {
            let value = Arc::new(value);
            if let Some(key) = key {
                route.snapshot.lookup_cache.put(key, value.clone(), bytes, live.started, lookup.cache);
            }
            Ok(Some(value))
        }
        Err(LookupError::NoValue { cause, .. }) => {
            let cause = route.snapshot.secrets.redactor(Some(&call.caller)).truncated_text(&cause);
            tracing::info!(request_id = request.request_id, lookup = lookup.name, cause, "a lookup has no value");
            Ok(None)
        }
        Err(LookupError::Refused(error)) => Err(refuse_request(call, &live, error)),
    }
}

async fn ask(
    live: &LiveEnvironment<'_>,
    tool: &LookupTool,
    arguments: &ParsedObject,
    rates: &WithinRates,
    record: &mut AuditRecord,
) -> Result<ReadValue, LookupError> {
    let context = live.context;
    let definition = live.find_definition(tool.authorized()).await.map_err(or_unavailable)?.ok_or_else(unavailable)?;
    record.findings.tool_exists = true;
    let schema = usable_schema(&definition, live.lock_file(), &ParamCopies::default()).map_err(|_| unavailable())?;
    let (injected, redactor) = render_injected(live, &tool.policy).await?;
    let valid = ToolSignature { server: Some(schema), policy: &tool.policy }.check(arguments, injected);
    let valid = valid.map_err(|invalid| invalid_arguments(invalid.into()))?;
    let encoded = valid.encode().map_err(|unsendable| invalid_arguments(messages::unsendable(unsendable).into()))?;
    let param_headers = schema.headers.iter().filter_map(|param| param.header(valid.members())).collect();

    let settings = context.backend().settings();
    let is_blocked = || context.gateway.blocks.is_blocked(&live.caller.issuer, &live.caller.subject);
    let options = SendOptions {
        timeout: tool.policy.settings.timeout.unwrap_or(settings.timeout()),
        deadline: Instant::now() + settings.max_duration(),
        outlives_client: false,
        is_read: true,
        is_later_round: false,
        // After a reload, the request itself is decided again.
        still_holds: &|_| !is_blocked(),
        origin: None,
        holder: None,
    };
    let cleared = Cleared::lookup(tool, rates, encoded, param_headers, redactor);
    let no_value = |outcome, cause: &str| LookupError::NoValue { outcome, cause: cause.to_owned() };
    let unusable = |cause: &str| no_value(Code::UpstreamError.as_str(), cause);
    match send::send(context, live.peer(tool.authorized()), cleared, options, record).await {
        Delivery::Answered(ServerReply::Complete(reply)) => match &reply {
            Reply::Result(result) if !reply.is_error() => lookup_value::read(result).map_err(unusable),
            _ => Err(no_value("tool_error", "its tool has reported an error")),
        },
        Delivery::Answered(_) => Err(unusable("its tool asks for input, which a lookup cannot give")),
        Delivery::ReplyDropped { cause: failure, .. }
        | Delivery::NotRun(NotRun::Failed(failure))
        | Delivery::Unknown(failure) => Err(messages::upstream_failure(failure).into()),
        Delivery::NotRun(NotRun::Outdated) => Err(messages::blocked().into()),
        Delivery::NotRun(NotRun::Cancelled) | Delivery::Abandoned => Err(RequestError::Cancelled.into()),
    }
}

/// A lookup can send a masked argument or claim under another name, which `audit.mask` would not match.
fn masked(arguments: &ParsedObject, lookup: &Lookup, mask: &[Pattern]) -> ParsedObject {
    let is_masked = |name: &str| mask.iter().any(|pattern| pattern.matches(&name.to_lowercase()));
    let mut members = arguments.members().clone();
    for (name, _) in lookup.arguments.iter().filter(|(_, expression)| expression.names_member(is_masked)) {
        members.insert(name.clone(), MASKED.into());
    }
    members.into()
}

/// One subject can act for several tenants, so the key also covers the claims that go to the server.
fn cache_key(
    call: &LiveEnvironment,
    asked: &LiveEnvironment,
    lookup: &Lookup,
    tool: &LookupTool,
    arguments: &ParsedObject,
) -> Digest {
    let mut hasher = Hasher::new();
    hasher.field(call.caller.identity).field(asked.claims_digest(&tool.policy).unwrap_or_default());
    hasher.field(call.upstream().as_str()).field(&lookup.name).field(canonical::digest(arguments.members()));
    hasher.finish()
}

fn invalid_arguments(error: RequestError) -> LookupError {
    let cause = match error {
        RequestError::Refused(refusal) => refusal.hint.unwrap_or(refusal.message),
        _ => String::new(),
    };
    LookupError::NoValue {
        outcome: Code::ValidationError.as_str(),
        cause: format!("its arguments are not valid: {cause}"),
    }
}

fn unavailable() -> RequestError {
    Code::ToolUnavailable.because("A tool that the policy needs is missing, unusable, or waits for a review.").into()
}

/// A tool that the server lacks is no mistake of the caller's.
fn or_unavailable(error: RequestError) -> RequestError {
    match error {
        RequestError::Refused(refusal) if refusal.failure.is_some() => refusal.into(),
        RequestError::GenerationMismatch(failure) => messages::upstream_failure(failure).into(),
        RequestError::Cancelled => RequestError::Cancelled,
        RequestError::Refused(_) | RequestError::Protocol(_) => unavailable(),
    }
}

/// Turns the lookup's own error into that of the request which needed it.
fn refuse_request(call: &LiveEnvironment, asked: &LiveEnvironment, error: RequestError) -> RequestError {
    let RequestError::Refused(mut refusal) = error else { return error };
    // The cause has been logged with the lookup's line.
    refusal.failure = None;
    let error = refusal.with_hint(Some(NOT_SENT_HINT)).into();
    if asked.upstream() == call.upstream() { error } else { with_login_link(asked.context, error) }
}
