//! One request, decided as the gateway would decide it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset};
use futures_util::FutureExt;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::clearance::{Confirmed, PersonsAnswer};
use crate::config::auth::API_KEY_ISSUER;
use crate::config::{Config, Template, TemplatePart};
use crate::gateway::{Code, Environment, Findings, Operation, RequestError, decide, messages};
use crate::idempotency::META_KEY;
use crate::json::Object;
use crate::limits::{Cause, CountRate, Monitored};
use crate::mcp::{Method, Params};
use crate::names::UpstreamName;
use crate::offline::project::Project;
use crate::policy::{Authorized, Effect, Evaluation, Facts, Holder, Policy, RateLimit, Rule, TargetKind};
use crate::redact::Redactor;
use crate::schema::{CONFIRM, ToolSignature};

/// A caller as a test or a command line describes it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct CallerSpec {
    /// As policies name it. Default: the config's first issuer of tokens, else api-key.
    pub issuer: Option<String>,
    /// Default: someone.
    pub subject: Option<String>,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    pub claims: Object,
}

/// What the person says when the call needs a confirmation.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ConfirmAnswer {
    Accept,
    Decline,
}

pub(crate) struct OfflineCall {
    pub upstream: String,
    pub caller: Arc<Caller>,
    pub kind: TargetKind,
    pub name: String,
    pub arguments: Object,
    pub now: DateTime<FixedOffset>,
    /// What each budget has already counted.
    pub spent: BTreeMap<String, f64>,
    pub answer: Option<ConfirmAnswer>,
}

#[derive(Default, Serialize)]
pub(crate) struct OfflineDecision {
    /// `allow`, or an error code.
    pub outcome: &'static str,
    pub rule: Option<String>,
    pub message: Option<String>,
    pub hint: Option<String>,
    pub monitored: Monitored,
    /// The arguments as they would be forwarded, if they got that far.
    pub arguments: Option<Object>,
}

impl CallerSpec {
    pub(crate) fn into_caller(self, config: &Config) -> Caller {
        let jwt = config.auth.jwt.iter().map(|jwt| jwt.name.as_ref().unwrap_or(&jwt.issuer));
        let first = jwt.chain(config.auth.introspection.iter().map(|it| it.name.as_ref().unwrap_or(&it.issuer))).next();
        let issuer = self.issuer.as_deref().or(first.map(String::as_str)).unwrap_or(API_KEY_ISSUER);
        let caller = Caller::new(issuer, self.subject.as_deref().unwrap_or("someone"));
        Caller { roles: self.roles, scopes: self.scopes, claims: self.claims, ..caller }
    }
}

impl std::fmt::Display for OfflineDecision {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.rule {
            Some(rule) => write!(f, "{} by `{rule}`", self.outcome),
            None if self.outcome == Code::Forbidden.as_str() && self.arguments.is_none() => {
                write!(f, "{}, since no rule allows it", self.outcome)
            }
            None => f.write_str(self.outcome),
        }?;
        self.hint.iter().try_for_each(|hint| write!(f, ": {hint}"))
    }
}

impl OfflineCall {
    pub(crate) fn facts<'a>(&'a self, arguments: Option<&'a Object>) -> Facts<'a> {
        let arguments = arguments.filter(|_| self.kind != TargetKind::Resource);
        Facts { caller: &self.caller, name: &self.name, arguments, now: self.now }
    }

    /// How each rule that covers the request comes out, and whether it takes effect.
    pub(crate) fn findings(&self, policy: &Policy, decision: &OfflineDecision) -> Vec<Value> {
        let facts = self.facts(Some(decision.arguments.as_ref().unwrap_or(&self.arguments)));
        let describe = |rule: &Rule| {
            let finding = rule.judge(facts);
            json!({
                "rule": rule.id, "kind": rule.effect.key(), "takes_effect": rule.takes_effect(&finding),
                "result": result(rule, &finding), "why": why(rule, &finding), "source": rule.source.at().origin(),
            })
        };
        policy.rules_for(self.kind, &self.name).iter().map(|rule| describe(rule)).collect()
    }
}

impl Project {
    /// No idempotency key is needed, and no rate limit has been reached.
    pub(crate) fn decide(&self, policy: &Policy, call: &OfflineCall) -> OfflineDecision {
        let mut findings = Findings::default();
        let decided = self.decide_call(policy, call, &mut findings).now_or_never().expect("nothing offline waits");
        let arguments =
            findings.valid_arguments.filter(|_| call.kind == TargetKind::Tool).map(|it| it.members().clone());
        let decision = OfflineDecision { monitored: findings.monitored, arguments, ..OfflineDecision::default() };
        match decided {
            Ok(()) => OfflineDecision { outcome: "allow", rule: findings.rule, ..decision },
            Err(RequestError::Refused(refusal)) => {
                let outcome = refusal.code.as_str();
                OfflineDecision {
                    outcome,
                    rule: refusal.rule,
                    message: Some(refusal.message),
                    hint: refusal.hint,
                    ..decision
                }
            }
            Err(error) => OfflineDecision { outcome: error.outcome(), ..decision },
        }
    }

