//! Splits text that may not be valid JSON into tokens.

const WHITE_SPACE: &[u8] = b" \t\r\n";
const PUNCTUATION: &[u8] = b"{}[]:,";

/// Each token is a punctuation mark, a string with its quotes, a run of white space, or a word such as a number.
/// Together they are the whole text.
pub(super) fn tokens(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match text.first()? {
            b'"' => string_length(text),
            first if PUNCTUATION.contains(first) => 1,
            first if WHITE_SPACE.contains(first) => text.iter().take_while(|byte| WHITE_SPACE.contains(byte)).count(),
            _ => text.iter().take_while(|byte| is_in_word(**byte)).count(),
        };
        text.split_off(..length)
    })
}

pub(super) fn is_white_space(token: &[u8]) -> bool {
    token.first().is_some_and(|first| WHITE_SPACE.contains(first))
}

/// For each member of the object that `text` starts with: its key in quotes, and the first token of its value.
/// The object may be malformed or cut short.
pub(crate) fn outer_members(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut tokens = tokens(text).filter(|token| !is_white_space(token)).peekable();
    let mut depth = usize::from(tokens.next().is_some_and(|first| first == b"{"));
    std::iter::from_fn(move || {
        while depth > 0 {
            match tokens.next()? {
                b"{" | b"[" => depth += 1,
                b"}" | b"]" => depth -= 1,
                key if depth == 1 && tokens.next_if(|next| *next == b":").is_some() => {
                    return Some((key, *tokens.peek()?));
                }
                _ => {}
            }
        }
        None
    })
}

fn is_in_word(byte: u8) -> bool {
    byte != b'"' && !PUNCTUATION.contains(&byte) && !WHITE_SPACE.contains(&byte)
}

/// A string that is never closed takes the rest of the text.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(text: &str) -> Vec<String> {
        let show = |(key, value): (&[u8], &[u8])| String::from_utf8([key, value].concat()).unwrap();
        outer_members(text.as_bytes()).map(show).collect()
    }

    #[test]
    fn only_the_first_objects_own_members_are_found() {
        assert_eq!(members(r#" {"a": {"id": 1, "b": [oops,]}, "c": "\"id\": 2", "id" : 3}{"id": 4}"#).len(), 3);
        assert_eq!(members(r#"{"id": 3, "a": {"b": "cut\"#), [r#""id"3"#, r#""a"{"#]);
        assert!(members(r#"sent {"id": 3}"#).is_empty());
    }
}
