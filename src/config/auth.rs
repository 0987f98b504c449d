//! The `auth` section: how callers are authenticated.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::slice;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Template;
use super::secret::ClientAuth;
use crate::yaml::{HumanDuration, Time};

pub(crate) const API_KEY_ISSUER: &str = "api-key";
pub(crate) const CERTIFICATE_ISSUER: &str = "client-certificate";
/// The scope that asks a provider for a refresh token. It gives no access to anything at the gateway.
pub(crate) const OFFLINE_ACCESS: &str = "offline_access";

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
    /// How often the keys are fetched again. Default: 5m, and 1s for `jwks_file`.
    pub jwks_refresh: Option<HumanDuration>,
    /// The CA that the provider's certificate must chain to. Default: the system's.
    pub ca_file: Option<PathBuf>,
    /// A bearer token for fetching the keys. It is sent only to the origin of `jwks_url`, or else of `issuer`.
    pub token: Option<Template>,
    /// The accepted signature algorithms. Default: all, each only with a key of the matching type.
    #[schemars(length(min = 1))]
    pub algorithms: Option<Vec<Algorithm>>,
    /// The type that a token must declare, such as `at+jwt` in its header or `Bearer` in a claim.
    #[schemars(length(min = 1))]
    pub token_type: Option<String>,
    /// The claim that holds the caller's subject. Default: sub.
    pub subject_claim: Option<ClaimPath>,
    /// The claim that holds the caller's roles. Default: roles.
    pub roles_claim: Option<ClaimPath>,
    /// The scopes that clients are told to ask for when they log in.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Whether clients are told that they can log in at this issuer. Default: true.
    pub login: Option<bool>,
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
    /// How the client id and secret are sent. Default: basic.
    #[serde(default)]
    pub client_auth: ClientAuth,
    #[serde(default)]
    pub audiences: Vec<String>,
    #[serde(default)]
    pub client_ids: Vec<String>,
    pub ca_file: Option<PathBuf>,
    /// The type that a response must declare, such as `Bearer`.
    #[schemars(length(min = 1))]
    pub token_type: Option<String>,
    /// Whether a response that declares no type is refused. Default: only if it has `iss` and neither `aud` nor
    /// `username`, which is how some providers describe a refresh token.
    pub require_token_type: Option<bool>,
    /// The claim that holds the caller's subject. Default: sub, else username, else client_id.
    pub subject_claim: Option<ClaimPath>,
    pub roles_claim: Option<ClaimPath>,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Whether clients are told that they can log in at this issuer. Default: true.
    pub login: Option<bool>,
    /// How long a response is cached, and so how long a revoked token may still work. Default: 30s.
    pub cache: Option<HumanDuration>,
}

/// The settings that both kinds of issuer have.
#[derive(Clone, Copy)]
pub(crate) struct IssuerSettings<'a> {
    pub issuer: &'a str,
    /// The issuer as policies name it.
    pub name: &'a str,
    pub audiences: &'a [String],
    pub client_ids: &'a [String],
    pub token_type: Option<&'a str>,
    pub subject_claim: Option<&'a ClaimPath>,
    pub roles_claim: Option<&'a ClaimPath>,
    pub scopes: &'a [String],
    pub login: Option<bool>,
}

/// An API key's entry, as `toolgate api-key` prints it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiKey {
    #[schemars(length(min = 1))]
    pub subject: String,
    /// The subject of the person who is responsible for this key. They cannot approve its calls.
    #[schemars(length(min = 1))]
    pub owner: Option<String>,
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

impl ClaimPath {
    pub(crate) fn keys(&self) -> &[String] {
        match self {
            Self::Name(name) => slice::from_ref(name),
            Self::Path(path) => path,
        }
    }
}

impl Jwt {
    pub(crate) fn common(&self) -> IssuerSettings<'_> {
        IssuerSettings {
            issuer: &self.issuer,
            name: self.name.as_ref().unwrap_or(&self.issuer),
            audiences: &self.audiences,
            client_ids: &self.client_ids,
            token_type: self.token_type.as_deref(),
            subject_claim: self.subject_claim.as_ref(),
            roles_claim: self.roles_claim.as_ref(),
            scopes: &self.scopes,
            login: self.login,
        }
    }
}

impl Introspection {
    pub(crate) fn common(&self) -> IssuerSettings<'_> {
        IssuerSettings {
            issuer: &self.issuer,
            name: self.name.as_ref().unwrap_or(&self.issuer),
            audiences: &self.audiences,
            client_ids: &self.client_ids,
            token_type: self.token_type.as_deref(),
            subject_claim: self.subject_claim.as_ref(),
            roles_claim: self.roles_claim.as_ref(),
            scopes: &self.scopes,
            login: self.login,
        }
    }
}

impl Auth {
    /// The issuers of both kinds, in the order of the config.
    pub(crate) fn issuer_settings(&self) -> impl Iterator<Item = IssuerSettings<'_>> {
        self.jwt.iter().map(Jwt::common).chain(self.introspection.iter().map(Introspection::common))
    }

    /// The names of the identity providers, each once.
    pub(crate) fn providers(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.issuer_settings().map(|settings| settings.name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The issuers from which this config accepts a credential.
    pub(crate) fn accepted_issuers(&self) -> Vec<&str> {
        let mut issuers = self.providers();
        issuers.extend((!self.api_keys.is_empty()).then_some(API_KEY_ISSUER));
        issuers.extend(self.client_certificates.as_ref().map(|_| CERTIFICATE_ISSUER));
        issuers
    }

    /// Every name that `to.issuers` can hold.
    pub(crate) fn issuers(&self) -> Vec<&str> {
        [self.providers(), vec![API_KEY_ISSUER, CERTIFICATE_ISSUER]].concat()
    }
}
