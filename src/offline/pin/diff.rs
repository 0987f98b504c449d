//! How a server's tools differ from those that were reviewed.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::catalog::pins::LockFile;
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
    let names: BTreeSet<_> =
        old.into_iter().chain([new]).flat_map(LockFile::definitions).map(|(name, _)| name).collect();
    let change = |name: &str| {
        let (before, after) = (old.and_then(|old| old.get(name)), new.get(name));
        let change = match (before, after) {
            (None, _) => "new",
            (_, None) => "gone",
            _ if old.and_then(|old| old.pin(name)) == new.pin(name) => return None,
            _ => "changed",
        };
        let [before, after] = [before, after].map(|definition| definition.map(outline).unwrap_or_default());
        let diff = similar::TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string();
        let lines = diff.lines().skip(1).map(|line| if line.starts_with("@@") { " ..." } else { line }.to_owned());
        Some(ToolChange {
            tool: name.to_owned(),
            change,
            diff: if change == "gone" { Vec::new() } else { lines.collect() },
        })
    };
    names.into_iter().filter_map(change).collect()
}

/// Text is shown line by line as a model reads it, and the rest as JSON with sorted keys.
fn outline(definition: &Object) -> String {
    let member = |(key, value): (&String, &Value)| {
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        let text = value.as_str().map_or(format!("{sorted:#}"), str::to_owned);
        format!(
            "{key}:\n{}",
            text.split('\n').map(|line| format!("  {}\n", escape_invisible(line))).collect::<String>()
        )
    };
    definition.iter().filter(|(key, _)| *key != "name").map(member).collect()
}
