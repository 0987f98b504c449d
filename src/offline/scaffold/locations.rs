//! Finds the arguments of a tool that take a URL or a path. A read that takes any of those can reach more than it seems to.

use std::collections::VecDeque;

use super::words::words;
use crate::schema::{InputSchema, SchemaView};

/// How many values of one tool are looked at. A schema may refer to itself.
const MAX_VALUES: usize = 500;
const MAX_DEPTH: usize = 4;

const URL_WORDS: [&str; 6] = ["url", "uri", "href", "link", "endpoint", "webhook"];
const PATH_WORDS: [&str; 9] =
    ["path", "file", "filename", "filepath", "dir", "directory", "directories", "folder", "cwd"];

#[derive(Clone, Copy)]
pub(super) enum LocationKind {
    Url,
    Path,
}

pub(super) struct LocationArgument {
    /// Such as `url` or `files[].path`.
    pub name: String,
    pub kind: LocationKind,
}

/// Goes by each string's `format`, its name and its description, in that order. Outer arguments come first.
pub(super) fn find_locations(schema: &InputSchema) -> Vec<LocationArgument> {
    let mut found = Vec::new();
    let mut pending = VecDeque::from([(String::new(), SchemaView::of([&schema.input]), 0)]);
    let mut room = MAX_VALUES;
    while let Some((name, view, depth)) = pending.pop_front() {
        let items = view.item(0);
        if depth > 0
            && let Some(kind) = kind_of(&name, &view, &items)
        {
            found.push(LocationArgument { name, kind });
            continue;
        }
        if depth == MAX_DEPTH {
            continue;
        }
        let (prefix, object) = match (depth, items.is_empty()) {
            (0, _) => (name, view),
            (_, true) => (format!("{name}."), view),
            (_, false) => (format!("{name}[]."), items),
        };
        let members: indexmap::IndexSet<_> = object.names().take(room).collect();
        room -= members.len();
        pending.extend(
            members.into_iter().map(|member| (format!("{prefix}{member}"), object.property(member), depth + 1)),
        );
    }
    found
}

/// A list of strings counts as its `items` do.
fn kind_of(name: &str, view: &SchemaView, items: &SchemaView) -> Option<LocationKind> {
    let text = if items.is_empty() { view } else { items };
    let types = text.types();
    if !(types.is_empty() || types.contains(&"string")) || text.choices().is_some() {
        return None;
    }
    let has_url_format =
        text.texts("format").any(|format| ["uri", "url", "iri"].iter().any(|it| format.starts_with(it)));
    let name = words(name);
    let described: Vec<_> = view.texts("description").chain(items.texts("description")).flat_map(words).collect();
    // Only the last word says what a value is: `fileId` is no path.
    let last_word = &name[name.len().saturating_sub(1)..];
    if has_url_format || has_any(last_word, &URL_WORDS) {
        Some(LocationKind::Url)
    } else if has_any(last_word, &PATH_WORDS) {
        Some(LocationKind::Path)
    } else if has_any(&described, &["url", "uri"]) {
        Some(LocationKind::Url)
    } else {
        has_any(&described, &["path"]).then_some(LocationKind::Path)
    }
}

/// Whether one of the words is among `wanted`, or is the plural of one.
fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words
        .iter()
        .any(|word| wanted.contains(&word.as_str()) || word.strip_suffix('s').is_some_and(|it| wanted.contains(&it)))
}
