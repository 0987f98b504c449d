//! Checks the `upstreams` section.

use http::HeaderName;

use super::checker::Checker;
use crate::config::login::UpstreamLogin;
use crate::config::upstream::{Upstream, is_reserved_header, is_valid_name};
use crate::config::{Template, http_url, provider_url};
use crate::yaml::Location;

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    if config.upstreams.is_empty() {
        checker.error(&checker.at("/upstreams"), "`upstreams` must not be empty");
    }
    for (name, upstream) in &config.upstreams {
        let at = checker.at("/upstreams").key(name);
        if !is_valid_name(name) {
            checker.problems.push(at.key_error("an upstream's name may hold only letters, digits and - _ ."));
        }
        let (forbidden_keys, kind): (&[&str], _) = match &upstream.command {
            Some(command) => {
                check_process(checker, &at, upstream, command);
                (&["url", "socket", "headers", "query", "login", "tls", "proxy"], "a `command`")
            }
            None => {
                check_http(checker, &at, upstream);
                (&["env", "cwd", "sandbox", "isolation", "max_processes"], "a `url` or a `socket`")
            }
        };
        for key in forbidden_keys {
            if at.key(key).value().is_some() {
                checker.problems.push(at.key(key).key_error(format!("`{key}` cannot be used with {kind}")));
            }
        }
        for (key, map) in [("headers", &upstream.headers), ("query", &upstream.query), ("env", &upstream.env)] {
            for (name, template) in map {
                checker.check_secrets_exist(&at.key(key).key(name), template);
            }
        }
        checker.check_positive(&at.key("timeout"), upstream.timeout);
        checker.check_positive(&at.key("max_duration"), upstream.max_duration);
        checker.check_positive(&at.key("idle_timeout"), upstream.idle_timeout);
    }
}

fn check_http(checker: &mut Checker, at: &Location, upstream: &Upstream) {
    match &upstream.url {
        None if upstream.socket.is_none() => checker.error(at, "an upstream needs `url`, `socket` or `command`"),
        None => {}
        Some(url) => {
            let https = checker.parsed(&at.key("url"), http_url(url)).map(|url| url.scheme() == "https");
            if https == Some(true) && upstream.socket.is_some() {
                checker.error(&at.key("url"), "with `socket`, the URL must start with http://");
            } else if https == Some(false) && upstream.tls.is_some() {
                checker.error(&at.key("url"), "with `tls`, the URL must start with https://");
            }
        }
    }
    for name in upstream.headers.keys() {
        let reason = match name.parse::<HeaderName>() {
            Err(_) => "is not a valid header name",
            Ok(name) if is_reserved_header(&name) => "is set by the gateway",
            Ok(_) => continue,
        };
        checker.problems.push(at.key("headers").key(name).key_error(format!("`{name}` {reason}")));
    }
    checker.check_client_tls(at, upstream.tls.as_ref());
    if let Some(login) = &upstream.login {
        check_login(checker, at, upstream, login);
    } else if at.key("login").value().is_some() {
        checker.problems.push(at.key("login").key_error("`login` is empty; write `login: {}`"));
    }
}

fn check_login(checker: &mut Checker, upstream_at: &Location, upstream: &Upstream, login: &UpstreamLogin) {
    let at = upstream_at.key("login");
    if checker.config.console.is_none() {
        let problem = at.key_error("`login` needs a `console` in the config, where people connect their accounts");
        checker.problems.push(problem.help("`toolgate api-key SUBJECT --console` makes a key for it"));
    }
    match (&upstream.url, &upstream.socket) {
        (Some(url), None) if http_url(url).is_ok() => drop(checker.parsed(&upstream_at.key("url"), provider_url(url))),
        (_, Some(_)) => checker.problems.push(at.key_error("`login` cannot be used with a `socket`")),
        _ => {}
    }
    for name in upstream.headers.keys().filter(|name| name.eq_ignore_ascii_case("authorization")) {
        checker.problems.push(upstream_at.key("headers").key(name).key_error("`login` sets this header"));
    }
    for (key, url) in [("authorize_url", &login.authorize_url), ("token_url", &login.token_url)] {
        if let Some(url) = url {
            checker.parsed(&at.key(key), provider_url(url));
        }
    }
    checker.check_gateway_credential(&at.key("client_secret"), login.client_secret.as_ref());
    if login.client_secret.is_some() && login.client_id.is_none() {
        checker.error(&at.key("client_secret"), "`client_secret` needs `client_id`");
    }
}

fn check_process(checker: &mut Checker, at: &Location, upstream: &Upstream, command: &[Template]) {
    for (index, argument) in command.iter().enumerate() {
        checker.check_secrets_exist(&at.key("command").key(index), argument);
        if argument.reads_caller() {
            checker.error(
                &at.key("command").key(index),
                "a caller's value could become an option or a path here; pass it in `env`",
            );
        }
    }
    let paths = upstream.sandbox.iter().flat_map(|sandbox| [("read", &sandbox.read), ("write", &sandbox.write)]);
    for (key, paths) in paths {
        // It would stand for the config's own folder.
        if let Some(index) = paths.iter().position(|path| path.as_os_str().is_empty()) {
            checker.error(&at.key("sandbox").key(key).key(index), "a path must not be empty");
        }
    }
    if upstream.is_shared_process() {
        // The members of a group share a process only where their values are the same.
        if upstream.is_one_server() && upstream.templates().any(|template| checker.config.is_per_caller(template)) {
            checker.error(&at.key("isolation"), "a shared process cannot be given one caller's values or secrets");
        }
        if upstream.client_features.as_ref().is_some_and(|features| !features.is_empty()) {
            checker.error(&at.key("client_features"), "a shared process cannot use client features");
        }
    }
}
