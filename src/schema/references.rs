//! Keeps the references of a listed schema whole while parts of it are taken out.

use indexmap::IndexSet;
use serde_json::Value;

use super::view::resolve_reference;
use crate::json;
use crate::json::schema::{subschema, violation};

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// The keywords under which something may be taken out or replaced.
const UNSTABLE: [&str; 7] = ["allOf", "anyOf", "oneOf", "if", "then", "else", "not"];

/// Copies the target of each reference that leads into a combinator, such as `#/anyOf/0/properties/id`, to `$defs`.
pub(super) fn detach_from_combinators(root: &mut Value) {
    let mut moved = references_in(root);
    moved.retain(|reference| {
        reference.split('/').any(|segment| UNSTABLE.contains(&segment))
            && resolve_reference(root, &reference.as_str().into()).is_some()
    });
    let name_of = |index: usize| format!("toolgate.{index}");
    subschema::walk(root, "", &mut |schema, _| {
        if let Some(index) = schema.get("$ref").and_then(Value::as_str).and_then(|it| moved.get_index_of(it)) {
            schema.insert("$ref".to_owned(), format!("#/$defs/{}", name_of(index)).into());
        }
    });
    for (index, reference) in moved.iter().enumerate() {
        let target = resolve_reference(root, &reference.as_str().into()).cloned();
        if let (Some(target), Value::Object(root)) = (target, &mut *root) {
            json::object_at(root, "$defs").insert(name_of(index), target);
        }
    }
}

/// Takes out the definitions that nothing leads to. They all stay if some reference is not a JSON pointer.
pub(super) fn remove_unused_definitions(root: &mut Value) {
    let Value::Object(members) = root else { return };
    let mut sections = DEFINITIONS.map(|keyword| (keyword, members.shift_remove(keyword).unwrap_or_default()));
    let mut references = references_in(root);
    let mut used = IndexSet::new();
    let mut are_all_pointers = true;
    let mut next = 0;
    while let Some(pointer) = references.get_index(next).map(|reference| pointer_of(reference)) {
        next += 1;
        are_all_pointers &= pointer.is_some();
        let mut segments = violation::segments(pointer.as_deref().unwrap_or_default());
        if let (Some(keyword), Some(name)) = (segments.next(), segments.next())
            && let Some((keyword, section)) = sections.iter_mut().find(|(own, _)| *own == keyword)
            && let Some(definition) = section.get_mut(&name)
            && used.insert((*keyword, name))
        {
            references.extend(references_in(definition));
        }
    }
    for (keyword, section) in sections {
        let mut kept = json::into_object(section);
        kept.retain(|name, _| !are_all_pointers || used.contains(&(keyword, name.clone())));
        if !kept.is_empty() {
            root[keyword] = kept.into();
        }
    }
}

/// The JSON pointer of a reference within the same document.
pub(super) fn pointer_of(reference: &str) -> Option<String> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
    (pointer.is_empty() || pointer.starts_with('/')).then(|| pointer.into_owned())
}

fn references_in(schema: &mut Value) -> IndexSet<String> {
    let mut references = IndexSet::new();
    subschema::walk(schema, "", &mut |schema, _| {
        let found = ["$ref", "$dynamicRef"].into_iter().filter_map(|keyword| schema.get(keyword)?.as_str());
        references.extend(found.map(str::to_owned));
    });
    references
}
