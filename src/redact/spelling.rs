//! The ways in which a server may spell a secret: each character as itself, JSON-escaped or
//! percent-encoded, also more than once over.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{
    Finder, {self},
};

/// How many of its first bytes a secret is looked for by.
const HEAD: usize = 6;
/// Enough for JSON in JSON in JSON in JSON.
const MAX_BACKSLASHES: usize = 16;
static ESCAPES: LazyLock<[Finder; 2]> = LazyLock::new(|| [r"\", r"\u"].map(Finder::new));

pub(super) fn find<'a>(secret: &'a str, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    // However it is spelled, a secret either starts with its first bytes as they are or has
    // an escape among them. Both are rare, and both are quick to look for.
    let head = &secret.as_bytes()[..secret.bytes().take(HEAD).take_while(|byte| *byte != b' ').count().max(1)];
    // Results are full of `\n` and `\"`, which matter only if they can spell one of those bytes.
    let escape = if head.iter().any(|byte| short_escape((*byte).into()).is_some()) { &ESCAPES[0] } else { &ESCAPES[1] };
    let runs = escape.find_iter(text).flat_map(move |last| {
        (last.saturating_sub(MAX_BACKSLASHES)..=last).rev().take_while(move |at| text[*at] == b'\\')
    });
    let escapes = runs.chain(memchr::memchr_iter(b'%', text)).flat_map(move |at| {
        (at.saturating_sub(head.len() - 1)..=at).filter(move |start| head.starts_with(&text[*start..at]))
    });
    let starts = memmem::find_iter(text, head).chain(escapes);
    starts.filter_map(move |start| Some(start..start + spelled(secret, &text[start..])?))
}

/// The length of `secret` at the start of `text`, in whatever spelling.
fn spelled(secret: &str, text: &[u8]) -> Option<usize> {
    // `%` and `\` can be read in several ways, so several places may be reached at once.
    let mut reached = Vec::new();
    let mut characters = secret.chars();
    reached.extend(spellings(characters.next()?, text));
    for character in characters {
        if reached.is_empty() {
            return None;
        }
        reached =
            reached.iter().flat_map(|at| spellings(character, &text[*at..]).map(move |length| at + length)).collect();
        reached.sort_unstable();
        reached.dedup();
    }
    reached.into_iter().max()
}

/// The lengths at which `text` starts with some spelling of `character`.
fn spellings(character: char, text: &[u8]) -> impl Iterator<Item = usize> {
    let (mut utf8, mut utf16) = ([0; 4], [0; 2]);
    let utf8 = character.encode_utf8(&mut utf8).as_bytes();
    let literal = (text.starts_with(utf8) || character == ' ' && text.starts_with(b"+")).then_some(utf8.len());
    let percent = utf8.iter().try_fold(0, |at, byte| Some(at + percent_encoded(*byte, &text[at..])?));
    let unicode = character.encode_utf16(&mut utf16).iter().try_fold(0, |at, unit| {
        let at = at + backslashes(&text[at..]).last()?;
        (text.get(at) == Some(&b'u') && hex(text.get(at + 1..at + 5)?) == Some(*unit)).then_some(at + 5)
    });
    let escaped = short_escape(character).zip(backslashes(text).last());
    let escaped = escaped.and_then(|(short, run)| Some(run + plain_or_encoded(short, &text[run..])?));
    // A form's encoding of a space, encoded once more.
    let plus = percent_encoded(b'+', text).filter(|_| character == ' ');
    let doubled = backslashes(text).filter(move |_| character == '\\');
    [literal, percent, unicode, escaped, plus].into_iter().flatten().chain(doubled)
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

/// Where each backslash of a run ends.
fn backslashes(text: &[u8]) -> impl Iterator<Item = usize> {
    let next = |at: &usize| Some(at + plain_or_encoded(b'\\', &text[*at..])?);
    std::iter::successors(next(&0), next).take(MAX_BACKSLASHES)
}

fn plain_or_encoded(byte: u8, text: &[u8]) -> Option<usize> {
    if text.first() == Some(&byte) { Some(1) } else { percent_encoded(byte, text) }
}

fn percent_encoded(byte: u8, text: &[u8]) -> Option<usize> {
    let prefixes: [&[u8]; 3] = [b"%2525", b"%25", b"%"];
    prefixes
        .into_iter()
        .find_map(|prefix| (hex(text.strip_prefix(prefix)?.get(..2)?) == Some(byte.into())).then_some(prefix.len() + 2))
}

fn hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |value, digit| Some(value << 4 | char::from(*digit).to_digit(16)? as u16))
}
