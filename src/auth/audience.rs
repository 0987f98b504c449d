//! Decides from a token's `aud` whether the token is meant for this gateway, and for which endpoints.

use std::sync::Arc;

use url::Url;

use super::rejection::Rejection;
use crate::config::Config;
use crate::text::quoted;

/// The endpoints at which a token may be used. `None` allows every endpoint.
pub(super) type AllowedEndpoints = Option<Arc<[String]>>;

pub(super) enum AudienceRule {
    /// The token must have one of these.
    Listed(Vec<AcceptedAudience>),
    /// The issuer has no `audiences`. A token is refused if it is addressed to URLs, and none is the gateway's.
    Unlisted { public_url: Option<Url> },
}

pub(super) struct AcceptedAudience {
    value: String,
    /// The endpoint whose URL this audience is, if it is one's.
    endpoint: Option<String>,
}

impl AudienceRule {
    pub(super) fn new(config: &Config, audiences: &[String]) -> Self {
        if audiences.is_empty() {
            return Self::Unlisted { public_url: public_url(config) };
        }
        let accepted =
            |value: &String| AcceptedAudience { value: value.clone(), endpoint: named_endpoint(config, value) };
        Self::Listed(audiences.iter().map(accepted).collect())
    }

    /// Every endpoint is allowed if any audience that matches names no endpoint.
    pub(super) fn check(&self, presented: &[&str]) -> Result<AllowedEndpoints, Rejection> {
        match self {
            Self::Listed(accepted) => check_listed(accepted, presented),
            Self::Unlisted { public_url } => check_unlisted(public_url.as_ref(), presented),
        }
    }
}

/// Whether an issuer with these `audiences` can give a token that works at `endpoint`.
pub(crate) fn audiences_allow_endpoint(config: &Config, audiences: &[String], endpoint: &str) -> bool {
    audiences.is_empty()
        || audiences.iter().any(|audience| named_endpoint(config, audience).is_none_or(|name| name == endpoint))
}

fn check_listed(accepted: &[AcceptedAudience], presented: &[&str]) -> Result<AllowedEndpoints, Rejection> {
    if presented.is_empty() {
        return Err(Rejection::invalid("the token has no audience"));
    }
    let matching: Vec<_> = accepted.iter().filter(|audience| presented.contains(&audience.value.as_str())).collect();
    if matching.is_empty() {
        let presented = quoted(&presented.join(" "));
        return Err(Rejection::invalid(format!("the token's audience {presented} is not in audiences")));
    }
    Ok(matching.into_iter().map(|audience| audience.endpoint.clone()).collect())
}

/// An audience that is not a URL says nothing either way: Keycloak adds `account` to the tokens of every service.
fn check_unlisted(public_url: Option<&Url>, presented: &[&str]) -> Result<AllowedEndpoints, Rejection> {
    let urls: Vec<_> = presented.iter().filter(|audience| has_http_scheme(audience)).collect();
    if urls.is_empty() {
        return Ok(None);
    }
    let own_paths: Vec<_> = urls.into_iter().filter_map(|url| path_below(public_url?, url)).collect();
    if own_paths.is_empty() {
        let presented = quoted(&presented.join(" "));
        return Err(Rejection::invalid(format!("the token's audience {presented} is outside public_url")));
    }
    Ok(own_paths.iter().map(|path| path.strip_prefix("/mcp/").map(str::to_owned)).collect())
}

fn has_http_scheme(audience: &str) -> bool {
    let scheme = audience.trim_start().split_once(':').map_or("", |(scheme, _)| scheme);
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// What `audience` adds to the path of `base`, without a slash at the end. `None` if it is outside `base`.
fn path_below(base: &Url, audience: &str) -> Option<String> {
    let url = Url::parse(audience).ok()?;
    // Port 0 stands for whichever port the system gives to a listener on loopback.
    let has_same_port = base.port() == Some(0) || url.port() == base.port();
    let has_same_origin = url.scheme() == base.scheme() && url.host() == base.host() && has_same_port;
    let rest = url.path().trim_end_matches('/').strip_prefix(base.path().trim_end_matches('/'))?;
    (has_same_origin && (rest.is_empty() || rest.starts_with('/'))).then(|| rest.to_owned())
}

fn public_url(config: &Config) -> Option<Url> {
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let local_url = || Some(format!("{scheme}://{}", config.listen_address().ok()?));
    Url::parse(&config.public_url.clone().or_else(local_url)?).ok()
}

/// The endpoint need not exist. Otherwise, removing an upstream would make its audience valid at all others.
fn named_endpoint(config: &Config, audience: &str) -> Option<String> {
    let public_url = config.public_url.as_deref().map(|url| url.trim_end_matches('/'));
    let audience = audience.trim_end_matches('/');
    let (base, name) = audience.rsplit_once("/mcp/")?;
    (Some(audience) != public_url && base.contains("://")).then(|| name.to_owned())
}
