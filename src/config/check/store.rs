//! Checks the `store` section.

use std::collections::HashSet;

use redis::IntoConnectionInfo;

use super::checker::Checker;
use crate::config::store::{RedisSettings, WaitReplicas};

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    let Some(redis) = &config.store.redis else { return };
    let at = checker.at("/store/redis");
    if config.store.file.is_some() {
        checker.error(&at, "give `file` or `redis`, not both");
    }
    let given = [redis.url.is_some(), redis.sentinel.is_some(), redis.cluster.is_some()];
    if given.into_iter().filter(|given| *given).count() != 1 {
        checker.error(&at, "`redis` needs exactly one of `url`, `sentinel` and `cluster`");
    }
    let sentinels = redis.sentinel.iter().flat_map(|sentinel| &sentinel.urls);
    let urls = (redis.url.iter().map(|url| (at.key("url"), url)))
        .chain(redis.cluster.iter().flatten().enumerate().map(|(index, url)| (at.key("cluster").key(index), url)))
        .chain(sentinels.enumerate().map(|(index, url)| (at.key("sentinel").key("urls").key(index), url)));
    for (at, url) in urls {
        if url.as_str().into_connection_info().is_err() || url.contains('#') {
            checker.error(&at, "must be a URL such as redis://127.0.0.1:6379 or rediss://redis.example.com");
        } else if redis.tls.is_some() && !url.starts_with("rediss:") {
            checker.error(&at, "with `tls`, the URL must start with rediss://");
        }
    }
    check_wait_replicas(checker, redis);
    // Braces would choose the Cluster slot, and glob characters would change what a SCAN matches.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
    if redis.prefix.as_ref().is_some_and(|prefix| prefix.is_empty() || !prefix.chars().all(is_allowed)) {
        checker.error(&at.key("prefix"), "may hold only letters, digits and - _ . : /");
    }
    checker.check_gateway_credential(&at.key("username"), redis.username.as_ref());
    checker.check_gateway_credential(&at.key("password"), redis.password.as_ref());
    if let Some(sentinel) = &redis.sentinel {
        checker.check_gateway_credential(&at.key("sentinel").key("username"), sentinel.username.as_ref());
        checker.check_gateway_credential(&at.key("sentinel").key("password"), sentinel.password.as_ref());
    }
    checker.check_client_tls(&at, redis.tls.as_ref());
}

/// `all` follows what most sentinels report, which has to be possible while one of them is down or wrong.
fn check_wait_replicas(checker: &mut Checker, redis: &RedisSettings) {
    let WaitReplicas::All(_) = redis.wait_replicas else { return };
    let at = checker.at("/store/redis/wait_replicas");
    match redis.sentinel.as_ref().map(|sentinel| &sentinel.urls) {
        None => {
            checker.error(&at, "`all` needs `sentinel`; without it, give the number of replicas that a primary has")
        }
        Some(urls) if urls.len() < 3 || HashSet::<&String>::from_iter(urls).len() < urls.len() => {
            checker.error(&at, "`all` needs at least three sentinels in `sentinel.urls`, each named once");
        }
        Some(_) => {}
    }
}
