//! Checks a JWT against one issuer's settings: the algorithm, then the signature, then the claims.

use std::sync::Arc;

use jsonwebtoken::Algorithm;

use super::algorithm::parse_algorithm;
use super::key_cache::KeyCache;
use super::key_set::KeySet;
use super::token::UnverifiedJwt;
use crate::auth::claims::{ClaimRules, Grant, PresentedToken};
use crate::auth::rejection::Rejection;
use crate::auth::wait_limit::WaitLimit;
use crate::config::Config;
use crate::config::auth::Jwt;
use crate::credentials::Secrets;
use crate::text::quoted;
use crate::yaml::{Location, Problem};

pub(super) struct JwtIssuer {
    pub rules: ClaimRules,
    pub keys: KeyCache,
    /// `None` allows every public-key algorithm.
    algorithms: Option<Vec<Algorithm>>,
}

pub(super) struct VerifiedJwt {
    pub grant: Grant,
    /// The keys that verified the signature.
    pub keys: Arc<KeySet>,
}

impl JwtIssuer {
    pub(super) fn new(config: &Config, settings: &Jwt, at: &Location, secrets: &Arc<Secrets>) -> Result<Self, Problem> {
        let algorithms = settings
            .algorithms
            .as_ref()
            .map(|names| names.iter().filter_map(|name| parse_algorithm(&format!("{name:?}"))).collect());
        let keys = KeyCache::new(config, settings, at, secrets)?;
        Ok(Self { rules: ClaimRules::for_jwt(config, settings), keys, algorithms })
    }

    /// `verified_with` holds the keys that verified this same token earlier. If they are still the issuer's
    /// keys, the signature is not verified again. Every other check is repeated.
    pub(super) async fn verify(
        &self,
        jwt: UnverifiedJwt<'_>,
        token: &PresentedToken<'_>,
        verified_with: Option<Arc<KeySet>>,
        waits: &WaitLimit,
    ) -> Result<VerifiedJwt, Rejection> {
        let keys = self.check_signature(&jwt, verified_with, waits).await?;
        if !jwt.claims.contains_key("exp") {
            return Err(Rejection::invalid("the token has no expiry"));
        }
        Ok(VerifiedJwt { grant: self.rules.check(jwt.header.get("typ"), jwt.claims, token)?, keys })
    }

    /// Returns the keys that verified the signature.
    pub(super) async fn check_signature(
        &self,
        jwt: &UnverifiedJwt<'_>,
        verified_with: Option<Arc<KeySet>>,
        waits: &WaitLimit,
    ) -> Result<Arc<KeySet>, Rejection> {
        let algorithm_name = jwt.header_text("alg").unwrap_or_default();
        let algorithm = self.accepted_algorithm(algorithm_name)?;
        if jwt.header.contains_key("crit") {
            return Err(Rejection::invalid("the token has critical extensions (crit)"));
        }
        let key_id = jwt.header_text("kid");
        let keys = self.keys_with(key_id, waits).await?;
        let is_signed = verified_with.is_some_and(|earlier| Arc::ptr_eq(&earlier, &keys))
            || keys.candidates(key_id, algorithm).any(|key| jwt.is_signed_by(key, algorithm));
        if !is_signed {
            return Err(Rejection::invalid(format!("the token's {algorithm_name} signature is not the issuer's")));
        }
        Ok(keys)
    }

    fn accepted_algorithm(&self, name: &str) -> Result<Algorithm, Rejection> {
        parse_algorithm(name)
            .filter(|algorithm| self.algorithms.as_ref().is_none_or(|allowed| allowed.contains(algorithm)))
            .ok_or_else(|| Rejection::invalid(format!("the token's algorithm {} is not accepted", quoted(name))))
    }

    /// The issuer's keys. They are fetched again if none of the cached ones matches `key_id`.
    async fn keys_with(&self, key_id: Option<&str>, waits: &WaitLimit) -> Result<Arc<KeySet>, Rejection> {
        if let Some(keys) = self.keys.current().filter(|keys| keys.has_key(key_id)) {
            return Ok(keys);
        }
        // While the issuer cannot be asked, a key that is not known may be a new one.
        let keys = self.keys.refreshed(waits).await?.map_err(|cause| {
            Rejection::Unverifiable(format!("cannot get the keys of {}: {cause}", self.rules.issuer))
        })?;
        if !keys.has_key(key_id) {
            return Err(Rejection::invalid(format!("the issuer has no key {}", quoted(key_id.unwrap_or_default()))));
        }
        Ok(keys)
    }
}
