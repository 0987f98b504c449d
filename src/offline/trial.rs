//! One request, decided as the gateway would decide it.

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Workbench;
use crate::caller::Caller;
use crate::config::auth::API_KEY_ISSUER;
use crate::config::{Config, Part};
use crate::gateway::Code;
use crate::gateway::checks::{
    Verdict, {self},
};
use crate::json::Object;
use crate::limits::{Cause, Monitored};
use crate::policy::spec::Confirmation;
use crate::policy::{Effect, Evaluation, Facts, Policy, Rule, Subject, TargetPolicy};
use crate::schema::{CONFIRM, ToolSignature};

/// A caller as a test or a command line describes it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Person {
    /// As policies name it. Default: the config's first issuer of tokens, else api-key.
    pub issuer: Option<String>,
    /// Default: someone.
    pub subject: Option<String>,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    pub claims: Object,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Tool,
    Prompt,
    Resource,
}

/// What the person says when the call needs a confirmation.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer {
    Accept,
    Decline,
}

pub(crate) struct Trial {
    pub upstream: String,
    pub caller: Caller,
    pub kind: Kind,
    pub name: String,
    pub arguments: Object,
    pub now: DateTime<FixedOffset>,
    /// What each budget has already counted.
    pub spent: BTreeMap<String, f64>,
    pub answer: Option<Answer>,
}

#[derive(Default, Serialize)]
pub(crate) struct Decision {
    /// `allow`, or an error code.
    pub outcome: &'static str,
    pub rule: Option<String>,
    pub message: Option<String>,
    pub hint: Option<String>,
    pub monitored: Monitored,
    /// The arguments as they would be forwarded, if they got that far.
    pub arguments: Option<Object>,
}

impl Person {
    pub(crate) fn into_caller(self, config: &Config) -> Caller {
        let jwt = config.auth.jwt.iter().map(|jwt| jwt.name.as_ref().unwrap_or(&jwt.issuer));
        let first = jwt.chain(config.auth.introspection.iter().map(|it| it.name.as_ref().unwrap_or(&it.issuer))).next();
        let issuer = self.issuer.as_deref().or(first.map(String::as_str)).unwrap_or(API_KEY_ISSUER);
        let caller = Caller::new(issuer, self.subject.as_deref().unwrap_or("someone"));
        Caller { roles: self.roles, scopes: self.scopes, claims: self.claims, ..caller }
    }
}

impl std::fmt::Display for Decision {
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

impl Trial {
    pub(super) fn facts<'a>(&'a self, arguments: Option<&'a Object>) -> Facts<'a> {
        let arguments = arguments.filter(|_| self.kind != Kind::Resource);
        Facts { caller: &self.caller, name: &self.name, arguments, now: self.now }
    }

    pub(super) fn subject(&self) -> Subject<'_> {
        match self.kind {
            Kind::Tool => Subject::Tool(&self.name),
            Kind::Prompt => Subject::Prompt(&self.name),
            Kind::Resource => Subject::Resource(&self.name),
        }
    }

    /// How each rule that covers the request comes out, and whether it takes effect.
    pub(crate) fn findings(&self, policy: &Policy, decision: &Decision) -> Vec<Value> {
        let facts = self.facts(Some(decision.arguments.as_ref().unwrap_or(&self.arguments)));
        let describe = |rule: &Rule| {
            let finding = rule.judge(facts);
            json!({
                "rule": rule.id, "kind": rule.effect.key(), "takes_effect": rule.takes_effect(&finding),
                "result": result(rule, &finding), "why": why(rule, &finding), "source": rule.source.at().origin(),
            })
        };
        policy.rules_for(self.subject()).iter().map(|rule| describe(rule)).collect()
    }
}

impl Workbench {
    /// No idempotency key is needed, and no rate limit has been reached.
    pub(crate) fn decide(&self, policy: &Policy, trial: &Trial) -> Decision {
        let mut decision = Decision::default();
        let verdict = match trial.kind {
            Kind::Tool => self.decide_call(&policy.tool(&trial.name), trial, &mut decision),
            Kind::Prompt | Kind::Resource => {
                let (rules, facts) = (policy.rules_for(trial.subject()), trial.facts(Some(&trial.arguments)));
                checks::permit(&rules, facts, &mut decision.monitored).map(|permitted| permitted.rule().id.clone())
            }
        };
        match verdict {
            Ok(rule) => Decision { outcome: "allow", rule: Some(rule), ..decision },
            Err(refusal) => {
                let (outcome, message) = (refusal.code.as_str(), Some(refusal.message));
                Decision { outcome, rule: refusal.rule, message, hint: refusal.hint, ..decision }
            }
        }
    }

    fn decide_call(&self, policy: &TargetPolicy, trial: &Trial, decision: &mut Decision) -> Verdict<String> {
        checks::authorize(&policy.rules, trial.facts(None))?;
        let tool = self.pinned.get(&trial.upstream).map(|tools| tools.get(&trial.name).ok_or_else(checks::unpinned));
        let server = tool.transpose()?.map(|tool| checks::available(tool, None)).transpose()?;
        let mut arguments = trial.arguments.clone();
        if trial.answer == Some(Answer::Accept) && policy.rules.have_flag() {
            arguments.entry(CONFIRM).or_insert(true.into());
        }
        let signature = ToolSignature { server, policy };
        // A server that declares the key's argument may require it, and a trial need not give one.
        if let Some(key) = policy.settings.key_argument().filter(|key| signature.declared().requires(key)) {
            arguments.entry(key).or_insert("any-key".into());
        }
        let checked = checks::validate(signature, arguments, injected(policy, &trial.caller)?)?;
        decision.arguments = Some(checked.arguments().clone());
        let (facts, monitored) = (trial.facts(Some(checked.arguments())), &mut decision.monitored);
        for rate in policy.rate_limits.iter().filter(|rate| rate.limit.applies_to(&trial.caller)) {
            rate.limit
                .enforce(rate.limit.holder(facts).map_err(Cause::EvalError), monitored)
                .map_err(checks::breach)?;
        }
        let permitted = checks::permit(&policy.rules, facts, monitored)?;
        let charges = checks::charges(policy, &trial.upstream, facts, monitored)?;
        match (checks::confirmation_due(&permitted, &checked), trial.answer) {
            (None, _) | (Some((_, Confirmation::User)), Some(Answer::Accept)) => {}
            (Some((rule, Confirmation::User)), Some(Answer::Decline)) => return Err(checks::declined(rule)),
            (Some((rule, with)), _) => return Err(checks::unconfirmed(rule, with)),
        }
        for charge in charges {
            let spent = trial.spent.get(&charge.budget.limit.id).copied().unwrap_or_default();
            let fits = if spent + charge.amount > charge.budget.max { Err(charge.exceeding(spent)) } else { Ok(()) };
            charge.budget.limit.enforce(fits, monitored).map_err(checks::breach)?;
        }
        Ok(permitted.rule().id.clone())
    }
}

/// A secret is not read. Its name stands in for it.
fn injected(policy: &TargetPolicy, caller: &Caller) -> Verdict<Vec<(String, String)>> {
    let text = |part: &Part| match part {
        Part::Text(text) => Ok(text.clone()),
        Part::Secret(name) | Part::Env(name) => Ok(format!("${{secrets.{name}}}")),
        Part::Caller(path) => {
            caller.text(path).ok_or_else(|| Code::Forbidden.because(format!("caller.{path} has no value.")))
        }
    };
    let templates = policy.settings.inject.iter();
    templates.map(|(name, template)| Ok((name.clone(), template.0.iter().map(text).collect::<Verdict<_>>()?))).collect()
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
