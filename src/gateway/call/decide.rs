//! The decision on a call: resolve, authorize, rate limit, validate and conditions.
//!
//! The running gateway and the offline commands both decide with [`decide`]. They differ only in their
//! [`Environment`].

use std::sync::Arc;

use chrono::{DateTime, FixedOffset};

use super::consult::{FactSource, consult};
use super::tool_operations::OperationRefusal;
use crate::caller::Caller;
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::clearance::{Confirmed, PersonsAnswer};
use crate::config::Template;
use crate::gateway::refusal::{Code, Refusal, RequestError, messages};
use crate::gateway::request::{Findings, Operation, add_id, required_text};
use crate::idempotency::{Idempotency, KeyError, META_KEY, Tenancy};
use crate::labels::{CallLabels, ListId};
use crate::limits::{Charges, CountRate, RateCheck, WithinRates};
use crate::mcp::headers::ParamCopies;
use crate::mcp::{Method, Params};
use crate::names::UpstreamName;
use crate::policy::{
    Authorized, Consulted, Expression, Facts, Fetched, KeySettings, Label, Permitted, Rules, TargetKind, TargetPolicy,
};
use crate::redact::Redactor;
use crate::schema::{EncodedArguments, InputSchema, ToolSignature, ValidArguments};

/// All that a decision needs from outside the operation.
pub(crate) trait Environment: CountRate {
    fn upstream(&self) -> &UpstreamName;

    /// The part of the policy that concerns one tool, prompt or resource.
    fn policy_for(&self, kind: TargetKind, name: &str) -> Arc<TargetPolicy>;

    /// The part of the policy that concerns one operation of a tool that has them.
    fn policy_for_operation(&self, tool: &TargetPolicy, operation: &str) -> Arc<TargetPolicy>;

    fn lock_file(&self) -> Option<&LockFile>;

    /// The server's definition of the target, if it is a tool whose definition can be known. For every kind of
    /// target, this fails if the gateway has no credential with which to stand for the caller at the server.
    async fn find_definition(&self, target: &Authorized) -> Result<Option<Arc<Tool>>, RequestError>;

    /// The value of an injected argument. The secrets in it are added to `redactor`.
    async fn render(&self, template: &Template, redactor: &mut Redactor) -> Result<String, RequestError>;

    /// The value of `idempotency.by` or of `labels.by`.
    fn partition(&self, by: &Expression, facts: Facts) -> Result<String, String> {
        by.text(facts)
    }

    /// What a write's record notes of the caller's claims. An environment that keeps no records has no use for it.
    fn claims_digest(&self, _: &TargetPolicy) -> Option<String> {
        None
    }
}

/// A call that the policy allows. It may still need lookups, a confirmation, an approval, a claim and room in its budgets.
pub(crate) struct Decision {
    pub policy: Arc<TargetPolicy>,
    pub tool: Option<Arc<Tool>>,
    pub authorized: Authorized,
    pub within_rates: WithinRates,
    pub arguments: ValidArguments,
    /// Knows the secrets that were injected.
    pub redactor: Redactor,
    pub idempotency: Idempotency,
    /// It is provisional until [`Self::consult`], if some rules need `seen` or a lookup.
    pub permitted: Permitted,
    pub fetched: Fetched,
    pub labels: CallLabels,
    pub charges: Charges,
    now: DateTime<FixedOffset>,
}

