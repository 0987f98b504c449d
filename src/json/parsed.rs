//! An object as a tree, together with the text that it was parsed from.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde_json::Value;

use super::strict::{self, Object};

/// The tree is for checking, and the text is for forwarding. A clone shares the tree until it is edited.
#[derive(Clone)]
pub(crate) struct ParsedObject {
    /// Always an object.
    tree: Arc<Value>,
    /// `None` for an object that was left out, and so is empty.
    source: Option<Bytes>,
    is_edited: bool,
    /// The name and the source text of each member that was inserted.
    inserted: Vec<(String, String)>,
}

impl ParsedObject {
    /// `members` must have been parsed from `source`.
    pub(crate) fn new(members: Object, source: Bytes) -> Self {
        Self { tree: Arc::new(members.into()), source: Some(source), is_edited: false, inserted: Vec::new() }
    }

    pub(crate) fn value(&self) -> &Value {
        &self.tree
    }

    pub(crate) fn members(&self) -> &Object {
        self.tree.as_object().expect("the tree is an object")
    }

    pub(crate) fn edit(&mut self) -> &mut Object {
        self.is_edited = true;
        Arc::make_mut(&mut self.tree).as_object_mut().expect("the tree is an object")
    }

    /// Adds a member whose `value` is the string `source`, or was parsed from it.
    pub(crate) fn insert(&mut self, name: String, value: Value, source: String) {
        self.edit().insert(name.clone(), value);
        self.inserted.push((name, source));
    }

    /// The object as JSON, with every number digit for digit as it came. That is the source itself if nothing was
    /// edited. The error is the JSON pointer of a number that has more digits than the tree holds.
    pub(crate) fn to_text(&self) -> Result<Option<Bytes>, String> {
        let text = if self.is_edited { Some(self.write_edited()) } else { self.source.clone() };
        match text.as_ref().and_then(|text| strict::find_inexact(&self.tree, text)) {
            Some(pointer) => Err(pointer),
            None => Ok(text),
        }
    }

    fn write_edited(&self) -> Bytes {
        let mut source = self.source.as_deref().unwrap_or(b"{}").to_vec();
        // An inserted member's source is appended as a string. Of two members with one name, the later counts.
        for (name, text) in &self.inserted {
            source.pop();
            let separator = if source.trim_ascii_end() == b"{" { "" } else { "," };
            source
                .extend(format!("{separator}{}:{}}}", Value::from(name.as_str()), Value::from(text.as_str())).bytes());
        }
        let mut text = Vec::with_capacity(source.len());
        strict::write_keeping_digits(&mut text, &self.tree, &source);
        text.into()
    }
}

impl Default for ParsedObject {
    fn default() -> Self {
        static EMPTY: LazyLock<Arc<Value>> = LazyLock::new(|| Arc::new(Object::new().into()));
        Self { tree: EMPTY.clone(), source: None, is_edited: false, inserted: Vec::new() }
    }
}

impl From<Object> for ParsedObject {
    fn from(members: Object) -> Self {
        let source = serde_json::to_vec(&members).expect("JSON can be written to memory");
        Self::new(members, source.into())
    }
}
