//! Finds path, URL, table and resource patterns that are valid and do not match what they seem to name.
//!
//! They are not read as they were meant, because that would make an existing allow match more.

use std::net::IpAddr;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::guard::Guard;
use crate::policy::syntax::Syntax;
use crate::sql::NamePattern;
use crate::yaml::{Location, Problem, Problems};

/// A warning that has no place in a file yet.
pub(super) struct Mistake {
    pub message: String,
    pub help: String,
}

impl Mistake {
    pub(super) fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }

    pub(super) fn at(self, at: &Location) -> Problem {
        at.error(self.message).help(self.help).warning()
    }
}

pub(super) fn check_resources(guard: &Guard, problems: &mut Problems) {
    for (index, pattern) in guard.targets.resources.listed.iter().enumerate() {
        let pattern = pattern.as_str();
        // The brackets of an IPv6 address are no character class.
        let path = split_url(pattern).map_or(pattern, |(_, path)| path);
        let mistake = find_placeholder(pattern, pattern).or_else(|| find_character_class(pattern, path));
        if let Some(mistake) = mistake.or_else(|| find_in_resource(pattern, guard.is_allow)) {
            problems.push(mistake.at(&guard.targets_at.key("resources").key(index)));
        }
    }
}

/// In a resource's pattern, `*` is any text, slashes included. That differs from the patterns of conditions.
fn find_in_resource(pattern: &str, is_allow: bool) -> Option<Mistake> {
    if pattern.starts_with('/') {
        return Some(Mistake::new("a resource's URI starts with a scheme", format!("write `file://{pattern}`")));
    }
    if pattern.contains("/**/") && !is_allow {
        let message = format!("`{pattern}` needs a folder in place of `**`, and misses what is not in one");
        return Some(Mistake::new(message, "here `*` spans folders, so one `*` is enough"));
    }
    let (host, path) = split_url(pattern).filter(|_| pattern.starts_with("http"))?;
    if is_allow && host.trim_end_matches('*').contains('*') {
        let message = format!("here `*` spans slashes, so `{pattern}` also matches a path on any other host");
        return Some(Mistake::new(message, "allow `https://*`, with `url_matches(tool, [...])` in `when`"));
    }
    let is_front_page = !is_allow && !host.ends_with('*') && matches!(path, "" | "/");
    let help = format!("for the whole site, write `{}/*`", pattern.trim_end_matches('/'));
    is_front_page.then(|| Mistake::new(format!("`{pattern}` matches only the front page"), help))
}

pub(super) fn find_mistake(syntax: Syntax, pattern: &str) -> Option<Mistake> {
    match syntax {
        Syntax::Path => find_in_path(pattern, pattern),
        Syntax::Url => find_in_url(pattern),
        // A pattern that stands alone as a literal was checked when it was loaded. This one is joined or chosen.
        Syntax::Sql => {
            NamePattern::parse(pattern).err().map(|cause| Mistake::new(cause, "this can never be evaluated"))
        }
        Syntax::Regex => None,
    }
}

fn find_in_url(pattern: &str) -> Option<Mistake> {
    let (host, path) = split_url(pattern)?;
    let origin = pattern.strip_suffix(path)?;
    if path == "/" {
        let help = format!("for the whole site, write `{origin}`");
        return Some(Mistake::new(format!("`{pattern}` matches only the front page"), help));
    }
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if is_address && path.strip_prefix('/').is_some_and(|bits| bits.parse::<u8>().is_ok()) {
        let message = format!("`{pattern}` is one address with the path `{path}`, not a range of addresses");
        return Some(Mistake::new(message, "allow the hosts that you trust, and restrict the server's network"));
    }
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    if decoded != path {
        let message = format!("a URL is decoded before it is compared, so `{pattern}` does not match itself");
        return Some(Mistake::new(message, format!("write `{origin}{decoded}`")));
    }
    find_in_path(pattern, path)
}

/// `path` is the part of `pattern` to search.
fn find_in_path(pattern: &str, path: &str) -> Option<Mistake> {
    if let Some(segment) = path.split('/').find(|segment| segment.contains("**") && *segment != "**") {
        let single = segment.replace("**", "*");
        let meant = if segment.starts_with("**") { format!("**/{single}") } else { format!("{single}/**") };
        let message = format!("`**` spans folders only as a whole segment, so in `{pattern}` it is the same as `*`");
        return Some(Mistake::new(message, format!("write `{}`", pattern.replacen(segment, &meant, 1))));
    }
    if let Some(sign) = path.chars().find(|character| "?|".contains(*character)) {
        return Some(taken_literally(pattern, &sign.to_string()));
    }
    find_placeholder(pattern, path).or_else(|| find_character_class(pattern, path))
}

fn find_placeholder(pattern: &str, part: &str) -> Option<Mistake> {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$?\{[^{}]*\}").expect("a valid regex"));
    Some(taken_literally(pattern, PLACEHOLDER.find(part)?.as_str()))
}

/// A word in brackets, such as `[id]`, is a usual name for a folder.
fn find_character_class(pattern: &str, part: &str) -> Option<Mistake> {
    static CLASS: LazyLock<Regex> = LazyLock::new(|| {
        let range_or_digits = r"\[(?:[!^][^\]]+|[^\]]*\w-\w[^\]]*|\d+)\]";
        Regex::new(&format!(r"({range_or_digits})|[^/\[](\[[^\]]+\])|(\[[^\]]+\])[^/\]]")).expect("a valid regex")
    });
    let class = CLASS.captures(part)?.iter().skip(1).flatten().next()?;
    Some(taken_literally(pattern, class.as_str()))
}

fn taken_literally(pattern: &str, part: &str) -> Mistake {
    Mistake::new(
        format!("in `{pattern}`, `{part}` stands only for itself"),
        "`*` is the only wildcard; use it, or write one pattern for each choice",
    )
}

/// The host with its port, and the path.
fn split_url(pattern: &str) -> Option<(&str, &str)> {
    let (_, rest) = pattern.split_once("://")?;
    Some(rest.split_at(rest.find('/').unwrap_or(rest.len())))
}
