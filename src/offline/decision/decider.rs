//! Runs the gateway's decision on one call, under a scenario for what is unknown.

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::FutureExt;

use super::call::{ConfirmAnswer, OfflineCall};
use super::environment::OfflineEnvironment;
use super::fact_source::GivenFacts;
use super::outcome::{ALLOW, CANNOT_TELL, LookupResult, NeededLookup, OfflineDecision};
use super::unknowns::Unknowns;
use crate::catalog::Tool;
use crate::clearance::{Approved, Confirmed, PersonsAnswer};
use crate::config::TemplatePart;
use crate::gateway::{
    Code, Decision, Findings, Operation, RequestError, authorize_and_count, decide, examine_write, messages,
};
use crate::idempotency::{ClaimError, META_KEY};
use crate::json::ParsedObject;
use crate::mcp::{Method, Params};
use crate::names::UpstreamName;
use crate::offline::project::Project;
use crate::policy::spec::Confirmation;
use crate::policy::{
    ApprovalRule, Budget, Effect, Limit, Policy, RateLimit, Rule, TargetKind, TargetPolicy, WriteFinding,
};
use crate::schema::{CONFIRM, ToolSignature};

/// Any valid idempotency key.
const SOME_KEY: &str = "any-key";

/// How the rules and limits that depend on something unknown come out. In every scenario an unknown value fits the
/// schemas.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::offline) enum Scenario {
    /// They are evaluated with placeholders for what is unknown.
    Placeholders,
    /// All of them come out in the caller's favour.
    Best,
    /// The rules come out against the caller. The limits are evaluated with placeholders.
    Worst,
}

pub(in crate::offline) struct Decider<'a> {
    project: &'a Project,
    call: &'a OfflineCall,
    upstream_policy: &'a Policy,
    pub policy: Arc<TargetPolicy>,
    pub unknowns: Unknowns,
    /// The gateway may have a record that answers the call, which comes before confirmations and budgets.
    pub may_be_replay: bool,
}

impl<'a> Decider<'a> {
    /// An injected argument is added to `unknowns` if it holds a secret or an unknown claim.
    pub(in crate::offline) fn new(
        project: &'a Project,
        upstream_policy: &'a Policy,
        call: &'a OfflineCall,
        mut unknowns: Unknowns,
    ) -> Self {
        let policy = call.policy_in(upstream_policy);
        for (name, template) in &policy.settings.inject {
            let is_unknown = template.0.iter().any(|part| match part {
                TemplatePart::Text(_) => false,
                TemplatePart::Caller(path) => unknowns.affect_caller_path(path),
                TemplatePart::Secret(_) | TemplatePart::Env(_) => true,
            });
            if is_unknown {
                unknowns.arguments.add(name);
            }
        }
        Self { project, call, upstream_policy, policy, unknowns, may_be_replay: false }
    }

