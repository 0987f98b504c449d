//! The `secrets` section: where each secret comes from.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Template, TemplatePart};

/// A secret has exactly one source.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Secret {
    /// An environment variable.
    pub env: Option<String>,
    /// A file, read again when it changes.
    pub file: Option<PathBuf>,
    /// A folder with one file for each value of `by`.
    pub dir: Option<PathBuf>,
    /// The field of the caller that names the file in `dir`, such as caller.claims.tenant.
    pub by: Option<String>,
    /// An OAuth access token for the gateway itself.
    pub client_credentials: Option<OAuth>,
    /// An OAuth access token for each caller, exchanged for the caller's own (RFC 8693).
    pub token_exchange: Option<OAuth>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OAuth {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Template,
    /// How the client secret is sent. Default: basic.
    #[serde(default)]
    pub client_auth: ClientAuth,
    #[serde(default)]
    pub scopes: Vec<String>,
    pub audience: Option<String>,
    pub resource: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// Only under `token_exchange`. Default: token_exchange, which is RFC 8693. Entra takes only `on_behalf_of`.
    pub grant: Option<ExchangeGrant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ExchangeGrant {
    TokenExchange,
    OnBehalfOf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClientAuth {
    #[default]
    Basic,
    Post,
}

impl Secret {
    /// The names of the other secrets that obtaining this one needs.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.client_credentials.iter().chain(&self.token_exchange).flat_map(|oauth| oauth.client_secret.secrets())
    }

    /// Whether the value differs from caller to caller.
    pub(crate) fn is_per_caller(&self) -> bool {
        self.dir.is_some() || self.token_exchange.is_some()
    }

    /// `by` without its `caller.` prefix, if it names a field of the caller.
    pub(crate) fn caller_path(&self) -> Option<String> {
        match TemplatePart::parse(self.by.as_ref()?) {
            Ok(TemplatePart::Caller(path)) => Some(path),
            _ => None,
        }
    }
}
