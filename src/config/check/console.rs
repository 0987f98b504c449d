//! Checks the `console` section.

use std::collections::HashSet;

use super::checker::Checker;
use crate::config::auth::Jwt;
use crate::config::console::{Console, Login};
use crate::config::{Callers, http_url, provider_url};
use crate::yaml::Location;

/// The hosts of Microsoft Entra's issuers, whose `sub` differs for each application.
const ENTRA_HOSTS: [&str; 2] = ["login.microsoftonline.com", "sts.windows.net"];

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    let Some(console) = &config.console else { return };
    if console.login.is_none() && console.api_keys.is_empty() {
        // As an error, this would refuse the reload that takes away the last key, and leave that key in force.
        let problem = checker.at("/console").error("nobody can sign in to the console");
        checker.problems.push(problem.help("add `login` or `api_keys`").warning());
    }
    if config.public_url.as_ref().is_some_and(|url| http_url(url).is_ok() && provider_url(url).is_err()) {
        let message = "with a console, this must use https unless it is on loopback: session cookies travel over it";
        checker.error(&checker.at("/public_url"), message);
    }
    if !(1..=24 * 3600).contains(&console.session_lifetime().as_secs()) {
        checker.error(&checker.at("/console/session_lifetime"), "must be between 1s and 24h");
    }
    if let Some(login) = &console.login {
        check_login(checker, login);
    }
    check_keys(checker, console);
    for (key, people) in [("operators", &console.operators), ("auditors", &console.auditors)] {
        if let Some(people) = people {
            check_people(checker, &checker.at("/console").key(key), people, &console.issuers());
        }
    }
}

fn check_login(checker: &mut Checker, login: &Login) {
    let auth = &checker.config.auth;
    let at = checker.at("/console/login");
    checker.check_gateway_credential(&at.key("client_secret"), login.client_secret.as_ref());
    let Some(provider) = login.provider(auth) else {
        let names = Vec::from_iter(auth.jwt.iter().map(|jwt| jwt.common().name));
        return unknown_issuer(checker, &at.key("issuer"), "`auth.jwt`", &login.issuer, &names);
    };
    if let Err(fault) = provider_url(&provider.issuer) {
        checker.error(&at.key("issuer"), format!("to sign people in, this provider's `issuer` {fault}"));
    }
    let same_issuer = auth.issuer_settings().filter(|settings| settings.issuer == provider.issuer);
    let mut for_agents = same_issuer.flat_map(|settings| settings.audiences.iter().chain(settings.client_ids));
    if for_agents.any(|name| *name == login.client_id) {
        let problem = at.key("client_id").error("the MCP endpoints accept this client's tokens too");
        let help = "register a client for the console alone, and keep it out of `audiences` and `client_ids`";
        checker.problems.push(problem.help(help));
    }
    if is_entra(provider) && provider.subject_claim.as_ref().is_none_or(|claim| claim.keys() == ["sub"]) {
        let problem = at.key("issuer").error("Entra gives a person another `sub` in the console than in an agent");
        checker.problems.push(problem.help("set `subject_claim: oid` on this issuer"));
    }
}

fn is_entra(provider: &Jwt) -> bool {
    http_url(&provider.issuer).is_ok_and(|url| url.host_str().is_some_and(|host| ENTRA_HOSTS.contains(&host)))
}

fn check_keys(checker: &mut Checker, console: &Console) {
    let auth = &checker.config.auth;
    let mut hashes = HashSet::new();
    for (index, key) in console.api_keys.iter().enumerate() {
        let at = checker.at("/console/api_keys").key(index);
        checker.check_key_hash(&at.key("sha256"), &key.sha256, &mut hashes);
        if auth.api_keys.iter().any(|other| other.sha256.eq_ignore_ascii_case(&key.sha256)) {
            let message = "this key is also in `auth.api_keys`, and an agent's key must not open the console";
            checker.error(&at.key("sha256"), message);
        }
        if !auth.issuers().contains(&key.issuer()) {
            unknown_issuer(checker, &at.key("issuer"), "the config", key.issuer(), &auth.issuers());
        }
    }
}

fn check_people(checker: &mut Checker, at: &Location, people: &Callers, issuers: &[&str]) {
    if issuers.len() > 1 && people.issuers.is_empty() {
        let problem = at.error("people of several issuers can sign in, so this must name `issuers`");
        let help = "the same role can mean different things at different issuers; the console's issuers are";
        checker.problems.push(problem.help(format!("{help} {}", issuers.join(", "))));
    }
    // An issuer of which nobody can sign in just now is no error: removing its last key must not fail.
    let known = checker.config.auth.issuers();
    for (index, name) in people.issuers.iter().enumerate() {
        if !known.contains(&name.as_str()) {
            unknown_issuer(checker, &at.key("issuers").key(index), "the config", name, &known);
        }
    }
}

fn unknown_issuer(checker: &mut Checker, at: &Location, place: &str, name: &str, known: &[&str]) {
    if checker.unfilled.contains(&at.pointer) {
        return;
    }
    let mut problem = at.error(format!("{place} has no issuer `{name}`"));
    if !known.is_empty() {
        problem = problem.help(format!("its issuers are {}", known.join(", "))).suggest(name, known.iter().copied());
    }
    checker.problems.push(problem);
}
