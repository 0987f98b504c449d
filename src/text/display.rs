//! Makes untrusted text safe to show in a terminal, a log or an error message.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};

/// A regular expression for one control character or invisible character.
pub(crate) const INVISIBLE_CHARACTER: &str = r"[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}--\x20]";

/// Replaces control characters and invisible characters with `\uXXXX` escapes.
pub(crate) fn escape_invisible(text: &str) -> Cow<'_, str> {
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(INVISIBLE_CHARACTER).expect("a valid regex"));
    // Without an early exit, the compiler tests many bytes at once.
    if text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    INVISIBLE.replace_all(text, |found: &Captures| {
        found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
    })
}

/// At most `limit` bytes of `text`, ending in an ellipsis where it was cut.
pub(crate) fn truncate(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
}

/// A name or a key that a peer chose, shortened, escaped and put in backticks for a message.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", escape_invisible(&truncate(text, 200)))
}

/// The count with its noun, such as `1 tool` or `2 tools`.
pub(crate) fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration in the largest unit that measures it exactly, such as `1 day` or `90 minutes`.
pub(crate) fn duration_in_words(duration: Duration) -> String {
    let millis = usize::try_from(duration.as_millis()).unwrap_or(usize::MAX);
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second")];
    let (size, unit) = units.into_iter().find(|(size, _)| millis.is_multiple_of(*size)).unwrap_or((1, "millisecond"));
    count(millis / size, unit)
}

/// A duration as it reads after "per", such as `day` or `7 days`.
pub(crate) fn period(duration: Duration) -> String {
    duration_in_words(duration).trim_start_matches("1 ").to_owned()
}

/// An error and all its causes on one line.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_escaped() {
        assert_eq!(escape_invisible("a\x1b[2J\n\u{202e}é b\u{e0041}"), r"a\u001b[2J\u000a\u202eé b\udb40\udc41");
    }

    #[test]
    fn a_period_is_in_its_largest_exact_unit() {
        let periods = [86_400, 604_800, 5400, 11].map(|seconds| period(Duration::from_secs(seconds)));
        assert_eq!(periods, ["day", "7 days", "90 minutes", "11 seconds"]);
    }

    #[test]
    fn clipping_keeps_whole_characters() {
        assert_eq!(truncate("aéé", 4), "aé…");
    }
}
