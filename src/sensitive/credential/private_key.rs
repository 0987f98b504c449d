//! Private keys in the text formats of PEM, OpenSSH and PGP.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

/// The most bytes between `BEGIN` and `PRIVATE KEY`, as in `BEGIN SSH2 ENCRYPTED PRIVATE KEY`.
const MAX_TYPE_LENGTH: usize = 24;
/// A run of Base64 this long is part of a key, and not a word.
const MIN_DATA: usize = 32;
/// The most bytes that headers such as `Comment:` take before a key's data.
const MAX_HEADERS: usize = 512;
/// The most bytes between two lines of data: a line break, indentation, quotes, or a line number.
const MAX_GAP: usize = 48;

/// A line such as `-----BEGIN RSA PRIVATE KEY-----`.
struct Marker {
    range: Range<usize>,
    is_begin: bool,
}

/// Reports each key. Each stretch between two markers is read at most twice.
pub(super) fn find(text: &str, report: &mut impl FnMut(Range<usize>)) {
    static WORDS: LazyLock<Finder> = LazyLock::new(|| Finder::new("PRIVATE KEY"));
    let words = WORDS.find_iter(text.as_bytes());
    let mut markers = words.filter_map(|start| marker_around(text, start..start + WORDS.needle().len())).peekable();
    let mut previous_end = 0;
    while let Some(Marker { range: marker, is_begin }) = markers.next() {
        if is_begin {
            // Two markers can share their dashes.
            let limit = markers.peek().map_or(text.len(), |next| next.range.start).max(marker.end);
            let body = &text.as_bytes()[marker.end..limit];
            // Without data, this is a program or a manual that names the marker.
            if let Some(length) = data_length(body.iter(), MAX_HEADERS) {
                let end_marker = markers.next_if(|next| !next.is_begin);
                previous_end = end_marker.map_or(marker.end + length, |it| it.range.end);
                report(marker.start..previous_end);
                continue;
            }
        } else {
            // The key's start is cut off.
            let body = &text.as_bytes()[previous_end.min(marker.start)..marker.start];
            if let Some(length) = data_length(body.iter().rev(), 2 * MAX_GAP) {
                report(marker.start - length..marker.end);
            }
        }
        previous_end = marker.end;
    }
}

fn marker_around(text: &str, words: Range<usize>) -> Option<Marker> {
    let lead = &text[text.ceil_char_boundary(words.start.saturating_sub(MAX_TYPE_LENGTH))..words.start];
    let title = &lead[lead.trim_end_matches(|it: char| matches!(it, 'A'..='Z' | '0'..='9' | ' ')).len()..];
    let is_begin = match title.split_whitespace().next()? {
        "BEGIN" => true,
        "END" => false,
        _ => return None,
    };
    let before = &text[..words.start - title.len()];
    let after = &text[words.end..];
    let after = after.strip_prefix(" BLOCK").unwrap_or(after);
    let before = ["-----", "----"].iter().find_map(|dashes| before.strip_suffix(dashes))?;
    let after = ["-----", " ----"].iter().find_map(|dashes| after.strip_prefix(dashes))?;
    Some(Marker { range: before.len()..text.len() - after.len(), is_begin })
}

/// How many of these bytes hold a key's data, which must start within `reach` of the first.
///
/// The data is lines of Base64. One short run after the last full line belongs to it, as the end of the key or as the
/// line at which it was cut.
fn data_length<'a>(bytes: impl Iterator<Item = &'a u8>, mut reach: usize) -> Option<usize> {
    let mut length = None;
    let (mut run, mut follows_full_line) = (0, false);
    for (offset, byte) in bytes.chain(b"\n").enumerate() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=') {
            run += 1;
            continue;
        }
        if run >= MIN_DATA {
            (length, reach, follows_full_line) = (Some(offset), offset + MAX_GAP, true);
        } else if run > 0 && follows_full_line {
            (length, follows_full_line) = (Some(offset), false);
        }
        if offset > reach {
            break;
        }
        run = 0;
    }
    length
}
