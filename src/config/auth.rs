//! The `auth` section: how callers are authenticated.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Template;
use crate::yaml::{HumanDuration, Time};

pub(crate) const API_KEY_ISSUER: &str = "api-key";
pub(crate) const CERTIFICATE_ISSUER: &str = "client-certificate";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Auth {
    #[serde(default)]
    pub jwt: Vec<Jwt>,
    pub introspection: Option<Introspection>,
    #[serde(default)]
    pub api_keys: Vec<ApiKey>,
    pub client_certificates: Option<ClientCertificates>,
}

/// An issuer of JSON Web Tokens.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Jwt {
    /// The name by which policies refer to this issuer. Default: `issuer`.
    pub name: Option<String>,
    /// The exact value of the tokens' `iss`.
    pub issuer: String,
    /// A token must have one of these in `aud`. An audience that names an endpoint is accepted only there.
    #[serde(default)]
    pub audiences: Vec<String>,
    /// A token must be issued to one of these clients. Use it in place of `audiences` if tokens have no `aud`.
    #[serde(default)]
    pub client_ids: Vec<String>,
    pub jwks_file: Option<PathBuf>,
    /// With neither this nor `jwks_file`, the issuer's discovery document says where the keys are.
    pub jwks_url: Option<String>,
    /// The CA that the provider's certificate must chain to. Default: the system's.
    pub ca_file: Option<PathBuf>,
    /// A bearer token for fetching the keys.
    pub token: Option<Template>,
    /// The accepted signature algorithms. Default: all, each only with a key of the matching type.
    #[schemars(length(min = 1))]
    pub algorithms: Option<Vec<Algorithm>>,
    /// The claim that holds the caller's roles. Default: roles.
    pub roles_claim: Option<ClaimPath>,
    /// The scopes that clients are told to ask for when they log in.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// A signature algorithm. Shared-secret algorithms and `none` are not supported.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) enum Algorithm {
    RS256,
    RS384,
    RS512,
    PS256,
    PS384,
    PS512,
    ES256,
    ES384,
    EdDSA,
}

/// A claim's name, or the path to a nested one.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum ClaimPath {
    Name(String),
    Path(#[schemars(length(min = 1))] Vec<String>),
}

/// Checks opaque tokens with their issuer (RFC 7662). Only one provider is allowed, because an opaque token
/// does not name its issuer and must not be sent to another provider.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Introspection {
    pub name: Option<String>,
    pub issuer: String,
    pub url: String,
    pub client_id: String,
    pub client_secret: Template,
    #[serde(default)]
    pub audiences: Vec<String>,
    #[serde(default)]
    pub client_ids: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub roles_claim: Option<ClaimPath>,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// How long a response is cached, and so how long a revoked token may still work. Default: 30s.
    pub cache: Option<HumanDuration>,
}

/// An API key's entry, as `toolgate api-key` prints it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiKey {
    #[schemars(length(min = 1))]
    pub subject: String,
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

/// Authenticates requests that carry no token by their verified client certificate.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientCertificates {
    pub ca_file: PathBuf,
    /// The kind of subject alternative name to use as the subject. Default: uri, which suits SPIFFE ids.
    #[serde(default)]
    pub san: San,
    /// The roles of each subject.
    #[serde(default)]
    pub roles: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum San {
    #[default]
    Uri,
    Dns,
    Email,
}

impl Auth {
    /// The names of the identity providers, each once.
    pub(crate) fn providers(&self) -> Vec<&str> {
        let jwt = self.jwt.iter().map(|jwt| jwt.name.as_ref().unwrap_or(&jwt.issuer));
        let introspected = self.introspection.iter().map(|provider| provider.name.as_ref().unwrap_or(&provider.issuer));
        let mut names: Vec<_> = jwt.chain(introspected).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Every name that `to.issuers` can hold.
    pub(crate) fn issuers(&self) -> Vec<&str> {
        [self.providers(), vec![API_KEY_ISSUER, CERTIFICATE_ISSUER]].concat()
    }
}
