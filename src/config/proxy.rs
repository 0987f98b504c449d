//! The `proxy` setting, at the top of the config and on an upstream.

use schemars::JsonSchema;
use serde::Deserialize;

/// `env` for HTTP_PROXY, HTTPS_PROXY and NO_PROXY, the URL of a proxy, or `false` for none.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Proxy {
    Off(#[schemars(extend("const" = false))] bool),
    /// `env` or a URL.
    Named(String),
}
