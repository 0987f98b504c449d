//! Finds the callers of an upstream with `login` who have no way to connect an account.

use crate::auth::caller_of_key;
use crate::config::auth::{API_KEY_ISSUER, CERTIFICATE_ISSUER};
use crate::config::console::Console;
use crate::offline::project::Project;
use crate::policy::{Effect, Policy, UpstreamAccess};
use crate::yaml::Problems;

pub(super) fn check(project: &Project, upstream: &str, policy: &Policy, problems: &mut Problems) {
    let config = &project.config;
    let settings = &config.upstreams[upstream];
    let Some(console) = config.console.as_ref().filter(|_| settings.login.is_some()) else { return };
    let at = config.at("/upstreams").key(upstream).key("login");
    let mut warn = |message: String, help: &str| problems.push(at.key_error(message).help(help).warning());
    if !project.is_pinned(upstream) {
        let message = "without a lock file, a caller sees no tools until an account is connected";
        warn(message.to_owned(), &format!("run `toolgate pin {upstream}`"));
    }
    if !settings.has_personal_login() {
        if console.operators.is_none() {
            warn("only an operator can connect this account, and there is none".to_owned(), "set `console.operators`");
        }
        return;
    }

    for key in config.auth.api_keys.iter().filter(|key| UpstreamAccess::check(policy, &caller_of_key(key)).is_some()) {
        let subject = &key.subject;
        if !console.api_keys.iter().any(|it| it.issuer() == API_KEY_ISSUER && it.subject == *subject) {
            let message =
                format!("the API key `{subject}` cannot connect an account, since no console key has its subject");
            warn(message, &format!("`toolgate api-key {subject} --console` makes one"));
        }
    }
    let certificates = config.auth.client_certificates.is_some().then_some(CERTIFICATE_ISSUER);
    for issuer in config.auth.providers().into_iter().chain(certificates) {
        if is_allowed_something(policy, issuer) && !can_sign_in(console, issuer) {
            let message =
                format!("callers from `{issuer}` cannot connect an account, since they cannot sign in to the console");
            warn(message, "name the issuer in `console.login` or in console keys, or use `by: gateway`");
        }
    }
}

fn is_allowed_something(policy: &Policy, issuer: &str) -> bool {
    let mut allows = policy.rules.iter().filter(|rule| rule.effect == Effect::Allow);
    allows.any(|allow| {
        let issuers = &allow.audience.callers().issuers;
        issuers.is_empty() || issuers.iter().any(|named| named == issuer)
    })
}

fn can_sign_in(console: &Console, issuer: &str) -> bool {
    console.issuers().contains(&issuer)
}
