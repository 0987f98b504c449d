//! Resource URIs. A server may decode, tidy or cut one before it looks it up, so a rule is compared
//! with each such reading: an allow must match them all, and any other rule needs only one.

use percent_encoding::percent_decode_str;

use crate::text::Pattern;

/// As written; decoded and tidied; and that without query and fragment.
pub(crate) struct Readings([String; 3]);

pub(crate) struct UriPattern([Pattern; 3]);

impl Readings {
    /// `None` for a URI with a dot segment or a control character, however encoded. No prefix says
    /// where that leads.
    pub(crate) fn of(uri: &str) -> Option<Self> {
        let readings = readings(uri);
        let climbs =
            readings[1].split(['/', '?', '#', ':', '=', ';']).any(|segment| matches!(segment.trim(), "." | ".."));
        let still_encoded = percent_decode_str(&readings[1]).decode_utf8_lossy() != readings[1];
        (!climbs && !still_encoded && !readings[1].contains(char::is_control)).then_some(Self(readings))
    }
}

impl UriPattern {
    pub(crate) fn new(pattern: &str) -> Self {
        Self(readings(pattern).map(|reading| Pattern::new(&reading)))
    }

    pub(crate) fn surely_matches(&self, uri: &Readings) -> bool {
        self.0.iter().zip(&uri.0).all(|(pattern, reading)| pattern.matches(reading))
    }

    pub(crate) fn may_match(&self, uri: &Readings) -> bool {
        let with_slash_toggled = |reading: &str| reading.strip_suffix('/').map_or(format!("{reading}/"), str::to_owned);
        let tidy = &self.0[1];
        self.0[0].matches(&uri.0[0])
            || uri.0[1..].iter().any(|reading| tidy.matches(reading) || tidy.matches(&with_slash_toggled(reading)))
    }
}

fn readings(uri: &str) -> [String; 3] {
    [uri.to_owned(), tidy(uri), tidy(uri.split(['?', '#']).next().unwrap_or(uri))]
}

fn tidy(uri: &str) -> String {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(&decode(uri))).trim().replace('\\', "/");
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
    fn a_uri_that_climbs_has_no_reading() {
        for uri in [
            "x://help/../a",
            "x://help/%2e%2E/a",
            "x://help/%252e%252e%2fa",
            "x://help/..\\a",
            "x://help/a%00",
            "x://help/.\t./a",
        ] {
            assert!(Readings::of(uri).is_none(), "{uri}");
        }
        assert!(Readings::of("x://help/a..b/.hidden/100%").is_some());
    }

    #[test]
    fn another_spelling_neither_earns_an_allow_nor_escapes_a_deny() {
        let secret = UriPattern::new("file:///data/secret.txt");
        for uri in [
            "FILE:///data//%73ecret.txt",
            "file://localhost/data/secret.txt?x",
            "file:/data/secret.txt#y",
            "file:///data/secret.txt/",
        ] {
            let readings = Readings::of(uri).unwrap();
            assert!(secret.may_match(&readings) && !secret.surely_matches(&readings), "{uri}");
        }
        let markdown = UriPattern::new("file:///data/*.md");
        assert!(markdown.surely_matches(&Readings::of("file:///data/a%20b.md").unwrap()));
        assert!(!markdown.surely_matches(&Readings::of("file:///data/secret.txt#.md").unwrap()));
    }
}
