//! How callers prove who they are.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Checker, Template, provider_url};
use crate::yaml::{HumanDuration, Location, Time};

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
    /// What policies call this issuer. Default: `issuer`.
    pub name: Option<String>,
    /// The exact value of the tokens' `iss`.
    pub issuer: String,
    /// A token must have one of these in `aud`. One that names an endpoint works only there.
    #[serde(default)]
    pub audiences: Vec<String>,
    /// A token must be issued to one of these clients. Stands in for `audiences` where tokens have none.
    #[serde(default)]
    pub client_ids: Vec<String>,
    pub jwks_file: Option<PathBuf>,
    /// With neither this nor `jwks_file`, the issuer's discovery document says where the keys are.
    pub jwks_url: Option<String>,
    /// The CA that the provider's certificate must chain to. Default: the system's.
    pub ca_file: Option<PathBuf>,
    /// A bearer token for fetching the keys.
    pub token: Option<Template>,
    /// Default: all of them, each with keys of its own kind.
    #[schemars(length(min = 1))]
    pub algorithms: Option<Vec<Algorithm>>,
    /// Default: roles.
    pub roles_claim: Option<ClaimPath>,
    /// The scopes that clients are told to ask for when they log in.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// There is no shared-secret algorithm among these, and no `none`.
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

/// Checks opaque tokens with their issuer (RFC 7662). There is one, because such a token does not
/// say whose it is and must not be shown to another provider.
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
    /// How long an answer is reused, and so how long a revoked token may still work. Default: 30s.
    pub cache: Option<HumanDuration>,
}

/// Made by `toolgate api-key`.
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

/// Takes a verified client certificate as the caller of requests that carry no token.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientCertificates {
    pub ca_file: PathBuf,
    /// The kind of subject alternative name that is the subject. Default: uri, as a SPIFFE id is.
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
        let opaque = self.introspection.iter().map(|opaque| opaque.name.as_ref().unwrap_or(&opaque.issuer));
        let mut names: Vec<_> = jwt.chain(opaque).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Every name that `to.issuers` can hold.
    pub(crate) fn issuers(&self) -> Vec<&str> {
        [self.providers(), vec![API_KEY_ISSUER, CERTIFICATE_ISSUER]].concat()
    }
}

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    let auth = &config.auth;
    if auth.providers().is_empty() && auth.api_keys.is_empty() && auth.client_certificates.is_none() {
        let message = "`auth` needs `jwt`, `introspection`, `api_keys` or `client_certificates`: there is no unauthenticated mode";
        checker.error(&config.at("/auth"), message);
    }
    let mut names = BTreeMap::from([(API_KEY_ISSUER, None), (CERTIFICATE_ISSUER, None)]);
    let mut provider = |checker: &mut Checker, at: &Location, name: &'_ Option<String>, issuer: &str, bound: bool| {
        let name =
            auth.providers().into_iter().find(|known| *known == name.as_deref().unwrap_or(issuer)).unwrap_or_default();
        let reserved = [API_KEY_ISSUER, CERTIFICATE_ISSUER].contains(&issuer);
        if reserved || names.entry(name).or_insert(Some(issuer.to_owned())).as_deref() != Some(issuer) {
            checker.error(at, format!("the name `{name}` belongs to another issuer"));
        }
        if !bound {
            checker.error(at, "an issuer needs `audiences`, or `client_ids` if its tokens have no audience");
        }
    };
    let mut issuers = HashSet::new();
    for (index, jwt) in auth.jwt.iter().enumerate() {
        let at = config.at("/auth/jwt").key(index);
        provider(checker, &at, &jwt.name, &jwt.issuer, !jwt.audiences.is_empty() || !jwt.client_ids.is_empty());
        if !issuers.insert(&jwt.issuer) {
            checker.error(&at.key("issuer"), "this issuer is listed twice");
        }
        match (&jwt.jwks_file, &jwt.jwks_url) {
            (Some(_), Some(_)) => checker.error(&at.key("jwks_url"), "give `jwks_file` or `jwks_url`, not both"),
            (Some(_), None) => {}
            (None, Some(url)) => drop(checker.value(&at.key("jwks_url"), provider_url(url))),
            (None, None) => drop(checker.value(&at.key("issuer"), provider_url(&jwt.issuer))),
        }
        checker.own_credential(&at.key("token"), jwt.token.as_ref());
    }
    if let Some(opaque) = &auth.introspection {
        let at = config.at("/auth/introspection");
        provider(
            checker,
            &at,
            &opaque.name,
            &opaque.issuer,
            !opaque.audiences.is_empty() || !opaque.client_ids.is_empty(),
        );
        checker.value(&at.key("url"), provider_url(&opaque.url));
        checker.own_credential(&at.key("client_secret"), Some(&opaque.client_secret));
    }
    let mut hashes = HashSet::new();
    for (index, key) in auth.api_keys.iter().enumerate() {
        let at = config.at("/auth/api_keys").key(index).key("sha256");
        if const_hex::decode_to_slice(&key.sha256, &mut [0; 32]).is_err() {
            checker.error(&at, "must be 64 hexadecimal digits; `toolgate api-key` prints them");
        } else if !hashes.insert(key.sha256.to_lowercase()) {
            checker.error(&at, "this key is listed twice");
        }
    }
    if auth.client_certificates.is_some() && config.tls.is_none() {
        checker.error(&config.at("/auth/client_certificates"), "client certificates need `tls` on the listener");
    }
}
