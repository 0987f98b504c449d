//! Matches resource URIs.
//!
//! A server may look a URI up as it is written, after normalizing it, or after also tidying its host and path. It may
//! remove the query and the fragment first. An allow must match all these forms, and any other rule needs to match only
//! one. For example, a deny on `file:///data/secret.txt` catches `file:///data/secret.txt#.md`, and an allow on
//! `file:///data/*.md` refuses it.

use percent_encoding::percent_decode_str;

use crate::text::{Pattern, compose};

/// The forms of a requested URI.
pub(crate) struct ResourceUri {
    written: String,
    normalized: Forms<String>,
    tidied: Forms<String>,
}

/// A pattern for each form of a [`ResourceUri`].
pub(super) struct UriPattern {
    written: Pattern,
    normalized: Forms<Pattern>,
    tidied: Forms<Pattern>,
}

/// A URI or a pattern after one conversion.
struct Forms<T> {
    whole: T,
    /// Also without the fragment.
    without_query: T,
}

impl<T> Forms<T> {
    fn new(uri: &str, convert: impl Fn(&str) -> T) -> Self {
        Self { whole: convert(uri), without_query: convert(strip_query(uri)) }
    }
}

impl Forms<Pattern> {
    fn match_both(&self, uri: &Forms<String>) -> bool {
        self.whole.matches(&uri.whole) && self.without_query.matches(&uri.without_query)
    }

    /// Each is also tried with a trailing slash added or removed.
    fn match_either(&self, uri: &Forms<String>) -> bool {
        let matches = |form: &str| self.whole.matches(form) || self.whole.matches(&toggle_trailing_slash(form));
        matches(&uri.whole) || matches(&uri.without_query)
    }
}

impl ResourceUri {
    /// `None` for a URI with a dot segment or a control character, however it is encoded. Such a URI can match a
    /// pattern's prefix and still name something outside it.
    pub(super) fn parse(uri: &str) -> Option<Self> {
        let normalized = normalize(uri);
        let has_dot_segment =
            normalized.split(['/', '?', '#', ':', '=', ';']).any(|segment| matches!(segment.trim(), "." | ".."));
        let is_still_encoded = percent_decode_str(&normalized).decode_utf8_lossy() != normalized;
        if has_dot_segment || is_still_encoded || normalized.contains(char::is_control) {
            return None;
        }
        Some(Self { written: uri.to_owned(), normalized: Forms::new(uri, normalize), tidied: Forms::new(uri, tidy) })
    }
}

impl UriPattern {
    pub(super) fn new(pattern: &str) -> Self {
        Self {
            written: Pattern::new(pattern),
            normalized: Forms::new(pattern, |text| Pattern::new(&normalize(text))),
            tidied: Forms::new(pattern, |text| Pattern::new(&tidy(text))),
        }
    }

    pub(super) fn matches_every_form(&self, uri: &ResourceUri) -> bool {
        self.written.matches(&uri.written)
            && self.normalized.match_both(&uri.normalized)
            && self.tidied.match_both(&uri.tidied)
    }

    /// A URI with a dot segment or a control character could lead anywhere within its scheme, but not to another. One
    /// without a scheme is a relative link, and is matched as it stands.
    pub(super) fn may_match_ambiguous(&self, uri: &str) -> bool {
        let uri = normalize(&normalize(uri).replace(char::is_control, ""));
        let Some(scheme) = scheme_of(&uri) else { return self.normalized.whole.matches(&uri) };
        scheme_of(self.normalized.whole.as_str()).is_none_or(|own| own == scheme)
    }

    pub(super) fn matches_any_form(&self, uri: &ResourceUri) -> bool {
        self.written.matches(&uri.written)
            || self.normalized.match_either(&uri.normalized)
            || self.tidied.match_either(&uri.tidied)
    }
}

/// `None` unless the text starts with a scheme as RFC 3986 spells one, and so also if a wildcard stands there.
fn scheme_of(uri: &str) -> Option<&str> {
    let (scheme, _) = uri.split_once(':')?;
    let is_valid = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
    is_valid.then_some(scheme)
}

fn toggle_trailing_slash(uri: &str) -> String {
    match uri.strip_suffix('/') {
        Some(stripped) => stripped.to_owned(),
        None => format!("{uri}/"),
    }
}

