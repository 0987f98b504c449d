//! Finds a request's credential and passes it to the check for its kind.

use std::sync::Arc;

use foldhash::HashMap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::pki_types::CertificateDer;

use super::api_key::{self, API_KEY_PREFIX};
use super::certificate;
use super::claims::PresentedToken;
use super::introspection::Introspector;
use super::jwt::{ExpectedIdToken, JwtVerifier};
use super::rejection::Rejection;
use super::wait_limit::WaitLimit;
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::config::Config;
use crate::config::auth::ClientCertificates;
use crate::credentials::Secrets;
use crate::crypto::digest::{self, Digest};
use crate::json::Object;
use crate::yaml::Problems;

/// The largest tokens in use, Entra's with many groups, are about half this size.
const MAX_TOKEN_BYTES: usize = 16 * 1024;

pub(crate) struct Authenticator {
    api_keys: HashMap<Digest, Arc<Caller>>,
    jwt: JwtVerifier,
    introspection: Option<Introspector>,
    certificates: Option<ClientCertificates>,
    /// Bounds the requests that wait for a provider with a token that has never been accepted. Anyone can
    /// fill this limit, so known callers never need it.
    new_token_waits: WaitLimit,
    /// Bounds the requests that wait for a previously accepted opaque token to be introspected again.
    known_token_waits: WaitLimit,
}

impl Authenticator {
    pub(crate) fn new(config: &Config, secrets: &Arc<Secrets>, problems: &mut Problems) -> Self {
        let auth = &config.auth;
        let introspection = auth.introspection.as_ref().map(|settings| Introspector::new(config, settings, secrets));
        Self {
            api_keys: api_key::callers_by_digest(&auth.api_keys),
            jwt: JwtVerifier::new(config, secrets, problems),
            introspection: introspection.and_then(|built| problems.ok_or_record(built)),
            certificates: auth.client_certificates.clone(),
            new_token_waits: WaitLimit::new(config.limits.calls()),
            known_token_waits: WaitLimit::new(config.limits.calls()),
        }
    }

    /// Keeps what the previous config learned from identity providers, which a reload during an outage could
    /// not fetch again. Every token is still checked against the new settings. `old` is not changed, so the
    /// reload may still be refused.
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.jwt.inherit(&old.jwt);
        if let (Some(introspector), Some(old)) = (&mut self.introspection, &old.introspection) {
            introspector.inherit(old);
        }
        self.new_token_waits.inherit(&old.new_token_waits);
        self.known_token_waits.inherit(&old.known_token_waits);
    }

    /// Starts fetching signing keys before the first request, so that a wrong URL shows in the log at once,
    /// and keeps them fresh from then on. The keys of an earlier config are no longer refreshed.
    pub(crate) fn warm_up(&self) {
        self.jwt.warm_up();
    }

    /// If the request has a token, the certificate is ignored, even when the token is invalid.
    pub(crate) async fn authenticate(
        &self,
        headers: &HeaderMap,
        certificate: Option<&CertificateDer<'_>>,
        endpoint: &str,
    ) -> Result<Arc<Caller>, Rejection> {
        let caller = if let Some(token) = bearer_token(headers)? {
            self.authenticate_token(token, endpoint).await?
        } else if let (Some(certificate), Some(settings)) = (certificate, &self.certificates) {
            Arc::new(certificate::caller(certificate, settings)?)
        } else {
            return Err(Rejection::NoCredential);
        };
        if caller.expires.is_some_and(|expires| expires <= now_ms()) {
            return Err(Rejection::invalid("the credential has expired"));
        }
        Ok(caller)
    }

    /// Checks the ID token of a sign-in to the console with its issuer's keys, and returns its claims.
    pub(crate) async fn verify_id_token(
        &self,
        text: &str,
        expected: &ExpectedIdToken<'_>,
    ) -> Result<Object, Rejection> {
        self.jwt.verify_id_token(text, expected, &self.new_token_waits).await
    }

    /// Reads claims that [`Self::verify_id_token`] has returned, in the same way as those of the issuer's access tokens.
    pub(crate) fn read_caller(&self, issuer: &str, claims: Object) -> Result<Caller, Rejection> {
        self.jwt.read_caller(issuer, claims)
    }

    async fn authenticate_token(&self, text: &str, endpoint: &str) -> Result<Arc<Caller>, Rejection> {
        let token = PresentedToken { text, digest: digest::sha256(text.as_bytes()) };
        if let Some(caller) = self.api_keys.get(&token.digest) {
            return Ok(caller.clone());
        }
        let grant = if let Some(grant) = self.jwt.verify(&token, &self.new_token_waits).await? {
            grant
        } else if let Some(introspector) = &self.introspection
            && !text.starts_with(API_KEY_PREFIX)
        {
            Box::pin(introspector.check(&token, &self.new_token_waits, &self.known_token_waits)).await?
        } else {
            return Err(Rejection::invalid("the token is neither a JWT nor a known API key"));
        };
        grant.caller_at(endpoint)
    }
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Result<Option<&str>, Rejection> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(Rejection::invalid("there are several Authorization headers"));
    }
    if value.len() > MAX_TOKEN_BYTES {
        return Err(Rejection::invalid("the token is larger than 16 KiB"));
    }
    let text = str::from_utf8(value.as_bytes()).ok().filter(|text| text.is_ascii());
    match text.and_then(|text| text.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token.trim())),
        _ => Err(Rejection::invalid("the Authorization header holds no bearer token")),
    }
}