    /// The definition in the lock file, if the target is a tool that has one.
    pub(in crate::offline) fn pinned_tool(&self) -> Option<&'a Tool> {
        let tools = self.project.pinned.get(&self.call.upstream).filter(|_| self.call.kind == TargetKind::Tool)?;
        tools.get(&self.call.name).map(|tool| &**tool)
    }

    /// The enforced rules that may or may not take effect.
    pub(in crate::offline) fn uncertain_rules(&self) -> impl Iterator<Item = &Rule> {
        self.policy.rules.iter().map(|rule| &**rule).filter(|rule| self.is_uncertain(rule))
    }

    /// The enforced limits that may or may not refuse the call before they have counted anything.
    pub(in crate::offline) fn uncertain_limits(&self) -> impl Iterator<Item = &Limit> {
        let rates = self.policy.rate_limits.iter().filter(|rate| self.is_uncertain_rate(rate));
        let budgets = self.policy.budgets.iter().filter(|budget| self.is_uncertain_budget(budget));
        rates.map(|rate| &rate.limit).chain(budgets.map(|budget| &budget.limit))
    }

    pub(in crate::offline) fn decide(&self, scenario: Scenario) -> OfflineDecision {
        let mut findings = Findings::default();
        let lookups = RefCell::default();
        let result = self.run(scenario, &mut findings, &lookups).now_or_never().expect("nothing offline waits");
        let arguments = findings.valid_arguments.filter(|_| self.call.kind == TargetKind::Tool);
        let mut decision = OfflineDecision {
            outcome: result.as_ref().map_or_else(RequestError::outcome, |()| ALLOW),
            monitored: findings.monitored,
            arguments: arguments.map(|arguments| arguments.members().clone()),
            lookups: lookups.into_inner(),
            ..OfflineDecision::default()
        };
        let not_given = decision.lookups.last().filter(|last| last.result == LookupResult::NotGiven);
        match result {
            Ok(()) => {
                decision.rule = findings.rule;
                decision.labels = findings.labels;
            }
            Err(RequestError::Refused(refusal)) if refusal.code == Code::UpstreamUnavailable && not_given.is_some() => {
                decision.missing_lookup = not_given.map(|needed| needed.lookup.clone());
                decision.hint = not_given.map(|it| format!("the value of the lookup `{}` is not given", it.lookup));
                decision.outcome = CANNOT_TELL;
            }
            Err(RequestError::Refused(refusal)) => {
                // Where no rule is to blame, the message is the explanation, unless it says just that.
                let lacks_allow = refusal.message == messages::NOT_ALLOWED;
                let is_unexplained = refusal.rule.is_none() && !lacks_allow;
                // The gateway tells only its log why a caller has no credential.
                let cause = refusal.failure.map(|failure| failure.cause.to_string());
                let fallback = is_unexplained.then(|| refusal.message.clone());
                decision.hint = refusal.hint.or(cause).or(fallback);
                decision.rule = refusal.rule;
                decision.message = Some(refusal.message);
            }
            Err(RequestError::Protocol(error)) => {
                decision.message = Some(error.message.to_string());
                decision.hint = decision.message.clone();
            }
            Err(RequestError::GenerationMismatch(_) | RequestError::Cancelled) => {}
        }
        decision
    }

    /// The stages of the gateway's pipeline that need neither the store nor the server, in the same order.
    async fn run(
        &self,
        scenario: Scenario,
        findings: &mut Findings,
        needed: &RefCell<Vec<NeededLookup>>,
    ) -> Result<(), RequestError> {
        let call = self.call;
        let environment = OfflineEnvironment {
            project: self.project,
            call,
            unknowns: &self.unknowns,
            upstream: UpstreamName::new(&call.upstream),
            policy: self.upstream_policy,
            under_scenario: &|policy| self.policy_under(policy, scenario),
        };
        let source = GivenFacts { environment: &environment, needed };
        let mut operation = self.operation(scenario);
        if call.is_subscription {
            let _ =
                authorize_and_count(&environment, &source, &mut operation, call.kind, &call.name, call.now, findings)
                    .await?;
            return environment.check_sending();
        }
        let mut decision = decide(&environment, &mut operation, call.now, findings).await?;
        if scenario == Scenario::Best && self.may_be_replay && self.policy.settings.key.is_some() {
            return Ok(());
        }
        self.verify_earlier_write(&source, &decision).await?;
        decision.encode_arguments()?;
        let _ = decision.consult(&source, &call.caller, findings).await?;
        let answer = match call.answer {
            None => PersonsAnswer::NotAsked,
            Some(ConfirmAnswer::Accept) => PersonsAnswer::Accepted,
            Some(ConfirmAnswer::Decline) => PersonsAnswer::Declined,
        };
        // A budget refuses a call before anyone is asked about it, but a monitor sees only a call that is confirmed and approved.
        let spent = |id: &str| call.spent.get(id).copied().unwrap_or_default();
        let mut monitored = Vec::new();
        decision.charges.would_fit(spent, &mut monitored)?;
        let _ = Confirmed::check(&decision.permitted, &decision.arguments, answer).map_err(messages::unconfirmed)?;
        if let Err(ApprovalRule { rule, .. }) =
            Approved::check(&decision.permitted, |_| call.approval == Some(ConfirmAnswer::Accept))
        {
            return Err(match call.approval {
                Some(_) => messages::approval_denied(rule, None).into(),
                None => messages::approval_pending(rule, None).into(),
            });
        }
        findings.monitored.append(&mut monitored);
        findings.labels = decision.labels.names().to_vec();
        environment.check_sending()
    }

    /// Answers the retry of a write whose outcome is unknown, unless the retry may run it again. That write is taken to
    /// have been cut off as soon as it started.
    async fn verify_earlier_write(&self, source: &GivenFacts<'_>, decision: &Decision) -> Result<(), RequestError> {
        let (Some(started), Some(verify)) = (self.call.given.write_started, self.policy.settings.verify()) else {
            return Ok(());
        };
        let facts = decision.facts(&self.call.caller);
        let finding = examine_write(source, verify, &self.policy, facts, &decision.within_rates, started).await?;
        let at = started.timestamp_millis().try_into().unwrap_or_default();
        let wait = verify.not_run_after.unwrap_or(self.project.config.upstreams[&self.call.upstream].max_duration());
        let wait = wait.saturating_sub((self.call.now - started).to_std().unwrap_or_default());
        let unknown = || messages::claim_error(ClaimError::Unknown { at, can_be_verified: true });
        Err(match finding {
            Ok(WriteFinding::NotRun) if wait.is_zero() => return Ok(()),
            Ok(WriteFinding::NotRun) => ClaimError::NotRunSoFar(wait).into(),
            Ok(WriteFinding::Done) => ClaimError::VerifiedDone { at }.into(),
            Ok(WriteFinding::Inconclusive) => {
                unknown().with_hint(Some("both `done` and `not_run` hold, or neither does")).into()
            }
            Err(cause) => unknown().with_hint(Some(cause)).into(),
        })
    }

    fn policy_under(&self, policy: &TargetPolicy, scenario: Scenario) -> TargetPolicy {
        let is_best = scenario == Scenario::Best;
        #[expect(clippy::disallowed_methods, reason = "nothing is sent offline")]
        let rules = policy.rules.assuming(|rule| {
            let is_assumed = scenario != Scenario::Placeholders && self.is_uncertain(rule);
            is_assumed.then(|| self.favours_caller(rule) == is_best)
        });
        let mut rate_limits = policy.rate_limits.clone();
        let mut budgets = policy.budgets.clone();
        if is_best {
            rate_limits.retain(|rate| !self.is_uncertain_rate(rate));
            budgets.retain(|budget| !self.is_uncertain_budget(budget));
        }
        let mut settings = policy.settings.clone();
        settings.assumed_valid = self.unknowns.arguments.names().to_vec();
        if self.unknowns.arguments.is_all() {
            settings.fragments.clear();
        }
        TargetPolicy {
            rules,
            rate_limits,
            budgets,
            filters: self.policy.filters.clone(),
            lookups: policy.lookups.clone(),
            labels: policy.labels.clone(),
            labels_by: policy.labels_by.clone(),
            settings,
        }
    }

    /// The request as a client would send it, with an idempotency key.
    fn operation(&self, scenario: Scenario) -> Operation {
        let method = match self.call.kind {
            TargetKind::Tool => Method::CallTool,
            TargetKind::Prompt => Method::GetPrompt,
            TargetKind::Resource => Method::ReadResource,
        };
        let mut params = Params::default();
        params.others.set_text(method.name_key().unwrap_or_default(), &self.call.name);
        params.arguments = self.call.arguments.clone();
        if self.call.kind == TargetKind::Tool {
            params.meta.set(META_KEY, SOME_KEY);
            if scenario == Scenario::Best
                && self.policy.rules.uses_confirm_flag()
                && self.unknowns.arguments.contains(CONFIRM)
            {
                params.arguments.edit().insert(CONFIRM.to_owned(), true.into());
            }
        }
        Operation::new(self.call.caller.clone(), method, params)
    }

    /// The arguments that a test or a command line need not give: the flag for an accepted confirmation, and an
    /// idempotency key that the server requires.
    pub(super) fn complete_arguments(&self) -> ParsedObject {
        let mut arguments = self.call.arguments.clone();
        if self.call.kind != TargetKind::Tool {
            return arguments;
        }
        if self.call.answer == Some(ConfirmAnswer::Accept) && self.policy.rules.uses_confirm_flag() {
            arguments.edit().entry(CONFIRM).or_insert(true.into());
        }
        let server = self.pinned_tool().and_then(|tool| tool.schema.as_ref().ok());
        let declared = ToolSignature { server, policy: &self.policy }.server_view();
        if let Some(key) = self.policy.settings.key_argument().filter(|key| declared.requires(key)) {
            arguments.edit().entry(key).or_insert(SOME_KEY.into());
        }
        arguments
    }

    /// Whether the caller is better off if the rule takes effect. A person's yes replaces the flag.
    fn favours_caller(&self, rule: &Rule) -> bool {
        let is_accepted = self.call.answer == Some(ConfirmAnswer::Accept);
        rule.effect == Effect::Allow || rule.effect == Effect::Confirm(Confirmation::User) && is_accepted
    }

    fn is_uncertain(&self, rule: &Rule) -> bool {
        self.unknowns.affect_rule(rule, self.call.facts(None).knowing(&self.call.given))
    }

    /// A rate limit refuses a first call only if its `by` cannot be evaluated.
    fn is_uncertain_rate(&self, rate: &RateLimit) -> bool {
        rate.limit.by().is_some() && self.unknowns.affect_limit(&rate.limit, None)
    }

    fn is_uncertain_budget(&self, budget: &Budget) -> bool {
        let is_small_constant = budget.sum.source.parse().is_ok_and(|sum: f64| (0.0..=budget.max).contains(&sum));
        let may_refuse = budget.limit.by().is_some() || !is_small_constant;
        may_refuse && self.unknowns.affect_limit(&budget.limit, Some(&budget.sum))
    }
}
