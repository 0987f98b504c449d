//! A test's `shows` and `hides`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::file::TestCase;
use crate::offline::decision::{GivenResult, OfflineDecision};
use crate::text::quoted;
use crate::yaml::{Location, Problem};

/// Refuses a test that could not fail.
pub(super) fn check(case: &TestCase, at: &Location) -> Result<(), Problem> {
    let Some(result) = &case.result else {
        return match [("shows", &case.shows), ("hides", &case.hides)].iter().find(|(_, texts)| !texts.is_empty()) {
            Some((key, _)) => Err(at.key(key).key_error(format!("`{key}` needs a `result`"))),
            None if case.expect.is_none() => Err(at.key("name").error("a test needs `expect`")),
            None => Ok(()),
        };
    };
    let given = GivenResult::new(result).to_json();
    match case.hides.iter().position(|text| !has_text(&given, text)) {
        Some(index) => {
            Err(at.key("hides").key(index).error("the `result` does not have this text, so nothing hides it"))
        }
        None => Ok(()),
    }
}

/// A sentence for each text that is shown and should be hidden, or the other way round.
pub(super) fn mismatches(case: &TestCase, actual: &OfflineDecision) -> Vec<String> {
    let is_shown = |text: &&String| actual.result.as_ref().is_some_and(|result| has_text(result, text));
    let missing = case.shows.iter().filter(|text| !is_shown(text));
    let leaked = case.hides.iter().filter(is_shown);
    let missing = missing.map(|text| format!("the result does not show {}", quoted(text)));
    missing.chain(leaked.map(|text| format!("the result does not hide {}", quoted(text)))).collect()
}

/// Looks inside strings too, and inside the JSON and the Base64 that they hold.
fn has_text(value: &Value, text: &str) -> bool {
    fn in_strings(value: &Value, text: &str) -> bool {
        match value {
            Value::String(string) => {
                let decoded = BASE64_STANDARD.decode(string).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                string.contains(text)
                    || serde_json::from_str(string).is_ok_and(|inner| in_strings(&inner, text))
                    || decoded.is_some_and(|decoded| !decoded.is_empty() && in_strings(&decoded.into(), text))
            }
            Value::Array(items) => items.iter().any(|item| in_strings(item, text)),
            Value::Object(members) => members.values().any(|member| in_strings(member, text)),
            _ => false,
        }
    }
    value.to_string().contains(text) || in_strings(value, text)
}
