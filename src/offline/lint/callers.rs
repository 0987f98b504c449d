//! Checks the roles and the subjects that a policy names.
//!
//! No file lists the roles that an identity provider hands out. So a name counts as a slip only if it is nearly one that
//! an API key, a certificate or an allow has.

use std::collections::BTreeMap;

use super::guard::Guard;
use super::patterns::Mistake;
use crate::config::Config;
use crate::policy::spec::Callers;
use crate::text::near_miss;
use crate::yaml::Problems;

pub(super) struct KnownCallers<'a> {
    roles: KnownNames<'a>,
    subjects: KnownNames<'a>,
    scopes: KnownNames<'a>,
    issuers: Vec<&'a str>,
}

struct KnownNames<'a> {
    /// The names that the config gives to API keys and certificates.
    configured: Vec<&'a str>,
    /// How many allows have each name.
    granted: BTreeMap<&'a str, usize>,
    /// The names that several allows have.
    repeated: Vec<&'a str>,
}

impl<'a> KnownCallers<'a> {
    pub(super) fn new(config: &'a Config, guards: &[Guard<'a>]) -> Self {
        let keys = &config.auth.api_keys;
        let by_certificate = || config.auth.client_certificates.iter().flat_map(|settings| &settings.roles);
        let roles = keys.iter().flat_map(|key| &key.roles).chain(by_certificate().flat_map(|(_, roles)| roles));
        let subjects = keys.iter().map(|key| &key.subject).chain(by_certificate().map(|(subject, _)| subject));
        let scopes = keys.iter().flat_map(|key| &key.scopes);
        let scopes = scopes.chain(config.auth.issuer_settings().flat_map(|issuer| issuer.scopes));
        Self {
            roles: KnownNames::new(roles, guards, |to| &to.roles),
            subjects: KnownNames::new(subjects, guards, |to| &to.subjects),
            scopes: KnownNames::new(scopes, guards, |to| &to.scopes),
            issuers: config.auth.issuers(),
        }
    }

    pub(super) fn check_audience(&self, guard: &Guard, problems: &mut Problems) {
        let to = guard.audience.callers();
        let lists = [
            ("roles", &to.roles, &self.roles),
            ("subjects", &to.subjects, &self.subjects),
            ("scopes", &to.scopes, &self.scopes),
        ];
        let mut report = |key: &str, item: &dyn ToString, mistake: Option<Mistake>| {
            if let Some(mistake) = mistake {
                problems.push(mistake.at(&guard.at.key("to").key(key).key(item.to_string())));
            }
        };
        for (key, names, known) in lists {
            for (index, name) in names.iter().enumerate() {
                let mistake = match (name.contains('*'), guard.is_allow) {
                    (true, true) if !known.configured.contains(&name.as_str()) => Some(star_in_allow(name)),
                    (true, _) => None,
                    (false, _) if name.contains(", ") && !name.contains('=') => {
                        Some(Mistake::new(format!("`{name}` is one name"), "put each name in quotes of its own"))
                    }
                    (false, true) => known.check_granted(name),
                    (false, false) => known.check(name),
                };
                report(key, &index, mistake);
            }
        }
        for (claim, value) in to.claims.iter().filter(|_| guard.is_allow) {
            report("claims", claim, value.as_str().filter(|text| text.contains('*')).map(star_in_allow));
        }
    }

    /// Checks a `name` that a condition compares with the value at `path`, such as `caller.roles[]`.
    pub(super) fn check_comparison(&self, path: &str, name: &str) -> Option<Mistake> {
        match path {
            "caller.roles[]" | "caller.subject" if name.contains('*') => Some(Mistake::new(
                format!("in a comparison, the `*` of `{name}` is no wildcard"),
                "use `startsWith`, `endsWith` or `matches`",
            )),
            "caller.roles[]" => self.roles.check(name),
            "caller.scopes[]" => self.scopes.check(name),
            "caller.subject" => self.subjects.check(name),
            "caller.issuer" if !self.issuers.contains(&name) => Some(Mistake::new(
                format!("the config has no issuer `{name}`"),
                format!("its issuers are {}", self.issuers.join(", ")),
            )),
            _ => None,
        }
    }
}

impl<'a> KnownNames<'a> {
    fn new(
        configured: impl Iterator<Item = &'a String>,
        guards: &[Guard<'a>],
        names_in: fn(&'a Callers) -> &'a Vec<String>,
    ) -> Self {
        let mut granted = BTreeMap::<&str, usize>::new();
        for name in guards.iter().filter(|guard| guard.is_allow).flat_map(|guard| names_in(guard.audience.callers())) {
            *granted.entry(name.as_str()).or_default() += 1;
        }
        let repeated = granted.iter().filter(|(_, count)| **count > 1).map(|(name, _)| *name).collect();
        Self { configured: configured.map(String::as_str).collect(), granted, repeated }
    }

    /// Checks a name in a restriction, a limit or a condition.
    fn check(&self, name: &str) -> Option<Mistake> {
        if self.configured.contains(&name) || self.granted.contains_key(name) {
            return None;
        }
        let meant = near_miss(name, self.configured.iter().chain(self.granted.keys()).copied())?;
        Some(Mistake::new(format!("no API key and no allow has `{name}`"), format!("did you mean `{meant}`?")))
    }

    /// Checks a name in an allow. That allow is no evidence that the name is right.
    fn check_granted(&self, name: &str) -> Option<Mistake> {
        if self.configured.contains(&name) {
            return None;
        }
        let uses = self.granted.get(name).copied().unwrap_or_default();
        let more_common = if uses == 1 { self.repeated.as_slice() } else { &[] };
        let meant = near_miss(name, self.configured.iter().chain(more_common).copied())?;
        Some(Mistake::new(format!("no API key has `{name}`"), format!("did you mean `{meant}`?")))
    }
}

fn star_in_allow(name: &str) -> Mistake {
    Mistake::new(
        format!("in an allow's `to`, `*` is no wildcard, so this matches only the very text `{name}`"),
        "list the names, write `to: anyone`, or use `endsWith` in `when`",
    )
}
