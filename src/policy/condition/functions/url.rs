//! `url_matches`: scheme, host and port must match, and the path if the pattern has one.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::path;

pub(super) fn matches(text: &str, pattern: &str) -> Result<bool, String> {
    let pattern = UrlPattern::parse(pattern)
        .ok_or_else(|| format!("the pattern `{pattern}` is not a URL pattern such as https://*.example.com/docs/**"))?;
    // Parsers disagree on where the host is when it is written in any of these ways.
    let is_unambiguous = !text.contains(|c: char| c == '\\' || c.is_control() || c.is_whitespace())
        && text.split_once(':').is_some_and(|(_, rest)| rest.starts_with("//") && !rest.starts_with("///"));
    let url = Url::parse(text).ok().filter(|_| is_unambiguous).ok_or("the URL is invalid or ambiguous")?;
    let host = url.host_str().ok_or("the URL has no host")?.trim_end_matches('.').to_lowercase();
    let decoded = percent_decode_str(url.path()).decode_utf8_lossy();
    let segments: Vec<_> = decoded.split(['/', '\\']).filter(|segment| !segment.is_empty()).collect();
    if pattern.path.is_some() && segments.iter().any(|segment| matches!(segment.split(';').next(), Some(".." | "."))) {
        return Err("the URL's path contains a disguised `.` or `..` segment".to_owned());
    }
    let port_matches = match pattern.port {
        Some("*") => true,
        Some(port) => port.parse().ok() == url.port_or_known_default(),
        None => url.port().is_none(),
    };
    let host_matches = match pattern.host.strip_prefix('*') {
        Some(suffix) => host.ends_with(suffix),
        None => host == pattern.host,
    };
    let path_matches = pattern.path.is_none_or(|pattern| path::segments_match(&segments, &pattern));
    Ok(url.scheme().eq_ignore_ascii_case(pattern.scheme) && host_matches && port_matches && path_matches)
}

struct UrlPattern<'a> {
    scheme: &'a str,
    /// A host, `*.` and a domain, or `*`.
    host: String,
    port: Option<&'a str>,
    path: Option<Vec<&'a str>>,
}

impl<'a> UrlPattern<'a> {
    fn parse(pattern: &'a str) -> Option<Self> {
        let (scheme, rest) =
            pattern.split_once("://").filter(|(scheme, rest)| !scheme.contains('*') && !rest.contains(['?', '#']))?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) if port == "*" || port.parse::<u16>().is_ok() => (host, Some(port)),
            Some(_) => return None,
            None => (authority, None),
        };
        let normalize = |host: &str| {
            Some(Host::parse(host.trim_end_matches('.')).ok()?.to_string()).filter(|host| !host.contains('*'))
        };
        let host = match host.strip_prefix("*.") {
            Some(domain) => format!("*.{}", normalize(domain)?),
            None if host == "*" => host.to_owned(),
            None => normalize(host)?,
        };
        let path = if path.is_empty() { None } else { Some(path::pattern_segments(path).ok()?) };
        Some(Self { scheme, host, port, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_host_is_compared() {
        for (url, expected) in [
            ("https://api.example.com/x?y#z", true),
            ("HTTPS://A.B.Example.COM.:443", true),
            ("https://example.com", false),
            ("https://api.example.com@evil.test", false),
            ("https://api.example.com.evil.test", false),
            ("https://evilexample.com", false),
            ("https://evil.test#.example.com", false),
            ("https://api.example.com:8443", false),
            ("http://api.example.com", false),
        ] {
            assert_eq!(matches(url, "https://*.example.com"), Ok(expected), "{url}");
        }
        assert_eq!(matches("http://0x7f.1:81/", "http://127.0.0.1:*"), Ok(true));
    }

    #[test]
    fn a_path_is_resolved_or_refused() {
        let pattern = "https://example.com/docs/**";
        assert_eq!(matches("https://example.com/%64ocs/a", pattern), Ok(true));
        assert_eq!(matches("https://example.com/docs/%2e%2e/admin", pattern), Ok(false));
        assert!(matches("https://example.com/docs/..%2fadmin", pattern).is_err());
        assert!(matches("https://example.com/docs/..;/admin", pattern).is_err());
    }

    #[test]
    fn ambiguous_urls_and_invalid_patterns_are_errors() {
        for url in [
            "example.com",
            "https:example.com",
            "https://example.com\\@evil.test",
            "https://exa\tmple.com",
            "file:///a",
        ] {
            assert!(matches(url, "https://*").is_err(), "{url:?}");
        }
        for pattern in ["example.com", "https://*example.com", "https://a.*.com", "*://example.com", "https://a.com:x"]
        {
            assert!(matches("https://example.com", pattern).is_err(), "{pattern}");
        }
    }
}