pub(crate) async fn decide(
    environment: &impl Environment,
    operation: &mut Operation,
    now: DateTime<FixedOffset>,
    findings: &mut Findings,
) -> Result<Decision, RequestError> {
    let Operation { caller, method, params, param_copies, deferred_error, counted_rates, .. } = operation;
    let upstream = environment.upstream();
    let policy = resolve(environment, *method, params)?;
    let facts = Facts::at(now, caller, policy.target().kind, &policy.target().name);
    findings.operation = policy.target().operation.clone();

    let authorized = authorize(&policy.rules, facts.with(params.arguments.members()));
    let names_no_open_operation = || authorized.is_err() || policy.target().operation.is_none();
    if let Some(refusal) = operation_refusal(environment, &policy, facts, names_no_open_operation) {
        let refusal = Box::pin(refuse_operation(environment, refusal, param_copies, counted_rates, findings)).await?;
        return Err(refusal.into());
    }
    let authorized = authorized?;
    let rates = RateCheck::start(environment, &policy, facts, counted_rates, &mut findings.monitored).await?;
    if let Some(error) = deferred_error.take() {
        return Err(RequestError::Protocol(error));
    }

    let tool = environment.find_definition(&authorized).await?;
    findings.tool_exists = tool.is_some();
    let schema = tool.as_deref().map(|tool| usable_schema(tool, environment.lock_file(), param_copies)).transpose()?;
    check_operation_exists(environment, &policy, schema, facts)?;
    param_copies.check(schema.map_or(&[], |schema| &schema.headers), params.arguments.members())?;
    let (injected, redactor) = render_injected(environment, &policy).await?;
    let arguments = validate(&policy, schema, params, injected)?;
    findings.valid_arguments = Some(arguments.parsed().clone());
    let key_in_meta = || params.meta.get(META_KEY);
    let tenancy = |settings: &KeySettings| find_tenancy(environment, &policy, settings, facts);
    let idempotency =
        Idempotency::of(upstream, caller, &policy, &arguments, key_in_meta, tenancy).map_err(refuse_key)?;

    let facts = facts.with(arguments.members());
    let within_rates = rates.finish(environment, facts, &mut findings.monitored).await?;
    let permitted = check_conditions(&policy.rules, facts, findings)?;
    let charges = Charges::of(&policy, upstream, facts, &mut findings.monitored)?;
    let labels = find_labels(environment, &policy, facts)?;
    let fetched = Fetched::default();
    Ok(Decision {
        policy,
        tool,
        authorized,
        within_rates,
        arguments,
        redactor,
        idempotency,
        permitted,
        fetched,
        labels,
        charges,
        now,
    })
}

/// The decision on a request that reads nothing of its target, and so needs no more than this: a completion or a
/// subscription.
pub(crate) async fn authorize_and_count(
    environment: &impl Environment,
    source: &impl FactSource,
    operation: &mut Operation,
    kind: TargetKind,
    name: &str,
    now: DateTime<FixedOffset>,
    findings: &mut Findings,
) -> Result<(Authorized, WithinRates), RequestError> {
    let policy = environment.policy_for(kind, name);
    let facts = Facts::at(now, &operation.caller, kind, name);
    let authorized = authorize(&policy.rules, facts)?;
    let counted = &mut operation.counted_rates;
    let rates = RateCheck::start(environment, &policy, facts, counted, &mut findings.monitored).await?;
    let within_rates = rates.finish(environment, facts, &mut findings.monitored).await?;
    // A prompt's conditions may read its arguments, which a completion does not have yet.
    let is_outbound = policy.has_label(Label::OUTBOUND);
    if kind == TargetKind::Resource || is_outbound {
        let mut permitted = check_conditions(&policy.rules, facts, findings)?;
        if permitted.is_provisional() {
            let mut fetched = Fetched::default();
            let verdict = Box::pin(consult(source, &policy, facts, &within_rates, &mut fetched)).await;
            permitted = note_verdict(&policy.rules, facts.knowing(&fetched), verdict, findings)?;
        }
        // Such a request takes the caller's text to the server as a read does, and nobody can be asked about it.
        if is_outbound && permitted.needs_consent() {
            let message = "This can carry data out and needs a person's consent, which only reading it can ask for.";
            return Err(Code::Forbidden.because(message).into());
        }
    }
    Ok((authorized, within_rates))
}

impl Decision {
    /// Applies the rules that need `seen` or a lookup. It is no part of [`decide`], because a retry that its record answers
    /// must skip them: the write itself may have changed what they read.
    pub(crate) async fn consult(
        &mut self,
        source: &impl FactSource,
        caller: &Caller,
        findings: &mut Findings,
    ) -> Result<Consulted, RequestError> {
        let mut fetched = Fetched::default();
        let facts = self.facts(caller).concluding();
        let verdict = consult(source, &self.policy, facts, &self.within_rates, &mut fetched).await;
        self.permitted = note_verdict(&self.policy.rules, facts.knowing(&fetched), verdict, findings)?;
        self.fetched = fetched;
        Ok(self.permitted.consulted().ok_or_else(|| Code::Forbidden.because(messages::NOT_ALLOWED))?)
    }

    /// What the conditions have seen.
    pub(crate) fn facts<'a>(&'a self, caller: &'a Caller) -> Facts<'a> {
        let target = self.authorized.target();
        let facts = Facts::at(self.now, caller, target.kind, &target.name).with(self.arguments.members());
        let facts = facts.knowing(&self.fetched);
        if self.permitted.is_provisional() { facts.postponing() } else { facts }
    }

