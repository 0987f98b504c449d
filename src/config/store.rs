//! The `store` section: where write records and budgets are kept.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Template;
use super::upstream::ClientTls;
use crate::yaml::ByteCount;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoreSettings {
    /// An embedded file, for one gateway. Default: toolgate.db.
    pub file: Option<PathBuf>,
    pub redis: Option<RedisSettings>,
    /// How many bytes of large results are kept for each caller. Default: 256MiB.
    result_quota: Option<ByteCount>,
    /// How many bytes of write records, small results and budget entries each caller may have stored. Default: 1GiB.
    record_quota: Option<ByteCount>,
}

/// Takes one of `url`, `sentinel` and `cluster`. A rediss:// URL means TLS.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RedisSettings {
    pub url: Option<String>,
    pub sentinel: Option<Sentinel>,
    /// Some nodes of a Redis Cluster.
    #[schemars(length(min = 1))]
    pub cluster: Option<Vec<String>>,
    pub username: Option<Template>,
    pub password: Option<Template>,
    /// The prefix of every Redis key. Default: toolgate.
    pub prefix: Option<String>,
    /// How many replicas must acknowledge a claim before the write is sent. Default: 0.
    #[serde(default)]
    pub wait_replicas: WaitReplicas,
    pub tls: Option<ClientTls>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum WaitReplicas {
    Count(u8),
    /// Every replica that the sentinels know and do not report down, and at least one.
    All(AllReplicas),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AllReplicas {
    All,
}

impl Default for WaitReplicas {
    fn default() -> Self {
        Self::Count(0)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sentinel {
    /// The name under which the sentinels monitor the primary.
    pub master: String,
    #[schemars(length(min = 1))]
    pub urls: Vec<String>,
    pub username: Option<Template>,
    pub password: Option<Template>,
}

impl StoreSettings {
    /// The names of the secrets that connecting needs.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let sentinel_templates = self
            .redis
            .iter()
            .flat_map(|redis| &redis.sentinel)
            .flat_map(|sentinel| [&sentinel.username, &sentinel.password]);
        let templates =
            self.redis.iter().flat_map(|redis| [&redis.username, &redis.password]).chain(sentinel_templates);
        templates.flatten().flat_map(Template::secrets)
    }

    pub(crate) fn record_quota(&self) -> usize {
        self.record_quota.map_or(1 << 30, |size| size.0)
    }

    pub(crate) fn result_quota(&self) -> usize {
        self.result_quota.map_or(256 << 20, |size| size.0)
    }
}
