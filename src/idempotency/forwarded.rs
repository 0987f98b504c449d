//! The caller's claims that a write takes to its server. One subject can act for several tenants, and these claims tell
//! their writes apart.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::caller::Caller;
use crate::config::{Config, Template, TemplatePart};
use crate::crypto::digest::{self, Hasher};
use crate::policy::TargetPolicy;

/// A record already belongs to one identity, and an issuer can be renamed.
const IDENTITY: [&str; 2] = ["issuer", "subject"];
/// Every renewal of a token changes these. `uti` is Entra's `jti`.
pub(crate) const PER_TOKEN_CLAIMS: [&str; 5] = ["exp", "iat", "nbf", "jti", "uti"];
/// Only the provider knows which claims an exchanged token keeps. These are the usual names of a tenant.
const USUAL_TENANTS: [&str; 6] =
    ["claims.tenant", "claims.tenant_id", "claims.tid", "claims.org", "claims.org_id", "claims.organization"];

/// The paths under `caller`, such as `claims.tenant`, whose values go to the server with a call of this tool or choose a
/// `dir` secret for it.
pub(crate) fn forwarded_claims(config: &Config, upstream: &str, policy: &TargetPolicy) -> BTreeSet<String> {
    let paths = templates(config, upstream, policy).flat_map(|template| &template.0).filter_map(|part| match part {
        TemplatePart::Caller(path) => Some(path.clone()),
        TemplatePart::Secret(name) => config.secrets.get(name)?.caller_path(),
        TemplatePart::Text(_) | TemplatePart::Env(_) => None,
    });
    let is_per_token = |path: &str| path.strip_prefix("claims.").is_some_and(|name| PER_TOKEN_CLAIMS.contains(&name));
    paths.filter(|path| !IDENTITY.contains(&path.as_str()) && !is_per_token(path)).collect()
}

/// What a record notes of the forwarded claims, or `None` if there are none. It is stored, so the calculation may not
/// change. No secret's value is part of it, so a retry still matches after a rotation.
pub(crate) fn claims_digest(config: &Config, upstream: &str, policy: &TargetPolicy, caller: &Caller) -> Option<String> {
    let mut paths = forwarded_claims(config, upstream, policy);
    let is_exchanged = |name: &str| config.secrets.get(name).is_some_and(|secret| secret.token_exchange.is_some());
    if templates(config, upstream, policy).flat_map(Template::secrets).any(is_exchanged) {
        paths.extend(USUAL_TENANTS.map(str::to_owned));
    }
    if paths.is_empty() {
        return None;
    }
    let mut hasher = Hasher::new();
    for path in &paths {
        hasher.field(path).field(digest::of_fields(sorted_values(caller, path)));
    }
    Some(digest::short(&hasher.finish()))
}

fn templates<'a>(config: &'a Config, upstream: &str, policy: &'a TargetPolicy) -> impl Iterator<Item = &'a Template> {
    let of_upstream = config.upstreams.get(upstream).into_iter().flat_map(|settings| settings.templates());
    of_upstream.chain(policy.settings.inject.values())
}

/// The value at `path`, or the items of a list. A provider may list them in another order in the next token.
fn sorted_values(caller: &Caller, path: &str) -> Vec<String> {
    let value = match path.strip_prefix("claims.") {
        Some(claim) => caller.claim(claim).cloned(),
        None => caller.field(path),
    };
    let mut values = match value {
        Some(Value::Array(items)) => items.iter().map(Value::to_string).collect(),
        other => Vec::from_iter(other.as_ref().map(Value::to_string)),
    };
    values.sort_unstable();
    values
}
