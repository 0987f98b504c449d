//! Walks a message, and the JSON in its text, and replaces what the rules name.
//!
//! Where the rules have fields, there are two passes. The first only learns the fields' values, so that the second can
//! mask their copies wherever they stand, before the field or after it.

use std::ops::Range;

use serde_json::Value;

use super::blob::{self, Blob};
use super::documents;
use super::field::{Action, FieldRef};
use super::obstacle::{Obstacle, Unfilterable};
use super::place::Place;
use super::rules::{MASKED, MaskRules};
use super::search::{Context, Search, Span};
use super::selection::Selection;
use super::splice::Splice;
use crate::json::{self, Cursor, ValueType};

/// Of objects and arrays, counted through the strings that hold them.
const MAX_DEPTH: usize = 2 * json::MAX_DEPTH;
/// Of texts inside JSON inside texts. Each level reads the bytes of those inside it again.
const MAX_TEXT_DEPTH: usize = 8;
/// From this length on, Base64 under the key `data` or `blob` in a server's own JSON is taken for a blob and nothing else.
const MIN_DATA_BLOB_BYTES: usize = 1024;

pub(crate) struct MaskedMessage {
    /// `None` if the message stays as it is.
    pub text: Option<String>,
    /// For each of the rules, whether they changed something.
    pub changed: Vec<bool>,
}

/// `message` is a JSON object: a result, an error, or the parameters of a notification or a question. A key that
/// `is_public` is never masked.
pub(crate) fn mask_message(
    message: &str,
    rules: &[&MaskRules],
    is_public: &dyn Fn(&str) -> bool,
) -> Result<MaskedMessage, Unfilterable> {
    let mut walk = Walk { search: Search::new(rules), is_public, is_learning: true, changed: vec![false; rules.len()] };
    let start =
        Position { place: Place::Message, key: None, selection: None, hidden_by: None, depth: 0, text_depth: 0 };
    if !walk.search.fields.is_empty() {
        walk.document(message, start)?;
        walk.search.known.prepare_search()?;
    }
    walk.is_learning = false;
    Ok(MaskedMessage { text: walk.document(message, start)?, changed: walk.changed })
}

struct Walk<'a> {
    search: Search<'a>,
    is_public: &'a dyn Fn(&str) -> bool,
    is_learning: bool,
    changed: Vec<bool>,
}

/// Where the walk is.
#[derive(Clone, Copy)]
struct Position<'p, 'a> {
    place: Place,
    /// The key of the nearest member that holds the value.
    key: Option<&'p str>,
    /// What the paths select in the value.
    selection: Option<&'p Selection<'a>>,
    /// The field that the value is part of. Only the first pass goes into one.
    hidden_by: Option<FieldRef<'a>>,
    depth: usize,
    text_depth: usize,
}

/// A JSON document that is being read and rewritten.
struct Document<'d> {
    cursor: Cursor<'d>,
    output: Splice<'d>,
}

impl<'a> Walk<'a> {
    /// The new text of a JSON document, or `None` if it stays as it is.
    fn document(&mut self, text: &str, at: Position<'_, 'a>) -> Result<Option<String>, Unfilterable> {
        let mut document = Document { cursor: Cursor::new(text), output: Splice::new(text) };
        self.root(&mut document, at)?;
        Ok(document.output.finish())
    }

    /// Walks a value that, if it is the server's data, is the `$` of the paths.
    fn root(&mut self, document: &mut Document, at: Position<'_, 'a>) -> Result<(), Unfilterable> {
        let cursor = document.cursor;
        let has_paths = matches!(at.place, Place::Data | Place::Meta)
            && matches!(cursor.value_type(), ValueType::Object | ValueType::Array);
        let selection = if has_paths { Selection::of(&self.search.fields, || cursor.peek_value())? } else { None };
        self.value(document, Position { selection: selection.as_ref(), ..at })
    }

    fn value(&mut self, document: &mut Document, at: Position<'_, 'a>) -> Result<(), Unfilterable> {
        let value_type = document.cursor.value_type();
        if matches!(value_type, ValueType::Object | ValueType::Array) {
            return self.entries(document, at, value_type == ValueType::Object);
        }
        let place = document.cursor.take_value();
        let token = document.cursor.slice(place.clone());
        let replacement = match value_type {
            _ if at.place == Place::Keyword => None,
            ValueType::String => self.string(&decode(token)?, at)?,
            ValueType::Number => self.number(token, at)?,
            _ => {
                if let Some(field) = at.hidden_by.filter(|_| token != "null") {
                    self.search.known.add_short(field, token);
                }
                None
            }
        };
        if let Some(text) = replacement {
            document.output.replace(place, &quoted(text));
        }
        Ok(())
    }

