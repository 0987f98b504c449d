//! The words before a number, which can say what it is.

/// How far back to look, in bytes and in words.
const MAX_BYTES: usize = 64;
const MAX_WORDS: usize = 6;

/// Whether one of `cues` is among the last words of the phrase that `before` ends with. If that phrase is all of
/// `before`, the words of `label` belong to it.
///
/// A phrase starts after a comma, a line break, another number or the like, so in `phone: none, id: 4155550123` the
/// number is no phone. Whatever stands between the last word and the number is skipped, so a cue covers a short list.
pub(super) fn has_cue(before: &str, label: Option<&str>, cues: &[&str]) -> bool {
    let mut words = 0;
    for text in [before, label.unwrap_or_default()] {
        let mut rest = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES))..];
        let is_cut = rest.len() < text.len();
        loop {
            let up_to_word = rest.trim_end_matches(|it: char| !it.is_alphabetic());
            if words == MAX_WORDS || (words > 0 && starts_new_phrase(&rest[up_to_word.len()..])) {
                return false;
            }
            if up_to_word.is_empty() {
                break;
            }
            let word;
            (rest, word) = up_to_word.split_at(start_of_last_word(up_to_word));
            if cues.iter().any(|cue| cue.eq_ignore_ascii_case(word)) {
                return true;
            }
            words += 1;
        }
        if is_cut {
            return false;
        }
    }
    false
}

/// A single digit does not count, because of names such as `phone2_number`.
fn starts_new_phrase(gap: &str) -> bool {
    gap.bytes().any(|byte| matches!(byte, b',' | b';' | b'|' | b'&' | b'\n' | b'\t'))
        || gap.bytes().filter(u8::is_ascii_digit).count() > 1
}

/// A capital after a small letter also starts a word, as in `homePhone`.
fn start_of_last_word(text: &str) -> usize {
    let mut start = text.len();
    let mut is_at_capital = false;
    for (offset, character) in text.char_indices().rev() {
        if !character.is_alphabetic() || (is_at_capital && character.is_ascii_lowercase()) {
            break;
        }
        start = offset;
        is_at_capital = character.is_ascii_uppercase();
    }
    start
}
