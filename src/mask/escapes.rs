//! Decodes the escapes in plain text, so that a value is found however it is spelled.
//!
//! These are the backslash escapes of Python's `repr`, of Markdown and of JSON that was cut off, percent-encoding, and
//! HTML's character references. A terminal's colour codes are left out, and so are the NUL characters that UTF-16 has
//! when it is read as UTF-8.

use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::splice::Splice;

const ESCAPE_CHARACTER: u8 = 0x1b;

/// Each match stands for one character, or for none.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\\u[dD][89abAB]HH\\u[dD][c-fC-F]HH|\\uHHHH|\\U000HHHHH|\\xHH|\\[nrt[:punct:]]",
        r"%[0-7]H|%[cdCD]H%HH|%[eE]H%HH%HH|%[fF]H%HH%HH%HH",
        r"&#[0-9]{1,7};|&#[xX]H{1,6};|&(?:amp|lt|gt|quot|apos|nbsp);",
        r"\x00|\x1b\[[0-9;:]{0,32}[mK]",
    ];
    Regex::new(&forms.join("|").replace('H', "[[:xdigit:]]")).expect("a valid regex")
});

/// `None` if the text has no escape.
pub(super) fn decode(text: &str) -> Option<String> {
    let bytes = text.as_bytes();
    memchr::memchr3(b'\\', b'%', b'&', bytes).or_else(|| memchr::memchr2(0, ESCAPE_CHARACTER, bytes))?;
    let mut decoded = Splice::new(text);
    for (place, character) in escapes(text) {
        let mut buffer = [0; 4];
        decoded.replace(place, character.map_or("", |character| character.encode_utf8(&mut buffer)));
    }
    decoded.finish()
}

/// Turns offsets in the decoded form of `text` into offsets in `text`.
pub(super) fn restore_offsets(text: &str, mut offsets: Vec<&mut usize>) {
    offsets.sort_unstable();
    let mut escapes = escapes(text).peekable();
    // How much longer `text` is than its decoded form, up to the current offset.
    let mut excess = 0;
    for offset in offsets {
        while let Some((place, character)) = escapes.next_if(|(place, _)| place.start < *offset + excess) {
            excess += place.len() - character.map_or(0, char::len_utf8);
        }
        *offset += excess;
    }
}

fn escapes(text: &str) -> impl Iterator<Item = (Range<usize>, Option<char>)> {
    ESCAPE.find_iter(text).filter_map(|escape| match escape.as_str().as_bytes() {
        [0 | ESCAPE_CHARACTER, ..] => Some((escape.range(), None)),
        _ => Some((escape.range(), Some(character_of(escape.as_str())?))),
    })
}

fn character_of(escape: &str) -> Option<char> {
    let from_number = |digits: &str, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    match escape.as_bytes() {
        br"\n" => Some('\n'),
        br"\r" => Some('\r'),
        br"\t" => Some('\t'),
        b"&amp;" => Some('&'),
        b"&lt;" => Some('<'),
        b"&gt;" => Some('>'),
        b"&quot;" => Some('"'),
        b"&apos;" => Some('\''),
        b"&nbsp;" => Some('\u{a0}'),
        [b'\\', punctuation] => Some(char::from(*punctuation)),
        [b'\\', b'u', ..] => serde_json::from_str(&format!("\"{escape}\"")).ok(),
        [b'\\', ..] => from_number(&escape[2..], 16),
        [b'&', b'#', b'x' | b'X', ..] => from_number(&escape[3..escape.len() - 1], 16),
        [b'&', ..] => from_number(&escape[2..escape.len() - 1], 10),
        _ => percent_decode_str(escape).decode_utf8().ok()?.chars().next(),
    }
}
