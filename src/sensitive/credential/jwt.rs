//! JSON Web Tokens, signed or encrypted.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

/// How `{"` and a letter start in Base64.
const JSON_START: &str = "eyJ";
/// The length of `{"alg":"none"}` in Base64.
const MIN_HEADER: usize = 19;
const SIGNED_PARTS: usize = 3;
const ENCRYPTED_PARTS: usize = 5;

pub(super) fn find(text: &str, report: &mut impl FnMut(Range<usize>)) {
    static START: LazyLock<Finder> = LazyLock::new(|| Finder::new(JSON_START));
    let mut position = 0;
    while let Some(offset) = START.find(&text.as_bytes()[position..]) {
        let start = position + offset;
        position = end_of_part(text, start);
        if position - start >= MIN_HEADER
            && let Some(end) = end_of_token(text, position)
        {
            report(start..end);
            position = end;
        }
    }
}

/// Where the token ends whose header ends at `position`. One that is cut off counts if its claims have begun.
fn end_of_token(text: &str, mut position: usize) -> Option<usize> {
    let has_claims = text[position..].strip_prefix('.')?.starts_with(JSON_START);
    let most_parts = if has_claims { SIGNED_PARTS } else { ENCRYPTED_PARTS };
    let (mut parts, mut end) = (1, position);
    for part in 2..=most_parts {
        if !text[position..].starts_with('.') {
            break;
        }
        // A part can be empty. A dot at the very end is left to the sentence.
        let start = position + 1;
        position = end_of_part(text, start);
        if position > start {
            (parts, end) = (part, position);
        }
    }
    (has_claims || parts >= SIGNED_PARTS).then_some(end)
}

fn end_of_part(text: &str, start: usize) -> usize {
    let rest = text[start..].trim_start_matches(|it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_'));
    text.len() - rest.len()
}