    async fn decide_call(
        &self,
        policy: &Policy,
        call: &OfflineCall,
        findings: &mut Findings,
    ) -> Result<(), RequestError> {
        let tools = self.pinned.get(&call.upstream);
        let environment =
            OfflineEnvironment { upstream: UpstreamName::new(&call.upstream), policy, tools, caller: &call.caller };
        let mut operation = call.operation(policy, tools.and_then(|tools| tools.get(&call.name)).map(|tool| &**tool));
        let decision = decide(&environment, &mut operation, call.now, findings).await?;
        decision.encode_arguments()?;
        let answer = match call.answer {
            None => PersonsAnswer::NotAsked,
            Some(ConfirmAnswer::Accept) => PersonsAnswer::Accepted,
            Some(ConfirmAnswer::Decline) => PersonsAnswer::Declined,
        };
        let _ = Confirmed::check(&decision.permitted, &decision.arguments, answer).map_err(messages::unconfirmed)?;
        let spent = |id: &str| call.spent.get(id).copied().unwrap_or_default();
        Ok(decision.charges.would_fit(spent, &mut findings.monitored)?)
    }
}

impl OfflineCall {
    /// The request as a client would send it, with the flag and the idempotency key filled in.
    fn operation(&self, policy: &Policy, tool: Option<&Tool>) -> Operation {
        let mut params = Params::default();
        let mut arguments = self.arguments.clone();
        let method = match self.kind {
            TargetKind::Tool => Method::CallTool,
            TargetKind::Prompt => Method::GetPrompt,
            TargetKind::Resource => Method::ReadResource,
        };
        if self.kind == TargetKind::Tool {
            let policy = policy.tool(&self.name);
            if self.answer == Some(ConfirmAnswer::Accept) && policy.rules.have_flag() {
                arguments.entry(CONFIRM).or_insert(true.into());
            }
            // A server that declares the key's argument may require it, and a call need not give one.
            let signature = ToolSignature { server: tool.and_then(|tool| tool.schema.as_ref().ok()), policy: &policy };
            if let Some(key) = policy.settings.key_argument().filter(|key| signature.declared().requires(key)) {
                arguments.entry(key).or_insert("any-key".into());
            }
            params.meta.set(META_KEY, "any-key");
        }
        params.others.set_text(method.name_key().unwrap_or_default(), &self.name);
        params.arguments = arguments.into();
        Operation::new(self.caller.clone(), method, params)
    }
}

/// No rate limit has been reached, tools are as the lock file has them, and no secret is read.
struct OfflineEnvironment<'a> {
    upstream: UpstreamName,
    policy: &'a Policy,
    tools: Option<&'a IndexMap<String, Arc<Tool>>>,
    caller: &'a Caller,
}

impl CountRate for OfflineEnvironment<'_> {
    async fn count(&self, _: &RateLimit, _: Holder<'_>) -> Result<(), Cause> {
        Ok(())
    }
}

impl Environment for OfflineEnvironment<'_> {
    fn upstream(&self) -> &UpstreamName {
        &self.upstream
    }

    fn policy(&self) -> &Policy {
        self.policy
    }

    fn lock_file(&self) -> Option<&LockFile> {
        None
    }

    async fn find_definition(&self, target: &Authorized) -> Result<Option<Arc<Tool>>, RequestError> {
        let target = target.target();
        let Some(tools) = self.tools.filter(|_| target.kind == TargetKind::Tool) else { return Ok(None) };
        Ok(Some(tools.get(&*target.name).ok_or_else(messages::unpinned_tool)?.clone()))
    }

    /// A secret's name stands in for it.
    async fn render(&self, template: &Template, _: &mut Redactor) -> Result<String, RequestError> {
        let text = |part: &TemplatePart| match part {
            TemplatePart::Text(text) => Ok(text.clone()),
            TemplatePart::Secret(name) | TemplatePart::Env(name) => Ok(format!("${{secrets.{name}}}")),
            TemplatePart::Caller(path) => self
                .caller
                .text(path)
                .ok_or_else(|| Code::Forbidden.because(format!("caller.{path} has no value.")).into()),
        };
        template.0.iter().map(text).collect()
    }
}

fn result(rule: &Rule, finding: &Evaluation) -> String {
    let result = match (rule.effect, rule.takes_effect(finding)) {
        (Effect::Allow, true) => "allows",
        (Effect::Confirm(_), true) => "asks",
        (Effect::Deny | Effect::Require, true) => "refuses",
        (Effect::Require, false) if *finding == Evaluation::Holds => "holds",
        (_, false) => "no match",
    };
    if rule.monitor { format!("{result} (monitor)") } else { result.to_owned() }
}

fn why(rule: &Rule, finding: &Evaluation) -> String {
    let when = rule.when.as_ref().map(|when| when.source.split_whitespace().collect::<Vec<_>>().join(" "));
    match (finding, when) {
        (Evaluation::OtherCallers(key), _) => format!("it is for {}, and the caller's {key} do not fit", rule.audience),
        (Evaluation::Error(cause), _) => format!("it cannot be evaluated ({cause}), and doubt never grants"),
        (Evaluation::Holds, Some(when)) => format!("`{when}` is true"),
        (Evaluation::Fails, Some(when)) => format!("`{when}` is false"),
        (_, None) => format!("it is for {}", rule.audience),
    }
}
