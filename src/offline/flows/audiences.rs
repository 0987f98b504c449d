//! The kinds of caller that the policies tell apart, each as the caller who has just what it takes to belong.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::offline::project::Project;
use crate::policy::spec::Callers;
use crate::policy::syntax::{any_node, string_literal};
use crate::policy::{Audience, Effect, Expression, Rule};
use crate::text::quoted;

pub(super) struct Profile {
    /// Such as `role support`.
    pub name: String,
    /// An issuer or a subject that is empty stands for any that no rule names.
    pub caller: Caller,
}

impl Profile {
    /// The fields of `caller` that differ among those for whom the profile stands.
    pub(super) fn unknown_fields(&self) -> Vec<&'static str> {
        let unnamed = [("issuer", &self.caller.issuer), ("subject", &self.caller.subject)];
        let unnamed = unnamed.into_iter().filter(|(_, value)| value.is_empty()).map(|(field, _)| field);
        unnamed.chain(["scopes", "claims"]).collect()
    }

    /// The caller who belongs to both. `None` if they have different issuers or subjects.
    pub(super) fn with(&self, other: &Self) -> Option<Self> {
        let (own, theirs) = (&self.caller, &other.caller);
        let mut caller = Caller::new(common(&own.issuer, &theirs.issuer)?, common(&own.subject, &theirs.subject)?);
        let union = |own: &[String], theirs: &[String]| Vec::from_iter(BTreeSet::from_iter([own, theirs].concat()));
        caller.roles = union(&own.roles, &theirs.roles);
        caller.scopes = union(&own.scopes, &theirs.scopes);
        caller.claims = own.claims.clone();
        for (name, value) in &theirs.claims {
            // A claim that is a list matches each of its items.
            match caller.claims.entry(name).or_insert_with(|| value.clone()) {
                held if held == value => {}
                Value::Array(held) => held.push(value.clone()),
                held => *held = json!([held, value]),
            }
        }
        let name = if self.name == other.name { self.name.clone() } else { format!("{} + {}", self.name, other.name) };
        Some(Self { name, caller })
    }

    /// Whether it is `other` with further roles.
    pub(super) fn only_adds_roles_to(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.caller, &other.caller);
        (&own.issuer, &own.subject, &own.scopes, &own.claims)
            == (&theirs.issuer, &theirs.subject, &theirs.scopes, &theirs.claims)
            && own.roles.len() > theirs.roles.len()
            && theirs.roles.iter().all(|role| own.roles.contains(role))
    }
}

/// An empty name stands for any.
fn common<'a>(one: &'a str, other: &'a str) -> Option<&'a str> {
    if one.is_empty() { Some(other) } else { (other.is_empty() || one == other).then_some(one) }
}

/// One profile for each audience of an allow and each role in a condition, and one for someone who holds every role.
pub(super) fn all(project: &Project) -> Vec<Profile> {
    let allows = || enforced_rules(project).filter(|rule| rule.effect == Effect::Allow);
    let mut audiences = Vec::from_iter(allows().flat_map(|allow| split(allow.audience.callers())));
    audiences.extend(roles_in_conditions(project).map(|role| Callers { roles: vec![role], ..Callers::default() }));
    let mut profiles = IndexMap::new();
    for audience in &audiences {
        let name = Audience::of(audience.clone()).to_string();
        profiles.extend(for_each_issuer(project, &name, audience).into_iter().map(|it| (it.name.clone(), it)));
    }
    profiles.sort_keys();
    let mut profiles = Vec::from_iter(profiles.into_values());
    let roles = BTreeSet::from_iter(audiences.iter().flat_map(|audience| audience.roles.iter().cloned()));
    let scopes = BTreeSet::from_iter(audiences.iter().flat_map(|audience| audience.scopes.iter().cloned()));
    if roles.len() + scopes.len() > 1 {
        let name = if scopes.is_empty() { "every role" } else { "every role and scope" };
        let everything = Callers { roles: Vec::from_iter(roles), scopes: Vec::from_iter(scopes), ..Callers::default() };
        profiles.extend(for_each_issuer(project, name, &everything));
    }
    profiles
}

/// Each of `profiles` with each role that a condition tests, and with all of those roles.
pub(super) fn with_tested_roles(project: &Project, profiles: &[Profile]) -> Vec<Profile> {
    let tested = BTreeSet::from_iter(roles_in_conditions(project));
    let tested = Vec::from_iter(tested);
    let holding = |roles: &[String]| Profile {
        name: format!("role {}", roles.join(" and ")),
        caller: Caller { roles: roles.to_vec(), ..Caller::new("", "") },
    };
    let additions = Vec::from_iter(tested.chunks(1).chain((tested.len() > 1).then_some(&tested[..])).map(holding));
    profiles.iter().flat_map(|profile| additions.iter().filter_map(|addition| profile.with(addition))).collect()
}

