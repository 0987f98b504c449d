//! One rule, and what it makes of one request.

use super::audience::{Audience, Membership};
use super::expression::Expression;
use super::facts::Facts;
use super::source::Source;
use super::spec::{
    Confirmation, Mode, {self},
};
use super::target::{Candidate, Targets, UriMatch};
use crate::yaml::{Location, Problem};

pub(crate) struct Rule {
    pub id: String,
    pub effect: Effect,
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
}

/// How a rule's `to` and `when` come out.
#[must_use]
#[derive(Debug, PartialEq)]
pub(crate) enum Evaluation {
    /// Names the key of `to` that does not hold.
    OtherCallers(&'static str),
    Holds,
    Fails,
    /// It cannot be evaluated, for the given reason.
    Error(String),
}

impl Effect {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Require => "require",
            Self::Confirm(_) => "confirm",
        }
    }
}

impl Rule {
    pub(super) fn compile(spec: spec::Rule, source: Source) -> Result<Self, Problem> {
        let at = source.at();
        let (effect, targets) = match (spec.allow, spec.deny, spec.require, spec.confirm) {
            (Some(targets), None, None, None) => (Effect::Allow, targets),
            (None, Some(targets), None, None) => (Effect::Deny, targets),
            (None, None, Some(targets), None) => (Effect::Require, targets),
            (None, None, None, Some(spec::Confirm { tools, resources, prompts, except, with })) => {
                (Effect::Confirm(with), spec::Targets { tools, resources, prompts, except })
            }
            _ => {
                return Err(at.key("id").error("a rule needs exactly one of `allow`, `deny`, `require` and `confirm`"));
            }
        };
        let targets = Targets::new(&targets);
        let monitor = spec.mode == Mode::Monitor;
        let audience_given = spec.to.is_some();
        let audience = Audience::from(spec.to);
        let kind = at.key(effect.key());
        let mistakes: [(bool, &Location, &str); 5] = [
            (targets.is_empty(), &kind, "the rule names no tool, resource or prompt"),
            (
                effect == Effect::Allow && !audience_given,
                &kind,
                "an allow needs `to`; `to: anyone` is every authenticated caller",
            ),
            (effect == Effect::Require && spec.when.is_none(), &kind, "a require needs `when`"),
            (
                effect == Effect::Allow && monitor,
                &at.key("mode"),
                "an allow cannot be monitored: monitoring never grants",
            ),
            (
                spec.step_up && (effect != Effect::Allow || audience.0.scopes.is_empty()),
                &at.key("step_up"),
                "`step_up` goes with an allow whose `to` has `scopes`",
            ),
        ];
        if let Some((_, at, message)) = mistakes.into_iter().find(|(made, ..)| *made) {
            return Err(at.key_error(message));
        }
        Ok(Self {
            when: spec.when.map(|when| Expression::compile(&when, &at.key("when"))).transpose()?,
            id: spec.id,
            effect,
            targets,
            audience,
            reason: spec.reason.map(|reason| reason.trim().to_owned()),
            step_up: spec.step_up,
            monitor,
            source,
        })
    }

    /// Whether this is a deny or a require.
    pub(crate) fn is_restriction(&self) -> bool {
        matches!(self.effect, Effect::Deny | Effect::Require)
    }

    /// Whether this is a deny that stops whomever `allow` lets in, wherever both cover the request.
    pub(crate) fn always_beats(&self, allow: &Self) -> bool {
        self.effect == Effect::Deny && !self.monitor && self.when.is_none() && self.audience.includes(&allow.audience)
    }

    pub(super) fn covers(&self, candidate: &Candidate) -> bool {
        self.targets.covers(candidate, if self.effect == Effect::Allow { UriMatch::Every } else { UriMatch::Any })
    }

    /// Whether the rule takes effect on a request that it covers.
    pub(crate) fn applies(&self, facts: Facts) -> bool {
        self.takes_effect(&self.judge(facts))
    }

    pub(crate) fn judge(&self, facts: Facts) -> Evaluation {
        match self.audience.membership(facts.caller) {
            Membership::Outside(key) => Evaluation::OtherCallers(key),
            Membership::LacksScopes => Evaluation::OtherCallers("scopes"),
            Membership::LacksClaim(name) if self.effect == Effect::Allow || self.when.is_none() => {
                Evaluation::Error(format!("the caller has no claim `{name}`"))
            }
            // A rule that restricts is applied to whoever it may be about.
            Membership::LacksClaim(_) | Membership::Member => self.condition(facts),
        }
    }

    pub(super) fn condition(&self, facts: Facts) -> Evaluation {
        match self.when.as_ref().map_or(Ok(true), |when| when.holds(facts)) {
            Ok(true) => Evaluation::Holds,
            Ok(false) => Evaluation::Fails,
            Err(cause) => Evaluation::Error(cause),
        }
    }

    /// Whether an allow grants, or another rule stops the call. Doubt never grants.
    pub(crate) fn takes_effect(&self, finding: &Evaluation) -> bool {
        match (self.effect, finding) {
            (_, Evaluation::OtherCallers(_)) => false,
            (Effect::Allow, finding) => *finding == Evaluation::Holds,
            (Effect::Require, finding) => *finding != Evaluation::Holds,
            (Effect::Deny | Effect::Confirm(_), finding) => *finding != Evaluation::Fails,
        }
    }

    /// Whether the rule comes out the same for all requests by one caller.
    pub(crate) fn depends_only_on_caller(&self) -> bool {
        !self.varies_by_call() && !self.when.as_ref().is_some_and(Expression::reads_tool)
    }

    pub(super) fn varies_by_call(&self) -> bool {
        self.when.as_ref().is_some_and(Expression::varies_by_call)
    }
}
