//! Cuts a message down to its outline, which still says which request it answers and whether that succeeded.

/// The members of a message are kept, and those of its `result` or `error`.
const KEPT_LEVELS: usize = 2;
const MAX_KEPT_STRING: usize = 64;
/// Text that cannot be cut down to this is no ordinary message.
const MAX_OUTLINE: usize = 8 << 10;

/// Empties the deeper objects and arrays of `text`, and its long strings.
///
/// `text` may be only the start of a message. The outline of that, followed by the rest of the message, has the same
/// outline as the whole. So a message of any size can be read in little memory.
pub(crate) fn outline(mut text: &[u8]) -> Option<Vec<u8>> {
    let is_batch = text.trim_ascii_start().starts_with(b"[");
    let kept_levels = KEPT_LEVELS + usize::from(is_batch);
    let mut outline = Vec::new();
    let mut open_brackets = Vec::new();
    let mut open_string = None;
    while let [byte, rest @ ..] = text {
        text = rest;
        let is_kept = open_brackets.len() <= kept_levels;
        match byte {
            b'"' => {
                let Some(length) = string_length(text) else {
                    open_string = Some(text);
                    break;
                };
                if is_kept {
                    outline.push(b'"');
                    outline
                        .extend(Some(&text[..length]).filter(|string| is_short_and_plain(string)).unwrap_or_default());
                    outline.push(b'"');
                }
                text = &text[length + 1..];
            }
            b'{' | b'[' => {
                outline.extend(is_kept.then_some(byte));
                open_brackets.push(*byte);
            }
            b'}' | b']' => {
                open_brackets.pop();
                outline.extend((open_brackets.len() <= kept_levels).then_some(byte));
            }
            _ => outline.extend((is_kept && !byte.is_ascii_whitespace()).then_some(byte)),
        }
        if outline.len() + open_brackets.len() > MAX_OUTLINE {
            return None;
        }
    }
    outline.extend(open_brackets.iter().skip(kept_levels + 1));
    if let Some(start) = open_string {
        outline.push(b'"');
        // The escape in place of a long start has the whole string emptied later.
        outline.extend(if is_short_and_plain(start) { start } else { br"\n" });
        outline.extend(ends_in_escape(start).then_some(b'\\'));
    }
    Some(outline)
}

/// `text` follows an opening quote. `None` if the string does not end in it.
pub(super) fn string_length(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'"', text).find(|quote| !ends_in_escape(&text[..*quote]))
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

fn is_short_and_plain(string: &[u8]) -> bool {
    string.len() <= MAX_KEPT_STRING && string.is_ascii() && !string.contains(&b'\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outline_is_the_same_wherever_the_message_is_cut() {
        let long = "é\\\"}\\\\".repeat(20);
        let message = format!(
            r#"{{"result": {{"content":[{{"a":["{long}",{{"id":8}}]}},2],"note":"{long}","isError":true}}, "id":"7"}}"#
        );
        let expected = r#"{"result":{"content":[],"note":"","isError":true},"id":"7"}"#;
        for (text, expected) in
            [(message.clone(), expected.to_owned()), (format!("[{message}]"), format!("[{expected}]"))]
        {
            for size in 1..=text.len() {
                let add = |so_far: Vec<u8>, chunk: &[u8]| outline(&[&so_far, chunk].concat()).unwrap();
                assert_eq!(str::from_utf8(&text.as_bytes().chunks(size).fold(Vec::new(), add)), Ok(&*expected));
            }
        }
    }

    #[test]
    fn other_text_has_no_outline() {
        for text in ["x", "[", r#"{"a":1,"#] {
            assert_eq!(outline(text.repeat(MAX_OUTLINE + 1).as_bytes()), None);
        }
    }
}
