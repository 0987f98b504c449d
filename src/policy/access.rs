//! Whether a caller may use an upstream at all.

use super::compiled::Policy;
use super::condition::Facts;
use super::matching::{Membership, TargetKind, ToolName};
use super::rules::{Authorized, Effect, Evaluation, Rule, Visibility};
use crate::caller::Caller;
use crate::text::Pattern;

/// Proof that some rule allows a caller something on an upstream. Nothing reaches an upstream without it, so a
/// caller who may do nothing cannot open a session there or start a process.
#[must_use]
pub(crate) struct UpstreamAccess(());

impl UpstreamAccess {
    /// `None` if no request by this caller could be allowed.
    pub(crate) fn check(policy: &Policy, caller: &Caller) -> Option<Self> {
        Self::check_among(policy, caller, &TargetKind::ALL)
    }

    /// `None` if no request by this caller for a target of this kind could be allowed.
    pub(crate) fn check_for(policy: &Policy, caller: &Caller, kind: TargetKind) -> Option<Self> {
        Self::check_among(policy, caller, &[kind])
    }

    fn check_among(policy: &Policy, caller: &Caller, kinds: &[TargetKind]) -> Option<Self> {
        let mut allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow);
        allows.any(|allow| grants_something(policy, allow, caller, kinds)).then_some(Self(()))
    }

    /// For `init` and `pin`, which read a server's tools on the operator's behalf. No policy applies to them.
    pub(crate) fn for_operator() -> Self {
        Self(())
    }
}

impl From<&Authorized> for UpstreamAccess {
    fn from(_: &Authorized) -> Self {
        Self(())
    }
}

fn grants_something(policy: &Policy, allow: &Rule, caller: &Caller, kinds: &[TargetKind]) -> bool {
    let is_in_audience = match allow.audience.membership(caller) {
        Membership::Member => true,
        Membership::LacksScopes => allow.step_up,
        Membership::InDoubt(_) | Membership::Outside(_) => false,
    };
    if !is_in_audience {
        return false;
    }
    if allow.depends_only_on_caller() && allow.condition(Facts::new(caller, TargetKind::Tool, "")) != Evaluation::Holds
    {
        return false;
    }
    kinds.iter().any(|&kind| {
        let names = allow.targets.of_kind(kind);
        if kind == TargetKind::Tool && policy.has_operations() {
            let mut listed = names.listed.iter().map(|pattern| policy.read_tool_name(pattern.as_str()));
            return listed.any(|name| names.contains_tool(name) && is_tool_reachable(policy, caller, name));
        }
        let is_excepted = |pattern: &Pattern| names.except.iter().any(|except| except.matches(pattern.as_str()));
        names.listed.iter().any(|pattern| !is_excepted(pattern) && is_reachable(policy, caller, kind, pattern))
    })
}

/// Whether `pattern` matches some target that no deny or require rule always refuses to this caller.
fn is_reachable(policy: &Policy, caller: &Caller, kind: TargetKind, pattern: &Pattern) -> bool {
    let facts = Facts::new(caller, kind, pattern.as_str());
    if pattern.is_exact() {
        return !matches!(policy.rules_for(kind, pattern.as_str()).visibility(facts), Visibility::Hidden(_));
    }
    !policy.rules.iter().any(|rule| rule.targets.of_kind(kind).contains_all(pattern) && always_refuses(rule, facts))
}

/// As [`is_reachable`], in a policy that has tools with operations.
fn is_tool_reachable(policy: &Policy, caller: &Caller, pattern: ToolName) -> bool {
    if pattern.tool.contains('*') {
        let facts = Facts::new(caller, TargetKind::Tool, pattern.tool);
        return !policy
            .rules
            .iter()
            .any(|rule| rule.targets.tools.contains_all_tools(pattern) && always_refuses(rule, facts));
    }
    let tool = policy.tool(pattern.tool);
    match &tool.settings.operations {
        Some(operations) => {
            operations.samples.iter().any(|it| policy.operation(&tool, it.as_str()).is_shown_to(caller))
        }
        None => tool.is_shown_to(caller),
    }
}

fn always_refuses(rule: &Rule, facts: Facts) -> bool {
    rule.is_restriction() && !rule.monitor && rule.depends_only_on_caller() && rule.applies(facts)
}

#[cfg(test)]
mod tests;
