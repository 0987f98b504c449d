//! `path_matches`: `*` stays within a segment, and `**` is any number of segments.
//!
//! A path is compared twice: as it is written, and as a lenient server or file system may read it. If the two differ,
//! the gateway cannot know which file is meant.

use std::borrow::Cow;

use crate::text::{Pattern, compose, fold_case};

/// How a value compares with a pattern. Over several patterns, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    No,
    /// It depends on how the server reads the value.
    Ambiguous,
    Yes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Case {
    Sensitive,
    Ignored,
}

impl Match {
    pub(super) fn of_readings(exact: bool, lenient: bool) -> Self {
        match (exact, lenient) {
            (true, true) => Self::Yes,
            (false, false) => Self::No,
            _ => Self::Ambiguous,
        }
    }
}

pub(super) fn matches(path: &str, pattern: &str, case: Case) -> Result<Match, String> {
    let pattern = pattern_segments(pattern).map_err(|cause| format!("the pattern `{pattern}` {cause}"))?;
    let segments = segments(path).map_err(|cause| format!("the path {cause}"))?;
    if path.split('/').any(is_disguised_dot_segment) {
        return Err("the path contains a disguised `.` or `..` segment".to_owned());
    }
    let exact = match_as(&segments, &pattern, case, |segment| segment.into());
    Ok(Match::of_readings(exact, match_as(&segments, &pattern, case, read_leniently)))
}

/// Matches after `read` has been applied to each segment of both. A segment that it empties is left out.
pub(super) fn match_as(path: &[&str], pattern: &[&str], case: Case, read: fn(&str) -> Cow<str>) -> bool {
    let read_all = |segments: &[&str]| -> Vec<String> {
        let with_case = |segment: Cow<str>| if case == Case::Ignored { fold_case(&segment) } else { segment.into() };
        segments.iter().map(|segment| read(segment)).filter(|segment| !segment.is_empty()).map(with_case).collect()
    };
    segments_match(&read_all(path), &read_all(pattern))
}

/// The name that a segment may stand for. Servers compose accents and trim spaces and quotes, Windows drops dots at the
/// end of a name, and HFS+ ignores some invisible characters.
pub(super) fn read_leniently(segment: &str) -> Cow<'_, str> {
    let visible = segment.replace(is_ignorable, "");
    let trimmed = visible.trim_start().trim_end_matches(|last| is_padding(last) || last == '.');
    compose(trimmed).into_owned().into()
}

/// Whether a lenient server could take for `.` or `..` a segment that is neither.
pub(super) fn is_disguised_dot_segment(segment: &str) -> bool {
    let mut kept = segment.chars().filter(|character| !is_ignorable(*character) && !is_padding(*character));
    let is_dot_segment = matches!([kept.next(), kept.next(), kept.next()], [Some('.'), None | Some('.'), None]);
    is_dot_segment && segment != "." && segment != ".."
}

fn is_padding(character: char) -> bool {
    character.is_whitespace() || character == '"' || character == '\''
}

fn is_ignorable(character: char) -> bool {
    matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}')
}

/// Refuses a trailing slash and `{a,b}`. They do not mean here what they do in a shell, so a deny would match nothing.
pub(super) fn pattern_segments(pattern: &str) -> Result<Vec<&str>, &'static str> {
    if pattern.len() > 1 && pattern.ends_with('/') {
        return Err("ends in a slash; end it in `/**` for everything under the folder");
    }
    if pattern.split_once('{').is_some_and(|(_, rest)| rest.contains(',')) {
        return Err("has braces, which are not a wildcard; write one pattern for each choice");
    }
    segments(pattern)
}

/// Resolves `.` and `..` lexically. Symbolic links are not followed.
fn segments(path: &str) -> Result<Vec<&str>, &'static str> {
    if !path.starts_with('/') {
        return Err("is not absolute");
    }
    // Some servers take a backslash for a separator, and C stops at a NUL.
    if path.contains(|c: char| c == '\\' || c.is_control()) {
        return Err("contains a backslash or a control character");
    }
    Ok(resolve_dots(path.split('/')))
}

/// Drops empty segments and `.`, and lets `..` take back the segment before it.
pub(super) fn resolve_dots<'a>(segments: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut resolved = Vec::new();
    for segment in segments {
        match segment {
            "" | "." => {}
            ".." => {
                resolved.pop();
            }
            _ => resolved.push(segment),
        }
    }
    resolved
}

fn segments_match(path: &[String], pattern: &[String]) -> bool {
    // reached[n]: the pattern so far can match the first n segments.
    let mut reached = vec![false; path.len() + 1];
    reached[0] = true;
    for part in pattern {
        if part == "**" {
            for n in 1..reached.len() {
                reached[n] |= reached[n - 1];
            }
        } else {
            let part = Pattern::new(part);
            for n in (1..reached.len()).rev() {
                reached[n] = reached[n - 1] && part.matches(&path[n - 1]);
            }
            reached[0] = false;
        }
    }
    reached[path.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(path: &str, pattern: &str) -> Result<bool, String> {
        let found = super::matches(path, pattern, Case::Sensitive)?;
        assert_ne!(found, Match::Ambiguous, "{path}");
        Ok(found == Match::Yes)
    }

    #[test]
    fn paths_are_resolved_before_they_are_compared() {
        for (path, expected) in [
            ("/data/reports", true),
            ("/data//reports/./2026/q1.csv", true),
            ("/etc/../data/reports/a", true),
            ("/data/reports/../secrets", false),
            ("/data/reports-old/a", false),
            ("/../../data/secrets", false),
        ] {
            assert_eq!(matches(path, "/data/reports/**"), Ok(expected), "{path}");
        }
        assert_eq!(matches("/a/b/c.md", "/a/*.md"), Ok(false));
        assert_eq!(matches("/a/b/c.md", "/**/*.md"), Ok(true));
    }

    #[test]
    fn what_cannot_be_resolved_is_an_error() {
        for path in ["reports/a", "~/a", "", "/data/reports/..\\x", "/data/x\0/../reports/a", "/a/.. ", "/a/..\""] {
            assert!(matches(path, "/**").is_err(), "{path:?}");
        }
    }
}
