//! Matches resource URIs.
//!
//! A server may look a URI up as it is written, after normalizing it, or after also removing its query and fragment.
//! An allow must match all three forms, and any other rule needs to match only one. For example, a deny on
//! `file:///data/secret.txt` catches `file:///data/secret.txt#.md`, and an allow on `file:///data/*.md` refuses it.

use percent_encoding::percent_decode_str;

use crate::text::Pattern;

/// The three forms of a requested URI.
pub(crate) struct ResourceUri {
    written: String,
    normalized: String,
    /// Normalized, and without query and fragment.
    without_query: String,
}

/// A pattern for each form of a [`ResourceUri`].
pub(super) struct UriPattern {
    written: Pattern,
    normalized: Pattern,
    without_query: Pattern,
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
        Some(Self { written: uri.to_owned(), normalized, without_query: normalize(strip_query(uri)) })
    }
}

impl UriPattern {
    pub(super) fn new(pattern: &str) -> Self {
        Self {
            written: Pattern::new(pattern),
            normalized: Pattern::new(&normalize(pattern)),
            without_query: Pattern::new(&normalize(strip_query(pattern))),
        }
    }

    pub(super) fn matches_every_form(&self, uri: &ResourceUri) -> bool {
        self.written.matches(&uri.written)
            && self.normalized.matches(&uri.normalized)
            && self.without_query.matches(&uri.without_query)
    }

    /// A URI with a dot segment or a control character could lead anywhere within its scheme, but not to another. One
    /// without a scheme is a relative link, and is matched as it stands.
    pub(super) fn may_match_ambiguous(&self, uri: &str) -> bool {
        let uri = normalize(&normalize(uri).replace(char::is_control, ""));
        let Some(scheme) = scheme_of(&uri) else { return self.normalized.matches(&uri) };
        scheme_of(self.normalized.as_str()).is_none_or(|own| own == scheme)
    }

    /// The two normalized forms are also tried with a trailing slash added or removed.
    pub(super) fn matches_any_form(&self, uri: &ResourceUri) -> bool {
        let matches =
            |form: &str| self.normalized.matches(form) || self.normalized.matches(&toggle_trailing_slash(form));
        self.written.matches(&uri.written) || matches(&uri.normalized) || matches(&uri.without_query)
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
pub(in crate::policy) fn normalize(uri: &str) -> String {
    let decoded = decode(uri).trim().replace('\\', "/");
    let Some((scheme, rest)) = decoded.split_once(':') else { return decoded };
    let scheme = scheme.to_lowercase();
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())),
        None if scheme == "file" => ("", rest),
        None => return format!("{scheme}:{rest}"),
    };
    let host = authority.rsplit('@').next().unwrap_or(authority).to_lowercase();
    let host = if scheme == "file" && host == "localhost" { "" } else { &host };
    let mut path: Vec<char> = path.chars().collect();
    path.dedup_by(|next, last| *next == '/' && *last == '/');
    format!("{scheme}://{host}{}", String::from_iter(path))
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
