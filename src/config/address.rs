//! Parses the socket addresses and URLs in a config.

use std::net::{IpAddr, SocketAddr};

use url::Url;

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let numeric = text.strip_prefix("localhost:").map_or(text.to_owned(), |port| format!("127.0.0.1:{port}"));
    numeric.parse().map_err(|_| "must be an IP address and a port, such as 127.0.0.1:8080".to_owned())
}

pub(crate) fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url.filter(|url| url.as_str().parse::<http::Uri>().is_ok()) {
        None => Err("must be a URL that starts with http:// or https://".to_owned()),
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("must not hold a user or a password; credentials come from `secrets`".to_owned())
        }
        Some(url) => Ok(url),
    }
}

/// A URL that keys or tokens come from. It needs TLS: whoever can alter its traffic can impersonate any caller.
pub(crate) fn provider_url(text: &str) -> Result<Url, String> {
    let url = http_url(text)?;
    let is_loopback = match url.host() {
        Some(url::Host::Ipv4(ip)) => IpAddr::from(ip).is_loopback(),
        Some(url::Host::Ipv6(ip)) => IpAddr::from(ip).is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    };
    if url.scheme() == "https" || is_loopback {
        Ok(url)
    } else {
        Err("must use https, unless it is on loopback".to_owned())
    }
}
