//! Finds where each message ends in an `application/json` body, which may hold several.

use bytes::{Buf, Bytes, BytesMut};

/// Splits a stream into top-level objects, in one pass. It only counts braces, and leaves
/// validation to the parser. The objects may be concatenated or in an array.
#[derive(Default)]
pub(crate) struct Splitter {
    buffer: BytesMut,
    scanned: usize,
    depth: usize,
    in_string: bool,
    /// Bytes skipped since the last object.
    skipped: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) struct NotJson;

impl Splitter {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { buffer: BytesMut::with_capacity(bytes), ..Self::default() }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// Bytes read since the last object ended.
    pub(crate) fn pending(&self) -> usize {
        self.buffer.len() + self.skipped
    }

    pub(crate) fn next_object(&mut self) -> Result<Option<Bytes>, NotJson> {
        if self.scanned == 0 {
            let gap = self.buffer.iter().take_while(|byte| b" \t\r\n[],\xEF\xBB\xBF".contains(byte)).count();
            self.buffer.advance(gap);
            self.skipped += gap;
            if self.buffer.first().is_some_and(|byte| *byte != b'{') {
                return Err(NotJson);
            }
        }
        while let Some(rest) = self.buffer.get(self.scanned..) {
            let found = if self.in_string {
                memchr::memchr(b'"', rest)
            } else {
                rest.iter().position(|byte| matches!(byte, b'"' | b'{' | b'}'))
            };
            let Some(at) = found else {
                self.scanned = self.buffer.len();
                break;
            };
            let is_escaped =
                |quote| self.buffer[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
            self.scanned += at + 1;
            match rest[at] {
                b'"' if self.in_string && is_escaped(self.scanned - 1) => {}
                b'"' => self.in_string = !self.in_string,
                b'{' => self.depth += 1,
                _ => self.depth -= 1,
            }
            if self.depth == 0 {
                self.skipped = 0;
                return Ok(Some(self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze()));
            }
        }
        Ok(None)
    }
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
    fn other_text_is_refused_at_once() {
        let mut splitter = Splitter::default();
        splitter.push(b" <html>");
        assert_eq!(splitter.next_object(), Err(NotJson));
    }
}
