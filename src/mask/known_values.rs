//! The values that the fields have in a message's JSON, by which their copies in its text are found.

use std::collections::HashSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use indexmap::IndexSet;

use super::field::FieldRef;
use super::obstacle::{Obstacle, Unfilterable};

/// A shorter value is in too many texts by chance. It is masked only right after its field's name.
const MIN_CHARACTERS: usize = 4;
/// A longer value is searched for by its beginning, and masked for as long as the text goes on like it.
const MAX_SEARCHED_BYTES: usize = 128;
/// Bounds the memory of the search, which takes some tens of bytes for each of these.
const MAX_TOTAL_SEARCHED_BYTES: usize = 1 << 20;
/// How many matches and compared bytes a text may have for each of its own bytes.
const MAX_STEPS_PER_BYTE: usize = 16;

#[derive(Default)]
pub(super) struct KnownValues {
    /// The index of each field that the JSON has, with whatever value.
    found_fields: HashSet<usize>,
    /// Each value with the position of the rules that hide it.
    values: IndexSet<(String, usize)>,
    /// Each short value in lower case, with the index of its field.
    short_values: HashSet<(String, usize)>,
    searched_bytes: usize,
    /// Has a pattern for each of `values`.
    searcher: Option<AhoCorasick>,
}

impl KnownValues {
    pub(super) fn note_field(&mut self, field: FieldRef) {
        self.found_fields.insert(field.index);
    }

    pub(super) fn has_field(&self, field: FieldRef) -> bool {
        self.found_fields.contains(&field.index)
    }

    /// Adds a string's text, or a number's digits.
    pub(super) fn add(&mut self, field: FieldRef, value: &str) -> Result<(), Unfilterable> {
        let value = value.trim();
        if value.chars().nth(MIN_CHARACTERS - 1).is_none() {
            self.add_short(field, value);
        } else if self.values.insert((value.to_owned(), field.rules)) {
            self.searched_bytes += value.len().min(MAX_SEARCHED_BYTES);
        }
        if self.searched_bytes + self.short_values.len() * MIN_CHARACTERS > MAX_TOTAL_SEARCHED_BYTES {
            return Err(Obstacle::TooMuchWork.met_by(field.rules));
        }
        Ok(())
    }

    pub(super) fn add_short(&mut self, field: FieldRef, value: &str) {
        if !value.is_empty() {
            self.short_values.insert((value.to_lowercase(), field.index));
        }
    }

    /// Whether the rules of `field` hide exactly this value somewhere in the message.
    pub(super) fn contains(&self, field: FieldRef, value: &str) -> bool {
        let value = value.trim();
        self.values.contains(&(value.to_owned(), field.rules))
            || self.short_values.contains(&(value.to_lowercase(), field.index))
    }

    pub(super) fn has_copy_in(&self, text: &str) -> bool {
        self.searcher.as_ref().is_some_and(|searcher| searcher.is_match(text))
    }

    /// Call this once all values have been added.
    pub(super) fn prepare_search(&mut self) -> Result<(), Obstacle> {
        if !self.values.is_empty() {
            let beginnings =
                self.values.iter().map(|(value, _)| &value[..value.floor_char_boundary(MAX_SEARCHED_BYTES)]);
            let mut builder = AhoCorasick::builder();
            builder.kind(Some(AhoCorasickKind::ContiguousNFA)).ascii_case_insensitive(true);
            self.searcher = Some(builder.build(beginnings).map_err(|_| Obstacle::TooMuchWork)?);
        }
        Ok(())
    }

    /// Calls `found` with the place of each copy, and the position of the rules that hide it.
    pub(super) fn find_copies(
        &self,
        text: &str,
        mut found: impl FnMut(Range<usize>, usize) -> Result<(), Obstacle>,
    ) -> Result<(), Unfilterable> {
        let mut steps = 0;
        for copy in self.searcher.iter().flat_map(|searcher| searcher.find_overlapping_iter(text)) {
            let (value, rules) = &self.values[copy.pattern().as_usize()];
            let rest = value[copy.len()..].chars().zip(text[copy.end()..].chars());
            let further: usize = rest.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).map(|(a, _)| a.len_utf8()).sum();
            steps += 1 + further;
            if steps > MAX_STEPS_PER_BYTE * text.len() {
                return Err(Obstacle::TooMuchWork.met_by(*rules));
            }
            found(copy.start()..copy.end() + further, *rules).map_err(|obstacle| obstacle.met_by(*rules))?;
        }
        Ok(())
    }

    /// The place of a short value of `field` that follows its name, as in `'age': 42` or `vip=True`. The name ends at
    /// `offset`.
    pub(super) fn short_value_after(&self, field: FieldRef, text: &str, offset: usize) -> Option<Range<usize>> {
        const LONGEST: usize = "false".len();
        let separators = text[offset..].bytes().take_while(|byte| b"\"':=*_|> \t".contains(byte));
        let start = offset + separators.take(32).count();
        let rest = &text[start..];
        let ends = rest.char_indices().take(LONGEST).map(|(index, character)| index + character.len_utf8());
        let is_value = |end: &usize| {
            !rest[*end..].starts_with(char::is_alphanumeric)
                && self.short_values.contains(&(rest[..*end].to_lowercase(), field.index))
        };
        ends.filter(is_value).last().map(|end| start..start + end)
    }
}
