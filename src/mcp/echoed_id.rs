//! Reads the id of one of the gateway's requests, however a server writes it back.
//!
//! The official clients take `"7"`, `7.0` and `7e0` for the id 7.

use serde_json::Value;

use crate::json::lenient;

pub(crate) fn from_value(id: &Value) -> Option<u64> {
    match id {
        Value::Number(number) => number.as_u64().or_else(|| whole(number.as_f64()?)),
        Value::String(text) => from_text(text.as_bytes()),
        _ => None,
    }
}

/// `text` is a number without quotes.
pub(crate) fn from_text(text: &[u8]) -> Option<u64> {
    whole(str::from_utf8(text).ok()?.trim().parse().ok()?)
}

/// The request that a message was meant to answer, though the message cannot be parsed. `None` for anything else
/// that has an id, such as a server's own request or a line of its log.
pub(crate) fn in_malformed_response(text: &[u8]) -> Option<u64> {
    let mut id = None;
    let mut has_version = false;
    let mut has_method = false;
    let mut has_reply = false;
    let mut has_other_members = false;
    for (key, value) in lenient::outer_members(text) {
        match key {
            br#""id""# => id = Some(value),
            br#""jsonrpc""# => has_version = true,
            br#""method""# => has_method = value != b"null",
            br#""result""# | br#""error""# => has_reply |= value != b"null",
            _ => has_other_members = true,
        }
    }
    let is_response = if has_version { has_reply || !has_method } else { has_reply && !has_other_members };
    from_value(&serde_json::from_slice(id.filter(|_| is_response)?).ok()?)
}

fn whole(number: f64) -> Option<u64> {
    let is_id = number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number);
    is_id.then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_spelling_of_the_same_number_is_the_same_id() {
        let read = |text: &str| from_value(&serde_json::from_str(text).unwrap());
        for text in ["70", "70.0", "7E1", r#""70""#, r#"" 70.0""#] {
            assert_eq!(read(text), Some(70), "{text}");
        }
        for text in ["70.5", "-70", r#""70a""#, r#""""#, r#""NaN""#, "[70]", "true", "null"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn only_a_response_names_a_request() {
        for (text, id) in [
            (r#"{"jsonrpc":"2.0","id":7}"#, Some(7)),
            (r#"{"jsonrpc":"2.0","id":"7","result":{"id":8,"text":"cut"#, Some(7)),
            (r#"{"result":{"id":8,"a":undefined},"id":7}"#, Some(7)),
            (r#"{"jsonrpc":"2.0","id":7,"method":"roots/list","params":oops,"result":null}"#, None),
            (r#"{"jsonrpc":"2.0","result":{"id":7,oops}}"#, None),
            (r#"{"level":"info","id":7,"result":"ok"}"#, None),
        ] {
            assert_eq!(in_malformed_response(text.as_bytes()), id, "{text}");
        }
    }
}
