//! Finds a secret in text. Each of its characters may be literal, JSON-escaped, HTML-escaped or percent-encoded,
//! and the encodings may be nested. Each such form is called a spelling.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::html;

/// How many leading bytes of a secret are used to find the places where it may start.
const PREFIX_LENGTH: usize = 6;
/// Enough for JSON strings nested four deep.
const MAX_BACKSLASHES: usize = 16;
/// Enough for HTML that was escaped three times.
const MAX_HTML_NESTING: usize = 3;
/// Enough for any code point, with leading zeros.
const MAX_HTML_DIGITS: usize = 8;
static ANY_ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r"\"));
static UNICODE_ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r"\u"));

/// The byte ranges of `text` that spell `secret`. They may overlap, and are in no particular order.
pub(super) fn find<'a>(secret: &'a str, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    // However it is spelled, a secret either starts with its first bytes as they are or has
    // an escape among them. Both are rare, and both are quick to look for.
    // The prefix ends before a space, which a form encodes as `+`, without an escape.
    let prefix_length = secret.bytes().take(PREFIX_LENGTH).take_while(|byte| *byte != b' ').count().max(1);
    let prefix = &secret.as_bytes()[..prefix_length];
    // Results are full of `\n` and `\"`, which matter only if they can spell one of those bytes.
    let has_short_escape = prefix.iter().any(|byte| short_escape((*byte).into()).is_some());
    let escape = if has_short_escape { &ANY_ESCAPE } else { &UNICODE_ESCAPE };
    let backslash_offsets = escape.find_iter(text).flat_map(move |last| {
        (last.saturating_sub(MAX_BACKSLASHES)..=last).rev().take_while(move |at| text[*at] == b'\\')
    });
    let escaped_starts = backslash_offsets.chain(memchr::memchr2_iter(b'%', b'&', text)).flat_map(move |at| {
        (at.saturating_sub(prefix.len() - 1)..=at).filter(move |start| prefix.starts_with(&text[*start..at]))
    });
    let starts = memmem::find_iter(text, prefix).chain(escaped_starts);
    starts.filter_map(move |start| Some(start..start + match_length(secret, &text[start..])?))
}

