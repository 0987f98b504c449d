//! The inputs of a decision that are not known, and the rules and limits that depend on them.

use crate::policy::spec::Callers;
use crate::policy::{Evaluation, Expression, Facts, Limit, MissingFact, Rule};

#[derive(Clone, Default)]
pub(in crate::offline) struct Unknowns {
    /// `All` also stands for the caller's roles and scopes.
    pub claims: UnknownMembers,
    pub arguments: UnknownMembers,
    /// No lookup's value is known.
    pub lookups: bool,
    /// It is not known which labels the caller's earlier calls had.
    pub seen: bool,
}

#[derive(Clone)]
pub(in crate::offline) enum UnknownMembers {
    All,
    /// The top-level members whose values are unknown, wholly or in part.
    Named(Vec<String>),
}

impl Default for UnknownMembers {
    fn default() -> Self {
        Self::Named(Vec::new())
    }
}

impl UnknownMembers {
    pub(in crate::offline) fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    pub(in crate::offline) fn names(&self) -> &[String] {
        match self {
            Self::All => &[],
            Self::Named(names) => names,
        }
    }

    pub(in crate::offline) fn add(&mut self, name: &str) {
        if let Self::Named(names) = self {
            names.push(name.to_owned());
        }
    }

    /// `path` is a member's name, or a dotted path into one.
    pub(in crate::offline) fn contains(&self, path: &str) -> bool {
        let is_within = |name: &String| path.strip_prefix(name).is_some_and(|it| it.is_empty() || it.starts_with('.'));
        self.is_all() || self.names().iter().any(is_within)
    }

    /// Whether a CEL expression may read an unknown member of `variable`. Any use but `variable.name` counts as
    /// reading every member.
    fn may_be_read(&self, variable: &str, source: &str) -> bool {
        if self.names().is_empty() {
            return self.is_all();
        }
        source.split(variable).skip(1).any(|after| {
            let Some(after) = after.strip_prefix('.') else { return true };
            let end = after.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(after.len());
            let (name, rest) = after.split_at(end);
            name.is_empty() || rest.trim_start().starts_with('(') || self.contains(name)
        })
    }
}

impl Unknowns {
    /// Whether it is unknown if an enforced rule takes effect.
    pub(in crate::offline) fn affect_rule(&self, rule: &Rule, facts: Facts) -> bool {
        if rule.monitor {
            return false;
        }
        let reads_unknown = rule.when.as_ref().is_some_and(|when| self.affect_expression(when))
            || self.needed_by(rule, facts).is_some();
        let is_audience_unknown = self.affect_audience(rule.audience.callers());
        if !reads_unknown && !is_audience_unknown {
            return false;
        }
        match rule.evaluate(facts) {
            // The issuer and the subject are always known.
            Evaluation::NotInAudience("issuers" | "subjects") => false,
            Evaluation::NotInAudience(_) => is_audience_unknown,
            _ => true,
        }
    }

    /// What the rule's condition would have fetched, if that is unknown. `facts` have the `seen` that is known.
    pub(in crate::offline) fn needed_by(&self, rule: &Rule, facts: Facts) -> Option<MissingFact> {
        let when = rule.when.as_ref()?;
        if self.seen && when.reads_seen {
            return Some(MissingFact::Seen);
        }
        when.missing_fact(facts).filter(|fact| self.lookups && *fact != MissingFact::Seen)
    }

    /// Whether it is unknown if an enforced limit applies, or what it counts. `sum` is a budget's.
    pub(super) fn affect_limit(&self, limit: &Limit, sum: Option<&Expression>) -> bool {
        let mut expressions = limit.expressions().chain(sum);
        !limit.monitor
            && (self.affect_audience(limit.audience().callers()) || expressions.any(|it| self.affect_expression(it)))
    }

    /// Whether the caller's value at a template's path, such as `claims.tenant`, is unknown.
    pub(in crate::offline) fn affect_caller_path(&self, path: &str) -> bool {
        match path.strip_prefix("claims.") {
            Some(claim) => self.claims.contains(claim),
            None => self.claims.is_all() && !["issuer", "subject"].contains(&path),
        }
    }

    fn affect_audience(&self, to: &Callers) -> bool {
        let names_roles_or_scopes = !to.roles.is_empty() || !to.scopes.is_empty();
        names_roles_or_scopes && self.claims.is_all() || to.claims.keys().any(|path| self.claims.contains(path))
    }

    pub(in crate::offline) fn affect_expression(&self, expression: &Expression) -> bool {
        expression.reads_claims() && self.claims.may_be_read("claims", &expression.source)
            || expression.reads_arguments() && self.arguments.may_be_read("args", &expression.source)
    }
}
