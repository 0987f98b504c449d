//! One rule, and how it is evaluated for one request.

use std::sync::Arc;

use super::approvers::Approvers;
use crate::policy::condition::{Expression, Facts, MissingFact, Scope, Unfetched};
use crate::policy::matching::{Audience, Membership, PreparedTarget, Targets, UriMatch};
use crate::policy::source::Source;
use crate::policy::spec::{self, Confirmation, Mode};
use crate::yaml::{Location, Problem};

pub(crate) struct Rule {
    pub id: String,
    pub effect: Effect,
    /// Only an `approve` rule has them.
    pub approvers: Option<Arc<Approvers>>,
    pub targets: Targets,
    pub audience: Audience,
    pub when: Option<Expression>,
    pub reason: Option<String>,
    pub step_up: bool,
    pub monitor: bool,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Allow,
    Deny,
    Require,
    Confirm(Confirmation),
    Approve,
}

/// The result of evaluating a rule's `to` and `when`.
#[must_use]
#[derive(Debug, PartialEq)]
pub(crate) enum Evaluation {
    /// The caller does not match the named key of `to`.
    NotInAudience(&'static str),
    Holds,
    Fails,
    /// The rule cannot be evaluated, for the given reason.
    Error(String),
}

impl Effect {
    /// The key that gives a rule this effect in a policy file.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Require => "require",
            Self::Confirm(_) => "confirm",
            Self::Approve => "approve",
        }
    }
}

impl Rule {
    pub(in crate::policy) fn compile(mut spec: spec::Rule, source: Source) -> Result<Self, Problem> {
        let at = source.at();
        let approve = spec.approve.take().map(|approve| Approvers::compile(&spec.id, approve, &at.key("approve")));
        let (approvers, to_approve) = approve.transpose()?.unzip();
        let (effect, targets) = take_effect_and_targets(&mut spec, to_approve, &at)?;
        check_keys_fit_effect(&spec, effect, &at)?;
        Ok(Self {
            when: spec.when.map(|when| Expression::compile_in(Scope::Rule, &when, &at.key("when"))).transpose()?,
            id: spec.id,
            effect,
            approvers: approvers.map(Arc::new),
            targets,
            audience: if effect == Effect::Allow { Audience::granted(spec.to) } else { Audience::restricted(spec.to) },
            reason: spec.reason.map(|reason| reason.trim().to_owned()),
            step_up: spec.step_up,
            monitor: spec.mode == Mode::Monitor,
            source,
        })
    }

    /// Whether this is a deny or a require.
    pub(crate) fn is_restriction(&self) -> bool {
        matches!(self.effect, Effect::Deny | Effect::Require)
    }

    /// Whether this is a deny that refuses every caller of `allow`, on any target that both rules cover.
    pub(crate) fn always_overrides(&self, allow: &Self) -> bool {
        self.effect == Effect::Deny && !self.monitor && self.when.is_none() && self.audience.includes(&allow.audience)
    }

    pub(in crate::policy) fn covers(&self, target: &PreparedTarget) -> bool {
        let uri_match = if self.effect == Effect::Allow { UriMatch::Every } else { UriMatch::Any };
        self.targets.covers(target, uri_match)
    }

    /// Whether the rule takes effect on a request that it covers.
    pub(crate) fn applies(&self, facts: Facts) -> bool {
        self.takes_effect(&self.evaluate(facts))
    }

    pub(crate) fn evaluate(&self, facts: Facts) -> Evaluation {
        match self.audience.membership(facts.caller) {
            Membership::Outside(key) => Evaluation::NotInAudience(key),
            Membership::LacksScopes => Evaluation::NotInAudience("scopes"),
            Membership::InDoubt(reason) if self.effect == Effect::Allow || self.when.is_none() => {
                Evaluation::Error(reason)
            }
            // The caller might be in the audience, so a rule that restricts applies to them too.
            Membership::InDoubt(_) | Membership::Member => self.condition(facts),
        }
    }

    pub(in crate::policy) fn condition(&self, facts: Facts) -> Evaluation {
        let Some(when) = &self.when else { return Evaluation::Holds };
        let admits = matches!(self.effect, Effect::Allow | Effect::Require);
        let result = if facts.unfetched == Unfetched::IsPostponed && when.missing_fact(facts).is_some() {
            Ok(admits)
        } else if admits {
            when.holds(facts)
        } else {
            when.catches(facts)
        };
        match result {
            Ok(true) => Evaluation::Holds,
            Ok(false) => Evaluation::Fails,
            Err(cause) => Evaluation::Error(cause),
        }
    }

