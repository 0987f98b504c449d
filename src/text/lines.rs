//! Reads a log one line at a time, in bounded memory.

use std::io::{self, BufRead, Read};

/// More than any line of a gateway's. A request has at most 8 MiB, and an escape makes a byte six times as long.
pub(crate) const MAX_LINE_BYTES: usize = 64 << 20;

pub(crate) struct LineReader<R> {
    source: R,
    buffer: Vec<u8>,
}

pub(crate) enum RawLine<'a> {
    /// The line without its ending, be that LF or CRLF, and without a byte-order mark.
    Text(&'a [u8]),
    TooLong,
}

impl<R: BufRead> LineReader<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, buffer: Vec::new() }
    }

    /// `None` at the end of the source.
    pub(crate) fn next_line(&mut self) -> io::Result<Option<RawLine<'_>>> {
        self.buffer.clear();
        if self.source.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut self.buffer)? == 0 {
            return Ok(None);
        }
        if self.buffer.len() == MAX_LINE_BYTES && !self.buffer.ends_with(b"\n") {
            self.source.skip_until(b'\n')?;
            return Ok(Some(RawLine::TooLong));
        }
        // Files that were joined can have a mark at the start of any line.
        let mut text = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
        while let [rest @ .., b'\n' | b'\r'] = text {
            text = rest;
        }
        Ok(Some(RawLine::Text(text)))
    }
}
