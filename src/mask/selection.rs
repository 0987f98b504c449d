//! The values of one JSON document that the fields with a JSONPath select.

use std::collections::HashMap;

use serde_json::Value;

use super::field::FieldRef;
use super::obstacle::{Obstacle, Unfilterable};
use crate::json;

/// A path is evaluated on a tree. This bounds the tree's memory, and allows a document of a few megabytes.
const MAX_TREE_BYTES: usize = 48 << 20;

/// Has the shape of the document, with only the values that are selected or that hold a selected one.
#[derive(Default)]
pub(super) struct Selection<'a> {
    /// The fields that select this value.
    pub fields: Vec<FieldRef<'a>>,
    members: HashMap<String, Self>,
    items: HashMap<usize, Self>,
}

/// The fields that select each value, by the value's address.
type Selected<'a> = HashMap<*const Value, Vec<FieldRef<'a>>>;

impl<'a> Selection<'a> {
    /// `document` is asked for only if some field has a path.
    pub(super) fn of<'d>(
        fields: &[FieldRef<'a>],
        document: impl FnOnce() -> &'d str,
    ) -> Result<Option<Self>, Unfilterable> {
        let Some(first) = fields.iter().find(|it| it.field.is_path()) else { return Ok(None) };
        let document = document().as_bytes();
        if json::tree_weight(document) > MAX_TREE_BYTES {
            return Err(Obstacle::TooMuchWork.met_by(first.rules));
        }
        // This refuses a key that is there twice, of which a path would see only one.
        let tree = json::parse_rounding(document).map_err(|_| Obstacle::UnreadableJson.met_by(first.rules))?;
        let mut selected = Selected::new();
        for field in fields {
            for value in field.field.path.iter().flat_map(|path| path.query(&tree)) {
                selected.entry(value).or_default().push(*field);
            }
        }
        Ok(Self::within(&tree, &mut selected))
    }

    pub(super) fn member(&self, key: &str) -> Option<&Self> {
        self.members.get(key)
    }

    pub(super) fn item(&self, index: usize) -> Option<&Self> {
        self.items.get(&index)
    }

    fn within(value: &Value, selected: &mut Selected<'a>) -> Option<Self> {
        if selected.is_empty() {
            return None;
        }
        let mut selection =
            Self { fields: selected.remove(&std::ptr::from_ref(value)).unwrap_or_default(), ..Self::default() };
        for (key, member) in value.as_object().into_iter().flatten() {
            selection.members.extend(Self::within(member, selected).map(|inner| (key.clone(), inner)));
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            selection.items.extend(Self::within(item, selected).map(|inner| (index, inner)));
        }
        let is_empty = selection.fields.is_empty() && selection.members.is_empty() && selection.items.is_empty();
        (!is_empty).then_some(selection)
    }
}
