//! Credentials into a [`Caller`]. There is no unauthenticated mode.

mod certificate;
mod claims;
mod introspection;
mod jwt;

use std::sync::Arc;

use foldhash::HashMap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::pki_types::CertificateDer;

use self::introspection::Introspector;
use self::jwt::JwtVerifier;
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::config::Config;
use crate::config::auth::{API_KEY_ISSUER, ApiKey, ClientCertificates};
use crate::credentials::Secrets;
use crate::crypto::digest::{
    Digest, {self},
};
use crate::crypto::random;
use crate::yaml::Problems;

/// Entra's tokens, with many groups, are the largest in use at about half of this.
const MAX_TOKEN: usize = 16 * 1024;

/// Starts every key that `toolgate api-key` makes, so that scanners can spot a leaked one.
const API_KEY_PREFIX: &str = "tg_";

pub(crate) struct Authenticator {
    api_keys: HashMap<Digest, Arc<Caller>>,
    jwt: JwtVerifier,
    introspection: Option<Introspector>,
    certificates: Option<ClientCertificates>,
}

/// The causes are for the operator. None holds any part of a token that would help to use it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rejection {
    NoCredential,
    Invalid(String),
    /// The credential may be good, but its issuer cannot be asked. Logging in again would not help.
    Unverifiable(String),
}

/// An API key, and the config entry that holds its hash.
pub(crate) struct NewKey {
    pub key: String,
    pub entry: serde_json::Value,
}

impl NewKey {
    pub(crate) fn new(subject: &str, roles: &[String], scopes: &[String]) -> Self {
        let key = format!("{API_KEY_PREFIX}{}", random::hex::<24>());
        let mut entry =
            serde_json::json!({ "subject": subject, "sha256": const_hex::encode(digest::sha256(key.as_bytes())) });
        for (name, list) in [("roles", roles), ("scopes", scopes)].into_iter().filter(|(_, list)| !list.is_empty()) {
            entry[name] = list.into();
        }
        Self { key, entry }
    }
}

impl Rejection {
    fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}

impl Authenticator {
    pub(crate) fn new(config: &Config, secrets: &Arc<Secrets>, problems: &mut Problems) -> Self {
        let auth = &config.auth;
        let introspection = auth.introspection.as_ref().map(|settings| Introspector::new(config, settings, secrets));
        Self {
            api_keys: auth.api_keys.iter().filter_map(api_key).collect(),
            jwt: JwtVerifier::new(config, secrets, problems),
            introspection: introspection.and_then(|built| problems.note(built)),
            certificates: auth.client_certificates.clone(),
        }
    }

    /// Fetches keys ahead of the first request, so that a wrong URL shows in the log at once.
    pub(crate) fn warm_up(&self) {
        self.jwt.warm_up();
    }

    /// Keeps the keys that `old` fetched, which a reload during an outage could not get again.
    pub(crate) fn inherit(&self, old: &Self) {
        self.jwt.inherit(&old.jwt);
    }

    /// A token decides alone where there is one: a bad token is not rescued by a certificate.
    pub(crate) async fn authenticate(
        &self,
        headers: &HeaderMap,
        certificate: Option<&CertificateDer<'_>>,
        endpoint: &str,
    ) -> Result<Arc<Caller>, Rejection> {
        let caller = match (bearer(headers)?, certificate.zip(self.certificates.as_ref())) {
            (Some(token), _) => self.token(token, endpoint).await?,
            (None, Some((certificate, settings))) => Arc::new(certificate::caller(certificate, settings)?),
            (None, None) => return Err(Rejection::NoCredential),
        };
        match caller.expires {
            Some(expires) if expires <= now_ms() => Err(Rejection::invalid("the credential has expired")),
            _ => Ok(caller),
        }
    }

    async fn token(&self, token: &str, endpoint: &str) -> Result<Arc<Caller>, Rejection> {
        let hash = digest::sha256(token.as_bytes());
        if let Some(caller) = self.api_keys.get(&hash) {
            return Ok(caller.clone());
        }
        let grant = match (self.jwt.verify(token, hash).await, &self.introspection) {
            (Some(verdict), _) => verdict?,
            (None, Some(introspector)) if !token.starts_with(API_KEY_PREFIX) => {
                Box::pin(introspector.check(token, hash)).await?
            }
            (None, _) => return Err(Rejection::invalid("the token is neither a JWT nor a known API key")),
        };
        grant.at(endpoint)
    }
}

fn bearer(headers: &HeaderMap) -> Result<Option<&str>, Rejection> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(Rejection::invalid("there are several Authorization headers"));
    }
    if value.len() > MAX_TOKEN {
        return Err(Rejection::invalid("the token is larger than 16 KiB"));
    }
    match str::from_utf8(value.as_bytes()).ok().filter(|value| value.is_ascii()).and_then(|value| value.split_once(' '))
    {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token.trim())),
        _ => Err(Rejection::invalid("the Authorization header holds no bearer token")),
    }
}

fn api_key(key: &ApiKey) -> Option<(Digest, Arc<Caller>)> {
    let caller = Caller {
        roles: key.roles.clone(),
        scopes: key.scopes.clone(),
        claims: key.claims.clone(),
        expires: key.expires.map(|time| time.0.timestamp_millis().try_into().unwrap_or(0)),
        ..Caller::new(API_KEY_ISSUER, &key.subject)
    };
    Some((const_hex::decode(&key.sha256).ok()?.try_into().ok()?, Arc::new(caller)))
}
