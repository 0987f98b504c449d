//! Checks the `auth` section.

use std::collections::{HashMap, HashSet};

use super::checker::Checker;
use crate::config::auth::{API_KEY_ISSUER, CERTIFICATE_ISSUER, IssuerSettings, OFFLINE_ACCESS};
use crate::config::provider_url;
use crate::yaml::Location;

const RESERVED_NAMES: [&str; 2] = [API_KEY_ISSUER, CERTIFICATE_ISSUER];
/// Starts the issuer of service-account tokens in a cluster that has not been given another.
const KUBERNETES_ISSUER: &str = "https://kubernetes.default.svc";

/// The issuer that each provider name belongs to. Policies match on the name, so two issuers must not share one.
type IssuerByName<'a> = HashMap<&'a str, &'a str>;

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    let auth = &config.auth;
    if auth.providers().is_empty() && auth.api_keys.is_empty() && auth.client_certificates.is_none() {
        let message = "`auth` needs `jwt`, `introspection`, `api_keys` or `client_certificates`: \
                       there is no unauthenticated mode";
        checker.error(&checker.at("/auth"), message);
    }
    let mut names = IssuerByName::new();
    check_jwt_issuers(checker, &mut names);
    check_introspection(checker, &mut names);
    check_api_keys(checker);
    if auth.client_certificates.is_some() && config.tls.is_none() {
        checker.error(&checker.at("/auth/client_certificates"), "client certificates need `tls` on the listener");
    }
}

fn check_jwt_issuers<'a>(checker: &mut Checker<'a>, names: &mut IssuerByName<'a>) {
    let mut issuers = HashSet::new();
    for (index, jwt) in checker.config.auth.jwt.iter().enumerate() {
        let at = checker.at("/auth/jwt").key(index);
        check_name(checker, &at, names, jwt.name.as_deref(), &jwt.issuer);
        check_audience(checker, &at, &jwt.audiences, &jwt.client_ids);
        check_login(checker, &at, jwt.common());
        checker.check_positive(&at.key("jwks_refresh"), jwt.jwks_refresh);
        if !issuers.insert(&jwt.issuer) {
            checker.error(&at.key("issuer"), "this issuer is listed twice");
        }
        match (&jwt.jwks_file, &jwt.jwks_url) {
            (Some(_), Some(_)) => checker.error(&at.key("jwks_url"), "give `jwks_file` or `jwks_url`, not both"),
            (Some(_), None) => {}
            (None, Some(url)) => {
                checker.parsed(&at.key("jwks_url"), provider_url(url));
            }
            (None, None) => {
                checker.parsed(&at.key("issuer"), provider_url(&jwt.issuer));
            }
        }
        checker.check_gateway_credential(&at.key("token"), jwt.token.as_ref());
    }
}

fn check_introspection<'a>(checker: &mut Checker<'a>, names: &mut IssuerByName<'a>) {
    let Some(provider) = &checker.config.auth.introspection else { return };
    let at = checker.at("/auth/introspection");
    check_name(checker, &at, names, provider.name.as_deref(), &provider.issuer);
    check_audience(checker, &at, &provider.audiences, &provider.client_ids);
    check_login(checker, &at, provider.common());
    checker.parsed(&at.key("url"), provider_url(&provider.url));
    checker.check_gateway_credential(&at.key("client_secret"), Some(&provider.client_secret));
}

fn check_api_keys(checker: &mut Checker) {
    let mut hashes = HashSet::new();
    let mut owners = HashMap::new();
    for (index, key) in checker.config.auth.api_keys.iter().enumerate() {
        let at = checker.at("/auth/api_keys").key(index).key("sha256");
        checker.check_key_hash(&at, &key.sha256, &mut hashes);
        // Otherwise the owner could approve what the subject asks for with its other key.
        if *owners.entry(&key.subject).or_insert(&key.owner) != &key.owner {
            let at = checker.at("/auth/api_keys").key(index).key("subject");
            checker.error(&at, "all keys of one subject must have the same `owner`");
        }
    }
}

fn check_name<'a>(
    checker: &mut Checker,
    at: &Location,
    names: &mut IssuerByName<'a>,
    name: Option<&'a str>,
    issuer: &'a str,
) {
    let name = name.unwrap_or(issuer);
    let is_reserved = RESERVED_NAMES.contains(&issuer) || RESERVED_NAMES.contains(&name);
    if is_reserved || *names.entry(name).or_insert(issuer) != issuer {
        checker.error(at, format!("the name `{name}` belongs to another issuer"));
    }
}

fn check_login(checker: &mut Checker, at: &Location, settings: IssuerSettings) {
    if settings.login.is_none() && settings.issuer.starts_with(KUBERNETES_ISSUER) {
        let problem = at.key("issuer").error("clients are told to log in at this issuer, but Kubernetes has no login");
        checker.problems.push(problem.help("add `login: false`").warning());
    }
    if let Some(index) = settings.scopes.iter().position(|scope| scope == OFFLINE_ACCESS) {
        let problem = at.key("scopes").key(index).error("clients are not told to ask for `offline_access`");
        checker.problems.push(problem.help("remove it; a client that wants a refresh token asks by itself").warning());
    }
}

fn check_audience(checker: &mut Checker, at: &Location, audiences: &[String], client_ids: &[String]) {
    if audiences.is_empty() && client_ids.is_empty() {
        checker.error(at, "an issuer needs `audiences`, or `client_ids` if its tokens have no audience");
    }
}
