//! Steps through valid JSON text without building a tree, and tells where each part of it stands.

use std::borrow::Cow;
use std::ops::Range;

use super::lenient;
use super::outline::string_length;

/// The text must be valid JSON. On any other text a cursor gives nonsense, but it always reaches the end.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ValueType {
    Object,
    Array,
    String,
    Number,
    /// `true`, `false` or `null`.
    Literal,
}

impl<'a> Cursor<'a> {
    /// `text` must start with a value, and not with white space.
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    /// The type of the value at which the cursor stands.
    pub(crate) fn value_type(&self) -> ValueType {
        match self.rest().first() {
            Some(b'{') => ValueType::Object,
            Some(b'[') => ValueType::Array,
            Some(b'"') => ValueType::String,
            Some(b'-' | b'0'..=b'9') => ValueType::Number,
            _ => ValueType::Literal,
        }
    }

    /// Steps into an object or an array. Call [`Self::next_entry`] next.
    pub(crate) fn enter(&mut self) {
        self.offset += 1;
    }

    /// Moves to the next item of an array, or to the next key of an object. At their end it steps out, and is false.
    pub(crate) fn next_entry(&mut self) -> bool {
        self.skip_separators();
        let has_ended = matches!(self.rest().first(), Some(b'}' | b']') | None);
        self.offset += usize::from(has_ended);
        !has_ended
    }

    /// Moves past a key to its value, and gives the place of the key with its quotes.
    pub(crate) fn take_key(&mut self) -> Range<usize> {
        let key = self.take_value();
        self.skip_separators();
        key
    }

    /// Moves past a value of any type, and gives its place.
    pub(crate) fn take_value(&mut self) -> Range<usize> {
        let start = self.offset;
        let mut depth = 0_usize;
        while let [first, rest @ ..] = self.rest() {
            self.offset += 1;
            match first {
                b'"' => self.offset += string_length(rest).map_or(rest.len(), |length| length + 1),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ if depth == 0 => self.offset += rest.iter().take_while(|byte| !ends_word(**byte)).count(),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
        start..self.offset
    }

    /// The text of the value at which the cursor stands.
    pub(crate) fn peek_value(mut self) -> &'a str {
        let place = self.take_value();
        self.slice(place)
    }

    pub(crate) fn slice(&self, place: Range<usize>) -> &'a str {
        self.text.get(place).unwrap_or_default()
    }

    fn skip_separators(&mut self) {
        let is_separator = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':');
        self.offset += self.rest().iter().take_while(is_separator).count();
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.offset..).unwrap_or_default()
    }
}

fn ends_word(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b',' | b'}' | b']')
}

/// The text of a JSON string that is given with its quotes. Half a surrogate pair becomes U+FFFD.
pub(crate) fn decode_string(quoted: &str) -> Option<Cow<'_, str>> {
    if memchr::memchr(b'\\', quoted.as_bytes()).is_none() {
        return quoted.strip_prefix('"')?.strip_suffix('"').map(Cow::Borrowed);
    }
    let repaired = || serde_json::from_slice(&lenient::repair(quoted.as_bytes(), "")?).ok();
    serde_json::from_str(quoted).ok().or_else(repaired).map(Cow::Owned)
}
