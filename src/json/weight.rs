//! Estimates the memory that a text takes as a tree, before it is parsed.

use serde_json::Value;

use super::outline::string_length;

/// An array or an object has room for about this many values as soon as it has one.
const FIRST_CAPACITY: usize = 4;
/// A member's key and hash, and its place in the object's index.
const MEMBER_BYTES: usize = 56;

/// The bytes of the tree's nodes. Its strings come on top, and take no more than the text.
pub(crate) fn tree_weight(mut text: &[u8]) -> usize {
    let mut weight = 0;
    while let [byte, rest @ ..] = text {
        text = rest;
        match byte {
            b'"' => text = string_length(text).map_or(&[], |length| &text[length + 1..]),
            b'{' | b'[' if !matches!(text.first(), Some(b'}' | b']')) => weight += FIRST_CAPACITY * size_of::<Value>(),
            // A collection grows by doubling, so on average a third of it is unused.
            b',' => weight += size_of::<Value>() * 3 / 2,
            b':' => weight += MEMBER_BYTES,
            _ => {}
        }
    }
    weight
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_weighs_and_the_same_characters_in_a_string_do_not() {
        let nested = r#"{"a":{"a":[1,2]}}"#;
        assert!(tree_weight(nested.as_bytes()) > 1000);
        assert_eq!(tree_weight(Value::from(nested).to_string().as_bytes()), 0);
    }
}
