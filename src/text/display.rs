//! Makes untrusted text safe to show in a terminal, a log or an error message.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Replaces control characters and invisible characters with `\uXXXX` escapes.
pub(crate) fn escape_invisible(text: &str) -> Cow<'_, str> {
    static INVISIBLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}--\x20]").expect("a valid regex"));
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
    fn clipping_keeps_whole_characters() {
        assert_eq!(truncate("aéé", 4), "aé…");
    }
}
