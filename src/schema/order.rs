//! Sorts the lists of a JSON Schema whose order means nothing, so that two schemas can be compared without it.
//!
//! A server that builds such a list from a set writes it in another order in each process.

use std::collections::HashSet;

use serde_json::Value;

use crate::json::schema::subschema;
use crate::json::{Object, canonical};

/// Keywords whose value is a list without an order.
const LIST_KEYWORDS: [&str; 7] = ["required", "enum", "examples", "type", "allOf", "anyOf", "oneOf"];
/// Keywords whose value maps names to lists without an order.
const LIST_MAP_KEYWORDS: [&str; 2] = ["dependentRequired", "dependencies"];
const REFERENCE_KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// Changes only subschemas. A value that looks like one, as in a `default` or among the choices of an `enum`, is data.
pub(crate) fn sort_unordered_lists(root: &mut Value) {
    let mut indexed = HashSet::new();
    find_indexed_keywords(root, &mut indexed);
    let mut pointers = Vec::new();
    subschema::walk(root, "", &mut |_, pointer| pointers.push(pointer.to_owned()));
    // Children come first, because the place of a branch depends on its sorted contents.
    for pointer in pointers.iter().rev() {
        if let Some(Value::Object(schema)) = root.pointer_mut(pointer) {
            sort_own_lists(schema, &indexed);
        }
    }
}

fn sort_own_lists(schema: &mut Object, indexed: &HashSet<&str>) {
    let keeps_enum = has_enum_labels(schema);
    for (keyword, value) in schema {
        let keyword = keyword.as_str();
        if indexed.contains(keyword) || (keyword == "enum" && keeps_enum) {
            continue;
        }
        match value {
            Value::Array(items) if LIST_KEYWORDS.contains(&keyword) => sort(items),
            Value::Object(lists) if LIST_MAP_KEYWORDS.contains(&keyword) => {
                for items in lists.values_mut().filter_map(Value::as_array_mut) {
                    sort(items);
                }
            }
            _ => {}
        }
    }
}

/// Strings are put in alphabetical order, for people who read a diff. Other values are put in the order of their digests.
fn sort(items: &mut [Value]) {
    let no_key = String::new();
    items.sort_by_cached_key(|item| (item.as_str().map(str::to_owned), canonical::digest([(&no_key, item)])));
}

/// Whether a list such as `enumNames` or `x-enum-descriptions` describes the choices by their positions.
fn has_enum_labels(schema: &Object) -> bool {
    schema.iter().any(|(key, value)| value.is_array() && key != "enum" && key.to_ascii_lowercase().contains("enum"))
}

/// Finds the keywords through which some reference leads, as `#/anyOf/0` does. Reordering their lists would change what
/// the reference means. Every value is searched, because a reference can make any of them a schema.
fn find_indexed_keywords(value: &Value, found: &mut HashSet<&'static str>) {
    match value {
        Value::Object(members) => {
            for reference in REFERENCE_KEYWORDS.into_iter().filter_map(|keyword| members.get(keyword)?.as_str()) {
                let reference = percent_encoding::percent_decode_str(reference).decode_utf8_lossy();
                found.extend(LIST_KEYWORDS.into_iter().filter(|keyword| selects_item_of(&reference, keyword)));
            }
            for member in members.values() {
                find_indexed_keywords(member, found);
            }
        }
        Value::Array(items) => {
            for item in items {
                find_indexed_keywords(item, found);
            }
        }
        _ => {}
    }
}

fn selects_item_of(reference: &str, keyword: &str) -> bool {
    let mut steps = reference.split('/').zip(reference.split('/').skip(1));
    steps.any(|(name, index)| name == keyword && index.parse::<usize>().is_ok())
}
