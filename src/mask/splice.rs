//! Builds a copy of a text in which some parts are replaced.

use std::ops::Range;

/// Nothing is copied until something is replaced.
pub(super) struct Splice<'a> {
    source: &'a str,
    copy: Option<String>,
    /// How much of `source` has been copied or replaced.
    done: usize,
}

impl<'a> Splice<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, copy: None, done: 0 }
    }

    /// Parts must be given from left to right. Where one overlaps the last, both are gone and both replacements stand.
    pub(super) fn replace(&mut self, part: Range<usize>, with: &str) {
        let copy = self.copy.get_or_insert_with(|| String::with_capacity(self.source.len()));
        copy.push_str(self.source.get(self.done..part.start).unwrap_or_default());
        copy.push_str(with);
        self.done = self.done.max(part.end);
    }

    /// `None` if nothing was replaced.
    pub(super) fn finish(self) -> Option<String> {
        Some(self.copy? + self.source.get(self.done..).unwrap_or_default())
    }
}
