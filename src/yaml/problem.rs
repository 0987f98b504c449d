//! Errors and warnings in files, rendered with a source excerpt as a compiler does.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde_json::{Value, json};

use crate::text::{closest, escape_invisible};

#[derive(Debug)]
pub(super) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
    /// The offset at which each line starts. It is made when the first problem is shown.
    line_starts: OnceLock<Vec<usize>>,
}

impl SourceFile {
    pub(super) fn new(path: &Path, text: String) -> Arc<Self> {
        Arc::new(Self { path: path.to_owned(), text, line_starts: OnceLock::new() })
    }

    /// The line with this number, counted from 1. It is empty past the end of the file.
    fn line(&self, number: usize) -> &str {
        let starts = self
            .line_starts
            .get_or_init(|| std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect());
        starts.get(number - 1).and_then(|start| self.text[*start..].lines().next()).unwrap_or_default()
    }
}

/// Lines and columns count from 1. Columns and lengths are in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub line: usize,
    pub column: usize,
    pub length: usize,
}

impl Position {
    pub(super) const START: Self = Self { line: 1, column: 1, length: 1 };
}

impl From<serde_saphyr::Location> for Position {
    fn from(location: serde_saphyr::Location) -> Self {
        let [line, column, length] =
            [location.line(), location.column(), location.span().len()].map(|n| n.max(1) as usize);
        Self { line, column, length }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    source: Arc<SourceFile>,
    position: Option<Position>,
    message: String,
    help: Option<String>,
    is_error: bool,
}

impl Problem {
    pub(super) fn at(source: &Arc<SourceFile>, position: Position, message: impl Into<String>) -> Self {
        Self { source: source.clone(), position: Some(position), message: message.into(), help: None, is_error: true }
    }

    /// An error about a file as a whole.
    pub(crate) fn in_file(path: &Path, message: impl Into<String>) -> Self {
        let source = SourceFile::new(path, String::new());
        Self { position: None, ..Self::at(&source, Position::START, message) }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the candidate that `word` is probably a misspelling of.
    pub(crate) fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match closest(word, candidates) {
            Some(candidate) => self.help(format!("did you mean `{candidate}`?")),
            None => self,
        }
    }

    pub(crate) fn warning(self) -> Self {
        Self { is_error: false, ..self }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.is_error
    }

    pub(crate) fn render(&self, colour: bool) -> String {
        let level = if self.is_error { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(escape_invisible(&self.message));
        let path = escape_invisible(&self.source.path.to_string_lossy()).into_owned();
        let group = match self.position {
            None => title.element(Origin::path(path)),
            Some(Position { line: number, column, length }) => {
                let line = self.source.line(number);
                let offset = |chars| line.char_indices().nth(chars).map_or(line.len(), |(at, _)| at);
                let annotation = AnnotationKind::Primary.span(offset(column - 1)..offset(column - 1 + length));
                title.element(Snippet::source(line).line_start(number).path(path).annotation(annotation))
            }
        };
        let group = group.elements(self.help.iter().map(|help| Level::HELP.message(escape_invisible(help))));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group])
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "severity": if self.is_error { "error" } else { "warning" },
            "file": self.source.path.to_string_lossy(),
            "line": self.position.map(|position| position.line),
            "column": self.position.map(|position| position.column),
            "message": self.message,
            "help": self.help,
        })
    }

    fn sort_key(&self) -> (&Path, Option<Position>, &str) {
        (&self.source.path, self.position, &self.message)
    }
}

/// One line, for a log.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let position = self.position.map(|at| format!(":{}:{}", at.line, at.column)).unwrap_or_default();
        f.write_str(&escape_invisible(&format!("{}{position}: {}", self.source.path.display(), self.message)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Problems(Vec<Problem>);

impl Problems {
    pub(crate) fn push(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    /// Returns the value, or records the problem and returns `None`.
    pub(crate) fn ok_or_record<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    pub(crate) fn errors(&self) -> usize {
        self.0.iter().filter(|problem| problem.is_error).count()
    }

    /// The problems by file and position, without duplicates.
    pub(crate) fn sorted(&self) -> Vec<&Problem> {
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_key(|problem| problem.sort_key());
        sorted.dedup_by_key(|problem| problem.sort_key());
        sorted
    }

    /// Drops the warnings.
    pub(crate) fn only_errors(mut self) -> Self {
        self.0.retain(|problem| problem.is_error);
        self
    }

    /// Returns `value` if there is one and no error was recorded. Otherwise returns the errors.
    pub(crate) fn or_fail<T>(self, value: Option<T>) -> Result<T, Self> {
        match value {
            Some(value) if self.errors() == 0 => Ok(value),
            _ => Err(self.only_errors()),
        }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_found_by_its_number() {
        let source = SourceFile::new(Path::new("f"), "é: 1\r\n\nlast".to_owned());
        assert_eq!([1, 2, 3, 4].map(|number| source.line(number)), ["é: 1", "", "last", ""]);
    }
}
