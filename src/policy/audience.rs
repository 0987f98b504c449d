//! Whom a rule or a limit is about.

use serde_json::Value;

use super::spec::{Callers, To};
use crate::caller::Caller;
use crate::json;

/// With no key set, it is every authenticated caller.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Audience(pub Callers);

#[must_use]
#[derive(Debug, PartialEq)]
pub(crate) enum Membership {
    Member,
    /// Everything else holds.
    LacksScopes,
    /// Everything else holds, but the caller has no such claim.
    LacksClaim(String),
    /// Names the key that does not hold.
    Outside(&'static str),
}

impl From<Option<To>> for Audience {
    fn from(to: Option<To>) -> Self {
        match to {
            Some(To::Callers(callers)) => Self(callers),
            Some(To::Anyone(_)) | None => Self::default(),
        }
    }
}

impl Audience {
    pub(crate) fn membership(&self, caller: &Caller) -> Membership {
        let Callers { roles, subjects, issuers, scopes, claims } = &self.0;
        let one_of =
            |wanted: &[String], held: &[String]| wanted.is_empty() || held.iter().any(|held| wanted.contains(held));
        let keys = [
            ("issuers", one_of(issuers, std::slice::from_ref(&caller.issuer))),
            ("subjects", one_of(subjects, std::slice::from_ref(&caller.subject))),
            ("roles", one_of(roles, &caller.roles)),
            ("claims", claims.iter().all(|(name, wanted)| caller.claim(name).is_none_or(|held| holds(held, wanted)))),
        ];
        if let Some((key, _)) = keys.into_iter().find(|(_, holds)| !holds) {
            return Membership::Outside(key);
        }
        let has_scopes = scopes.iter().all(|scope| caller.scopes.contains(scope));
        match (claims.keys().find(|name| caller.claim(name).is_none()), has_scopes) {
            (None, true) => Membership::Member,
            (None, false) => Membership::LacksScopes,
            (Some(name), true) => Membership::LacksClaim(name.clone()),
            (Some(_), false) => Membership::Outside("scopes"),
        }
    }

    /// Whether every member of `other` is sure to be a member of this one.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let (wide, narrow) = (&self.0, &other.0);
        let subset = |part: &[String], whole: &[String]| part.iter().all(|name| whole.contains(name));
        let wider = |wide: &[String], narrow: &[String]| wide.is_empty() || !narrow.is_empty() && subset(narrow, wide);
        wider(&wide.roles, &narrow.roles)
            && wider(&wide.subjects, &narrow.subjects)
            && wider(&wide.issuers, &narrow.issuers)
            && subset(&wide.scopes, &narrow.scopes)
            && wide.claims.iter().all(|(name, value)| narrow.claims.get(name) == Some(value))
    }
}

fn holds(held: &Value, wanted: &Value) -> bool {
    match (held, wanted) {
        (Value::Array(items), _) => items.iter().any(|item| holds(item, wanted)),
        (Value::Number(held), Value::Number(wanted)) => {
            held == wanted || json::integer(held).is_some_and(|whole| Some(whole) == json::integer(wanted))
        }
        _ => held == wanted,
    }
}

impl std::fmt::Display for Audience {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Callers { roles, subjects, issuers, scopes, claims } = &self.0;
        let lists = [
            ("role", roles, " or "),
            ("subject", subjects, " or "),
            ("issuer", issuers, " or "),
            ("scope", scopes, " and "),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, names, _)| !names.is_empty())
            .map(|(key, names, joint)| format!("{key} {}", names.join(joint)));
        let parts: Vec<_> = lists.chain(claims.iter().map(|(name, value)| format!("claim {name} = {value}"))).collect();
        f.write_str(&if parts.is_empty() { "anyone".to_owned() } else { parts.join(", ") })
    }
}