    /// Walks the members of an object, or the items of an array.
    fn entries(&mut self, document: &mut Document, at: Position<'_, 'a>, has_keys: bool) -> Result<(), Unfilterable> {
        if at.depth == MAX_DEPTH {
            return Err(Obstacle::UnreadableJson.into());
        }
        document.cursor.enter();
        let mut index = 0;
        let mut masked_keys = 0;
        let mut has_kept_entry = false;
        let mut previous_end = document.cursor.offset();
        while document.cursor.next_entry() {
            let start = document.cursor.offset();
            // An entry is removed with the comma before it. The first one that is kept must lose that comma too.
            let separator = previous_end..start;
            let key_place = has_keys.then(|| document.cursor.take_key());
            let key = key_place.clone().map(|place| decode(document.cursor.slice(place))).transpose()?;
            let entry = Entry::new(at, key.as_deref(), index);
            let field = self.field_of(&entry, document.cursor);

            if field.is_some_and(|field| field.field.action == Action::Remove) && !self.is_learning {
                let from = if index == 0 { start } else { separator.start };
                document.output.replace(from..document.cursor.take_value().end, "");
            } else {
                if index > 0 && !has_kept_entry {
                    document.output.replace(separator, "");
                }
                has_kept_entry = true;
                if let Some((key, place)) = entry.own_key.zip(key_place)
                    && let Some(masked) = self.key(key, &mut masked_keys)?
                {
                    document.output.replace(place, &quoted(masked));
                }
                self.entry_value(document, &entry, field)?;
            }
            previous_end = document.cursor.offset();
            index += 1;
        }
        Ok(())
    }

    fn entry_value(
        &mut self,
        document: &mut Document,
        entry: &Entry<'_, 'a>,
        field: Option<FieldRef<'a>>,
    ) -> Result<(), Unfilterable> {
        if field.is_some() && !self.is_learning {
            document.output.replace(document.cursor.take_value(), &quoted(MASKED));
            return Ok(());
        }
        let at = Position { hidden_by: field.or(entry.at.hidden_by), ..entry.at };
        if entry.is_root { self.root(document, at) } else { self.value(document, at) }
    }

    /// The field whose action is taken on an entry, at whose value `cursor` stands.
    fn field_of(&mut self, entry: &Entry<'_, 'a>, cursor: Cursor) -> Option<FieldRef<'a>> {
        let Search { fields, known, .. } = &mut self.search;
        let mut strongest: Option<FieldRef> = None;
        for &field in fields.iter() {
            let has_key = entry.own_key.is_some_and(|key| field.field.has_key(key));
            let is_selected =
                || entry.at.selection.is_some_and(|it| it.fields.iter().any(|it| it.index == field.index));
            // A server may wrap one copy of its data, so that a path misses it.
            let is_copy = || match cursor.value_type() {
                _ if self.is_learning => false,
                ValueType::Object | ValueType::Array => false,
                ValueType::String => decode(cursor.peek_value()).is_ok_and(|text| known.contains(field, &text)),
                _ => known.contains(field, cursor.peek_value()),
            };
            if has_key && (!field.field.is_path() || is_copy()) || is_selected() {
                known.note_field(field);
                self.changed[field.rules] |= !self.is_learning;
                if strongest.is_none_or(|other| other.field.action < field.field.action) {
                    strongest = Some(field);
                }
            }
        }
        strongest
    }

    /// Keys that come out alike are numbered, or a client would keep only the last of their members.
    fn key(&mut self, key: &str, masked_so_far: &mut usize) -> Result<Option<String>, Unfilterable> {
        if self.is_learning {
            return Ok(None);
        }
        let spans = self.search.find(key, Context::default())?;
        if spans.is_empty() || (self.is_public)(key) {
            return Ok(None);
        }
        *masked_so_far += 1;
        let masked = self.rewrite(key, spans, Vec::new(), Span::mask);
        Ok(masked.map(|masked| if *masked_so_far == 1 { masked } else { format!("{masked} ({masked_so_far})") }))
    }

    fn number(&mut self, digits: &str, at: Position<'_, 'a>) -> Result<Option<String>, Unfilterable> {
        if let Some(field) = at.hidden_by {
            self.search.known.add(field, digits)?;
        }
        // The numbers in a label are bounds and defaults, which must stay numbers.
        let is_masked = !self.is_learning && at.place != Place::Label;
        let Some(rules) = self.search.rules_for_card_number(digits).filter(|_| is_masked) else { return Ok(None) };
        self.changed[rules] = true;
        Ok(Some("[MASKED:card]".to_owned()))
    }

    fn string(&mut self, text: &str, at: Position<'_, 'a>) -> Result<Option<String>, Unfilterable> {
        if let Some(field) = at.hidden_by {
            self.search.known.add(field, text)?;
        }
        let is_long = text.len() >= MIN_DATA_BLOB_BYTES;
        let may_be_blob = at.place == Place::Blob || at.key == Some("blob") || at.key == Some("data") && is_long;
        if !may_be_blob {
            return self.text(text, at);
        }
        let replacement = match blob::decode(text) {
            Blob::Text(decoded) => self.text(&decoded, at)?.map(|masked| blob::encode(&masked)),
            Blob::OtherEncoding(decoded) if self.text(&decoded, at)?.is_some() => return Err(Obstacle::NotUtf8.into()),
            Blob::Utf16 => return Err(Obstacle::NotUtf8.into()),
            Blob::OtherEncoding(_) | Blob::Binary => None,
            Blob::NotBase64 => return self.text(text, at),
        };
        // A short word or number in the server's data can be valid Base64 by chance.
        if replacement.is_none() && at.place != Place::Blob && !is_long { self.text(text, at) } else { Ok(replacement) }
    }

    /// The new form of a text, or `None` if it stays as it is.
    fn text(&mut self, text: &str, at: Position<'_, 'a>) -> Result<Option<String>, Unfilterable> {
        let whole = documents::whole(text);
        let is_all_json = whole.is_some();
        let has_fields = !self.search.fields.is_empty();
        let documents = whole.or_else(|| has_fields.then(|| documents::among_text(text))).unwrap_or_default();
        if !documents.is_empty() && at.text_depth == MAX_TEXT_DEPTH {
            return Err(Obstacle::UnreadableJson.into());
        }
        let inside = Position { place: Place::Data, text_depth: at.text_depth + 1, ..at };
        let mut rewritten = Vec::new();
        for place in &documents {
            rewritten.extend(self.document(&text[place.clone()], inside)?.map(|new| (place.clone(), new)));
        }
        if self.is_learning {
            return Ok(None);
        }

        let mut spans = Vec::new();
        if !is_all_json {
            let may_show_fields = !matches!(at.place, Place::Label | Place::Uri);
            spans = self.search.find(text, Context { key: at.key, may_show_fields, documents: &documents })?;
            spans.retain_mut(|span| widen_over_documents(&mut span.place, &documents));
        }
        let mask = if at.place == Place::Uri { Span::mask_in_uri } else { Span::mask };
        Ok(self.rewrite(text, spans, rewritten, mask))
    }

    /// Replaces the spans by masks, and the documents by their new text. Spans that overlap get one mask.
    fn rewrite(
        &mut self,
        text: &str,
        spans: Vec<Span>,
        documents: Vec<(Range<usize>, String)>,
        mask: fn(&Span) -> String,
    ) -> Option<String> {
        let mut replacements = Vec::<(Range<usize>, String)>::new();
        for span in spans {
            self.changed[span.rules] = true;
            match replacements.last_mut() {
                Some((last, _)) if span.place.start < last.end => last.end = last.end.max(span.place.end),
                _ => replacements.push((span.place.clone(), mask(&span))),
            }
        }
        replacements.extend(documents);
        replacements.sort_by_key(|(place, _)| place.start);
        let mut output = Splice::new(text);
        let mut done = 0;
        for (place, replacement) in replacements {
            // A document that lies inside a masked span is gone with it.
            if place.start >= done {
                done = place.end;
                output.replace(place, &replacement);
            }
        }
        output.finish()
    }
}

