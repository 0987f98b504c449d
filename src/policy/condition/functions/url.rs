//! `url_matches`: scheme, host and port must match, and the path if the pattern has one.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::path::{self, Case, Match};
use crate::policy::matching::uri::decode;

pub(super) fn matches(text: &str, pattern: &str, case: Case) -> Result<Match, String> {
    if pattern.ends_with('/') && pattern.matches('/').count() > 3 {
        return Err(format!("the pattern `{pattern}` ends in a slash; end it in `/**` for everything under that path"));
    }
    let pattern = UrlPattern::parse(pattern)
        .ok_or_else(|| format!("the pattern `{pattern}` is not a URL pattern such as https://*.example.com/docs/**"))?;
    let url = ParsedUrl::new(text).ok_or("the URL is invalid or ambiguous")?;
    let path_match = match &pattern.path {
        Some(pattern) => url.match_path(pattern, case)?,
        None => Match::Yes,
    };
    let port_matches = match pattern.port {
        Some("*") => true,
        Some(port) => port.parse().ok() == url.parsed.port_or_known_default(),
        None => url.parsed.port().is_none(),
    };
    let host_matches = match pattern.host.strip_prefix('*') {
        Some(suffix) => url.host.ends_with(suffix),
        None => url.host == pattern.host,
    };
    let origin_matches = url.parsed.scheme().eq_ignore_ascii_case(pattern.scheme) && host_matches && port_matches;
    Ok(if origin_matches { path_match } else { Match::No })
}

/// A URL on whose host all parsers agree.
struct ParsedUrl<'a> {
    parsed: Url,
    /// In lower case, and without a dot at the end.
    host: String,
    written_path: &'a str,
}

impl<'a> ParsedUrl<'a> {
    fn new(text: &'a str) -> Option<Self> {
        if text.contains(|character: char| character == '\\' || character.is_control() || character.is_whitespace()) {
            return None;
        }
        let rest = text.split_once(':')?.1.strip_prefix("//")?;
        let rest = rest.split(['?', '#']).next()?;
        let (authority, written_path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // With a second `@`, that one stays in the host, where it is refused.
        let host_and_port = authority.split_once('@').map_or(authority, |(_, after_user)| after_user);
        let written_host = match host_and_port.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => host,
            _ => host_and_port,
        };
        let parsed = Url::parse(text).ok()?;
        if host_and_port.contains('@') || !is_plain_host(written_host, &parsed.host()?) {
            return None;
        }
        let host = parsed.host_str()?.trim_end_matches('.').to_lowercase();
        Some(Self { parsed, host, written_path })
    }

    fn match_path(&self, pattern: &[&str], case: Case) -> Result<Match, String> {
        let decoded = percent_decode_str(self.parsed.path()).decode_utf8_lossy();
        let segments: Vec<_> = decoded.split(['/', '\\']).filter(|segment| !segment.is_empty()).collect();
        // A browser resolves `..` before it decodes the path or merges its slashes, and a server does so afterwards.
        let written = percent_decode_str(self.written_path).decode_utf8_lossy();
        let is_resolved_alike = path::resolve_dots(written.split(['/', '\\'])) == segments;
        if !is_resolved_alike || segments.iter().any(|segment| hides_dot_segment(segment)) {
            return Err("the URL's path contains a disguised `.` or `..` segment".to_owned());
        }
        let exact = path::match_as(&segments, pattern, case, |segment| segment.into());
        Ok(Match::of_readings(exact, path::match_as(&segments, pattern, case, read_leniently)))
    }
}

/// Whether the host is written as it was parsed, apart from letter case and Punycode. Every other spelling is one that
/// some parser reads differently: percent signs, separators, mapped Unicode, and addresses in octal or in short.
fn is_plain_host(written: &str, parsed: &Host<&str>) -> bool {
    match parsed {
        Host::Ipv4(address) => written == address.to_string(),
        // This is an IPv4 address by another name.
        Host::Ipv6(address) => address.to_ipv4_mapped().is_none(),
        Host::Domain(domain) => {
            // IDNA 2003 and IDNA 2008 turn these into different hosts.
            let is_deviation = |character| matches!(character, 'ß' | 'ς' | '\u{200c}' | '\u{200d}');
            let is_allowed = |character: char| match character.is_ascii() {
                true => character.is_ascii_alphanumeric() || "-_.".contains(character),
                false => !is_deviation(character),
            };
            let lower_case = written.to_lowercase();
            let has_empty_label = written.strip_suffix('.').unwrap_or(written).split('.').any(str::is_empty);
            !has_empty_label
                && lower_case.chars().all(is_allowed)
                && (written.is_ascii() || lower_case == url::quirks::domain_to_unicode(domain))
        }
    }
}

/// Some servers decode again, and some drop the parameters after a `;`.
fn read_leniently(segment: &str) -> Cow<'_, str> {
    path::read_leniently(without_parameters(&decode(segment))).into_owned().into()
}

fn hides_dot_segment(segment: &str) -> bool {
    let is_dots = |part: &str| matches!(part, "." | "..") || path::is_disguised_dot_segment(part);
    decode(segment).split(['/', '\\']).map(without_parameters).any(is_dots)
}

fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or(segment)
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

    fn matches(url: &str, pattern: &str) -> Result<bool, String> {
        let found = super::matches(url, pattern, Case::Sensitive)?;
        assert_ne!(found, Match::Ambiguous, "{url}");
        Ok(found == Match::Yes)
    }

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
        assert_eq!(matches("http://127.0.0.1:81/", "http://127.0.0.1:*"), Ok(true));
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
            "https://0x7f.1",
        ] {
            assert!(matches(url, "https://*").is_err(), "{url:?}");
        }
        for pattern in ["example.com", "https://*example.com", "https://a.*.com", "*://example.com", "https://a.com:x"]
        {
            assert!(matches("https://example.com", pattern).is_err(), "{pattern}");
        }
    }
}
