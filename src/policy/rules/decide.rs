//! The decision: some allow matches, no deny matches, and every require holds.

use std::sync::Arc;

use super::approvers::Approvers;
use super::rule::{Effect, Evaluation, Rule};
use crate::caller::Caller;
use crate::policy::condition::{Facts, MissingFact, Unfetched};
use crate::policy::matching::{Audience, Membership, Target, TargetKind, Targets};
use crate::policy::spec::{self, Callers, Confirmation, To};

/// The rules that cover one tool, prompt or resource.
pub(crate) struct Rules {
    target: Target,
    rules: Vec<Arc<Rule>>,
    /// Whether some rule reads `seen` or a lookup.
    reads_fetched: bool,
}

/// What a decision needs next.
pub(crate) struct Need {
    pub fact: MissingFact,
    /// Only a rule in monitor mode needs it, so a failure to fetch it must not stop the request.
    pub is_for_monitor: bool,
}

/// Whether some call by this caller could be allowed, and so whether lists show the target.
#[must_use]
pub(crate) enum Visibility {
    Listed,
    /// Listed, so that the client learns which scopes to ask for. A call is refused until it has them.
    StepUp(Denial),
    Hidden(Denial),
}

/// Why the policy refuses a request.
#[derive(Default)]
pub(crate) struct Denial {
    /// The rule to name in the refusal. `None` if no allow rule for the target applies to this caller.
    pub rule: Option<Arc<Rule>>,
    /// The scopes that `rule` requires, if it is an allow that the caller matches in all but scopes.
    pub scopes: Vec<String>,
    /// What the condition of `rule` found wrong with a SQL query.
    pub sql_fault: Option<String>,
}

/// Proof that a caller may use a target, if the arguments are right. [`Rules::authorize`] makes one, and so does a
/// [`LookupTool`](crate::policy::LookupTool) for its own tool.
#[must_use]
pub(crate) struct Authorized {
    target: Target,
}

/// Proof that the policy allows a request with its arguments. Only [`Rules::decide`] makes one.
#[must_use]
pub(crate) struct Permitted {
    rule: Arc<Rule>,
    confirmation: Option<RequiredConfirmation>,
    approvals: Vec<ApprovalRule>,
    /// Some rules were postponed, because they need `seen` or a lookup.
    is_provisional: bool,
}

/// Proof that a decision has left no rule out. Only [`Permitted::consulted`] makes one.
#[must_use]
pub(crate) struct Consulted(());

/// An enforced `approve` rule.
#[derive(Clone)]
pub(crate) struct ApprovalRule {
    pub rule: Arc<Rule>,
    pub approvers: Arc<Approvers>,
}

impl ApprovalRule {
    pub(crate) fn of(rule: &Arc<Rule>) -> Option<Self> {
        let approvers = rule.approvers.clone().filter(|_| !rule.monitor)?;
        Some(Self { rule: rule.clone(), approvers })
    }
}

struct RequiredConfirmation {
    rule: Arc<Rule>,
    with: Confirmation,
}

impl Authorized {
    pub(in crate::policy) fn for_lookup(target: &Target) -> Self {
        Self { target: target.clone() }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }
}

impl Permitted {
    /// The allow that matched.
    pub(crate) fn rule(&self) -> &Arc<Rule> {
        &self.rule
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    /// `None` while the decision is provisional.
    pub(crate) fn consulted(&self) -> Option<Consulted> {
        (!self.is_provisional).then_some(Consulted(()))
    }

    /// The confirmation that is due before the call may be sent, and the rule that asks for it.
    pub(crate) fn confirmation(&self) -> Option<(&Arc<Rule>, Confirmation)> {
        self.confirmation.as_ref().map(|required| (&required.rule, required.with))
    }

    /// The rules that must each be satisfied before the call may be sent.
    pub(crate) fn approvals(&self) -> &[ApprovalRule] {
        &self.approvals
    }

    /// Whether the call cannot be sent without a confirmation or an approval.
    pub(crate) fn needs_consent(&self) -> bool {
        self.confirmation.is_some() || !self.approvals.is_empty()
    }

    /// Whether `other` needs every approval that this does.
    pub(crate) fn needs_no_more_approvals_than(&self, other: &Self) -> bool {
        let is_needed_there =
            |own: &ApprovalRule| other.approvals.iter().any(|it| it.approvers.digest == own.approvers.digest);
        self.approvals.iter().all(is_needed_there)
    }
}

impl Denial {
    fn by(rule: &Arc<Rule>) -> Self {
        Self { rule: Some(rule.clone()), ..Self::default() }
    }

