//! What is put up for approval: which calls count as the same, and what an approver is shown of one.

use serde_json::Value;

use super::decide::{Decision, Environment};
use super::question_text::undeclared_arguments;
use super::stages::DecidedCall;
use crate::catalog::Coverage;
use crate::clock::now_ms;
use crate::config::TemplatePart;
use crate::crypto::digest::Hasher;
use crate::gateway::approvals::{CallKey, Draft, ShownArguments};
use crate::gateway::refusal::{Code, Refusal};
use crate::idempotency::forwarded_claims;
use crate::json::{self, Object, canonical};
use crate::redact::MASK;

const MAX_ARGUMENT_BYTES: usize = 256 << 10;
const MAX_LOOKUP_BYTES: usize = 64 << 10;
/// A resource's URI, which is all that an approver sees of its read.
const MAX_NAME_BYTES: usize = 2000;

/// Covers all that decides what the server is asked to do. It leaves out the idempotency key, since an agent may come back
/// in a new conversation, and the values of secrets, which may be rotated.
pub(super) fn call_key(call: &DecidedCall) -> CallKey {
    let decision = call.decision;
    let target = decision.authorized.target();
    let mut hasher = Hasher::new();
    hasher.field(call.operation.caller.identity).field(call.context.backend().name.as_str());
    hasher.field(target.kind.as_str()).field(&*target.name);
    hasher.field(decision.tool.as_ref().map(|tool| tool.pin(Coverage::Full)).unwrap_or_default());
    hasher.field(canonical::digest(models_arguments(call)));
    hasher.field(call.live.claims_digest(&decision.policy).unwrap_or_default());
    for (name, template) in &decision.policy.settings.inject {
        hasher.field(name).field(template.source());
    }
    CallKey(call.context.gateway.seals.keyed_digest(&hasher.finish()))
}

/// Refuses a call that is too large to be shown whole.
pub(super) fn draft<'a>(call: &DecidedCall<'a>) -> Result<Draft<'a>, Box<Refusal>> {
    let caller = &call.operation.caller;
    let target = call.decision.authorized.target();
    let arguments = Object::from_iter(models_arguments(call).map(|(name, value)| (name.clone(), value.clone())));
    let text = Value::from(arguments).to_string();
    if text.len() > MAX_ARGUMENT_BYTES || target.name.len() > MAX_NAME_BYTES {
        let refusal = Code::ValidationError.because("This call needs an approval, and is too large to be reviewed.");
        return Err(refusal.with_hint(Some("The arguments may take at most 256 KiB, and a URI at most 2,000 bytes.")));
    }
    let mut redactor = call.context.route.snapshot.secrets.redactor(Some(caller));
    redactor.extend(&call.decision.redactor);
    let redact = |text: String| {
        json::parse_rounding(&redactor.json(text.into())).map_err(|_| {
            Code::ValidationError.because("This call needs an approval, and its arguments cannot be shown.")
        })
    };
    let values = redact(text)?;
    let added = json::into_object(redact(Value::from(added_by_gateway(call)).to_string())?);
    let undeclared = undeclared_arguments(call.decision).map(|name| redactor.text(name).into_owned()).collect();
    let mut lookups = Object::new();
    for (name, value) in &call.decision.fetched.lookups {
        let text = value.as_deref().map_or("null".to_owned(), Value::to_string);
        let too_large = format!("[a value of {} bytes, which is too large to show]", text.len());
        lookups.insert(name.clone(), if text.len() > MAX_LOOKUP_BYTES { too_large.into() } else { redact(text)? });
    }
    let labels = call.live.label_list.get().into_iter().flat_map(|list| list.in_force(now_ms())).cloned().collect();
    Ok(Draft {
        caller,
        upstream: call.context.backend().name.as_str(),
        kind: target.kind,
        tool: redactor.text(&target.name).into_owned(),
        operation: target.operation.as_deref().map(|operation| redactor.text(operation).into_owned()),
        arguments: ShownArguments { values, undeclared, added, lookups, labels },
    })
}

/// What the gateway adds that says for whom the call acts: injected arguments, and the caller's claims that go upstream.
fn added_by_gateway(call: &DecidedCall) -> Object {
    let Decision { policy, arguments, .. } = call.decision;
    let mut added = Object::new();
    for (name, template) in &policy.settings.inject {
        let is_secret = template.0.iter().any(|part| matches!(part, TemplatePart::Secret(_) | TemplatePart::Env(_)));
        let value = if is_secret { Some(MASK.into()) } else { arguments.members().get(name).cloned() };
        added.insert(name.clone(), value.unwrap_or_default());
    }
    let config = &call.context.route.snapshot.config;
    for path in forwarded_claims(config, call.context.backend().name.as_str(), policy) {
        added.insert(format!("caller.{path}"), call.operation.caller.text(&path).into());
    }
    added
}

/// All that the server is sent but for injected arguments and the idempotency key. That includes the policy's defaults, and
/// a `confirm` that the server declares.
fn models_arguments<'a>(call: &DecidedCall<'a>) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let settings = &call.decision.policy.settings;
    // A server's own argument, such as an order's id, may serve as the key. The approver must see that one.
    let key = settings.key_argument().filter(|name| name.to_lowercase().contains("idempotency"));
    let members = call.decision.arguments.members().iter();
    members.filter(move |(name, _)| !settings.inject.contains_key(*name) && key != Some(name.as_str()))
}
