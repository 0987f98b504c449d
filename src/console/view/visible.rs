//! Writes anyone's text as HTML in which nothing is hidden or reordered.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use askama::filters::{Escaper, Html};
use regex::{Captures, Regex};

use crate::text::{INVISIBLE_CHARACTER, escape_invisible};

/// The letters of Hebrew, Arabic and the other scripts that are written from right to left.
const RIGHT_TO_LEFT: &str =
    r"[\x{590}-\x{8ff}\x{fb1d}-\x{fdff}\x{fe70}-\x{fefe}\x{10800}-\x{10fff}\x{1e800}-\x{1efff}]";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// A line break is marked like any other invisible character.
    OneLine,
    /// Line breaks and tabs are kept.
    Lines,
    /// One line, in which the characters outside ASCII are highlighted.
    Name,
}

/// An invisible character is replaced by its code point. A run of right-to-left words stays legible, but is underlined
/// and isolated, so that it cannot move the digits and punctuation around it.
pub(super) fn to_html(text: &str, style: Style) -> Result<String, fmt::Error> {
    static SPECIAL: LazyLock<Regex> = LazyLock::new(|| {
        let word = format!("[{RIGHT_TO_LEFT}--{INVISIBLE_CHARACTER}]+");
        // The blank Braille pattern is a symbol to Unicode, and looks like a space.
        Regex::new(&format!(r"(?<words>{word}(?: {word})*)|{INVISIBLE_CHARACTER}|\x{{2800}}")).expect("a valid regex")
    });
    let mut html =
        String::from(if style == Style::Lines { r#"<bdi dir="ltr" class="lines">"# } else { r#"<bdi dir="ltr">"# });
    let mut written = 0;
    for found in SPECIAL.captures_iter(text) {
        let special = found.get_match();
        write_legible(&mut html, &text[written..special.start()], style)?;
        written = special.end();
        match special.as_str() {
            words if found.name("words").is_some() => {
                write!(html, r#"<bdi class="right-to-left" title="Right-to-left text">{words}</bdi>"#)?;
            }
            "\n" | "\t" if style == Style::Lines => html += special.as_str(),
            character => {
                let code = character.chars().next().map_or(0, u32::from);
                write!(html, r#"<mark class="invisible" title="An invisible character">U+{code:04X}</mark>"#)?;
            }
        }
    }
    write_legible(&mut html, &text[written..], style)?;
    Ok(html + "</bdi>")
}

fn write_legible(html: &mut String, text: &str, style: Style) -> fmt::Result {
    // The ellipsis is how a shortened name ends.
    static OUTSIDE_ASCII: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[^\x00-\x7f…]+").expect("a valid regex"));
    let mut written = 0;
    if style == Style::Name {
        for found in OUTSIDE_ASCII.find_iter(text) {
            Html.write_escaped_str(&mut *html, &text[written..found.start()])?;
            write!(html, r#"<mark class="outside-ascii" title="Not ASCII">{}</mark>"#, found.as_str())?;
            written = found.end();
        }
    }
    Html.write_escaped_str(html, &text[written..])
}

/// Puts back the characters that [`escape_invisible`] has replaced, so that [`to_html`] shows them as it does elsewhere.
pub(super) fn unescape_invisible(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\\|(?:\\ud[89ab][0-9a-f]{2})?\\u[0-9a-f]{4}").expect("a valid regex"));
    ESCAPE.replace_all(text, |found: &Captures| {
        let character = serde_json::from_str::<String>(&format!("\"{}\"", &found[0])).ok();
        character.filter(|character| escape_invisible(character) == found[0]).unwrap_or_else(|| found[0].to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The HTML without its elements' attributes.
    fn outline(text: &str, style: Style) -> String {
        let html = to_html(text, style).unwrap();
        Regex::new(r"<(\w+) [^>]*>").unwrap().replace_all(&html, "<$1>").into_owned()
    }

    #[test]
    fn markup_stays_text_and_invisible_characters_are_named() {
        assert_eq!(
            outline("<b>é\u{202e}\"\u{e0041}\n\u{61c}", Style::OneLine),
            "<bdi>&#60;b&#62;é<mark>U+202E</mark>&#34;<mark>U+E0041</mark><mark>U+000A</mark><mark>U+061C</mark></bdi>"
        );
        assert_eq!(outline("a\r\n\tb", Style::Lines), "<bdi>a<mark>U+000D</mark>\n\tb</bdi>");
    }

    #[test]
    fn only_a_name_has_its_letters_outside_ascii_marked() {
        assert_eq!(
            outline("\u{430}m<\u{1b}…", Style::Name),
            "<bdi><mark>\u{430}</mark>m&#60;<mark>U+001B</mark>…</bdi>"
        );
        assert_eq!(outline("\u{430}m", Style::OneLine), "<bdi>\u{430}m</bdi>");
    }

    #[test]
    fn only_the_escapes_of_invisible_characters_are_undone() {
        assert_eq!(
            unescape_invisible(r"\u001b\udb40\udc41 \u0041 \\u001b \ud800"),
            "\u{1b}\u{e0041} \\u0041 \\\\u001b \\ud800"
        );
    }

    #[test]
    fn right_to_left_words_are_isolated_from_the_digits_around_them() {
        assert_eq!(outline("10 אב גד 20", Style::OneLine), "<bdi>10 <bdi>אב גד</bdi> 20</bdi>");
    }
}