    fn with_sql_fault(self, facts: Facts) -> Self {
        let when = self.rule.as_ref().and_then(|rule| rule.when.as_ref());
        Self { sql_fault: when.and_then(|when| when.sql_fault(facts)), ..self }
    }

    fn for_lack_of_scopes(allow: &Arc<Rule>) -> Self {
        Self { scopes: allow.audience.callers().scopes.clone(), ..Self::by(allow) }
    }
}

impl Rules {
    pub(in crate::policy) fn new(target: Target, rules: Vec<Arc<Rule>>) -> Self {
        let reads_fetched = rules.iter().flat_map(|rule| &rule.when).any(|when| when.reads_fetched());
        Self { target, rules, reads_fetched }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter()
    }

    /// For the offline commands: the same rules, where each one for which `takes_effect` gives a value does so for
    /// every request, or for none.
    pub(crate) fn assuming(&self, takes_effect: impl Fn(&Rule) -> Option<bool>) -> Self {
        let replace = |rule: &Arc<Rule>| {
            let Some(takes_effect) = takes_effect(rule) else { return rule.clone() };
            // A rule without effect is kept, since a `confirm` also decides whether the tool has the flag. No caller's
            // issuer is empty.
            let issuers = if takes_effect { Vec::new() } else { vec![String::new()] };
            Arc::new(Rule {
                id: rule.id.clone(),
                effect: if rule.effect == Effect::Require { Effect::Deny } else { rule.effect },
                approvers: rule.approvers.clone(),
                targets: Targets::new(&spec::Targets::default()),
                audience: Audience::granted(Some(To::Callers(Callers { issuers, ..Callers::default() }))),
                when: None,
                reason: rule.reason.clone(),
                step_up: false,
                monitor: rule.monitor,
                source: rule.source.clone(),
            })
        };
        Self::new(self.target.clone(), self.iter().map(replace).collect())
    }

    /// Decides all that can be decided without the arguments. For a resource, which has none, that is everything but
    /// what must be fetched.
    pub(crate) fn authorize(&self, facts: Facts) -> Result<Authorized, Denial> {
        if self.target.kind == TargetKind::Resource {
            self.find_allow(facts.postponing())?;
        } else if let Visibility::StepUp(denial) | Visibility::Hidden(denial) = self.visibility(facts) {
            return Err(denial);
        }
        Ok(Authorized { target: self.target.clone() })
    }

    /// Ignores conditions on `args`, `now`, `lookups` and `seen`, because their result can differ for the next call.
    pub(crate) fn visibility(&self, facts: Facts) -> Visibility {
        if let Some(rule) = self.restrictions().find(|rule| !rule.varies_by_call() && rule.applies(facts)) {
            return Visibility::Hidden(Denial::by(rule));
        }
        let mut failed_condition = None;
        let mut lacking_scopes: Option<&Arc<Rule>> = None;
        for rule in self.enforced(Effect::Allow) {
            let could_hold = || rule.varies_by_call() || rule.condition(facts) == Evaluation::Holds;
            match rule.audience.membership(facts.caller) {
                Membership::Member if could_hold() => return Visibility::Listed,
                Membership::Member => failed_condition = failed_condition.or(Some(rule)),
                Membership::LacksScopes if lacking_scopes.is_none_or(|found| !found.step_up) && could_hold() => {
                    lacking_scopes = Some(rule);
                }
                Membership::LacksScopes | Membership::InDoubt(_) | Membership::Outside(_) => {}
            }
        }
        let Some(rule) = lacking_scopes else {
            return Visibility::Hidden(failed_condition.map(Denial::by).unwrap_or_default());
        };
        let denial = Denial::for_lack_of_scopes(rule);
        if rule.step_up { Visibility::StepUp(denial) } else { Visibility::Hidden(denial) }
    }

