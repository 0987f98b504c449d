//! The `to` of a rule or a limit: the callers that it applies to.

use std::{fmt, mem, slice};

use serde_json::Value;

use crate::caller::Caller;
use crate::json;
use crate::policy::spec::{Callers, To};
use crate::text::Pattern;

/// With no key set, the audience is every authenticated caller.
#[derive(Debug)]
pub(crate) struct Audience {
    callers: Callers,
    /// Whether `*` in a name stands for any text. In an allow it is a letter like any other.
    has_wildcards: bool,
}

/// The result of comparing a caller with an audience.
#[must_use]
#[derive(Debug, PartialEq)]
pub(crate) enum Membership {
    Member,
    /// The caller matches every key but `scopes`.
    LacksScopes,
    /// The credential does not show whether the caller belongs, for the given reason. It matches otherwise.
    InDoubt(String),
    /// The caller does not match the named key.
    Outside(&'static str),
}

impl Audience {
    /// The people who may do something in the console. They are judged like the audience of an allow.
    pub(crate) fn of(callers: Callers) -> Self {
        Self { callers, has_wildcards: false }
    }

    /// The audience of an allow.
    pub(in crate::policy) fn granted(to: Option<To>) -> Self {
        let callers = if let Some(To::Callers(callers)) = to { callers } else { Callers::default() };
        Self::of(callers)
    }

    /// The audience of any other rule, or of a limit.
    pub(in crate::policy) fn restricted(to: Option<To>) -> Self {
        Self { has_wildcards: true, ..Self::granted(to) }
    }

    pub(crate) fn callers(&self) -> &Callers {
        &self.callers
    }

    pub(crate) fn membership(&self, caller: &Caller) -> Membership {
        let Callers { roles, subjects, issuers, scopes, claims } = self.callers();
        if !self.has_one_of(slice::from_ref(&caller.issuer), issuers) {
            return Membership::Outside("issuers");
        }
        if !self.has_one_of(slice::from_ref(&caller.subject), subjects) {
            return Membership::Outside("subjects");
        }
        let mut doubt = None;
        if caller.roles_in_doubt && !roles.is_empty() {
            doubt = Some("the caller's roles are withheld or unreadable".to_owned());
        } else if !self.has_one_of(&caller.roles, roles) {
            return Membership::Outside("roles");
        }
        for (name, wanted) in claims {
            match caller.claim(name).map(|held| self.claim_matches(held, wanted)) {
                Some(Some(true)) => {}
                Some(Some(false)) => return Membership::Outside("claims"),
                Some(None) => doubt = doubt.or_else(|| Some(format!("the caller's claim `{name}` is of another type"))),
                None => doubt = doubt.or_else(|| Some(format!("the caller has no claim `{name}`"))),
            }
        }
        let has_scopes = scopes.iter().all(|scope| self.has_one_of(&caller.scopes, slice::from_ref(scope)));
        match (doubt, has_scopes) {
            (None, true) => Membership::Member,
            (None, false) => Membership::LacksScopes,
            (Some(reason), true) => Membership::InDoubt(reason),
            (Some(_), false) => Membership::Outside("scopes"),
        }
    }

    /// Whether the caller belongs beyond doubt.
    pub(crate) fn is_sure_of(&self, caller: &Caller) -> bool {
        self.membership(caller) == Membership::Member
    }

    /// Whether every member of `other` is sure to be a member of this one.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let wide = self.callers();
        let narrow = other.callers();
        let is_covered = |name: &String, wide: &[String]| wide.iter().any(|wanted| self.name_matches(name, wanted));
        let is_wider = |wide: &[String], narrow: &[String]| {
            wide.is_empty() || !narrow.is_empty() && narrow.iter().all(|name| is_covered(name, wide))
        };
        is_wider(&wide.roles, &narrow.roles)
            && is_wider(&wide.subjects, &narrow.subjects)
            && is_wider(&wide.issuers, &narrow.issuers)
            && wide.scopes.iter().all(|scope| narrow.scopes.contains(scope))
            && wide.claims.iter().all(|(name, value)| narrow.claims.get(name) == Some(value))
    }

    /// An empty `wanted` means that the key is not set, so every caller matches. The wildcard alone also matches a
    /// caller who holds no name at all.
    fn has_one_of(&self, held: &[String], wanted: &[String]) -> bool {
        let is_held = |wanted: &String| {
            self.has_wildcards && wanted == "*" || held.iter().any(|name| self.name_matches(name, wanted))
        };
        wanted.is_empty() || wanted.iter().any(is_held)
    }

    pub(in crate::policy) fn name_matches(&self, held: &str, wanted: &str) -> bool {
        held == wanted || self.has_wildcards && wanted.contains('*') && Pattern::new(wanted).matches(held)
    }

    /// `None` for a claim of another type. Providers differ on whether they write `true` or `"true"`, so that is no proof
    /// that the caller is outside the audience.
    fn claim_matches(&self, held: &Value, wanted: &Value) -> Option<bool> {
        match (held, wanted) {
            (Value::Array(items), _) => {
                let mut results = items.iter().map(|item| self.claim_matches(item, wanted));
                if results.clone().any(|result| result == Some(true)) {
                    return Some(true);
                }
                results.all(|result| result.is_some()).then_some(false)
            }
            (Value::Number(held), Value::Number(wanted)) => {
                Some(held == wanted || json::integer(held).is_some_and(|whole| Some(whole) == json::integer(wanted)))
            }
            (Value::String(held), Value::String(wanted)) => Some(self.name_matches(held, wanted)),
            _ => (mem::discriminant(held) == mem::discriminant(wanted)).then(|| held == wanted),
        }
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
