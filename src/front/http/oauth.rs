//! Lets a client find out by itself where to log in and what to ask for (RFC 9728, RFC 6750).

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use crate::auth::audiences_allow_endpoint;
use crate::caller::Caller;
use crate::config::auth::{IssuerSettings, OFFLINE_ACCESS};
use crate::config::http_url;
use crate::gateway::{Refusal, Route, Snapshot};
use crate::policy::{Effect, Policy};

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// An endpoint's protected resource metadata. `None` if there is no such endpoint, or no provider to log in at.
pub(crate) fn resource_metadata(snapshot: &Snapshot, endpoint: &str) -> Option<Value> {
    let providers = providers(snapshot, endpoint);
    if providers.is_empty() {
        return None;
    }
    let mut issuers = Vec::new();
    for provider in &providers {
        if !issuers.contains(&provider.issuer) {
            issuers.push(provider.issuer);
        }
    }
    let scopes = first_scopes(snapshot, endpoint, &providers);
    let resource = format!("{}/mcp/{endpoint}", snapshot.public_url);
    let mut metadata =
        json!({ "resource": resource, "authorization_servers": issuers, "bearer_methods_supported": ["header"] });
    if !scopes.is_empty() {
        metadata["scopes_supported"] = json!(scopes);
    }
    Some(metadata)
}

/// The `WWW-Authenticate` that goes with a refusal, if logging in could help.
pub(super) fn challenge(
    route: &Route,
    status: StatusCode,
    refusal: &Refusal,
    caller: Option<&Caller>,
    had_token: bool,
) -> Option<String> {
    let error = match status {
        StatusCode::UNAUTHORIZED => had_token.then_some("invalid_token"),
        StatusCode::FORBIDDEN if !refusal.scopes.is_empty() => Some("insufficient_scope"),
        _ => return None,
    };
    let snapshot = &route.snapshot;
    let endpoint = route.endpoint.name.as_str();
    let mut providers = providers(snapshot, endpoint);
    let metadata_url = (!providers.is_empty())
        .then(|| format!("{}{METADATA_PATH}{}/mcp/{endpoint}", snapshot.public_origin(), snapshot.public_path()));
    // A caller steps up at its own provider, which does not know the scopes of the others.
    // Anyone else logs in at the first.
    let own = caller.map(|caller| caller.issuer.as_str()).or(providers.first().map(|first| first.name));
    providers.retain(|provider| Some(provider.name) == own);
    // A client asks for exactly these, so a step up also names the scopes that it must not lose.
    let mut scopes = first_scopes(snapshot, endpoint, &providers);
    let held = caller.iter().flat_map(|caller| &caller.scopes).filter(|scope| *scope != OFFLINE_ACCESS);
    scopes.extend(refusal.scopes.iter().chain(held).map(String::as_str));
    scopes.retain(|scope| scope.bytes().all(|byte| byte.is_ascii_graphic() && !br#""\"#.contains(&byte)));
    let scope = Some(Vec::from_iter(scopes).join(" ")).filter(|scope| !scope.is_empty());

    let parameters = [("error", error.map(str::to_owned)), ("scope", scope), ("resource_metadata", metadata_url)];
    let given = parameters.into_iter().filter_map(|(name, value)| Some(format!(", {name}=\"{}\"", value?)));
    Some(format!("Bearer realm=\"toolgate\"{}", given.collect::<String>()))
}

/// The identity providers at which a client can log in and get a token that is of use at this endpoint.
fn providers<'a>(snapshot: &'a Snapshot, endpoint: &str) -> Vec<IssuerSettings<'a>> {
    let Some(served) = snapshot.endpoint(endpoint) else { return Vec::new() };
    let is_of_use = |provider: &IssuerSettings| {
        provider.login.unwrap_or(true)
            && http_url(provider.issuer).is_ok()
            && audiences_allow_endpoint(&snapshot.config, provider.audiences, endpoint)
            && served.members.iter().any(|member| admits_issuer(&member.policy, provider.name))
    };
    snapshot.config.auth.issuer_settings().filter(is_of_use).collect()
}

fn admits_issuer(policy: &Policy, name: &str) -> bool {
    policy.rules.iter().filter(|rule| rule.effect == Effect::Allow).any(|allow| {
        let issuers = &allow.audience.callers().issuers;
        issuers.is_empty() || issuers.iter().any(|issuer| issuer == name)
    })
}

/// The scopes to ask for at first: those of the providers, less those that belong only to other endpoints. A scope
/// that belongs to no endpoint is kept, because the provider or an upstream may need it.
fn first_scopes<'a>(snapshot: &Snapshot, endpoint: &str, providers: &[IssuerSettings<'a>]) -> BTreeSet<&'a str> {
    let is_of_use = |scope: &&str| {
        belongs_to(snapshot, endpoint, scope)
            || !snapshot.config.endpoint_names().any(|other| belongs_to(snapshot, other, scope))
    };
    let configured = providers.iter().flat_map(|provider| provider.scopes).map(String::as_str);
    configured.filter(|scope| *scope != OFFLINE_ACCESS).filter(is_of_use).collect()
}

/// Whether the endpoint's rules name the scope, or the scope is a URL below the endpoint's, as Entra's are.
fn belongs_to(snapshot: &Snapshot, endpoint: &str, scope: &str) -> bool {
    let Some(served) = snapshot.endpoint(endpoint) else { return false };
    let is_below = scope.starts_with(&format!("{}/mcp/{endpoint}/", snapshot.public_url));
    is_below
        || served.members.iter().flat_map(|member| &member.policy.rules).any(|rule| {
            rule.audience.callers().scopes.iter().any(|named| named == scope)
                || rule.when.as_ref().is_some_and(|when| when.source.contains("scopes") && when.source.contains(scope))
        })
}
