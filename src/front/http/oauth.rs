//! Lets a client find out by itself where to log in and what to ask for (RFC 9728, RFC 6750).

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::config::{Config, http_url};
use crate::gateway::{Refusal, Route, Snapshot};

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The identity providers at which a client can log in.
struct Providers<'a> {
    /// Those that are URLs.
    issuers: Vec<&'a str>,
    /// The scopes to ask for at first.
    scopes: BTreeSet<&'a str>,
}

/// An endpoint's protected resource metadata. `None` if there is no such endpoint, or no provider to log in at.
pub(crate) fn resource_metadata(snapshot: &Snapshot, endpoint: &str) -> Option<Value> {
    snapshot.endpoint(endpoint)?;
    let Providers { issuers, scopes } = providers(&snapshot.config)?;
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
    let providers = providers(&snapshot.config);
    let metadata_url = providers.is_some().then(|| {
        let endpoint = route.endpoint.name.as_str();
        format!("{}{METADATA_PATH}{}/mcp/{endpoint}", snapshot.public_origin(), snapshot.public_path())
    });
    // A client asks for exactly these, so a step up also names the scopes that it must not lose.
    let mut scopes = providers.map(|providers| providers.scopes).unwrap_or_default();
    scopes.extend(refusal.scopes.iter().chain(caller.iter().flat_map(|caller| &caller.scopes)).map(String::as_str));
    scopes.retain(|scope| scope.bytes().all(|byte| byte.is_ascii_graphic() && !br#""\"#.contains(&byte)));
    let scope = Some(Vec::from_iter(scopes).join(" ")).filter(|scope| !scope.is_empty());

    let parameters = [("error", error.map(str::to_owned)), ("scope", scope), ("resource_metadata", metadata_url)];
    let given = parameters.into_iter().filter_map(|(name, value)| Some(format!(", {name}=\"{}\"", value?)));
    Some(format!("Bearer realm=\"toolgate\"{}", given.collect::<String>()))
}

fn providers(config: &Config) -> Option<Providers<'_>> {
    let of_jwts = config.auth.jwt.iter().map(|jwt| (jwt.issuer.as_str(), &jwt.scopes));
    let of_opaque = config.auth.introspection.iter().map(|opaque| (opaque.issuer.as_str(), &opaque.scopes));
    let mut providers = Providers { issuers: Vec::new(), scopes: BTreeSet::new() };
    for (issuer, scopes) in of_jwts.chain(of_opaque).filter(|(issuer, _)| http_url(issuer).is_ok()) {
        if !providers.issuers.contains(&issuer) {
            providers.issuers.push(issuer);
        }
        providers.scopes.extend(scopes.iter().map(String::as_str));
    }
    (!providers.issuers.is_empty()).then_some(providers)
}
