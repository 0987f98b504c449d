//! Server-sent events, framed on bytes and bounded in size.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub(crate) const KEEP_ALIVE: Bytes = Bytes::from_static(b": keep-alive\n\n");
/// After a longer line the decoder starts a new buffer, or an idle stream would keep the large one.
const LONG_LINE: usize = 16 << 10;

#[derive(Debug, PartialEq)]
pub(crate) struct Event {
    /// Empty where the stream named no type, which means `message`.
    pub kind: Bytes,
    pub data: Bytes,
}

#[derive(Debug, PartialEq)]
pub(crate) struct TooLarge;

/// Turns chunks into events. The events do not depend on where the chunks were split.
#[derive(Default)]
pub(crate) struct Decoder {
    limit: usize,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no line end.
    searched: usize,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    past_first_line: bool,
    /// Bytes in the lines since the last event. Comments count, so endless comments reach the limit.
    event_bytes: usize,
    kind: Bytes,
    data: Option<BytesMut>,
    pending_id: Option<Bytes>,
    /// The id of the event after which the stream can be resumed.
    pub last_id: Option<Bytes>,
    /// How long the server asked clients to wait before they resume.
    pub retry: Option<Duration>,
}

impl Decoder {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    pub(crate) fn buffered(&self) -> usize {
        self.buffer.len() + self.data.as_ref().map_or(0, BytesMut::len)
    }

    /// Replaces the data of the incomplete event with what `shorten` makes of it, which must have no line break.
    pub(crate) fn shorten(&mut self, shorten: fn(&[u8]) -> Option<Vec<u8>>) {
        let whole_lines = self.data.as_deref().unwrap_or_default();
        let open_line = self.buffer.strip_prefix(b"data:");
        let Some(shorter) = shorten(&[whole_lines, open_line.unwrap_or_default()].concat()) else { return };
        if open_line.is_some() {
            self.buffer = BytesMut::from(&[b"data:", &shorter[..]].concat()[..]);
            self.data = None;
        } else {
            self.buffer = BytesMut::from(&self.buffer[..]);
            self.data = self.data.is_some().then(|| BytesMut::from(&shorter[..]));
        }
        self.searched = 0;
        self.event_bytes = 0;
    }

    /// The next whole event, or `None` until more bytes are pushed.
    pub(crate) fn next_event(&mut self) -> Result<Option<Event>, TooLarge> {
        while let Some(line) = self.next_line()? {
            if !line.is_empty() {
                self.read_field(line);
                continue;
            }
            if let Some(id) = self.pending_id.take() {
                self.last_id = Some(id).filter(|id| !id.is_empty());
            }
            let kind = std::mem::take(&mut self.kind);
            if let Some(data) = self.data.take().filter(|data| !data.is_empty()) {
                self.event_bytes = 0;
                return Ok(Some(Event { kind, data: data.freeze() }));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> Result<Option<BytesMut>, TooLarge> {
        if !self.buffer.is_empty() && std::mem::take(&mut self.after_cr) && self.buffer.starts_with(b"\n") {
            self.buffer.advance(1);
        }
        let end = memchr::memchr2(b'\r', b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
        if self.event_bytes + end.unwrap_or(self.buffer.len()) > self.limit {
            return Err(TooLarge);
        }
        let Some(end) = end else {
            self.searched = self.buffer.len();
            return Ok(None);
        };
        let mut line = self.buffer.split_to(end);
        self.after_cr = self.buffer.get_u8() == b'\r';
        if end > LONG_LINE {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        self.searched = 0;
        self.event_bytes += end + 1;
        if !std::mem::replace(&mut self.past_first_line, true) && line.starts_with("\u{feff}".as_bytes()) {
            line.advance(3);
        }
        Ok(Some(line))
    }

    fn read_field(&mut self, mut value: BytesMut) {
        let name = value.split_to(memchr::memchr(b':', &value).unwrap_or(value.len()));
        value.advance(if value.starts_with(b": ") { 2 } else { value.len().min(1) });
        match (&name[..], &mut self.data) {
            (b"data", None) => self.data = Some(value),
            (b"data", Some(data)) => {
                data.put_u8(b'\n');
                data.extend_from_slice(&value);
            }
            (b"event", _) => self.kind = value.freeze(),
            // Copied, or the id would keep the whole buffer alive.
            (b"id", _) if !value.contains(&0) => self.pending_id = Some(Bytes::copy_from_slice(&value)),
            (b"retry", _) => {
                let millis = str::from_utf8(&value).ok().and_then(|digits| digits.parse().ok());
                self.retry = millis.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
    }
}

/// One JSON message as an event.
pub(crate) fn encode(json: &[u8]) -> Bytes {
    let mut event = BytesMut::with_capacity(json.len() + 24);
    event.put_slice(b"event: message\ndata: ");
    // In JSON a raw line break can only be white space, so it can be removed.
    let mut start = 0;
    for at in memchr::memchr2_iter(b'\r', b'\n', json) {
        event.put_slice(&json[start..at]);
        start = at + 1;
    }
    event.put_slice(&json[start..]);
    event.put_slice(b"\n\n");
    event.freeze()
}

#[cfg(test)]
mod tests;
