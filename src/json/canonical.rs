//! A digest that is the same for every way of writing the same JSON.
//!
//! Key order, escapes and `1` against `1.0` make no difference. Integers above 2^53 do, which rules
//! out RFC 8785. Stored fingerprints depend on this encoding: it must never change.

use serde_json::Value;

use super::strict;
use crate::crypto::digest::{Digest, Hasher};

pub(crate) fn digest<'a>(members: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Digest {
    let mut hasher = Hasher::new();
    hash_object(&mut hasher, members.into_iter().collect());
    hasher.finish()
}

fn hash_object(hasher: &mut Hasher, mut members: Vec<(&String, &Value)>) {
    members.sort_unstable_by_key(|(key, _)| *key);
    hasher.field("object").field((members.len() as u64).to_be_bytes());
    for (key, member) in members {
        hash_value(hasher.field(key), member);
    }
}

fn hash_value(hasher: &mut Hasher, value: &Value) {
    match value {
        Value::Null => {
            hasher.field("null");
        }
        Value::Bool(flag) => {
            hasher.field(if *flag { "true" } else { "false" });
        }
        Value::String(text) => {
            hasher.field("string").field(text);
        }
        Value::Number(number) => {
            if let Some(whole) = strict::integer(number) {
                hasher.field("integer").field(whole.to_be_bytes());
            } else {
                hasher.field("float").field(number.as_f64().unwrap_or_default().to_be_bytes());
            }
        }
        Value::Array(items) => {
            hasher.field("array").field((items.len() as u64).to_be_bytes());
            for item in items {
                hash_value(hasher, item);
            }
        }
        Value::Object(members) => hash_object(hasher, members.iter().collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest_of(text: &str) -> Digest {
        digest(&crate::json::into_object(strict::parse(text.as_bytes()).unwrap()))
    }

    #[test]
    fn spelling_makes_no_difference() {
        assert_eq!(
            digest_of(r#"{"a":1,"b":{"x":"é","y":[0,100]}}"#),
            digest_of(r#"{"b":{"y":[-0.0,1e2],"x":"\u00e9"},"a":1.0}"#)
        );
    }

    #[test]
    fn different_values_have_different_digests() {
        let texts =
            ["9007199254740992", "9007199254740993", "\"1\"", "1", "1.5", "[1]", "[[],1]", "[[1]]", "null", "{}", "[]"];
        let digests: std::collections::HashSet<_> =
            texts.iter().map(|text| digest_of(&format!(r#"{{"a":{text}}}"#))).collect();
        assert_eq!(digests.len(), texts.len());
    }
}
