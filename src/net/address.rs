//! The host and the port that a URL names.

use std::net::IpAddr;

use http::Uri;
use http::uri::Scheme;

/// An IPv6 address comes without its brackets.
pub(crate) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(crate) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 })
}

/// Whether the URL names this machine. No name is resolved.
pub(crate) fn is_loopback(url: &Uri) -> bool {
    let host = host(url);
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case("localhost")),
    }
}
