//! YAML files that people write, read so that every mistake can be shown where it stands.
//!
//! A file becomes a JSON value and a tree of positions. Its shape is checked against the JSON Schema
//! of its Rust type, which finds all mistakes at once where a deserializer would stop at the first.

mod node;
mod problem;
mod scalar;
mod shape;
pub(crate) mod splice;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{Spanned, UserMessageFormatter};

use self::node::Node;
use self::problem::{Position, Source};
pub(crate) use self::problem::{Problem, Problems};
pub(crate) use self::scalar::{ByteCount, HumanDuration, Time, Version};
pub(crate) use self::shape::{Shape, schema_of};
use crate::json::schema::violation;
use crate::text;

pub(crate) struct Document {
    source: Arc<Source>,
    root: Spanned<Node>,
    pub value: Value,
}

/// A place in a document.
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
        let source = Arc::new(Source { path: path.to_owned(), text });
        if let Some(position) = first_tag(&source.text) {
            let problem = Problem::at(&source, position, "YAML tags are not allowed");
            return Err(problem.help("a value that starts with `!` must be in quotes"));
        }
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_nodes: 1_000_000, max_events: 2_000_000, enforce_alias_anchor_ratio: false },
        };
        match serde_saphyr::from_str_with_options::<Spanned<Node>>(&source.text, options) {
            Ok(root) => Ok(Self { value: root.value.to_value(), root, source }),
            Err(error) => {
                let position = error.location().map_or(Position::START, Position::from);
                let message = error.render_with_formatter(&UserMessageFormatter);
                let cause = message.split(" at line ").next().unwrap_or(&message);
                let (problem, line) =
                    (Problem::at(&source, position, cause), source.text.lines().nth(position.line.max(1) - 1));
                Err(match line.is_some_and(|line| line.contains(['!', '*', '@', '"', '\''])) {
                    true => problem
                        .help("quote a whole value that starts with `!`, `*`, `@` or a quote, or write it under `>-`"),
                    false => problem,
                })
            }
        }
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

    /// `file:line`.
    pub(crate) fn origin(&self) -> String {
        let line = node::locate(&self.document.root, &self.pointer).value.line;
        format!("{}:{line}", self.document.path().display())
    }
}

/// `when: ! x` is the string `x` under the tag `!`: a condition would silently lose its negation.
fn first_tag(text: &str) -> Option<Position> {
    Parser::new_from_str(text).map_while(Result::ok).find_map(|(event, span)| match event {
        Event::Scalar { tag: Some(_), .. }
        | Event::SequenceStart { tag: Some(_), .. }
        | Event::MappingStart { tag: Some(_), .. } => {
            let start = span.tag_start().unwrap_or(span.start);
            Some(Position { line: start.line(), column: start.col() + 1, length: 1 })
        }
        _ => None,
    })
}
