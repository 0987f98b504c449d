//! `path_matches`: `*` stays within a segment, and `**` is any number of segments.

use crate::text::Pattern;

pub(super) fn matches(path: &str, pattern: &str) -> Result<bool, String> {
    let pattern = pattern_segments(pattern).map_err(|cause| format!("the pattern `{pattern}` {cause}"))?;
    let path = segments(path).map_err(|cause| format!("the path {cause}"))?;
    Ok(segments_match(&path, &pattern))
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
    let mut resolved = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => {
                resolved.pop();
            }
            _ => resolved.push(segment),
        }
    }
    Ok(resolved)
}

pub(super) fn segments_match(path: &[&str], pattern: &[&str]) -> bool {
    // reached[n]: the pattern so far can match the first n segments.
    let mut reached = vec![false; path.len() + 1];
    reached[0] = true;
    for part in pattern {
        if *part == "**" {
            for n in 1..reached.len() {
                reached[n] |= reached[n - 1];
            }
        } else {
            let part = Pattern::new(part);
            for n in (1..reached.len()).rev() {
                reached[n] = reached[n - 1] && part.matches(path[n - 1]);
            }
            reached[0] = false;
        }
    }
    reached[path.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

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
        for path in ["reports/a", "~/a", "", "/data/reports/..\\x", "/data/x\0/../reports/a"] {
            assert!(matches(path, "/**").is_err(), "{path:?}");
        }
    }
}
