//! Where write records and budgets are kept.

use std::path::PathBuf;

use redis::IntoConnectionInfo;
use schemars::JsonSchema;
use serde::Deserialize;

use super::upstream::ClientTls;
use super::{Checker, Template};
use crate::yaml::ByteCount;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Store {
    /// An embedded file, for one gateway. Default: toolgate.db.
    pub file: Option<PathBuf>,
    pub redis: Option<Redis>,
    /// How many bytes of large results are kept for each caller. Default: 256MiB.
    result_quota: Option<ByteCount>,
}

/// Takes one of `url`, `sentinel` and `cluster`. A rediss:// URL means TLS.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Redis {
    pub url: Option<String>,
    pub sentinel: Option<Sentinel>,
    /// Some nodes of a Redis Cluster.
    #[schemars(length(min = 1))]
    pub cluster: Option<Vec<String>>,
    pub username: Option<Template>,
    pub password: Option<Template>,
    /// Starts every key. Default: toolgate.
    pub prefix: Option<String>,
    /// How many replicas must acknowledge a claim before the write is sent. Default: 0.
    #[serde(default)]
    pub wait_replicas: u8,
    pub tls: Option<ClientTls>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sentinel {
    /// The name under which the sentinels watch the primary.
    pub master: String,
    #[schemars(length(min = 1))]
    pub urls: Vec<String>,
    pub username: Option<Template>,
    pub password: Option<Template>,
}

impl Store {
    /// The names of the secrets that connecting needs.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_sentinels =
            self.redis.iter().flat_map(|redis| &redis.sentinel).flat_map(|it| [&it.username, &it.password]);
        let templates = self.redis.iter().flat_map(|redis| [&redis.username, &redis.password]).chain(of_sentinels);
        templates.flatten().flat_map(Template::secrets)
    }

    pub(crate) fn result_quota(&self) -> usize {
        self.result_quota.map_or(256 << 20, |size| size.0)
    }
}

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    let Some(redis) = &config.store.redis else { return };
    let at = config.at("/store/redis");
    if config.store.file.is_some() {
        checker.error(&at, "give `file` or `redis`, not both");
    }
    if [redis.url.is_some(), redis.sentinel.is_some(), redis.cluster.is_some()]
        .into_iter()
        .filter(|given| *given)
        .count()
        != 1
    {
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
    // Braces would pick the Cluster slot, and the rest would confuse a SCAN.
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
    if redis.prefix.as_ref().is_some_and(|prefix| prefix.is_empty() || !prefix.chars().all(plain)) {
        checker.error(&at.key("prefix"), "may hold only letters, digits and - _ . : /");
    }
    checker.own_credential(&at.key("username"), redis.username.as_ref());
    checker.own_credential(&at.key("password"), redis.password.as_ref());
    if let Some(sentinel) = &redis.sentinel {
        checker.own_credential(&at.key("sentinel").key("username"), sentinel.username.as_ref());
        checker.own_credential(&at.key("sentinel").key("password"), sentinel.password.as_ref());
    }
    ClientTls::check(redis.tls.as_ref(), &at, checker);
}