    /// Whether the call must get a confirmation that its arguments do not already give.
    pub(crate) fn needs_confirmation(&self) -> bool {
        Confirmed::check(&self.permitted, &self.arguments, PersonsAnswer::NotAsked).is_err()
    }

    pub(crate) fn needs_approval(&self) -> bool {
        !self.permitted.approvals().is_empty()
    }

    /// The arguments as they will be forwarded. This can still refuse them, for a number that is too precise or for
    /// an unsafe omission. It is no part of [`decide`], because a record that was stored for such a call must still be
    /// replayed.
    pub(crate) fn encode_arguments(&self) -> Result<EncodedArguments, Box<Refusal>> {
        self.arguments.encode().map_err(messages::unsendable)
    }
}

/// Finds what the operation is about, and the part of the policy that concerns it.
fn resolve(environment: &impl Environment, method: Method, params: &Params) -> Result<Arc<TargetPolicy>, RequestError> {
    let (kind, name_key) = match method {
        Method::CallTool => (TargetKind::Tool, "name"),
        Method::GetPrompt => (TargetKind::Prompt, "name"),
        _ => (TargetKind::Resource, "uri"),
    };
    let name = required_text(&params.others, name_key)?;
    if method.takes_arguments() && params.others.raw("arguments").is_some() {
        return Err(RequestError::invalid_params("`arguments` must be an object."));
    }
    let target = environment.policy_for(kind, &name);
    let operation = target.operation_in(params.arguments.members());
    Ok(operation.map(|operation| environment.policy_for_operation(&target, operation)).unwrap_or(target))
}

/// `None` unless the target is a tool with operations and the call `is_refused`.
fn operation_refusal<'a>(
    environment: &impl Environment,
    named: &'a TargetPolicy,
    facts: Facts<'a>,
    is_refused: impl FnOnce() -> bool,
) -> Option<OperationRefusal<'a>> {
    let operations = named.settings.operations.as_deref().filter(|_| is_refused())?;
    Some(OperationRefusal { tool: environment.policy_for(TargetKind::Tool, facts.name), named, operations, facts })
}

/// The refusal of a call that names no operation, or one that its caller may not use. Only the rate limits of the whole
/// tool count it, so that nobody can use up the limit of an operation that is closed to them.
async fn refuse_operation(
    environment: &impl Environment,
    refusal: OperationRefusal<'_>,
    param_copies: &ParamCopies,
    counted_rates: &mut Vec<String>,
    findings: &mut Findings,
) -> Result<Box<Refusal>, RequestError> {
    let policy_of = |operation: &str| environment.policy_for_operation(&refusal.tool, operation);
    let authorized = refusal.authorize_any(policy_of)?;
    let _ = RateCheck::start(environment, &refusal.tool, refusal.facts, counted_rates, &mut findings.monitored).await?;
    // What the policy forbids is forbidden, whatever the state of the server.
    let or_forbidden = |error: RequestError| refusal.denial().map_or(error, |denial| messages::denial(denial).into());
    let tool = environment.find_definition(&authorized).await.map_err(or_forbidden)?;
    findings.tool_exists = tool.is_some();
    let schema = tool.as_deref().map(|tool| usable_schema(tool, environment.lock_file(), param_copies)).transpose();
    Ok(refusal.explain(schema.map_err(|error| or_forbidden(error.into()))?, policy_of))
}

/// Refuses an operation that a rule allows, and that the tool does not have.
fn check_operation_exists(
    environment: &impl Environment,
    policy: &TargetPolicy,
    server: Option<&InputSchema>,
    facts: Facts,
) -> Result<(), Box<Refusal>> {
    let signature = ToolSignature { server, policy };
    let is_refused = || signature.lacks_operation_argument() || !signature.is_valid_operation();
    match operation_refusal(environment, policy, facts, is_refused) {
        Some(refusal) => Err(refusal.explain(server, |operation| environment.policy_for_operation(policy, operation))),
        None => Ok(()),
    }
}

/// Refuses a caller who may not use the target at all. The refusal says nothing of whether the target exists.
fn authorize(rules: &Rules, facts: Facts) -> Result<Authorized, Box<Refusal>> {
    let kind = rules.target().kind;
    let without_arguments = Facts { arguments: None, ..facts };
    rules.authorize(without_arguments).map_err(|denial| {
        // A prompt's arguments are forwarded as they came, so the rules that read them can already give their reason.
        let denial = match facts.arguments.filter(|_| kind == TargetKind::Prompt) {
            Some(_) => rules.decide(facts.postponing()).err().unwrap_or(denial),
            None => denial,
        };
        let mut refusal = messages::denial(denial);
        refusal.is_unlisted_tool = kind == TargetKind::Tool;
        refusal
    })
}