/// The profile of one caller who holds all of `roles`. The error names a role that no rule knows.
pub(super) fn holding(project: &Project, roles: &[String]) -> Result<Vec<Profile>, String> {
    let of_audiences = enforced_rules(project).flat_map(|rule| rule.audience.callers().roles.iter().cloned());
    let known = BTreeSet::from_iter(of_audiences.chain(roles_in_conditions(project)));
    if let Some(unknown) = roles.iter().find(|role| !known.contains(*role)) {
        let known = Vec::from_iter(known).join(", ");
        let advice = if known.is_empty() { String::new() } else { format!("; the roles are {known}") };
        return Err(format!("no rule names the role {}{advice}", quoted(unknown)));
    }
    // A client can ask for the scopes that go with its roles.
    let is_for_roles = |to: &&Callers| to.roles.is_empty() || to.roles.iter().any(|role| roles.contains(role));
    let allows = enforced_rules(project).filter(|rule| rule.effect == Effect::Allow);
    let scopes =
        allows.map(|allow| allow.audience.callers()).filter(is_for_roles).flat_map(|to| to.scopes.iter().cloned());
    let scopes = Vec::from_iter(BTreeSet::from_iter(scopes));
    let mut name = format!("role {}", roles.join(" and "));
    if !scopes.is_empty() {
        name += &format!(", scope {}", scopes.join(" and "));
    }
    Ok(for_each_issuer(project, &name, &Callers { roles: roles.to_vec(), scopes, ..Callers::default() }))
}

fn enforced_rules(project: &Project) -> impl Iterator<Item = &Rule> {
    project.policies.by_upstream.values().flat_map(|policy| &policy.rules).map(|rule| &**rule).filter(|it| !it.monitor)
}

fn roles_in_conditions(project: &Project) -> impl Iterator<Item = String> {
    enforced_rules(project).flat_map(|rule| &rule.when).flat_map(roles_tested)
}

/// A caller needs only one of an audience's roles, subjects and issuers, so each of them is an audience of its own.
fn split(to: &Callers) -> Vec<Callers> {
    let choices = |names: &[String]| match names {
        [] => vec![Vec::new()],
        names => names.iter().map(|name| vec![name.clone()]).collect(),
    };
    let mut audiences = Vec::new();
    for roles in choices(&to.roles) {
        for subjects in choices(&to.subjects) {
            for issuers in choices(&to.issuers) {
                audiences.push(Callers { roles: roles.clone(), subjects: subjects.clone(), issuers, ..to.clone() });
            }
        }
    }
    audiences
}

/// An audience that names no issuer has a profile for each, if some rule tells issuers apart.
fn for_each_issuer(project: &Project, name: &str, audience: &Callers) -> Vec<Profile> {
    let profile = |name: String, issuer: &str| {
        let caller = Caller::new(issuer, audience.subjects.first().map_or("", String::as_str));
        let Callers { roles, scopes, claims, .. } = audience.clone();
        Profile { name, caller: Caller { roles, scopes, claims, ..caller } }
    };
    let issuers = project.config.auth.accepted_issuers();
    let tells_issuers_apart = enforced_rules(project).any(|rule| !rule.audience.callers().issuers.is_empty());
    match (audience.issuers.first(), &issuers[..]) {
        (Some(named), _) => vec![profile(name.to_owned(), named)],
        (None, [only]) => vec![profile(name.to_owned(), only)],
        (None, _) if tells_issuers_apart => {
            issuers.iter().map(|it| profile(format!("{name}, issuer {it}"), it)).collect()
        }
        (None, _) => vec![profile(name.to_owned(), "")],
    }
}

/// Whether the condition reads the caller's roles in any way but `"NAME" in caller.roles`. It may then depend on a role
/// that no profile has.
pub(super) fn reads_unnamed_roles(condition: &Expression) -> bool {
    // Each use of `caller` counts, except where it only selects another field.
    let mut uses = 0;
    any_node(condition.tree(), &mut |node| {
        uses += isize::from(is_caller(node));
        uses -= isize::from(matches!(&node.expr, Expr::Select(it) if is_caller(&it.operand) && it.field != "roles"));
        false
    });
    uses > roles_tested(condition).len().cast_signed()
}

fn is_caller(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(variable) if variable == "caller")
}

/// Each NAME in `"NAME" in caller.roles`.
fn roles_tested(condition: &Expression) -> Vec<String> {
    let mut roles = Vec::new();
    any_node(condition.tree(), &mut |node| {
        if let Expr::Call(call) = &node.expr
            && let (operators::IN, [name, list]) = (call.func_name.as_str(), &call.args[..])
            && let Expr::Select(field) = &list.expr
            && is_caller(&field.operand)
            && field.field == "roles"
        {
            roles.extend(string_literal(name).map(str::to_owned));
        }
        false
    });
    roles
}
