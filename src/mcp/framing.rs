//! Finds where each message ends in a body, an event or a line, each of which may hold several.

use bytes::{Buf, Bytes, BytesMut};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Splits a stream into top-level objects, in one pass. It only counts braces, and leaves
/// validation to the parser. The objects may be concatenated or in an array.
#[derive(Default)]
pub(crate) struct Splitter {
    buffer: BytesMut,
    scanner: ObjectScanner,
    /// Bytes skipped since the last object.
    skipped: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) struct NotJson;

/// The messages of one whole event or line: the objects of an array, or else the text itself.
#[derive(Default)]
pub(crate) struct Batch {
    rest: Bytes,
    is_array: bool,
}

/// Looks for the end of one object, and continues where it stopped when more bytes have arrived.
#[derive(Default)]
struct ObjectScanner {
    scanned: usize,
    depth: usize,
    in_string: bool,
}

impl Splitter {
    /// Allocates for `bytes` more at once.
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.buffer.reserve(bytes);
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// Bytes read since the last object ended.
    pub(crate) fn pending(&self) -> usize {
        self.buffer.len() + self.skipped
    }

    /// Replaces the incomplete object with what `shorten` makes of it.
    pub(crate) fn shorten(&mut self, shorten: fn(&[u8]) -> Option<Vec<u8>>) {
        if let Some(shorter) = shorten(&self.buffer) {
            self.buffer = BytesMut::from(&shorter[..]);
            self.scanner = ObjectScanner::default();
        }
    }

    pub(crate) fn next_object(&mut self) -> Result<Option<Bytes>, NotJson> {
        if self.scanner.scanned == 0 {
            let gap = gap_length(&self.buffer);
            self.buffer.advance(gap);
            self.skipped += gap;
            if self.buffer.first().is_some_and(|byte| *byte != b'{') {
                return Err(NotJson);
            }
        }
        let Some(length) = self.scanner.object_length(&self.buffer) else { return Ok(None) };
        self.skipped = 0;
        Ok(Some(self.buffer.split_to(length).freeze()))
    }
}

impl Batch {
    pub(crate) fn new(mut text: Bytes) -> Self {
        if text.starts_with(BYTE_ORDER_MARK) {
            text.advance(BYTE_ORDER_MARK.len());
        }
        let is_array = text.trim_ascii_start().starts_with(b"[");
        if is_array {
            text.advance(gap_length(&text));
        }
        Self { rest: text, is_array }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }
}

impl Iterator for Batch {
    type Item = Bytes;

    /// Whatever is not a whole object is the last item, together with all that follows it.
    fn next(&mut self) -> Option<Bytes> {
        if self.is_array {
            self.rest.advance(gap_length(&self.rest));
            if self.rest.starts_with(b"{")
                && let Some(length) = ObjectScanner::default().object_length(&self.rest)
            {
                return Some(self.rest.split_to(length));
            }
        }
        Some(std::mem::take(&mut self.rest)).filter(|rest| !rest.is_empty())
    }
}

impl ObjectScanner {
    /// `text` is empty or starts with a brace. `None` if the object does not end in it.
    fn object_length(&mut self, text: &[u8]) -> Option<usize> {
        loop {
            let rest = &text[self.scanned..];
            let found = if self.in_string {
                memchr::memchr(b'"', rest)
            } else {
                rest.iter().position(|byte| matches!(byte, b'"' | b'{' | b'}'))
            };
            let Some(at) = found else {
                self.scanned = text.len();
                return None;
            };
            let is_escaped = |quote| text[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
            self.scanned += at + 1;
            match rest[at] {
                b'"' if self.in_string && is_escaped(self.scanned - 1) => {}
                b'"' => self.in_string = !self.in_string,
                b'{' => self.depth += 1,
                _ => self.depth -= 1,
            }
            if self.depth == 0 {
                return Some(std::mem::take(&mut self.scanned));
            }
        }
    }
}

/// How many bytes at the start of `text` may stand between two objects.
fn gap_length(text: &[u8]) -> usize {
    text.iter().take_while(|byte| b" \t\r\n[],".contains(byte) || BYTE_ORDER_MARK.contains(byte)).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_come_out_whole_wherever_the_bytes_are_cut() {
        let objects = [r#"{"a":"}\"\\"}"#, "{\n\"b\":[{}]}", "{}"];
        let stream = format!("\u{feff}{}\r\n[{},{}]", objects[0], objects[1], objects[2]);
        for size in 1..stream.len() {
            let mut splitter = Splitter::default();
            let mut found = Vec::new();
            for chunk in stream.as_bytes().chunks(size) {
                splitter.push(chunk);
                found.extend(std::iter::from_fn(|| splitter.next_object().unwrap()));
            }
            assert_eq!(found, objects);
        }
    }

    #[test]
    fn only_an_array_is_taken_apart() {
        let items = |text: &'static str| Vec::from_iter(Batch::new(text.into()));
        assert_eq!(items("\u{feff} [{\"a\":\"}\"}, {}]\r\n"), [r#"{"a":"}"}"#, "{}"]);
        assert_eq!(items("[{},{\"cut"), ["{}", "{\"cut"]);
        assert_eq!(items("[INFO] {}"), ["INFO] {}"]);
        assert_eq!(items("{} {}"), ["{} {}"]);
    }

    #[test]
    fn other_text_is_refused_at_once() {
        let mut splitter = Splitter::default();
        splitter.push(b" <html>");
        assert_eq!(splitter.next_object(), Err(NotJson));
    }
}