/// The schema of a tool whose definition is sound for this client and, where there is a lock file, is as it was reviewed.
pub(in crate::gateway) fn usable_schema<'a>(
    tool: &'a Tool,
    lock: Option<&LockFile>,
    param_copies: &ParamCopies,
) -> Result<&'a InputSchema, Box<Refusal>> {
    if lock.is_some_and(|lock| !lock.admits(tool)) {
        return Err(messages::unpinned_tool());
    }
    let suits_client = |schema: &&InputSchema| schema.header_fault.is_none() || !param_copies.are_required();
    tool.schema.as_ref().ok().filter(suits_client).ok_or_else(messages::unusable_tool)
}

/// Each injected argument's name and value, and a redactor for the secrets in them.
pub(super) async fn render_injected(
    environment: &impl Environment,
    policy: &TargetPolicy,
) -> Result<(Vec<(String, String)>, Redactor), RequestError> {
    let mut injected = Vec::new();
    let mut redactor = Redactor::default();
    for (name, template) in &policy.settings.inject {
        injected.push((name.clone(), Box::pin(environment.render(template, &mut redactor)).await?));
    }
    Ok((injected, redactor))
}

fn validate(
    policy: &TargetPolicy,
    server: Option<&InputSchema>,
    params: &Params,
    injected: Vec<(String, String)>,
) -> Result<ValidArguments, RequestError> {
    Ok(ToolSignature { server, policy }.check(&params.arguments, injected)?)
}

fn find_tenancy(
    environment: &impl Environment,
    policy: &TargetPolicy,
    settings: &KeySettings,
    facts: Facts,
) -> Result<Tenancy, String> {
    let partition = settings.by.as_ref().map(|by| partition(environment, by, facts)).transpose()?;
    Ok(Tenancy { partition, claims: environment.claims_digest(policy) })
}

fn refuse_key(error: KeyError) -> Box<Refusal> {
    match error {
        KeyError::Invalid(violation) => messages::violations(vec![violation]),
        KeyError::NoPartition(cause) => {
            tracing::debug!(cause, "`idempotency.by` cannot be evaluated");
            Code::Forbidden.because("This tool's `idempotency.by` has no value for this caller.")
        }
    }
}

/// Leaves out the rules that need `seen` or a lookup.
fn check_conditions(rules: &Rules, facts: Facts, findings: &mut Findings) -> Result<Permitted, RequestError> {
    let verdict = rules.decide(facts.postponing()).map_err(|denial| messages::denial(denial).into());
    note_verdict(rules, facts.postponing(), verdict, findings)
}

/// Adds to `findings` what the rules have read and found, and hands the verdict on.
fn note_verdict(
    rules: &Rules,
    facts: Facts,
    verdict: Result<Permitted, RequestError>,
    findings: &mut Findings,
) -> Result<Permitted, RequestError> {
    findings.seen.clone_from(&facts.fetched.seen);
    findings.rule = verdict.as_ref().ok().map(|permitted| permitted.rule().id.clone());
    let permitted = verdict?;
    for rule in rules.monitored(facts) {
        add_id(&mut findings.monitored, &rule.id);
    }
    Ok(permitted)
}

fn find_labels(
    environment: &impl Environment,
    policy: &TargetPolicy,
    facts: Facts,
) -> Result<CallLabels, Box<Refusal>> {
    let names = policy.labels_of(facts);
    if names.is_empty() {
        return Ok(CallLabels::default());
    }
    Ok(CallLabels::new(label_list(environment, policy, facts)?, names))
}

/// The list of labels that the caller's calls go to.
pub(crate) fn label_list(
    environment: &impl Environment,
    policy: &TargetPolicy,
    facts: Facts,
) -> Result<ListId, Box<Refusal>> {
    let partition = policy.labels_by.as_ref().map(|by| partition(environment, by, facts)).transpose();
    let partition = partition.map_err(|cause| {
        tracing::debug!(cause, "`labels.by` cannot be evaluated");
        Code::Forbidden.because("The config's `labels.by` has no value for this caller.")
    })?;
    Ok(ListId { caller: facts.caller.identity, partition })
}

fn partition(environment: &impl Environment, by: &Expression, facts: Facts) -> Result<String, String> {
    Some(environment.partition(by, facts)?)
        .filter(|value| !value.is_empty())
        .ok_or_else(|| "the result is empty".to_owned())
}
