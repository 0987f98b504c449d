//! How a server's tools and its description of itself differ from what was reviewed.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;

use crate::catalog::pins::LockFile;
use crate::catalog::with_sorted_schemas;
use crate::json::Object;
use crate::text::escape_invisible;

#[derive(Serialize)]
pub(crate) struct ToolChange {
    pub tool: String,
    /// `new`, `changed` or `gone`.
    pub change: &'static str,
    /// Lines of a unified diff, in which nothing is invisible.
    pub diff: Vec<String>,
}

pub(crate) fn tool_changes(old: Option<&LockFile>, new: &LockFile) -> Vec<ToolChange> {
    let definitions = old.into_iter().chain([new]).flat_map(LockFile::definitions);
    let names: BTreeSet<_> = definitions.map(|(name, _)| name).collect();
    names.into_iter().filter_map(|name| tool_change(name, old, new)).collect()
}

/// The lines of a unified diff of the server's instructions and info. There are none if those are as they were.
pub(crate) fn server_diff(old: Option<&LockFile>, new: &LockFile) -> Vec<String> {
    let described = |lock: Option<&LockFile>| Some(lock?.server()?.to_object());
    let [before, after] = [old, Some(new)].map(|lock| described(lock).unwrap_or_default());
    if before == after {
        return Vec::new();
    }
    changed_lines(&before, &after)
}

/// `None` if the tool is as it was.
fn tool_change(name: &str, old: Option<&LockFile>, new: &LockFile) -> Option<ToolChange> {
    let change = |change, diff| Some(ToolChange { tool: name.to_owned(), change, diff });
    let Some(after) = new.get(name) else { return change("gone", Vec::new()) };
    match old.and_then(|old| old.get(name)) {
        None => change("new", diff("", &as_text(after))),
        Some(_) if old?.pin(name) == new.pin(name) => None,
        Some(before) => {
            let [before, after] = [before, after].map(|definition| with_sorted_schemas(definition.clone()));
            change("changed", changed_lines(&before, &after))
        }
    }
}

/// Two values can read alike, such as `1` and `"1"`. They are then compared as JSON, so that a change always shows.
fn changed_lines(before: &Object, after: &Object) -> Vec<String> {
    let lines = diff(&as_text(before), &as_text(after));
    if !lines.is_empty() {
        return lines;
    }
    let as_json = |object: &Object| format!("{}\n", escape_invisible(&json!(object).to_string()));
    diff(&as_json(before), &as_json(after))
}

/// The lines of a unified diff, with an ellipsis in place of each header but the first.
fn diff(before: &str, after: &str) -> Vec<String> {
    let unified = similar::TextDiff::from_lines(before, after).unified_diff().context_radius(2).to_string();
    unified.lines().skip(1).map(|line| if line.starts_with("@@") { " ..." } else { line }.to_owned()).collect()
}

/// Text is shown line by line as a model reads it, and the rest as JSON with sorted keys.
fn as_text(definition: &Object) -> String {
    let mut text = String::new();
    for (key, value) in definition.iter().filter(|(key, _)| *key != "name") {
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        text += &format!("{}:\n", escape_invisible(key));
        for line in value.as_str().map_or(format!("{sorted:#}"), str::to_owned).split('\n') {
            text += &format!("  {}\n", escape_invisible(line));
        }
    }
    text
}
