//! A parsed YAML file, and locations in it that errors can point at.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use serde_saphyr::Spanned;

use super::node::{self, EntryPosition, YamlNode};
use super::parse::parse_tree;
use super::problem::{Problem, SourceFile};
use crate::json::schema::violation;
use crate::text;

pub(crate) struct Document {
    source: Arc<SourceFile>,
    /// Empty only in a [text-only](Self::text_only) copy that nobody has looked into.
    trees: OnceLock<Trees>,
}

struct Trees {
    positions: Spanned<YamlNode>,
    value: Value,
}

/// A JSON pointer into a document. The value that it points at need not exist.
#[derive(Clone)]
pub(crate) struct Location<'a> {
    document: &'a Document,
    pub pointer: String,
}

impl Document {
    pub(crate) fn read(path: &Path) -> Result<Self, Problem> {
        let text =
            text::read_file(path).map_err(|error| Problem::in_file(path, format!("cannot read the file: {error}")))?;
        Self::parse(path, text)
    }

    pub(crate) fn parse(path: &Path, text: String) -> Result<Self, Problem> {
        let source = SourceFile::new(path, text);
        Ok(Self { trees: Trees::parse(&source)?.into(), source })
    }

    /// A copy to keep for long. The trees take many times the memory of the text, so the copy parses the text again if
    /// it is ever asked for a value or a position.
    pub(crate) fn text_only(&self) -> Self {
        Self { source: self.source.clone(), trees: OnceLock::new() }
    }

    pub(crate) fn value(&self) -> &Value {
        &self.trees().value
    }

    pub(crate) fn value_mut(&mut self) -> &mut Value {
        self.trees();
        &mut self.trees.get_mut().expect("the trees have just been made").value
    }

    pub(crate) fn path(&self) -> &Path {
        &self.source.path
    }

    pub(crate) fn text(&self) -> &str {
        &self.source.text
    }

    pub(crate) fn at(&self, pointer: impl Into<String>) -> Location<'_> {
        Location { document: self, pointer: pointer.into() }
    }

    fn trees(&self) -> &Trees {
        self.trees.get_or_init(|| Trees::parse(&self.source).expect("the same text has been parsed before"))
    }
}

impl Trees {
    fn parse(source: &Arc<SourceFile>) -> Result<Self, Problem> {
        let positions = parse_tree(source)?;
        Ok(Self { value: positions.value.to_value(), positions })
    }
}

impl<'a> Location<'a> {
    pub(crate) fn value(&self) -> Option<&'a Value> {
        self.document.value().pointer(&self.pointer)
    }

    pub(crate) fn key(&self, key: impl ToString) -> Self {
        self.document.at(violation::pointer(&self.pointer, &key.to_string()))
    }

    /// An error that points at the value.
    pub(crate) fn error(&self, message: impl Into<String>) -> Problem {
        Problem::at(&self.document.source, self.position().value, message)
    }

    /// An error that points at the key.
    pub(crate) fn key_error(&self, message: impl Into<String>) -> Problem {
        Problem::at(&self.document.source, self.position().key, message)
    }

    /// The text of the whole file.
    pub(crate) fn file_text(&self) -> &'a str {
        self.document.text()
    }

    /// The location as `file:line`.
    pub(crate) fn origin(&self) -> String {
        let line = self.position().value.line;
        format!("{}:{line}", self.document.path().display())
    }

    fn position(&self) -> EntryPosition {
        node::locate(&self.document.trees().positions, &self.pointer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_only_copy_has_no_trees_until_it_is_asked_for_a_value_or_a_position() {
        let document = Document::parse("a.yaml".as_ref(), "a: 1\nb: [x]\n".to_owned()).unwrap();
        let copy = document.text_only();
        let at = copy.at("").key("b").key(0);
        assert!(copy.trees.get().is_none());
        assert_eq!(at.origin(), "a.yaml:2");
        assert_eq!(copy.value(), document.value());
    }
}
