//! Reads the claims of a token whose origin is proven, in the shapes that providers give them.

use std::sync::Arc;

use serde_json::Value;

use super::Rejection;
use crate::caller::Caller;
use crate::clock::now_ms;
use crate::config::Config;
use crate::config::auth::ClaimPath;
use crate::json::Object;
use crate::text::quoted;

/// How far the issuer's clock may be ahead of ours. Expiry gets no such allowance.
const SKEW_MS: u64 = 60_000;

/// What the config says about one issuer's tokens.
pub(super) struct ClaimRules {
    pub issuer: String,
    name: String,
    /// Each audience, with the endpoint that it names, if it names one.
    audiences: Vec<(String, Option<String>)>,
    client_ids: Vec<String>,
    roles_claim: Vec<String>,
}

/// A caller, and where its token may be used.
#[derive(Clone)]
pub(super) struct Grant {
    pub caller: Arc<Caller>,
    /// `None` is everywhere.
    endpoints: Option<Vec<String>>,
}

impl Grant {
    pub(super) fn at(self, endpoint: &str) -> Result<Arc<Caller>, Rejection> {
        match self.endpoints.is_none_or(|endpoints| endpoints.iter().any(|name| name == endpoint)) {
            true => Ok(self.caller),
            false => Err(Rejection::invalid("the token's audience is another endpoint")),
        }
    }
}

impl ClaimRules {
    pub(super) fn new(
        config: &Config,
        (issuer, name): (&str, &Option<String>),
        (audiences, client_ids): (&[String], &[String]),
        roles_claim: &Option<ClaimPath>,
    ) -> Self {
        let public_url = config.public_url.as_deref().map(|url| url.trim_end_matches('/'));
        let endpoint = |audience: &String| {
            let audience = audience.trim_end_matches('/');
            let (base, name) = audience.rsplit_once("/mcp/")?;
            // The audience of an upstream that has been removed must not become good for all others.
            (Some(audience) != public_url && base.contains("://")).then(|| name.to_owned())
        };
        Self {
            issuer: issuer.to_owned(),
            name: name.clone().unwrap_or_else(|| issuer.to_owned()),
            audiences: audiences.iter().map(|audience| (audience.clone(), endpoint(audience))).collect(),
            client_ids: client_ids.to_vec(),
            roles_claim: match roles_claim.clone() {
                None => vec!["roles".to_owned()],
                Some(ClaimPath::Name(name)) => vec![name],
                Some(ClaimPath::Path(path)) => path,
            },
        }
    }

    pub(super) fn grant(&self, claims: Object, token: &str) -> Result<Grant, Rejection> {
        if time(&claims, "nbf")?.is_some_and(|from| from > now_ms() + SKEW_MS) {
            return Err(Rejection::invalid("the token is not valid yet"));
        }
        // Such a token is meant to be useless without a key that the gateway does not check.
        if claims.get("cnf").is_some_and(|binding| !binding.is_null()) {
            return Err(Rejection::invalid("the token is bound to a key (cnf), and is no bearer token"));
        }
        let client = ["client_id", "azp", "appid", "cid"].into_iter().find_map(|name| claims.get(name)?.as_str());
        if !self.client_ids.is_empty() && !self.client_ids.iter().any(|allowed| Some(allowed.as_str()) == client) {
            return Err(Rejection::invalid(format!(
                "the token's client {} is not in client_ids",
                quoted(client.unwrap_or_default())
            )));
        }
        let endpoints = self.endpoints(&claims)?;
        let subject = claims.get("sub").and_then(Value::as_str).filter(|subject| !subject.is_empty());
        let subject = subject.ok_or_else(|| Rejection::invalid("the token has no `sub`"))?;
        let roles = self
            .roles_claim
            .split_first()
            .and_then(|(first, rest)| rest.iter().try_fold(claims.get(first)?, |value, key| value.get(key)));
        let scopes = strings(claims.get("scope").or(claims.get("scp")));
        let identity = Caller::new(&self.issuer, subject);
        let caller = Caller {
            issuer: self.name.clone(),
            roles: strings(roles).map(str::to_owned).collect(),
            scopes: scopes.flat_map(str::split_whitespace).map(str::to_owned).collect(),
            expires: time(&claims, "exp")?,
            token: Some(token.into()),
            claims,
            ..identity
        };
        Ok(Grant { caller: Arc::new(caller), endpoints })
    }

    fn endpoints(&self, claims: &Object) -> Result<Option<Vec<String>>, Rejection> {
        if self.audiences.is_empty() {
            return Ok(None);
        }
        let presented: Vec<_> = strings(claims.get("aud")).collect();
        let matching: Vec<_> =
            self.audiences.iter().filter(|(audience, _)| presented.contains(&audience.as_str())).collect();
        match matching.is_empty() {
            true if presented.is_empty() => Err(Rejection::invalid("the token has no audience")),
            true => Err(Rejection::invalid(format!(
                "the token's audience {} is not in audiences",
                quoted(&presented.join(" "))
            ))),
            false => Ok(matching.into_iter().map(|(_, endpoint)| endpoint.clone()).collect()),
        }
    }
}

/// A claim that is one string or a list of them.
fn strings(claim: Option<&Value>) -> impl Iterator<Item = &str> {
    let one = claim.and_then(Value::as_str);
    let listed = claim.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    one.into_iter().chain(listed)
}

fn time(claims: &Object, name: &str) -> Result<Option<u64>, Rejection> {
    let seconds = |value: &Value| {
        value.as_f64().ok_or_else(|| Rejection::invalid(format!("the token's `{name}` is not a number")))
    };
    claims.get(name).map(|value| Ok((seconds(value)? * 1000.0) as u64)).transpose()
}
