//! Checks the `proxy` settings, at the top of the config and on upstreams.

use super::checker::Checker;
use crate::config::proxy::Proxy;
use crate::net::proxy::ProxyRules;
use crate::yaml::Problem;

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    check_setting(checker, "/proxy", "`proxy`", config.proxy.as_ref());
    for (name, upstream) in &config.upstreams {
        let at = checker.at("/upstreams").key(name).key("proxy");
        let label = format!("`proxy` of the upstream `{name}`");
        if upstream.socket.is_some() && matches!(upstream.proxy, Some(Proxy::Named(_))) {
            report(checker, &label, "cannot be used with a `socket`");
        } else {
            check_setting(checker, &at.pointer, &label, upstream.proxy.as_ref());
        }
    }
}

/// The variables behind `env` are checked where they are used. Those of a machine that only checks the files say nothing.
fn check_setting(checker: &mut Checker, pointer: &str, label: &str, setting: Option<&Proxy>) {
    if let Some(url) = setting.and_then(Proxy::url)
        && let Err(message) = ProxyRules::from_url(url)
        && !checker.unfilled.iter().any(|unfilled| unfilled == pointer)
    {
        report(checker, label, &message);
    }
}

/// The error names the setting instead of showing its line, which may hold a password.
fn report(checker: &mut Checker, label: &str, message: &str) {
    checker.problems.push(Problem::in_file(checker.document.path(), format!("{label}: {message}")));
}
