//! A parsed YAML file, and locations in it that errors can point at.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::Spanned;

use super::node::{self, YamlNode};
use super::parse::parse_tree;
use super::problem::{Problem, SourceFile};
use crate::json::schema::violation;
use crate::text;

pub(crate) struct Document {
    source: Arc<SourceFile>,
    root: Spanned<YamlNode>,
    pub value: Value,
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
        let root = parse_tree(&source)?;
        Ok(Self { value: root.value.to_value(), root, source })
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
}

impl<'a> Location<'a> {
    pub(crate) fn value(&self) -> Option<&'a Value> {
        self.document.value.pointer(&self.pointer)
    }

    pub(crate) fn key(&self, key: impl ToString) -> Self {
        self.document.at(violation::pointer(&self.pointer, &key.to_string()))
    }

    /// An error that points at the value.
    pub(crate) fn error(&self, message: impl Into<String>) -> Problem {
        Problem::at(&self.document.source, node::locate(&self.document.root, &self.pointer).value, message)
    }

    /// An error that points at the key.
    pub(crate) fn key_error(&self, message: impl Into<String>) -> Problem {
        Problem::at(&self.document.source, node::locate(&self.document.root, &self.pointer).key, message)
    }

    /// The text of the whole file.
    pub(crate) fn file_text(&self) -> &'a str {
        self.document.text()
    }

    /// The location as `file:line`.
    pub(crate) fn origin(&self) -> String {
        let line = node::locate(&self.document.root, &self.pointer).value.line;
        format!("{}:{line}", self.document.path().display())
    }
}
