//! Finds what is to be masked in plain text: the kinds, the patterns, and copies of the fields' values.

use std::ops::Range;

use super::field::FieldRef;
use super::known_values::KnownValues;
use super::mention::{self, Mention};
use super::obstacle::{Obstacle, Unfilterable};
use super::pattern::{Cache, MaskPattern};
use super::rules::{MASKED, MaskRules};
use super::{documents, escapes, table};
use crate::sensitive::Kind;

/// Bounds the memory for the matches in one text.
const MAX_SPANS: usize = 500_000;
/// Enough for a URL inside a URL, or for JSON in a string of JSON that was cut off.
const MAX_ESCAPE_LEVELS: usize = 2;

/// A part of a text that is to be masked.
pub(super) struct Span {
    pub place: Range<usize>,
    pub kind: Option<Kind>,
    /// The position of the rules that mask it.
    pub rules: usize,
}

/// What a text is to the search.
#[derive(Clone, Copy, Default)]
pub(super) struct Context<'a> {
    /// The key that the text is the value of.
    pub key: Option<&'a str>,
    /// The text may show a field beside its name, as a table does.
    pub may_show_fields: bool,
    /// The places of the JSON documents in the text, in order. Their fields are filtered as JSON.
    pub documents: &'a [Range<usize>],
}

pub(super) struct Search<'a> {
    rules: &'a [&'a MaskRules],
    pub fields: Vec<FieldRef<'a>>,
    pub known: KnownValues,
    /// Each pattern, with its cache and the position of its rules.
    patterns: Vec<(&'a MaskPattern, Cache, usize)>,
}

impl Span {
    pub(super) fn mask(&self) -> String {
        self.kind.map_or_else(|| MASKED.to_owned(), |kind| format!("[MASKED:{}]", kind.as_str()))
    }

    /// Brackets and colons cannot stand in every part of a URI.
    pub(super) fn mask_in_uri(&self) -> String {
        self.kind.map_or_else(|| "MASKED".to_owned(), |kind| format!("MASKED-{}", kind.as_str()))
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(rules: &'a [&'a MaskRules]) -> Self {
        let mut search = Self { rules, fields: Vec::new(), known: KnownValues::default(), patterns: Vec::new() };
        for (position, own) in rules.iter().enumerate() {
            for field in &own.fields {
                search.fields.push(FieldRef { field, index: search.fields.len(), rules: position });
            }
            search.patterns.extend(own.patterns.iter().map(|pattern| (pattern, pattern.new_cache(), position)));
        }
        search
    }

    /// The position of the first rules that take this JSON number for a card number.
    pub(super) fn rules_for_card_number(&self, number: &str) -> Option<usize> {
        self.rules.iter().position(|rules| rules.detector.is_card_number(number))
    }

    /// The spans are ordered by their start, the longest first. They may overlap.
    pub(super) fn find(&mut self, text: &str, context: Context) -> Result<Vec<Span>, Unfilterable> {
        let mut mentions = Vec::new();
        let mut spans = self.find_in_all_spellings(text, context, MAX_ESCAPE_LEVELS, &mut mentions)?;
        spans.sort_by_key(|span| (span.place.start, std::cmp::Reverse(span.place.end), span.kind.is_none()));
        mentions.retain(|mention| documents::at(context.documents, mention.offset).is_none());
        mention::refuse_unmasked(&mentions, spans.iter().map(|span| &span.place))?;
        Ok(spans)
    }

    fn find_in_all_spellings(
        &mut self,
        text: &str,
        context: Context,
        escape_levels: usize,
        mentions: &mut Vec<Mention<'a>>,
    ) -> Result<Vec<Span>, Unfilterable> {
        let mut spans = Vec::new();
        if let Some(decoded) = (escape_levels > 0).then(|| escapes::decode(text)).flatten() {
            spans = self.find_in_all_spellings(&decoded, context, escape_levels - 1, mentions)?;
            let of_spans = spans.iter_mut().flat_map(|span| [&mut span.place.start, &mut span.place.end]);
            let of_mentions = mentions.iter_mut().map(|mention| &mut mention.offset);
            escapes::restore_offsets(text, of_spans.chain(of_mentions).collect());
        }
        self.find_values(text, context.key, &mut spans)?;
        if context.may_show_fields {
            self.find_mentions(text, &mut spans, mentions)?;
        }
        Ok(spans)
    }

    fn find_values(&mut self, text: &str, key: Option<&str>, spans: &mut Vec<Span>) -> Result<(), Unfilterable> {
        for (position, rules) in self.rules.iter().enumerate() {
            for found in rules.detector.find(text, key) {
                let span = Span { place: found.range, kind: Some(found.kind), rules: position };
                push(spans, span).map_err(|obstacle| obstacle.met_by(position))?;
            }
        }
        for (pattern, cache, rules) in &mut self.patterns {
            let found = |place| push(spans, Span { place, kind: None, rules: *rules });
            pattern.find_all(cache, text, found).map_err(|obstacle| obstacle.met_by(*rules))?;
        }
        self.known.find_copies(text, |place, rules| push(spans, Span { place, kind: None, rules }))
    }

    /// Masks the short values that follow their fields' names, and notes where a field's value may still stand.
    fn find_mentions(
        &self,
        text: &str,
        spans: &mut Vec<Span>,
        mentions: &mut Vec<Mention<'a>>,
    ) -> Result<(), Unfilterable> {
        for &field in &self.fields {
            let too_much = |obstacle: Obstacle| obstacle.met_by(field.rules);
            if self.known.has_field(field) {
                self.find_values_by_name(field, text, spans, mentions).map_err(too_much)?;
            } else if field.field.mentions(text).next().is_some() {
                // In `card: {"number": 1}`, a path misses the document, and only the name outside it shows that.
                for name in field.field.mentions(text).chain(field.field.path_mentions(text)) {
                    push(mentions, Mention::of_name(field, name.start)).map_err(too_much)?;
                }
            }
        }
        Ok(())
    }

    /// For a field that the message's JSON has. Its values stand after its name, or below it in a table.
    fn find_values_by_name(
        &self,
        field: FieldRef<'a>,
        text: &str,
        spans: &mut Vec<Span>,
        mentions: &mut Vec<Mention<'a>>,
    ) -> Result<(), Obstacle> {
        let mask = |place| Span { place, kind: None, rules: field.rules };
        let mut end_of_table = 0;
        for name in field.field.mentions(text) {
            if let Some(place) = self.known.short_value_after(field, text, name.end) {
                push(spans, mask(place))?;
            } else if let Some(offset) = mention::assigned_value(text, &name) {
                // The name in which a path ends may be another field's here.
                let value = Mention::of_value(field, &text[offset..], offset).filter(|_| !field.field.is_path());
                value.map_or(Ok(()), |value| push(mentions, value))?;
            } else if name.start >= end_of_table && !field.field.may_be_anything() {
                let column = table::column(text, field.field, &name, |cell| self.known.has_copy_in(cell))?;
                end_of_table = column.end;
                for place in column.cells {
                    let cell = &text[place.clone()];
                    if self.known.contains(field, cell) {
                        push(spans, mask(place))?;
                    } else if cell.contains(char::is_alphanumeric) {
                        Mention::of_value(field, cell, place.start).map_or(Ok(()), |value| push(mentions, value))?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn push<T>(found: &mut Vec<T>, next: T) -> Result<(), Obstacle> {
    if found.len() == MAX_SPANS {
        return Err(Obstacle::TooMuchWork);
    }
    found.push(next);
    Ok(())
}
