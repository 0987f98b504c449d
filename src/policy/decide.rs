//! The decision: some allow matches, no deny matches, and every require holds.

use std::sync::Arc;

use super::audience::Membership;
use super::facts::Facts;
use super::rule::{Effect, Evaluation, Rule, Subject};
use super::spec::Confirmation;
use super::uri::Readings;
use crate::caller::Caller;

/// The rules that cover one tool, prompt or resource.
pub(crate) struct Rules(Vec<Arc<Rule>>);

/// Whether some call by this caller could be allowed.
#[must_use]
pub(crate) enum Visibility {
    Listed,
    /// Listed, so that the client learns which scopes to ask for. A call is refused until it has.
    StepUp(Denial),
    Hidden(Denial),
}

#[derive(Default)]
pub(crate) struct Denial {
    /// `None` where no rule allows the caller anything of the kind.
    pub rule: Option<Arc<Rule>>,
    /// The scopes of an allow of which the caller lacks nothing else.
    pub scopes: Vec<String>,
}

/// Proof that the policy allows a request. Only [`Rules::decide`] makes one.
#[must_use]
pub(crate) struct Permitted {
    rule: Arc<Rule>,
    confirmation: Option<Arc<Rule>>,
}

impl Permitted {
    pub(crate) fn rule(&self) -> &Rule {
        &self.rule
    }

    /// The confirmation that is due before the call may be sent.
    pub(crate) fn confirmation(&self) -> Option<(&Rule, Confirmation)> {
        let rule = self.confirmation.as_deref()?;
        if let Effect::Confirm(with) = rule.effect { Some((rule, with)) } else { None }
    }
}

impl Denial {
    fn by(rule: &Arc<Rule>) -> Self {
        Self { rule: Some(rule.clone()), scopes: Vec::new() }
    }
}

impl Rules {
    pub(super) fn select(all: &[Arc<Rule>], subject: Subject) -> Self {
        let covering = |covers: &dyn Fn(&Rule) -> bool| all.iter().filter(|rule| covers(rule)).cloned().collect();
        Self(match subject {
            Subject::Tool(name) => covering(&|rule| rule.tools.contains(name)),
            Subject::Prompt(name) => covering(&|rule| rule.covers_prompt(name)),
            Subject::Resource(uri) => {
                Readings::of(uri).map_or(Vec::new(), |uri| covering(&|rule| rule.covers_resource(&uri)))
            }
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.0.iter()
    }

    /// Leaves out conditions on `args` and `now`: they could hold for the next call.
    pub(crate) fn listing(&self, facts: Facts) -> Visibility {
        if let Some(rule) =
            self.restrictions().find(|rule| !rule.varies_by_call() && rule.takes_effect(&rule.judge(facts)))
        {
            return Visibility::Hidden(Denial::by(rule));
        }
        let (mut failed, mut for_scopes) = (None, None::<&Arc<Rule>>);
        for rule in self.enforced(Effect::Allow) {
            let could_hold = || rule.varies_by_call() || rule.condition(facts) == Evaluation::Holds;
            match rule.audience.membership(facts.caller) {
                Membership::Member if could_hold() => return Visibility::Listed,
                Membership::Member => failed = failed.or(Some(rule)),
                Membership::LacksScopes if for_scopes.is_none_or(|found| !found.step_up) && could_hold() => {
                    for_scopes = Some(rule)
                }
                Membership::LacksScopes | Membership::LacksClaim(_) | Membership::Outside(_) => {}
            }
        }
        match for_scopes
            .map(|rule| (rule.step_up, Denial { scopes: rule.audience.0.scopes.clone(), ..Denial::by(rule) }))
        {
            Some((true, denial)) => Visibility::StepUp(denial),
            Some((false, denial)) => Visibility::Hidden(denial),
            None => Visibility::Hidden(failed.map(Denial::by).unwrap_or_default()),
        }
    }

    pub(crate) fn decide(&self, facts: Facts) -> Result<Permitted, Denial> {
        let applies = |rule: &&Arc<Rule>| rule.takes_effect(&rule.judge(facts));
        if let Some(rule) = self.restrictions().find(applies) {
            return Err(Denial::by(rule));
        }
        let Some(rule) = self.enforced(Effect::Allow).find(applies) else {
            // Of the allows that are about this caller, one that can say why it did not match.
            let addressed = self
                .enforced(Effect::Allow)
                .filter(|rule| rule.audience.membership(facts.caller) == Membership::Member);
            return Err(addressed.min_by_key(|rule| rule.reason.is_none()).map(Denial::by).unwrap_or_default());
        };
        let confirms = [Confirmation::User, Confirmation::Flag].map(Effect::Confirm);
        let confirmation = confirms.into_iter().find_map(|effect| self.enforced(effect).find(applies));
        Ok(Permitted { rule: rule.clone(), confirmation: confirmation.cloned() })
    }

    /// The monitoring rules that would have stopped this request, or asked for a confirmation.
    pub(crate) fn monitored(&self, facts: Facts) -> impl Iterator<Item = &Arc<Rule>> {
        self.iter().filter(move |rule| rule.monitor && rule.takes_effect(&rule.judge(facts)))
    }

    /// Whether `confirm` is the gateway's argument on this tool.
    pub(crate) fn have_flag(&self) -> bool {
        self.enforced(Effect::Confirm(Confirmation::Flag)).next().is_some()
    }

    pub(crate) fn may_ask_flag_of(&self, caller: &Caller) -> bool {
        self.enforced(Effect::Confirm(Confirmation::Flag))
            .any(|rule| matches!(rule.audience.membership(caller), Membership::Member | Membership::LacksClaim(_)))
    }

    fn restrictions(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.enforced(Effect::Deny).chain(self.enforced(Effect::Require))
    }

    fn enforced(&self, effect: Effect) -> impl Iterator<Item = &Arc<Rule>> {
        self.iter().filter(move |rule| rule.effect == effect && !rule.monitor)
    }
}