    pub(crate) fn decide(&self, facts: Facts) -> Result<Permitted, Denial> {
        let is_provisional = facts.unfetched == Unfetched::IsPostponed && self.next_need(facts).is_some();
        // An allow that was not needed, and so not evaluated, must not be named as the one that grants.
        let facts = if is_provisional { facts } else { facts.concluding() };
        let rule = self.find_allow(facts).map_err(|denial| denial.with_sql_fault(facts))?.clone();
        let approvals = self.enforced(Effect::Approve).filter(|rule| rule.applies(facts)).filter_map(ApprovalRule::of);
        let confirmation = self.required_confirmation(facts);
        Ok(Permitted { rule, confirmation, approvals: approvals.collect(), is_provisional })
    }

    /// What must be fetched next to decide the request, or `None` if nothing is missing. `seen` comes before any lookup,
    /// since it can settle the request without a call to a server. What only a monitor needs comes last.
    pub(crate) fn next_need(&self, facts: Facts) -> Option<Need> {
        if !self.reads_fetched {
            return None;
        }
        let facts = facts.concluding();
        let is_granted = self.enforced(Effect::Allow).any(|rule| rule.applies(facts));
        let open = self.iter().filter(|rule| !(is_granted && rule.effect == Effect::Allow));
        let missing = open.filter_map(|rule| Some((rule, rule.missing_fact(facts)?)));
        // A request that no allow grants needs nothing else, and one that is denied needs no person.
        let (rule, fact) = missing.min_by_key(|(rule, fact)| {
            (rule.monitor, *fact != MissingFact::Seen, rule.effect != Effect::Allow, !rule.is_restriction())
        })?;
        Some(Need { fact, is_for_monitor: rule.monitor })
    }

    /// `user` takes precedence over `flag`.
    fn required_confirmation(&self, facts: Facts) -> Option<RequiredConfirmation> {
        [Confirmation::User, Confirmation::Flag].into_iter().find_map(|with| {
            let rule = self.enforced(Effect::Confirm(with)).find(|rule| rule.applies(facts))?;
            // Only a tool call can carry the flag. For a prompt or a resource, the user is asked.
            let with = if self.target.kind == TargetKind::Tool { with } else { Confirmation::User };
            Some(RequiredConfirmation { rule: rule.clone(), with })
        })
    }

    /// The rules in monitor mode that would have stopped this request, or asked for a confirmation or an approval.
    pub(crate) fn monitored(&self, facts: Facts) -> impl Iterator<Item = &Arc<Rule>> {
        self.iter().filter(move |rule| rule.monitor && rule.applies(facts))
    }

    /// Whether some rule confirms with `flag`. If so, the tool's `confirm` argument is meant for the gateway.
    pub(crate) fn uses_confirm_flag(&self) -> bool {
        self.enforced(Effect::Confirm(Confirmation::Flag)).next().is_some()
    }

    /// Whether some call by this caller could need `confirm: true`.
    pub(crate) fn may_require_flag_from(&self, caller: &Caller) -> bool {
        self.enforced(Effect::Confirm(Confirmation::Flag))
            .any(|rule| matches!(rule.audience.membership(caller), Membership::Member | Membership::InDoubt(_)))
    }

    /// The allow that matches, unless a deny or a require stops the request.
    fn find_allow(&self, facts: Facts) -> Result<&Arc<Rule>, Denial> {
        if let Some(rule) = self.restrictions().find(|rule| rule.applies(facts)) {
            return Err(Denial::by(rule));
        }
        self.enforced(Effect::Allow).find(|rule| rule.applies(facts)).ok_or_else(|| {
            let lacks_only_scopes = |rule: &&Arc<Rule>| {
                rule.audience.membership(facts.caller) == Membership::LacksScopes
                    && rule.condition(facts) == Evaluation::Holds
            };
            if let Some(rule) = self.enforced(Effect::Allow).filter(lacks_only_scopes).min_by_key(|rule| !rule.step_up)
            {
                return Denial::for_lack_of_scopes(rule);
            }
            // Of the allows whose audience includes this caller, prefer one whose `reason` says why it did not match.
            let is_for_caller = |rule: &&Arc<Rule>| rule.audience.membership(facts.caller) == Membership::Member;
            let allows = self.enforced(Effect::Allow).filter(is_for_caller);
            allows.min_by_key(|rule| rule.reason.is_none()).map(Denial::by).unwrap_or_default()
        })
    }

    fn restrictions(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.enforced(Effect::Deny).chain(self.enforced(Effect::Require))
    }

    fn enforced(&self, effect: Effect) -> impl Iterator<Item = &Arc<Rule>> {
        self.iter().filter(move |rule| rule.effect == effect && !rule.monitor)
    }
}
