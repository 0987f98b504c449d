//! An upstream's `login`: the server has its own OAuth login, and people connect their accounts in the console.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Template;
use super::secret::ClientAuth;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct UpstreamLogin {
    /// Whose account is used. Default: caller, so that each person connects their own.
    #[serde(default)]
    pub by: LoginBy,
    /// For a provider that wants a registered app.
    #[schemars(length(min = 1))]
    pub client_id: Option<String>,
    pub client_secret: Option<Template>,
    /// How the client secret is sent. Default: as the provider's metadata says.
    pub client_auth: Option<ClientAuth>,
    /// Default: those that the server asks for.
    pub scopes: Option<Vec<String>>,
    /// Default: from discovery.
    pub authorize_url: Option<String>,
    /// Default: from discovery.
    pub token_url: Option<String>,
    /// The CA that the provider's certificate must chain to. Default: that of the upstream's `tls`, or the system's.
    pub ca_file: Option<PathBuf>,
    /// Set it to false if the provider cannot fetch the gateway's client metadata document from `public_url`.
    pub metadata_document: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LoginBy {
    #[default]
    Caller,
    /// An operator connects one account for all callers.
    Gateway,
}
