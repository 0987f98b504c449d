//! JSON Web Tokens: issuer, algorithm, signature, then claims.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::Algorithm;
use serde_json::Value;

use crate::auth::Rejection;
use crate::auth::claims::{ClaimRules, Grant};
use super::key_set::KeySet;
use super::key_cache::KeyCache;
use crate::cache::{BoundedMap, bounded_map, forget_stale};
use crate::config::Config;
use crate::credentials::Secrets;
use crate::crypto::digest::Digest;
use crate::json;
use crate::json::Object;
use crate::text::quoted;
use crate::yaml::Problems;

/// After this, a token may be forgotten when a new one comes. One still in use is then verified again.
const KEPT: Duration = Duration::from_secs(120);

pub(in crate::auth) struct JwtVerifier {
    issuers: HashMap<String, Arc<Issuer>>,
    /// Tokens whose signature held, by hash. An entry counts only while the keys that proved it do.
    verified: BoundedMap<Digest, Verified>,
    /// An issuer whose JWTs are checked by introspection instead.
    introspected: Option<String>,
}

struct Issuer {
    rules: ClaimRules,
    algorithms: Option<Vec<Algorithm>>,
    keys: Arc<KeyCache>,
}

#[derive(Clone)]
struct Verified {
    grant: Grant,
    issuer: Arc<Issuer>,
    keys: Arc<KeySet>,
    at: Instant,
}

struct Token<'a> {
    text: &'a str,
    header: Object,
    claims: Object,
    signed: &'a str,
    signature: &'a str,
}

impl JwtVerifier {
    pub(in crate::auth) fn new(config: &Config, secrets: &Arc<Secrets>, problems: &mut Problems) -> Self {
        let issuers = config.auth.jwt.iter().enumerate().filter_map(|(index, jwt)| {
            let issuer = Issuer {
                keys: problems.note(KeyCache::new(config, jwt, &config.at("/auth/jwt").key(index), secrets))?,
                rules: ClaimRules::new(
                    config,
                    (&jwt.issuer, &jwt.name),
                    (&jwt.audiences, &jwt.client_ids),
                    &jwt.roles_claim,
                ),
                algorithms: jwt
                    .algorithms
                    .as_ref()
                    .map(|names| names.iter().filter_map(|name| algorithm(&format!("{name:?}"))).collect()),
            };
            Some((jwt.issuer.clone(), Arc::new(issuer)))
        });
        let introspected = config.auth.introspection.as_ref().map(|settings| settings.issuer.clone());
        Self { issuers: issuers.collect(), verified: bounded_map(16_384), introspected }
    }

    pub(in crate::auth) fn warm_up(&self) {
        self.issuers.values().for_each(|issuer| drop(issuer.keys.current()));
    }

    pub(in crate::auth) fn inherit(&self, old: &Self) {
        for (name, issuer) in &self.issuers {
            old.issuers.get(name).inspect(|old| issuer.keys.inherit(&old.keys));
        }
    }

    /// `None` if the token is not one for this verifier to judge. Expiry is the caller's to check.
    pub(in crate::auth) async fn verify(&self, text: &str, hash: Digest) -> Option<Result<Grant, Rejection>> {
        let cached = self.verified.lock().get(&hash).cloned();
        if let Some(Verified { grant, issuer, keys, .. }) = cached
            && issuer.keys.current().is_some_and(|current| Arc::ptr_eq(&current, &keys))
        {
            return Some(Ok(grant));
        }
        let token = Token::split(text)?;
        let name = token.claims.get("iss").and_then(Value::as_str).unwrap_or_default();
        let Some(issuer) = self.issuers.get(name) else {
            let unknown = Rejection::invalid(format!("the token's issuer {} is not configured", quoted(name)));
            return (self.introspected.as_deref() != Some(name)).then_some(Err(unknown));
        };
        Some(Box::pin(issuer.verify(token)).await.map(|(grant, keys)| {
            let mut verified = self.verified.lock();
            forget_stale(&mut verified, |old| old.at.elapsed() > KEPT);
            verified.put(hash, Verified { grant: grant.clone(), issuer: issuer.clone(), keys, at: Instant::now() });
            grant
        }))
    }
}

impl Issuer {
    async fn verify(&self, token: Token<'_>) -> Result<(Grant, Arc<KeySet>), Rejection> {
        let field = |name: &str| token.header.get(name).and_then(Value::as_str);
        let (name, id) = (field("alg").unwrap_or_default(), field("kid"));
        let algorithm = algorithm(name)
            .filter(|algorithm| self.algorithms.as_ref().is_none_or(|allowed| allowed.contains(algorithm)))
            .ok_or_else(|| Rejection::invalid(format!("the token's algorithm {} is not accepted", quoted(name))))?;
        if token.header.contains_key("crit") {
            return Err(Rejection::invalid("the token has critical extensions (crit)"));
        }
        let keys = match self.keys.current() {
            Some(keys) if keys.knows(id) => Some(keys),
            _ => self.keys.refreshed().await,
        };
        let keys = keys.ok_or_else(|| {
            Rejection::Unverifiable(format!("there are no keys for {} yet", self.rules.issuer))
        })?;
        if !keys.knows(id) {
            return Err(Rejection::invalid(format!("the issuer has no key {}", quoted(id.unwrap_or_default()))));
        }
        let signs = |key| {
            jsonwebtoken::crypto::verify(token.signature, token.signed.as_bytes(), key, algorithm).unwrap_or(false)
        };
        if !keys.candidates(id, algorithm).any(signs) {
            return Err(Rejection::invalid(format!("the token's {name} signature is not the issuer's")));
        }
        if !token.claims.contains_key("exp") {
            return Err(Rejection::invalid("the token has no expiry"));
        }
        Ok((self.rules.grant(token.claims, token.text)?, keys))
    }
}

impl<'a> Token<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let decode = |part: &str| match json::parse_rounding(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?) {
            Ok(Value::Object(object)) => Some(object),
            _ => None,
        };
        Some(Self { text, header: decode(header)?, claims: decode(claims)?, signed, signature })
    }
}

/// Public-key algorithms only. With a shared-secret one, a public key could be used to sign.
pub(in crate::auth) fn algorithm(name: &str) -> Option<Algorithm> {
    match name {
        "Ed25519" => Some(Algorithm::EdDSA),
        _ => {
            name.parse().ok().filter(|algorithm: &Algorithm| algorithm.family() != jsonwebtoken::AlgorithmFamily::Hmac)
        }
    }
}
