//! The `to` of a rule or a limit: the callers that it applies to.

use std::{fmt, slice};

use serde_json::Value;

use crate::caller::Caller;
use crate::json;
use crate::policy::spec::{Callers, To};

/// With no key set, the audience is every authenticated caller.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Audience(pub(in crate::policy) Callers);

/// The result of comparing a caller with an audience.
#[must_use]
#[derive(Debug, PartialEq)]
pub(crate) enum Membership {
    Member,
    /// The caller matches every key but `scopes`.
    LacksScopes,
    /// The caller does not have the named claim at all, and matches otherwise.
    LacksClaim(String),
    /// The caller does not match the named key.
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
    pub(crate) fn callers(&self) -> &Callers {
        &self.0
    }

    pub(crate) fn membership(&self, caller: &Caller) -> Membership {
        let Callers { roles, subjects, issuers, scopes, claims } = self.callers();
        if !has_one_of(slice::from_ref(&caller.issuer), issuers) {
            return Membership::Outside("issuers");
        }
        if !has_one_of(slice::from_ref(&caller.subject), subjects) {
            return Membership::Outside("subjects");
        }
        if !has_one_of(&caller.roles, roles) {
            return Membership::Outside("roles");
        }
        if claims.iter().any(|(name, wanted)| caller.claim(name).is_some_and(|held| !claim_matches(held, wanted))) {
            return Membership::Outside("claims");
        }
        let has_scopes = scopes.iter().all(|scope| caller.scopes.contains(scope));
        let missing_claim = claims.keys().find(|name| caller.claim(name).is_none());
        match (missing_claim, has_scopes) {
            (None, true) => Membership::Member,
            (None, false) => Membership::LacksScopes,
            (Some(name), true) => Membership::LacksClaim(name.clone()),
            (Some(_), false) => Membership::Outside("scopes"),
        }
    }

    /// Whether every member of `other` is sure to be a member of this one.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let wide = self.callers();
        let narrow = other.callers();
        let is_subset = |part: &[String], whole: &[String]| part.iter().all(|name| whole.contains(name));
        let is_wider =
            |wide: &[String], narrow: &[String]| wide.is_empty() || !narrow.is_empty() && is_subset(narrow, wide);
        is_wider(&wide.roles, &narrow.roles)
            && is_wider(&wide.subjects, &narrow.subjects)
            && is_wider(&wide.issuers, &narrow.issuers)
            && is_subset(&wide.scopes, &narrow.scopes)
            && wide.claims.iter().all(|(name, value)| narrow.claims.get(name) == Some(value))
    }
}

/// An empty `wanted` means that the key is not set, so every caller matches.
fn has_one_of(held: &[String], wanted: &[String]) -> bool {
    wanted.is_empty() || held.iter().any(|name| wanted.contains(name))
}

fn claim_matches(held: &Value, wanted: &Value) -> bool {
    match (held, wanted) {
        (Value::Array(items), _) => items.iter().any(|item| claim_matches(item, wanted)),
        (Value::Number(held), Value::Number(wanted)) => {
            held == wanted || json::integer(held).is_some_and(|whole| Some(whole) == json::integer(wanted))
        }
        _ => held == wanted,
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Callers { roles, subjects, issuers, scopes, claims } = self.callers();
        let lists = [
            ("role", roles, " or "),
            ("subject", subjects, " or "),
            ("issuer", issuers, " or "),
            ("scope", scopes, " and "),
        ];
        let mut parts = Vec::new();
        for (key, names, separator) in lists {
            if !names.is_empty() {
                parts.push(format!("{key} {}", names.join(separator)));
            }
        }
        parts.extend(claims.iter().map(|(name, value)| format!("claim {name} = {value}")));
        if parts.is_empty() { f.write_str("anyone") } else { f.write_str(&parts.join(", ")) }
    }
}
