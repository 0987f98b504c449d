//! Takes secrets out of text, however a server has escaped them.
//!
//! Each character of a secret may stand as itself, JSON-escaped or percent-encoded, also more than
//! once over. This stops accidents. A server that sets out to leak can use any other encoding.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use memchr::memmem::Finder;
use regex::Captures;
use secrecy::{ExposeSecret, SecretString};

use crate::mcp::json::SCALARS;

/// A shorter value turns up in ordinary text all the time.
pub(super) const MIN_LENGTH: usize = 6;
const MASK: &str = "[REDACTED]";
/// Enough for JSON in JSON in JSON in JSON.
const MAX_BACKSLASHES: usize = 16;
static ESCAPES: LazyLock<[Finder; 2]> = LazyLock::new(|| [r"\", r"\u"].map(Finder::new));

#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: Vec<Arc<SecretString>>,
}

impl Redactor {
    pub(crate) fn add(&mut self, secret: Arc<SecretString>) {
        let text = secret.expose_secret();
        if text.len() >= MIN_LENGTH && !self.secrets.iter().any(|known| known.expose_secret() == text) {
            self.secrets.push(secret);
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        other.secrets.iter().for_each(|secret| self.add(secret.clone()));
    }

    /// For text that is redacted a line at a time, in which a key of several lines is never whole.
    pub(crate) fn by_line(&self) -> Self {
        let mut by_line = self.clone();
        let lines = self.secrets.iter().flat_map(|secret| secret.expose_secret().lines());
        lines.for_each(|line| by_line.add(Arc::new(line.trim().into())));
        by_line
    }

    pub(crate) fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found: Vec<_> = self.find(text.as_bytes()).collect();
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|range| range.start);
        let (mut clean, mut copied) = (String::new(), 0);
        for range in found {
            if let Some(before) = text.get(copied..range.start) {
                clean.extend([before, MASK]);
            }
            copied = copied.max(range.end);
        }
        (clean + text.get(copied..).unwrap_or_default()).into()
    }

    /// Redacts string by string, so that valid JSON stays valid and all else stays as it was.
    pub(crate) fn json(&self, json: Bytes) -> Bytes {
        if self.find(&json).next().is_none() {
            return json;
        }
        let text = String::from_utf8_lossy(&json);
        let clean = SCALARS.replace_all(&text, |scalar: &Captures| {
            let scalar = &scalar[0];
            if self.find(scalar.as_bytes()).next().is_none() {
                return scalar.to_owned();
            }
            // A number, or a string with half a surrogate pair, goes whole.
            let clean =
                serde_json::from_str::<String>(scalar).map_or(MASK.to_owned(), |text| self.text(&text).into_owned());
            serde_json::Value::from(clean).to_string()
        });
        clean.into_owned().into()
    }

    fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        self.secrets.iter().flat_map(move |secret| {
            let secret = secret.expose_secret();
            // However it is spelled, a secret either starts with its first bytes as they are or has
            // an escape among them. Both are rare, and both are quick to look for.
            let head =
                &secret.as_bytes()[..secret.bytes().take(MIN_LENGTH).take_while(|byte| *byte != b' ').count().max(1)];
            // Results are full of `\n` and `\"`, which matter only if they can spell one of those bytes.
            let escape =
                if head.iter().any(|byte| short_escape((*byte).into()).is_some()) { &ESCAPES[0] } else { &ESCAPES[1] };
            let runs = escape.find_iter(text).flat_map(move |last| {
                (last.saturating_sub(MAX_BACKSLASHES)..=last).rev().take_while(move |at| text[*at] == b'\\')
            });
            let escapes = runs.chain(memchr::memchr_iter(b'%', text)).flat_map(move |at| {
                (at.saturating_sub(head.len() - 1)..=at).filter(move |start| head.starts_with(&text[*start..at]))
            });
            let starts = memchr::memmem::find_iter(text, head).chain(escapes);
            starts.filter_map(move |start| Some(start..start + spelled(secret, &text[start..])?))
        })
    }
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

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn knowing(secrets: &[&str]) -> Redactor {
        let mut redactor = Redactor::default();
        secrets.iter().for_each(|secret| redactor.add(Arc::new((*secret).into())));
        redactor
    }

    fn redacted(redactor: &Redactor, json: String) -> Value {
        serde_json::from_slice(&redactor.json(json.into())).unwrap()
    }

    #[test]
    fn each_encoders_spelling_is_found() {
        let redactor = knowing(&["k/é &\"😀=x"]);
        for spelling in
            [r#"k\/\u00e9 \u0026\"\ud83d\uDE00=x"#, "k%2f%C3%A9+%26%22%F0%9F%98%80%3Dx", r#"\u006b/é &\\\"😀%253dx"#]
        {
            assert_eq!(
                redacted(&redactor, format!(r#"{{"a":"<{spelling}>"}}"#)),
                json!({ "a": "<[REDACTED]>" }),
                "{spelling}"
            );
        }
    }

    #[test]
    fn json_stays_valid_and_otherwise_untouched() {
        let redactor = knowing(&["nation", "12345678"]);
        let text = r#"{"a": "\nation", "b": 12345678, "nation": 0.10000000000000000001}"#;
        assert_eq!(
            redactor.json(text.into()),
            r#"{"a": "\nation", "b": "[REDACTED]", "[REDACTED]": 0.10000000000000000001}"#
        );
    }

    #[test]
    fn overlapping_secrets_both_go() {
        assert_eq!(knowing(&["abcdefgh", "efghijkl"]).text("<abcdefghijkl>"), "<[REDACTED]>");
    }

    proptest! {
        #![proptest_config(crate::common::seeded())]

        #[test]
        fn no_spelling_survives(secret in "[!-~é][ -~é\n]{4,20}[!-~]", around in "[a-z]{0,3}") {
            let redactor = knowing(&[&secret]);
            let nested = json!(secret).to_string();
            let percent = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
            let both = utf8_percent_encode(&nested[1..nested.len() - 1], NON_ALPHANUMERIC).to_string();
            for spelling in [&secret, &nested[1..nested.len() - 1], &percent, &both, &percent.replace("%20", "%2B")] {
                let clean = redacted(&redactor, json!([format!("{around}{spelling}{around}")]).to_string());
                let clean = clean[0].as_str().unwrap();
                prop_assert!(clean.contains(MASK) && !clean.contains(spelling), "{clean}");
            }
        }
    }
}
