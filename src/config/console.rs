//! The `console` section: who may sign in to the web console and its API, and what they may do there.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::auth::{API_KEY_ISSUER, Auth, Jwt};
use super::secret::ClientAuth;
use super::{Callers, Template};
use crate::yaml::{HumanDuration, Time};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Console {
    /// Signs people in with OpenID Connect.
    pub login: Option<Login>,
    /// Keys that open the console and its API, and never an MCP endpoint.
    #[serde(default)]
    pub api_keys: Vec<ConsoleKey>,
    /// Who may settle writes, reset budgets and block callers, and do all that auditors may. Default: nobody.
    pub operators: Option<Callers>,
    /// Who may read activity, access, servers and all approvals. Default: nobody.
    pub auditors: Option<Callers>,
    /// How long a sign-in lasts. Default: 1h.
    pub session_lifetime: Option<HumanDuration>,
}

/// The console's own client at an identity provider.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Login {
    /// An issuer from `auth.jwt`, by the name that policies use. The console shares its keys and claim settings.
    pub issuer: String,
    #[schemars(length(min = 1))]
    pub client_id: String,
    /// Leave it out for a public client.
    pub client_secret: Option<Template>,
    /// How the client secret is sent. Default: basic.
    #[serde(default)]
    pub client_auth: ClientAuth,
    /// The scopes to ask for besides `openid`, such as one that adds roles to the ID token.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// A console key's entry, as `toolgate api-key --console` prints it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConsoleKey {
    #[schemars(length(min = 1))]
    pub subject: String,
    /// The issuer whose subject this is, by the name that policies use. Default: api-key.
    issuer: Option<String>,
    /// The SHA-256 of the key, in hex.
    pub sha256: String,
    #[serde(default)]
    pub roles: Vec<String>,
    #[serde(default)]
    pub scopes: Vec<String>,
    #[serde(default)]
    pub claims: Map<String, Value>,
    pub expires: Option<Time>,
}

impl Console {
    /// The names of the issuers whose people can sign in, each once.
    pub(crate) fn issuers(&self) -> Vec<&str> {
        let login = self.login.iter().map(|login| login.issuer.as_str());
        let mut names: Vec<_> = login.chain(self.api_keys.iter().map(ConsoleKey::issuer)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(crate) fn session_lifetime(&self) -> Duration {
        self.session_lifetime.unwrap_or(HumanDuration::secs(3600)).0
    }
}

impl Login {
    /// The entry of `auth.jwt` that `issuer` names.
    pub(crate) fn provider<'a>(&self, auth: &'a Auth) -> Option<&'a Jwt> {
        auth.jwt.iter().find(|jwt| jwt.common().name == self.issuer)
    }
}

impl ConsoleKey {
    pub(crate) fn issuer(&self) -> &str {
        self.issuer.as_deref().unwrap_or(API_KEY_ISSUER)
    }
}
