//! Turns the claims of a verified token into a caller, in the shapes that providers give them.

use std::sync::Arc;

use serde_json::Value;

use super::rejection::Rejection;
use crate::caller::{BearerToken, Caller};
use crate::clock::now_ms;
use crate::config::Config;
use crate::config::auth::{ClaimPath, Introspection, Jwt};
use crate::crypto::digest::Digest;
use crate::json::Object;
use crate::text::quoted;

/// How far the issuer's clock may be ahead of the gateway's. This applies to `nbf` and not to `exp`.
const CLOCK_SKEW_MS: u64 = 60_000;

/// The bearer token of a request.
pub(super) struct PresentedToken<'a> {
    pub text: &'a str,
    /// The SHA-256 of `text`.
    pub digest: Digest,
}

/// What the config requires of one issuer's claims, and how it reads them.
pub(super) struct ClaimRules {
    pub issuer: String,
    /// The issuer as policies name it.
    name: String,
    audiences: Vec<AcceptedAudience>,
    client_ids: Vec<String>,
    roles_claim: Vec<String>,
}

struct AcceptedAudience {
    value: String,
    /// The endpoint whose URL this audience is, if it is one's.
    endpoint: Option<String>,
}

/// A caller, and the endpoints at which its token may be used.
#[derive(Clone)]
pub(super) struct Grant {
    caller: Arc<Caller>,
    /// `None` allows every endpoint.
    endpoints: Option<Arc<[String]>>,
}

impl Grant {
    pub(super) fn caller_at(self, endpoint: &str) -> Result<Arc<Caller>, Rejection> {
        if self.endpoints.is_some_and(|endpoints| !endpoints.iter().any(|name| name == endpoint)) {
            return Err(Rejection::invalid("the token's audience is another endpoint"));
        }
        Ok(self.caller)
    }
}

impl ClaimRules {
    pub(super) fn for_jwt(config: &Config, settings: &Jwt) -> Self {
        Self {
            issuer: settings.issuer.clone(),
            name: settings.name.as_ref().unwrap_or(&settings.issuer).clone(),
            audiences: accepted_audiences(config, &settings.audiences),
            client_ids: settings.client_ids.clone(),
            roles_claim: roles_path(settings.roles_claim.as_ref()),
        }
    }

    pub(super) fn for_introspection(config: &Config, settings: &Introspection) -> Self {
        Self {
            issuer: settings.issuer.clone(),
            name: settings.name.as_ref().unwrap_or(&settings.issuer).clone(),
            audiences: accepted_audiences(config, &settings.audiences),
            client_ids: settings.client_ids.clone(),
            roles_claim: roles_path(settings.roles_claim.as_ref()),
        }
    }

    /// Checks everything but expiry, which the authenticator checks on each request.
    pub(super) fn check(&self, claims: Object, token: &PresentedToken) -> Result<Grant, Rejection> {
        if time_ms(&claims, "nbf")?.is_some_and(|not_before| not_before > now_ms() + CLOCK_SKEW_MS) {
            return Err(Rejection::invalid("the token is not valid yet"));
        }
        // Such a token is valid only with proof of a key, and the gateway does not check that proof.
        if claims.get("cnf").is_some_and(|binding| !binding.is_null()) {
            return Err(Rejection::invalid("the token is bound to a key (cnf), so it is not a bearer token"));
        }
        self.check_client(&claims)?;
        let endpoints = self.allowed_endpoints(&claims)?;
        let subject = claims.get("sub").and_then(Value::as_str).filter(|subject| !subject.is_empty());
        let subject = subject.ok_or_else(|| Rejection::invalid("the token has no `sub`"))?;
        let scopes = strings(claims.get("scope").or(claims.get("scp")));
        let identity = Caller::new(&self.issuer, subject);
        let caller = Caller {
            issuer: self.name.clone(),
            roles: strings(self.roles(&claims)).map(str::to_owned).collect(),
            scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
            expires: time_ms(&claims, "exp")?,
            token: Some(BearerToken { text: token.text.into(), digest: token.digest }),
            claims,
            ..identity
        };
        Ok(Grant { caller: Arc::new(caller), endpoints })
    }

    fn check_client(&self, claims: &Object) -> Result<(), Rejection> {
        let client = ["client_id", "azp", "appid", "cid"].into_iter().find_map(|name| claims.get(name)?.as_str());
        if self.client_ids.is_empty() || self.client_ids.iter().any(|allowed| Some(allowed.as_str()) == client) {
            return Ok(());
        }
        let client = quoted(client.unwrap_or_default());
        Err(Rejection::invalid(format!("the token's client {client} is not in client_ids")))
    }

    /// `None` allows every endpoint. That is the result if any matching audience names no endpoint.
    fn allowed_endpoints(&self, claims: &Object) -> Result<Option<Arc<[String]>>, Rejection> {
        if self.audiences.is_empty() {
            return Ok(None);
        }
        let presented: Vec<_> = strings(claims.get("aud")).collect();
        if presented.is_empty() {
            return Err(Rejection::invalid("the token has no audience"));
        }
        let matching: Vec<_> =
            self.audiences.iter().filter(|audience| presented.contains(&audience.value.as_str())).collect();
        if matching.is_empty() {
            let presented = presented.join(" ");
            return Err(Rejection::invalid(format!("the token's audience {} is not in audiences", quoted(&presented))));
        }
        Ok(matching.into_iter().map(|audience| audience.endpoint.clone()).collect())
    }

    fn roles<'a>(&self, claims: &'a Object) -> Option<&'a Value> {
        let (first, rest) = self.roles_claim.split_first()?;
        rest.iter().try_fold(claims.get(first)?, |value, key| value.get(key))
    }
}

fn accepted_audiences(config: &Config, audiences: &[String]) -> Vec<AcceptedAudience> {
    let accepted = |value: &String| AcceptedAudience { value: value.clone(), endpoint: named_endpoint(config, value) };
    audiences.iter().map(accepted).collect()
}

/// The endpoint need not exist. Otherwise, removing an upstream would make its audience valid at all others.
fn named_endpoint(config: &Config, audience: &str) -> Option<String> {
    let public_url = config.public_url.as_deref().map(|url| url.trim_end_matches('/'));
    let audience = audience.trim_end_matches('/');
    let (base, name) = audience.rsplit_once("/mcp/")?;
    (Some(audience) != public_url && base.contains("://")).then(|| name.to_owned())
}

fn roles_path(setting: Option<&ClaimPath>) -> Vec<String> {
    match setting {
        None => vec!["roles".to_owned()],
        Some(ClaimPath::Name(name)) => vec![name.clone()],
        Some(ClaimPath::Path(path)) => path.clone(),
    }
}

/// The values of a claim that is one string or a list of strings.
fn strings(claim: Option<&Value>) -> impl Iterator<Item = &str> {
    let single = claim.and_then(Value::as_str);
    let listed = claim.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    single.into_iter().chain(listed)
}

/// A claim in Unix seconds, as Unix milliseconds.
fn time_ms(claims: &Object, name: &str) -> Result<Option<u64>, Rejection> {
    let Some(value) = claims.get(name) else { return Ok(None) };
    let seconds = value.as_f64().ok_or_else(|| Rejection::invalid(format!("the token's `{name}` is not a number")))?;
    Ok(Some((seconds * 1000.0) as u64))
}