/// Removes the query and the fragment.
pub(in crate::policy) fn strip_query(uri: &str) -> &str {
    uri.split(['?', '#']).next().unwrap_or(uri)
}

/// Decodes up to three layers of percent-encoding.
pub(in crate::policy) fn decode(text: &str) -> String {
    let once = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    once(&once(&once(text)))
}

/// Decodes the URI, turns backslashes into slashes, lowercases the scheme and the host,
/// and removes user information and repeated slashes.
fn normalize(uri: &str) -> String {
    let decoded = decode(uri).trim().replace('\\', "/");
    let Some((scheme, rest)) = decoded.split_once(':') else { return decoded };
    let scheme = scheme.to_lowercase();
    // In a web address, browsers and Node take any number of slashes for the two before the host.
    let is_web = ["http", "https", "ws", "wss", "ftp"].contains(&scheme.as_str());
    let from_authority = if is_web { Some(rest.trim_start_matches('/')) } else { rest.strip_prefix("//") };
    let rooted = format!("/{rest}");
    let (authority, path) = match from_authority {
        Some(rest) => rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())),
        None if scheme == "file" => ("", if rest.starts_with('*') { rest } else { &rooted }),
        None => return format!("{scheme}:{rest}"),
    };
    let host = authority.rsplit('@').next().unwrap_or(authority).to_lowercase();
    let host = if scheme == "file" && host == "localhost" { "" } else { &host };
    let mut path: Vec<char> = path.chars().collect();
    path.dedup_by(|next, last| *next == '/' && *last == '/');
    format!("{scheme}://{host}{}", String::from_iter(path))
}

/// Normalizes the URI, composes its accents, and writes its host and port in their one standard way. From the path of a
/// web address it removes the parameters after a `;`.
pub(in crate::policy) fn tidy(uri: &str) -> String {
    let normalized = normalize(uri);
    let composed = compose(&normalized);
    let Some((scheme, rest)) = composed.split_once("://") else { return composed.into_owned() };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let default_port = match scheme {
        "http" | "ws" => 80,
        "https" | "wss" => 443,
        "ftp" => 21,
        _ => return format!("{scheme}://{}{rest}", authority.trim_end_matches(['.', ':'])),
    };
    let (host, port) = authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((authority, ""));
    let port = match port.parse::<u16>() {
        Ok(number) if number != default_port => format!(":{number}"),
        Err(_) if !port.is_empty() => format!(":{port}"),
        _ => String::new(),
    };
    let host = url::Host::parse(host).map_or_else(|_| host.to_owned(), |host| host.to_string());
    let (path, query) = rest.split_at(strip_query(rest).len());
    let mut segments: Vec<_> = path.split('/').map(|segment| segment.split(';').next().unwrap_or(segment)).collect();
    segments.dedup_by(|next, last| next.is_empty() && last.is_empty());
    let path = if path.is_empty() { String::new() } else { format!("/{}", segments[1..].join("/").replace("//", "/")) };
    format!("{scheme}://{}{port}{path}{query}", host.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_with_a_dot_segment_or_a_control_character_is_refused() {
        for uri in [
            "x://help/../a",
            "x://help/%2e%2E/a",
            "x://help/%252e%252e%2fa",
            "x://help/..\\a",
            "x://help/a%00",
            "x://help/.\t./a",
        ] {
            assert!(ResourceUri::parse(uri).is_none(), "{uri}");
        }
        assert!(ResourceUri::parse("x://help/a..b/.hidden/100%").is_some());
    }

    #[test]
    fn another_spelling_matches_a_deny_but_not_an_allow() {
        let secret = UriPattern::new("file:///data/secret.txt");
        for uri in [
            "FILE:///data//%73ecret.txt",
            "file://localhost/data/secret.txt?x",
            "file:/data/secret.txt#y",
            "file:///data/secret.txt/",
        ] {
            let parsed = ResourceUri::parse(uri).unwrap();
            assert!(secret.matches_any_form(&parsed) && !secret.matches_every_form(&parsed), "{uri}");
        }
        let markdown = UriPattern::new("file:///data/*.md");
        assert!(markdown.matches_every_form(&ResourceUri::parse("file:///data/a%20b.md").unwrap()));
        assert!(!markdown.matches_every_form(&ResourceUri::parse("file:///data/secret.txt#.md").unwrap()));
    }
}
