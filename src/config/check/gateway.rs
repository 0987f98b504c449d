//! Checks the listeners, the public URL, origins, limits and the seal key.

use super::checker::Checker;
use crate::config::address::{address, http_url};
use crate::net::forwarded::address_range;

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    let listen = checker.parsed(&checker.at("/listen"), config.listen_address());
    match &config.public_url {
        Some(url) => {
            let at = checker.at("/public_url");
            if checker.parsed(&at, http_url(url)).is_some_and(|url| url.query().or(url.fragment()).is_some()) {
                checker.error(&at, "must not have a query or a fragment");
            }
        }
        None if listen.is_some_and(|address| !address.ip().is_loopback()) => {
            checker.error(&checker.at("/listen"), "`public_url` is required when `listen` is not on loopback");
        }
        None => {}
    }
    for (index, origin) in config.allowed_origins.iter().enumerate() {
        let scheme_and_host = origin.trim_end_matches('/').split_once("://");
        if scheme_and_host.is_none_or(|(_, host)| host.is_empty() || host.contains(['/', '*'])) {
            checker
                .error(&checker.at("/allowed_origins").key(index), "must be an origin such as https://app.example.com");
        }
    }
    for (index, range) in config.trusted_proxies.iter().enumerate() {
        checker.parsed(&checker.at("/trusted_proxies").key(index), address_range(range));
    }
    if let Some(admin) = &config.admin {
        checker.parsed(&checker.at("/admin/listen"), address(&admin.listen));
    }
    if config.limits.buffered() < 1 << 20 {
        checker.error(&checker.at("/limits/buffered"), "must be at least 1MiB");
    }
    if config.session_timeout().as_secs() < 1 {
        checker.error(&checker.at("/session_timeout"), "must be at least 1s");
    }
    checker.check_gateway_credential(&checker.at("/seal_key"), config.seal_key.as_ref());
}
