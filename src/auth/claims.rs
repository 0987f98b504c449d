//! Turns the claims of a verified token into a caller, in the shapes that providers give them.

use std::sync::Arc;

use serde_json::Value;

use super::audience::{AllowedEndpoints, AudienceRule};
use super::purpose::{self, PurposeRule};
use super::rejection::Rejection;
use super::roles::Roles;
use super::subject::SubjectRule;
use crate::caller::{BearerToken, Caller};
use crate::clock::now_ms;
use crate::config::Config;
use crate::config::auth::{Introspection, IssuerSettings, Jwt};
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
    audience: AudienceRule,
    client_ids: Vec<String>,
    purpose: PurposeRule,
    /// Whether a token must declare its type. `None` leaves that to [`may_be_refresh_token`].
    require_type: Option<bool>,
    subject: SubjectRule,
    roles_claim: Vec<String>,
}

/// A caller, and the endpoints at which its token may be used.
#[derive(Clone)]
pub(super) struct Grant {
    caller: Arc<Caller>,
    endpoints: AllowedEndpoints,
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
        Self::new(config, settings.common(), SubjectRule::Sub, Some(false))
    }

    pub(super) fn for_introspection(config: &Config, settings: &Introspection) -> Self {
        Self::new(config, settings.common(), SubjectRule::SubOrUserOrClient, settings.require_token_type)
    }

    fn new(
        config: &Config,
        settings: IssuerSettings,
        default_subject: SubjectRule,
        require_type: Option<bool>,
    ) -> Self {
        Self {
            issuer: settings.issuer.to_owned(),
            name: settings.name.to_owned(),
            audience: AudienceRule::new(config, settings.audiences),
            client_ids: settings.client_ids.to_vec(),
            purpose: PurposeRule::new(settings.token_type),
            require_type,
            subject: settings.subject_claim.map_or(default_subject, |claim| SubjectRule::Claim(claim.keys().to_vec())),
            roles_claim: settings.roles_claim.map_or_else(|| vec!["roles".to_owned()], |claim| claim.keys().to_vec()),
        }
    }

    /// Checks everything but expiry, which the authenticator checks on each request. `header_type` is the `typ` in
    /// the header of a JWT.
    pub(super) fn check(
        &self,
        header_type: Option<&Value>,
        claims: Object,
        token: &PresentedToken,
    ) -> Result<Grant, Rejection> {
        self.purpose.check(header_type, &claims)?;
        if !purpose::declares_type(&claims) && self.require_type.unwrap_or_else(|| may_be_refresh_token(&claims)) {
            let cause = "the token has no token_type, so it may be a refresh token (see require_token_type)";
            return Err(Rejection::invalid(cause));
        }
        check_not_before(&claims)?;
        // Such a token is valid only with proof of a key, and the gateway does not check that proof.
        if claims.get("cnf").is_some_and(|binding| !binding.is_null()) {
            return Err(Rejection::invalid("the token is bound to a key (cnf), so it is not a bearer token"));
        }
        self.check_client(&claims)?;
        let endpoints = self.audience.check(&Vec::from_iter(strings(claims.get("aud"))))?;
        let token = Some(BearerToken { text: token.text.into(), digest: token.digest });
        Ok(Grant { caller: Arc::new(Caller { token, ..self.read_caller(claims)? }), endpoints })
    }

    /// Who the claims say that their holder is. Nothing here checks that they may be trusted.
    pub(super) fn read_caller(&self, mut claims: Object) -> Result<Caller, Rejection> {
        let subject = self.subject.read(&claims)?;
        // Conditions and templates can count on `claims.sub`.
        if claims.get("sub").is_none_or(Value::is_null) {
            claims.insert("sub".to_owned(), subject.name.clone().into());
        }
        let roles = Roles::read(&claims, &self.roles_claim);
        let scopes = strings(claims.get("scope").or(claims.get("scp")));
        let identity = Caller::new(&self.issuer, &subject.name);
        Ok(Caller {
            issuer: self.name.clone(),
            former_identity: subject.former_name.map(|name| Caller::new(&self.issuer, &name).identity),
            roles: roles.names,
            roles_in_doubt: roles.in_doubt,
            scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
            expires: time_ms(&claims, "exp")?,
            claims,
            ..identity
        })
    }

    fn check_client(&self, claims: &Object) -> Result<(), Rejection> {
        let client = ["client_id", "azp", "appid", "cid"].into_iter().find_map(|name| claims.get(name)?.as_str());
        if self.client_ids.is_empty() || self.client_ids.iter().any(|allowed| Some(allowed.as_str()) == client) {
            return Ok(());
        }
        let client = quoted(client.unwrap_or_default());
        Err(Rejection::invalid(format!("the token's client {client} is not in client_ids")))
    }
}

/// oidc-provider marks a refresh token only by leaving out `token_type`. Other providers leave that out for access
/// tokens too, but their responses have no `iss`, or have `aud` or `username`.
fn may_be_refresh_token(claims: &Object) -> bool {
    let has = |name: &str| strings(claims.get(name)).any(|value| !value.is_empty());
    has("iss") && !has("aud") && !has("username")
}

pub(super) fn check_not_before(claims: &Object) -> Result<(), Rejection> {
    if time_ms(claims, "nbf")?.is_some_and(|not_before| not_before > now_ms() + CLOCK_SKEW_MS) {
        return Err(Rejection::invalid("the token is not valid yet"));
    }
    Ok(())
}

/// The values of a claim that is one string or a list of strings.
pub(super) fn strings(claim: Option<&Value>) -> impl Iterator<Item = &str> {
    let single = claim.and_then(Value::as_str);
    let listed = claim.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    single.into_iter().chain(listed)
}

/// A claim in Unix seconds, as Unix milliseconds.
pub(super) fn time_ms(claims: &Object, name: &str) -> Result<Option<u64>, Rejection> {
    let Some(value) = claims.get(name) else { return Ok(None) };
    let seconds = value.as_f64().ok_or_else(|| Rejection::invalid(format!("the token's `{name}` is not a number")))?;
    Ok(Some((seconds * 1000.0) as u64))
}
