//! One rule, and what it makes of one request.

use super::audience::{Audience, Membership};
use super::expression::Expression;
use super::facts::Facts;
use super::load::Source;
use super::spec::{
    Confirmation, Mode, {self},
};
use super::uri::{Readings, UriPattern};
use crate::text::Pattern;
use crate::yaml::{Location, Problem};

pub(crate) struct Rule {
    pub id: String,
    pub effect: Effect,
    pub tools: Names,
    prompts: Names,
    resources: Vec<UriPattern>,
    except_resources: Vec<UriPattern>,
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

/// What a request is about.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Tool(&'a str),
    Prompt(&'a str),
    Resource(&'a str),
}

pub(crate) struct Names {
    pub listed: Vec<Pattern>,
    pub except: Vec<Pattern>,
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

impl Names {
    pub(crate) fn new(listed: &[String], except: &[String]) -> Self {
        let patterns = |names: &[String]| names.iter().map(|name| Pattern::new(name)).collect();
        Self { listed: patterns(listed), except: patterns(except) }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.listed.iter().any(|pattern| pattern.matches(name))
            && !self.except.iter().any(|pattern| pattern.matches(name))
    }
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
            (None, None, None, Some(spec::Confirm { tools, except, with })) => {
                (Effect::Confirm(with), spec::Targets { tools, except, ..spec::Targets::default() })
            }
            _ => {
                return Err(at.key("id").error("a rule needs exactly one of `allow`, `deny`, `require` and `confirm`"));
            }
        };
        let monitor = spec.mode == Mode::Monitor;
        let audience_given = spec.to.is_some();
        let audience = Audience::from(spec.to);
        let kind = at.key(effect.key());
        let mistakes: [(bool, &Location, &str); 5] = [
            (
                targets.tools.len() + targets.resources.len() + targets.prompts.len() == 0,
                &kind,
                "the rule names no tool, resource or prompt",
            ),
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
        let uris = |patterns: &[String]| patterns.iter().map(|pattern| UriPattern::new(pattern)).collect();
        Ok(Self {
            when: spec.when.map(|when| Expression::compile(&when, &at.key("when"))).transpose()?,
            id: spec.id,
            effect,
            tools: Names::new(&targets.tools, &targets.except),
            prompts: Names::new(&targets.prompts, &targets.except),
            resources: uris(&targets.resources),
            except_resources: uris(&targets.except),
            audience,
            reason: spec.reason.map(|reason| reason.trim().to_owned()),
            step_up: spec.step_up,
            monitor,
            source,
        })
    }

    pub(crate) fn names_only_tools(&self) -> bool {
        self.prompts.listed.is_empty() && self.resources.is_empty()
    }

    /// Whether this is a deny that stops whomever `allow` lets in, wherever both cover the request.
    pub(crate) fn always_beats(&self, allow: &Self) -> bool {
        self.effect == Effect::Deny && !self.monitor && self.when.is_none() && self.audience.includes(&allow.audience)
    }

    pub(super) fn covers_prompt(&self, name: &str) -> bool {
        self.prompts.contains(name)
    }

    pub(super) fn covers_resource(&self, uri: &Readings) -> bool {
        let surely = |patterns: &[UriPattern]| patterns.iter().any(|pattern| pattern.surely_matches(uri));
        let possibly = |patterns: &[UriPattern]| patterns.iter().any(|pattern| pattern.may_match(uri));
        match self.effect {
            Effect::Allow => surely(&self.resources) && !possibly(&self.except_resources),
            _ => possibly(&self.resources) && !surely(&self.except_resources),
        }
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

    pub(super) fn varies_by_call(&self) -> bool {
        self.when.as_ref().is_some_and(Expression::varies_by_call)
    }
}
