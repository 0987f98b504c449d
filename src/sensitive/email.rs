//! Email addresses, in any script.

use std::ops::Range;

/// Names such as `logo@2x.png` look like addresses. None of these endings is a top-level domain.
const FILE_ENDINGS: &[&str] =
    &["png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "js", "mjs", "ts", "css", "json", "patch", "service"];

/// Reports each address. Reading stops at the next `@` on either side, so no character is read more than twice.
pub(super) fn find(text: &str, mut report: impl FnMut(Range<usize>)) {
    for at in memchr::memchr_iter(b'@', text.as_bytes()) {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let Some(domain) = domain(after) else { continue };
        let rest = &after[domain.len()..];
        let mut name = local_part(before);
        // These underscores are Markdown's emphasis.
        if rest.starts_with('_') {
            name = name.trim_start_matches('_');
        }
        let is_git_remote = name == "git" && rest.starts_with([':', '/']);
        if !name.is_empty() && !is_git_remote {
            report(at - name.len()..text.len() - rest.len());
        }
    }
}

/// The name that `text` ends with. Characters such as `=`, `/` and `|` are legal in one, but far more often precede it.
fn local_part(text: &str) -> &str {
    let allows_unspaced = text.ends_with(is_unspaced);
    let belongs =
        |it| is_letter_or_digit(it, allows_unspaced) || matches!(it, '.' | '_' | '-' | '+' | '%' | '\'' | '’');
    let name = &text[text.trim_end_matches(belongs).len()..];
    let after_ellipsis = name.rsplit("...").next().unwrap_or(name);
    after_ellipsis.trim_start_matches(['.', '-', '+', '\'', '’'])
}

/// The domain that `text` starts with, up to the last label that can be a top-level domain.
fn domain(text: &str) -> Option<&str> {
    let allows_unspaced = text.starts_with(is_unspaced);
    let rest = text.trim_start_matches(|it| is_letter_or_digit(it, allows_unspaced) || matches!(it, '.' | '-'));
    let mut labels = text[..text.len() - rest.len()].split('.').take_while(|label| !label.is_empty());
    let first = labels.next()?;
    let mut position = first.len() + 1;
    let mut last = None;
    for label in labels {
        if let Some(top_level) = top_level_domain(label) {
            last = Some((position, top_level));
        }
        position += label.len() + 1;
    }
    let (start, top_level) = last?;
    // This is a package's version, as in `react@19.0.0-rc.next`.
    let is_version = first.bytes().all(|byte| byte.is_ascii_digit())
        && text[first.len() + 1..].starts_with(|next: char| next.is_ascii_digit());
    (!is_version && !FILE_ENDINGS.contains(&top_level)).then(|| &text[..start + top_level.len()])
}

/// The top-level domain that a label starts with. A dash ends it, unless it is in Punycode.
fn top_level_domain(label: &str) -> Option<&str> {
    if label.starts_with("xn--") {
        return Some(label);
    }
    let word = label.split('-').next()?;
    (word.chars().count() >= 2 && !word.contains(char::is_numeric)).then_some(word)
}

fn is_letter_or_digit(character: char, allows_unspaced: bool) -> bool {
    // The combining accents, and the scripts of India, whose joining marks do not count as letters.
    let is_mark = matches!(character, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{963}' | '\u{966}'..='\u{dff}');
    (character.is_alphanumeric() || is_mark) && (allows_unspaced || !is_unspaced(character))
}

/// Whether a character is Thai, Chinese, Japanese or Korean. Those put no space between an address and the next word.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{3000}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}