/// Whether all of `text` is the beginning of `secret`, in whatever spelling. It may end in the middle of an escape.
pub(super) fn is_beginning(secret: &str, text: &[u8]) -> bool {
    let may_be_escape = |rest: &[u8]| {
        rest.first().is_none_or(|first| br"%&\".contains(first))
            && rest.iter().all(|byte| byte.is_ascii_alphanumeric() || br"%&\#;".contains(byte))
    };
    let mut offsets = vec![0];
    for character in secret.chars() {
        if offsets.iter().any(|at| *at > 0 && may_be_escape(&text[*at..])) {
            return true;
        }
        offsets = offsets_after(character, text, &offsets);
        if offsets.is_empty() {
            break;
        }
    }
    false
}

/// Where `text` goes on after a spelling of `character` that starts at one of `offsets`.
fn offsets_after(character: char, text: &[u8], offsets: &[usize]) -> Vec<usize> {
    let ends = offsets.iter().flat_map(|at| spellings(character, &text[*at..]).map(move |length| at + length));
    let mut ends = Vec::from_iter(ends);
    ends.sort_unstable();
    ends.dedup();
    ends
}

/// The length of `secret` at the start of `text`, in whatever spelling.
fn match_length(secret: &str, text: &[u8]) -> Option<usize> {
    // `%`, `&` and `\` can be read in several ways, so this tracks every offset at which the match could continue.
    let mut offsets = Vec::new();
    let mut characters = secret.chars();
    offsets.extend(spellings(characters.next()?, text));
    for character in characters {
        if offsets.is_empty() {
            return None;
        }
        offsets = offsets_after(character, text, &offsets);
    }
    offsets.into_iter().max()
}

/// The lengths at which `text` starts with some spelling of `character`.
fn spellings(character: char, text: &[u8]) -> impl Iterator<Item = usize> {
    let mut utf8 = [0; 4];
    let mut utf16 = [0; 2];
    let utf8 = character.encode_utf8(&mut utf8).as_bytes();
    let literal = (text.starts_with(utf8) || character == ' ' && text.starts_with(b"+")).then_some(utf8.len());
    let percent = utf8.iter().try_fold(0, |at, byte| Some(at + percent_encoded(*byte, &text[at..])?));
    let unicode = character.encode_utf16(&mut utf16).iter().try_fold(0, |at, unit| {
        let at = at + backslashes(&text[at..]).last()?;
        (text.get(at) == Some(&b'u') && parse_hex(text.get(at + 1..at + 5)?) == Some(*unit)).then_some(at + 5)
    });
    let escaped = short_escape(character).zip(backslashes(text).last());
    let escaped = escaped.and_then(|(short, run)| {
        let rest = &text[run..];
        Some(run + plain_or_encoded(short, rest).or_else(|| html_references(short.into(), rest).next())?)
    });
    // A space that a form encoded as `+`, which was then percent-encoded.
    let plus = percent_encoded(b'+', text).filter(|_| character == ' ');
    let doubled = backslashes(text).filter(move |_| character == '\\');
    [literal, percent, unicode, escaped, plus]
        .into_iter()
        .flatten()
        .chain(doubled)
        .chain(html_references(character, text))
}

/// The lengths at which `text` starts with an HTML reference to `character`, such as `&lt;`, `&#60;` or `&amp;lt;`.
fn html_references(character: char, text: &[u8]) -> impl Iterator<Item = usize> {
    let after_semicolon = move |at: usize| Some(at + punctuation(b';', &text[at..])?);
    let escaped_again = move |at: &usize| text[*at..].starts_with(b"amp").then(|| after_semicolon(at + 3))?;
    let name_offsets = std::iter::successors(punctuation(b'&', text), escaped_again).take(MAX_HTML_NESTING);
    name_offsets.filter_map(move |at| {
        let rest = &text[at..];
        let name = html::names(character).iter().find(|name| rest.starts_with(name.as_bytes()));
        after_semicolon(at + name.map(|name| name.len()).or_else(|| html_number(character, rest))?)
    })
}

/// The length of `#60` or `#x3c` at the start of `text`, if that is the number of `character`.
fn html_number(character: char, text: &[u8]) -> Option<usize> {
    let at = punctuation(b'#', text)?;
    let (at, radix) = if matches!(text.get(at), Some(b'x' | b'X')) { (at + 1, 16) } else { (at, 10) };
    let digits = text[at..].iter().take(MAX_HTML_DIGITS).map_while(|digit| char::from(*digit).to_digit(radix));
    let (length, number) = digits.fold((0, 0), |(length, number), digit| (length + 1, number * radix + digit));
    (length > 0 && number == u32::from(character)).then_some(at + length)
}

/// The length of one of the signs of an HTML reference. Go and .NET write `&` in JSON as `\u0026`.
fn punctuation(sign: u8, text: &[u8]) -> Option<usize> {
    plain_or_encoded(sign, text).or_else(|| {
        let at = backslashes(text).last()?;
        (text.get(at) == Some(&b'u') && parse_hex(text.get(at + 1..at + 5)?) == Some(sign.into())).then_some(at + 5)
    })
}

/// What follows the backslash where `character` has a short escape.
fn short_escape(character: char) -> Option<u8> {
    match character {
        '"' | '/' | '\'' | '\\' => Some(character as u8),
        '\n' => Some(b'n'),
        '\r' => Some(b'r'),
        '\t' => Some(b't'),
        _ => None,
    }
}

/// The end offset of each backslash, literal or percent-encoded, in the run at the start of `text`.
fn backslashes(text: &[u8]) -> impl Iterator<Item = usize> {
    let next = |at: &usize| Some(at + plain_or_encoded(b'\\', &text[*at..])?);
    std::iter::successors(next(&0), next).take(MAX_BACKSLASHES)
}

fn plain_or_encoded(byte: u8, text: &[u8]) -> Option<usize> {
    if text.first() == Some(&byte) { Some(1) } else { percent_encoded(byte, text) }
}

/// The length of `byte` at the start of `text`, percent-encoded up to three times.
fn percent_encoded(byte: u8, text: &[u8]) -> Option<usize> {
    let prefixes: [&[u8]; 3] = [b"%2525", b"%25", b"%"];
    prefixes.into_iter().find_map(|prefix| {
        (parse_hex(text.strip_prefix(prefix)?.get(..2)?) == Some(byte.into())).then_some(prefix.len() + 2)
    })
}

fn parse_hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |value, digit| Some(value << 4 | char::from(*digit).to_digit(16)? as u16))
}