/// A member of an object, or an item of an array.
struct Entry<'p, 'a> {
    /// The position of its value.
    at: Position<'p, 'a>,
    /// Its key, if the server chose that and the protocol did not.
    own_key: Option<&'p str>,
    /// Whether the walk goes from the protocol's members into the server's data here.
    is_root: bool,
}

impl<'p, 'a> Entry<'p, 'a> {
    fn new(parent: Position<'p, 'a>, key: Option<&'p str>, index: usize) -> Self {
        let at = Position { depth: parent.depth + 1, ..parent };
        let Some(name) = key else {
            let selection = parent.selection.and_then(|selection| selection.item(index));
            return Self { at: Position { selection, ..at }, own_key: None, is_root: false };
        };
        match parent.place.of_member(name) {
            Some(place) => {
                Self { at: Position { place, key: None, selection: None, ..at }, own_key: None, is_root: true }
            }
            None => {
                let selection = parent.selection.and_then(|selection| selection.member(name));
                let is_root = !matches!(parent.place, Place::Data | Place::Meta);
                Self { at: Position { place: Place::Data, key, selection, ..at }, own_key: key, is_root }
            }
        }
    }
}

/// False for a place inside one document, which has been filtered as JSON. Any other place is widened to take in the
/// whole of each document that it touches, since half a document could no longer be filtered by its fields.
fn widen_over_documents(place: &mut Range<usize>, documents: &[Range<usize>]) -> bool {
    let first = documents::at(documents, place.start);
    let last = documents::at(documents, place.end - 1);
    if first.is_some() && first == last && first != Some(place) {
        return false;
    }
    *place = first.map_or(place.start, |it| it.start)..last.map_or(place.end, |it| it.end);
    true
}

fn decode(quoted: &str) -> Result<std::borrow::Cow<'_, str>, Obstacle> {
    json::decode_string(quoted).ok_or(Obstacle::UnreadableJson)
}

fn quoted(text: impl Into<Value>) -> String {
    text.into().to_string()
}
