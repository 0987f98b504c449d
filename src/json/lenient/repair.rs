//! Rewrites text that JavaScript or Python can read as JSON that every parser reads the same way.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::tokens::{is_white_space, tokens};
use crate::json::MAX_DEPTH;

/// Bounds the memory that the search for repeated keys takes.
const MAX_KEYS_PER_OBJECT: usize = 10_000;

/// The members that have been written of an object that is still open.
#[derive(Default)]
struct OpenObject {
    /// Where each member starts in the output.
    starts: Vec<usize>,
    /// The index in `starts` of the last member with each key.
    by_key: HashMap<String, usize>,
}

/// Makes these changes, and copies everything else:
///
/// - Invalid UTF-8 and half a surrogate pair become U+FFFD.
/// - `NaN`, `Infinity` and a number too large for a float become `null`, as in `JSON.stringify`.
/// - Of the members with one key, only the last is kept.
///
/// `None` if a member named `exact_key` would change, or if the text is beyond repair. The output may still have
/// errors of syntax, so it must be parsed.
pub(crate) fn repair(text: &[u8], exact_key: &str) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(text.len());
    // An array has an entry too, which stays empty.
    let mut open: Vec<OpenObject> = Vec::new();
    let mut string_start = 0;
    let mut must_be_exact = false;
    for token in tokens(text) {
        match token {
            b"{" | b"[" if open.len() == MAX_DEPTH => return None,
            b"{" | b"[" => open.push(OpenObject::default()),
            b"}" | b"]" => _ = open.pop()?,
            b"," => must_be_exact = false,
            b":" => {
                let key: String = serde_json::from_slice(&out[string_start..]).ok()?;
                must_be_exact = key == exact_key;
                let object = open.last_mut()?;
                if object.starts.len() == MAX_KEYS_PER_OBJECT || must_be_exact && object.by_key.contains_key(&key) {
                    return None;
                }
                object.add_member(key, string_start, &mut out);
            }
            [b'"', ..] => {
                string_start = out.len();
                write_string(token, &mut out);
                if must_be_exact && out[string_start..] != *token {
                    return None;
                }
                continue;
            }
            b"true" | b"false" | b"null" => {}
            _ if is_white_space(token) => {}
            number => {
                if !str::from_utf8(number).ok()?.parse::<f64>().ok()?.is_finite() {
                    out.extend_from_slice(b"null");
                    continue;
                }
            }
        }
        out.extend_from_slice(token);
    }
    Some(out)
}

impl OpenObject {
    /// An earlier member with the same key is overwritten with spaces, together with its comma.
    fn add_member(&mut self, key: String, start: usize, out: &mut [u8]) {
        let earlier = self.by_key.insert(key, self.starts.len());
        self.starts.push(start);
        if let Some(index) = earlier {
            out[self.starts[index]..self.starts[index + 1]].fill(b' ');
        }
    }
}

fn write_string(string: &[u8], out: &mut Vec<u8>) {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
        let half = r"\\u[dD][89a-fA-F][[:xdigit:]]{2}";
        Regex::new(&format!(r"{pair}|(?<half>{half})|\\\\")).expect("a valid regex")
    });
    let text = String::from_utf8_lossy(string);
    let replace = |escape: &Captures| escape.name("half").map_or(&escape[0], |_| r"\ufffd").to_owned();
    out.extend_from_slice(ESCAPE.replace_all(&text, replace).as_bytes());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::json::parse;

    fn repaired(text: &[u8]) -> Option<Value> {
        parse(&repair(text, "uri")?).ok()
    }

    #[test]
    fn the_output_is_what_a_lenient_parser_reads() {
        assert_eq!(
            repaired(br#"{"a":1,"b":{"c":1,"c":2},"\u0061":2,"a":3}"#),
            Some(json!({ "a": 3, "b": { "c": 2 } }))
        );
        assert_eq!(repaired(br#"[NaN,-Infinity,1e999,"NaN"]"#), Some(json!([null, null, null, "NaN"])));
        assert_eq!(repaired(br#""\ud83d\ud83d\ude00\\ud83d""#), Some(json!("\u{fffd}😀\\ud83d")));
        assert_eq!(repaired(b"\"caf\xe9\""), Some(json!("caf\u{fffd}")));
    }

    #[test]
    fn valid_text_keeps_its_bytes() {
        let text = br#"{"uri": "a\/\u00e9", "n": [1.000000000000000001, true, null]}"#;
        assert_eq!(repair(text, "uri").unwrap(), text);
    }

    #[test]
    fn the_exact_member_is_never_changed_and_broken_syntax_stays_broken() {
        let texts: [&[u8]; 6] = [
            br#"{"uri":"a","\u0075ri":"b"}"#,
            br#"{"uri":"\ud800"}"#,
            b"{\"uri\": \"\xe9\"}",
            b"[1 2]",
            b"[undefined]",
            br#"{"a":"cut"#,
        ];
        for text in texts {
            assert_eq!(repaired(text), None, "{}", text.escape_ascii());
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_text_causes_a_panic(text in r#"(\{|\}|\[|\]|:|,|"|"a":|"a":1,|\\|\\ud800|NaN|1| |é){0,24}"#) {
            let _ = repair(text.as_bytes(), "uri");
            let _ = crate::json::lenient::outer_members(text.as_bytes()).count();
        }
    }
}
