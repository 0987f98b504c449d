//! Translates the JavaScript regexes in schemas for the validator's regex engine.

use std::sync::LazyLock;

use regex::Regex;

const CLASS_ESCAPES: [&str; 6] = [r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"];
const METACHARACTERS: &str = r"^$\.*+?()[]{}|/";

/// Rewrites the syntax that JavaScript accepts and that the validator's engine would refuse or interpret differently.
pub(super) fn translate_pattern(pattern: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)\\[pPu]\{\w+(=\w+)?\}|\\.|\{\d+,?\d*\}|\[\^\]|.").expect("a valid regex"));
    let tokens: Vec<_> = TOKEN.find_iter(pattern).map(|token| token.as_str()).collect();
    let is_class_escape = |index: usize| tokens.get(index).is_some_and(|token| CLASS_ESCAPES.contains(token));
    let mut translated = String::new();
    let mut in_class = false;
    for (index, token) in tokens.iter().copied().enumerate() {
        let escaped = token.strip_prefix('\\').and_then(|rest| rest.parse::<char>().ok());
        match (token, escaped) {
            ("[^]", _) if !in_class => translated += r"[\s\S]",
            ("[", _) if in_class => translated += r"\[",
            ("-", _) if in_class && (is_class_escape(index - 1) || is_class_escape(index + 1)) => translated += r"\x2d",
            ("{" | "}", _) => translated.extend([r"\", token]),
            // JavaScript lets any punctuation be escaped, as in `\:`. This engine would read `\<` as a word boundary.
            (_, Some(escaped)) if !escaped.is_ascii_alphanumeric() && !METACHARACTERS.contains(escaped) => {
                if escaped.is_ascii() {
                    translated += &format!(r"\x{:02x}", u32::from(escaped));
                } else {
                    translated.push(escaped);
                }
            }
            _ => translated += token,
        }
        in_class = if in_class { !["]", "[^]"].contains(&token) } else { token == "[" };
    }
    translated
}