    /// What must be fetched next for the rule to have a result for this request.
    pub(crate) fn missing_fact(&self, facts: Facts) -> Option<MissingFact> {
        let when = self.when.as_ref().filter(|when| when.reads_fetched())?;
        match self.audience.membership(facts.caller) {
            Membership::Member => when.missing_fact(facts),
            Membership::InDoubt(_) if self.effect != Effect::Allow => when.missing_fact(facts),
            Membership::InDoubt(_) | Membership::LacksScopes | Membership::Outside(_) => None,
        }
    }

    /// For a caller in the rule's audience: whether it takes effect, if that does not depend on what is `unknown`. See
    /// [`Expression::holds_whatever`].
    pub(crate) fn takes_effect_whatever(&self, unknown: &[&str], facts: Facts) -> Option<bool> {
        let holds = self.when.as_ref().map_or(Some(true), |when| when.holds_whatever(unknown, facts))?;
        Some(holds != (self.effect == Effect::Require))
    }

    /// Whether an allow grants, or another rule stops the call. An evaluation error fails closed: an allow does
    /// not grant, and any other rule takes effect.
    pub(crate) fn takes_effect(&self, evaluation: &Evaluation) -> bool {
        match (self.effect, evaluation) {
            (_, Evaluation::NotInAudience(_)) => false,
            (Effect::Allow, evaluation) => *evaluation == Evaluation::Holds,
            (Effect::Require, evaluation) => *evaluation != Evaluation::Holds,
            (Effect::Deny | Effect::Confirm(_) | Effect::Approve, evaluation) => *evaluation != Evaluation::Fails,
        }
    }

    /// Whether the rule has the same result for all requests by one caller.
    pub(crate) fn depends_only_on_caller(&self) -> bool {
        !self.varies_by_call() && !self.when.as_ref().is_some_and(Expression::reads_tool)
    }

    pub(in crate::policy) fn varies_by_call(&self) -> bool {
        self.when.as_ref().is_some_and(Expression::varies_by_call)
    }
}

/// Takes the one kind of rule that `spec` has. `to_approve` has the targets of its `approve`.
fn take_effect_and_targets(
    spec: &mut spec::Rule,
    to_approve: Option<spec::Targets>,
    at: &Location,
) -> Result<(Effect, Targets), Problem> {
    let confirm = spec.confirm.take().map(|spec::Confirm { tools, resources, prompts, except, with }| {
        (Effect::Confirm(with), spec::Targets { tools, resources, prompts, except })
    });
    let kinds = [
        spec.allow.take().map(|targets| (Effect::Allow, targets)),
        spec.deny.take().map(|targets| (Effect::Deny, targets)),
        spec.require.take().map(|targets| (Effect::Require, targets)),
        confirm,
        to_approve.map(|targets| (Effect::Approve, targets)),
    ];
    let mut given = kinds.into_iter().flatten();
    let (Some((effect, targets)), None) = (given.next(), given.next()) else {
        let message = "a rule needs exactly one of `allow`, `deny`, `require`, `confirm` and `approve`";
        return Err(at.key("id").error(message));
    };
    let targets = Targets::new(&targets);
    if targets.is_empty() {
        return Err(at.key(effect.key()).key_error("the rule names no tool, resource or prompt"));
    }
    Ok((effect, targets))
}

/// Checks that the rule has the keys that its effect needs, and none that its effect rules out.
fn check_keys_fit_effect(spec: &spec::Rule, effect: Effect, at: &Location) -> Result<(), Problem> {
    let is_allow = effect == Effect::Allow;
    if is_allow && spec.to.is_none() {
        return Err(at.key("allow").key_error("an allow needs `to`; `to: anyone` is every authenticated caller"));
    }
    if effect == Effect::Require && spec.when.is_none() {
        return Err(at.key("require").key_error("a require needs `when`"));
    }
    if is_allow && spec.mode == Mode::Monitor {
        return Err(at
            .key("mode")
            .key_error("an allow cannot have `mode: monitor`, because a rule in that mode grants nothing"));
    }
    let has_scopes = matches!(&spec.to, Some(spec::To::Callers(callers)) if !callers.scopes.is_empty());
    if spec.step_up && !(is_allow && has_scopes) {
        return Err(at.key("step_up").key_error("`step_up` is valid only on an allow whose `to` has `scopes`"));
    }
    Ok(())
}
