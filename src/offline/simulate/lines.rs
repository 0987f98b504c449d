//! Parses the lines of an audit log.

use std::io::{self, BufRead};

use super::audit_line::AuditLine;
use crate::text::{LineReader, MAX_LINE_BYTES, RawLine, truncate};

const MAX_CAUSE_BYTES: usize = 200;

pub(super) enum Line {
    Blank,
    Read(Box<AuditLine>),
    /// The text says why.
    Unreadable(String),
}

/// `None` at the end of the log.
pub(super) fn next_line(log: &mut LineReader<impl BufRead>) -> io::Result<Option<Line>> {
    let bytes = match log.next_line()? {
        None => return Ok(None),
        Some(RawLine::TooLong) => {
            return Ok(Some(Line::Unreadable(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20))));
        }
        Some(RawLine::Text(bytes)) => bytes,
    };
    let Ok(text) = str::from_utf8(bytes) else { return Ok(Some(Line::Unreadable("it is not UTF-8".to_owned()))) };
    let text = text.trim();
    if text.is_empty() {
        return Ok(Some(Line::Blank));
    }
    Ok(Some(match serde_json::from_str(text) {
        Ok(line) => Line::Read(line),
        Err(error) => Line::Unreadable(truncate(&error.to_string(), MAX_CAUSE_BYTES).into_owned()),
    }))
}
