//! Checks the `endpoints` section. Whatever tools the servers may list, no two can get the same name.

use std::collections::HashSet;

use serde_json::Value;

use super::checker::Checker;
use crate::config::endpoint::{MergedEndpoint, SEPARATOR};
use crate::config::upstream::is_valid_name;
use crate::text::quoted;
use crate::yaml::Location;

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    for (name, endpoint) in &config.endpoints {
        let at = checker.at("/endpoints").key(name);
        if !is_valid_name(name) {
            checker.problems.push(at.key_error("an endpoint's name may hold only letters, digits and - _ ."));
        } else if config.upstreams.contains_key(name) {
            checker.problems.push(at.key_error(format!("the upstream `{name}` is already served at /mcp/{name}")));
        }
        check_members(checker, &at.key("upstreams"), endpoint);
        check_new_names(checker, &at.key("rename"), endpoint);
    }
}

fn check_members(checker: &mut Checker, at: &Location, endpoint: &MergedEndpoint) {
    let upstreams = &checker.config.upstreams;
    // The parsed set has lost any repeats, so the list is read as it is written.
    let written = at.value().and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let mut listed = HashSet::new();
    for (index, member) in written.enumerate() {
        let at = at.key(index);
        if !listed.insert(member) {
            checker.error(&at, format!("{} is listed twice", quoted(member)));
            continue;
        }
        if !upstreams.contains_key(member) {
            let problem = at.error(format!("no upstream is named {}", quoted(member)));
            checker.problems.push(problem.suggest(member, upstreams.keys().map(String::as_str)));
        }
        let prefix = format!("{member}{SEPARATOR}");
        let shares_prefix = |other: &&String| *other != member && prefix.starts_with(&format!("{other}{SEPARATOR}"));
        if let Some(other) = endpoint.upstreams.iter().find(shares_prefix) {
            let message = format!("a name that starts with `{prefix}` could be of `{member}` or of `{other}`");
            checker.problems.push(at.error(message).help("rename one of the two upstreams"));
        }
    }
}

fn check_new_names(checker: &mut Checker, at: &Location, endpoint: &MergedEndpoint) {
    let mut taken = HashSet::new();
    for (old_name, new_name) in &endpoint.rename {
        let at = at.key(old_name);
        if endpoint.split(old_name).is_none() {
            let message = format!("this must be UPSTREAM{SEPARATOR}NAME, for one of the endpoint's upstreams");
            checker.problems.push(at.key_error(message));
        }
        if new_name.is_empty() {
            checker.error(&at, "the new name is empty");
        } else if let Some(other) = endpoint.split(new_name) {
            checker.error(&at, format!("this name is kept for the tools and prompts of `{}`", other.upstream));
        } else if !taken.insert(new_name) {
            checker.error(&at, format!("another tool or prompt is also renamed to {}", quoted(new_name)));
        }
    }
}
