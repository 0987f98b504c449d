//! Spellings of one text that other programs take for the same.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;

/// Unicode's normal form C, in which a letter and its accent are one character.
pub(crate) fn compose(text: &str) -> Cow<'_, str> {
    ComposingNormalizerBorrowed::new_nfc().normalize(text)
}

/// Lower case, by way of upper case, so that letters with two small forms, such as `s` and `ſ`, come out the same.
pub(crate) fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
