//! What the rules do to one kind of caller's calls of one target, whatever the arguments, the time and the lookups.

use super::audiences::{Profile, reads_unnamed_roles};
use super::targets::Callable;
use crate::policy::spec::Confirmation;
use crate::policy::{Effect, Facts, Fetched, Rule, TargetKind};

pub(super) struct Judge<'a> {
    callable: &'a Callable<'a>,
    profile: &'a Profile,
    /// The variables and the fields of `caller` that differ from call to call.
    unknown: Vec<&'static str>,
}

pub(super) enum Judgement<'a> {
    /// These rules always stop the call or ask a person. They are allows if none of those grants it.
    Closed(Vec<&'a Rule>),
    /// That depends on the conditions of these rules.
    Conditional(Vec<&'a Rule>),
    Open,
}

impl<'a> Judge<'a> {
    pub(super) fn new(callable: &'a Callable<'a>, profile: &'a Profile) -> Self {
        let mut unknown = profile.unknown_fields();
        unknown.extend(["args", "now"]);
        unknown.extend(callable.exact_name.is_none().then_some("tool"));
        Self { callable, profile, unknown }
    }

    /// Whether some call could get this label.
    pub(super) fn may_get(&self, label: &str) -> bool {
        let mut stated = self.callable.labels.iter().filter(|stated| stated.name == label);
        stated.any(|it| {
            it.when.as_ref().is_none_or(|when| when.holds_whatever(&self.unknown, self.facts()) != Some(false))
        })
    }

    /// Whether some call could be sent, after the right earlier calls and with a person's consent.
    pub(super) fn is_reachable(&self) -> bool {
        let facts = self.facts();
        self.rules(|rule| rule.effect == Effect::Allow).any(|allow| self.effect(allow, facts) != Some(false))
            && !self.rules(Rule::is_restriction).any(|rule| self.effect(rule, facts) == Some(true))
    }

    pub(super) fn judge(&self, seen: &[String]) -> Judgement<'a> {
        let fetched = Fetched { seen: Some(seen.to_vec()), ..Fetched::default() };
        let facts = self.facts().knowing(&fetched);
        let with_effect = |rules: &[&'a Rule], wanted: Option<bool>| {
            Vec::from_iter(rules.iter().copied().filter(|rule| self.effect(rule, facts) == wanted))
        };
        let allows = Vec::from_iter(self.rules(|rule| rule.effect == Effect::Allow));
        let guards = Vec::from_iter(self.rules(|rule| self.stops_or_asks_person(rule)));
        let closing = with_effect(&guards, Some(true));
        if !closing.is_empty() {
            return Judgement::Closed(closing);
        }
        let mut deciding = Vec::new();
        if with_effect(&allows, Some(true)).is_empty() {
            deciding = with_effect(&allows, None);
            if deciding.is_empty() {
                return Judgement::Closed(allows);
            }
        }
        deciding.extend(with_effect(&guards, None));
        if deciding.is_empty() { Judgement::Open } else { Judgement::Conditional(deciding) }
    }

    /// Whether a call that is closed with `seen` also is with any one of the `further` labels or with all of them, and
    /// in the opposite order.
    pub(super) fn stays_closed(&self, seen: &[String], further: &[&str]) -> bool {
        let mut additions = further.chunks(1).chain([further, &[]]);
        additions.all(|added| {
            let labels = seen.iter().rev().cloned().chain(added.iter().map(|label| (*label).to_owned()));
            matches!(self.judge(&Vec::from_iter(labels)), Judgement::Closed(_))
        })
    }

    /// A model can set the `confirm` flag by itself. Only a tool has that flag.
    fn stops_or_asks_person(&self, rule: &Rule) -> bool {
        match rule.effect {
            Effect::Allow => false,
            Effect::Confirm(Confirmation::Flag) => self.callable.kind != TargetKind::Tool,
            Effect::Deny | Effect::Require | Effect::Approve | Effect::Confirm(Confirmation::User) => true,
        }
    }

    /// A rule counts only if it is for all of the profile's callers. One that some of them escape closes nothing.
    fn rules(&self, is_wanted: impl Fn(&Rule) -> bool) -> impl Iterator<Item = &'a Rule> {
        let caller = &self.profile.caller;
        let rules = self.callable.rules.iter().map(|rule| &**rule);
        rules.filter(move |rule| is_wanted(rule) && rule.audience.is_sure_of(caller))
    }

    fn effect(&self, rule: &Rule, facts: Facts) -> Option<bool> {
        if rule.when.as_ref().is_some_and(reads_unnamed_roles) {
            return rule.takes_effect_whatever(&[&self.unknown[..], &["roles"]].concat(), facts);
        }
        rule.takes_effect_whatever(&self.unknown, facts)
    }

    fn facts(&self) -> Facts<'a> {
        Facts::new(&self.profile.caller, self.callable.kind, self.callable.exact_name.as_deref().unwrap_or_default())
    }
}
