//! Reads an audit log one line at a time, in bounded memory.

use std::io::{self, BufRead, Read};

use super::audit_line::AuditLine;
use crate::text::truncate;

/// More than any line of a gateway's. A request has at most 8 MiB, and an escape makes a byte six times as long.
const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_CAUSE_BYTES: usize = 200;

pub(super) enum Line {
    Blank,
    Read(Box<AuditLine>),
    /// The text says why.
    Unreadable(String),
}

/// `None` at the end of the log.
pub(super) fn next_line(log: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut bytes = Vec::new();
    if log.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    if bytes.len() == MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
        log.skip_until(b'\n')?;
        return Ok(Some(Line::Unreadable(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20))));
    }
    let Ok(text) = str::from_utf8(&bytes) else { return Ok(Some(Line::Unreadable("it is not UTF-8".to_owned()))) };
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(Some(Line::Blank));
    }
    Ok(Some(match serde_json::from_str(text) {
        Ok(line) => Line::Read(line),
        Err(error) => Line::Unreadable(truncate(&error.to_string(), MAX_CAUSE_BYTES).into_owned()),
    }))
}
