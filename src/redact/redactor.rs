//! Replaces secrets in text and JSON, including their JSON-escaped, HTML-escaped and percent-encoded forms.
//!
//! This prevents accidental leaks only. A malicious server can use any other encoding.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use regex::Captures;
use secrecy::{ExposeSecret, SecretString};

use super::{embedded_credentials, spelling};
use crate::json::SCALARS;

/// Shorter secrets are not redacted, because they would often match ordinary text.
pub(crate) const MIN_LENGTH: usize = 6;
pub(crate) const MASK: &str = "[REDACTED]";

/// A set of secrets to redact. Clones share the set until one of them adds to it.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    /// `None` while the set is empty, so that an empty redactor needs no allocation.
    secrets: Option<Arc<[Arc<SecretString>]>>,
}

impl Redactor {
    pub(crate) fn add(&mut self, secret: Arc<SecretString>) {
        if self.should_add(&secret) {
            self.append(&[secret]);
        }
    }

    /// Also adds the credentials inside the secret. Finding them is slow, so this is for when a secret is loaded.
    pub(crate) fn add_with_embedded(&mut self, secret: Arc<SecretString>) {
        let embedded = embedded_credentials(secret.expose_secret());
        self.add(secret);
        for credential in embedded {
            self.add(Arc::new(credential.into()));
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        if self.secrets.is_none() {
            self.secrets = other.secrets.clone();
        } else if other.secrets.is_some() && other.secrets().iter().all(|secret| self.should_add(secret)) {
            self.append(other.secrets());
        } else {
            for secret in other.secrets() {
                self.add(secret.clone());
            }
        }
    }

    /// Adds each line of every multi-line secret, for text that is redacted one line at a time.
    pub(crate) fn by_line(mut self) -> Self {
        let multi_line = self.secrets().iter().map(|secret| secret.expose_secret()).filter(|text| text.contains('\n'));
        let lines: Vec<SecretString> = multi_line.flat_map(str::lines).map(|line| line.trim().into()).collect();
        for line in lines {
            self.add(Arc::new(line));
        }
        self
    }

    pub(crate) fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        mask(text, self.find(text.as_bytes()).collect())
    }

    /// Like [`Self::text`], for text that may have been [cut](crate::text::truncate) in the middle of a secret. A
    /// beginning that is shorter than [`MIN_LENGTH`] stays.
    pub(crate) fn truncated_text(&self, text: &str) -> String {
        let Some(kept) = text.strip_suffix('…') else { return self.text(text).into_owned() };
        let begins_secret = |end: &[u8]| {
            end.len() >= MIN_LENGTH
                && self.secrets().iter().any(|secret| spelling::is_beginning(secret.expose_secret(), end))
        };
        let start = kept.char_indices().map(|(at, _)| at).find(|at| begins_secret(&kept.as_bytes()[*at..]));
        let found = self.find(text.as_bytes()).chain(start.map(|start| start..kept.len()));
        mask(text, found.collect()).into_owned()
    }

    /// Redacts each scalar separately, so that valid JSON stays valid and the other bytes are unchanged.
    pub(crate) fn json(&self, json: Bytes) -> Bytes {
        if self.find(&json).next().is_none() {
            return json;
        }
        let text = String::from_utf8_lossy(&json);
        let clean = SCALARS.replace_all(&text, |scalar: &Captures| {
            let scalar = &scalar[0];
            if self.find(scalar.as_bytes()).next().is_none() {
                return scalar.to_owned();
            }
            // A number, or a string with half a surrogate pair, is replaced as a whole.
            let clean =
                serde_json::from_str::<String>(scalar).map_or(MASK.to_owned(), |text| self.text(&text).into_owned());
            serde_json::Value::from(clean).to_string()
        });
        clean.into_owned().into()
    }

    /// Whether every secret is ASCII, and so has the same bytes in UTF-8 as in the older character sets.
    pub(crate) fn is_ascii(&self) -> bool {
        self.secrets().iter().all(|secret| secret.expose_secret().is_ascii())
    }

    fn secrets(&self) -> &[Arc<SecretString>] {
        self.secrets.as_deref().unwrap_or_default()
    }

    /// Replaces the shared set with a larger one, in one allocation.
    fn append(&mut self, secrets: &[Arc<SecretString>]) {
        self.secrets = Some(self.secrets().iter().chain(secrets).cloned().collect());
    }

    fn should_add(&self, secret: &Arc<SecretString>) -> bool {
        let text = secret.expose_secret();
        let is_same = |known: &Arc<SecretString>| Arc::ptr_eq(known, secret) || known.expose_secret() == text;
        text.len() >= MIN_LENGTH && !self.secrets().iter().any(is_same)
    }

    fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let secrets = self.secrets().iter().map(|secret| secret.expose_secret());
        // No spelling of a secret is shorter than the secret itself.
        secrets.filter(|secret| secret.len() <= text.len()).flat_map(move |secret| spelling::find(secret, text))
    }
}

/// Replaces the ranges, which may overlap.
fn mask(text: &str, mut found: Vec<Range<usize>>) -> Cow<'_, str> {
    if found.is_empty() {
        return text.into();
    }
    found.sort_by_key(|range| range.start);
    let mut clean = String::new();
    let mut copied = 0;
    for range in found {
        if let Some(before) = text.get(copied..range.start) {
            clean.extend([before, MASK]);
        }
        copied = copied.max(range.end);
    }
    (clean + text.get(copied..).unwrap_or_default()).into()
}

impl FromIterator<Arc<SecretString>> for Redactor {
    fn from_iter<I: IntoIterator<Item = Arc<SecretString>>>(secrets: I) -> Self {
        let mut redactor = Self::default();
        for secret in secrets {
            redactor.add(secret);
        }
        redactor
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn redactor_for(secrets: &[&str]) -> Redactor {
        let mut redactor = Redactor::default();
        for secret in secrets {
            redactor.add(Arc::new((*secret).into()));
        }
        redactor
    }

    fn redacted(redactor: &Redactor, json: String) -> Value {
        serde_json::from_slice(&redactor.json(json.into())).unwrap()
    }

    #[test]
    fn each_encoders_spelling_is_found() {
        let redactor = redactor_for(&["k/é &\"😀=x"]);
        for spelling in
            [r#"k\/\u00e9 \u0026\"\ud83d\uDE00=x"#, "k%2f%C3%A9+%26%22%F0%9F%98%80%3Dx", r#"\u006b/é &\\\"😀%253dx"#]
        {
            assert_eq!(
                redacted(&redactor, format!(r#"{{"a":"<{spelling}>"}}"#)),
                json!({ "a": "<[REDACTED]>" }),
                "{spelling}"
            );
        }
    }

    #[test]
    fn json_stays_valid_and_otherwise_untouched() {
        let redactor = redactor_for(&["nation", "12345678"]);
        let text = r#"{"a": "\nation", "b": 12345678, "nation": 0.10000000000000000001}"#;
        assert_eq!(
            redactor.json(text.into()),
            r#"{"a": "\nation", "b": "[REDACTED]", "[REDACTED]": 0.10000000000000000001}"#
        );
    }

    #[test]
    fn a_secret_is_redacted_wherever_any_spelling_of_it_is_cut() {
        let redactor = redactor_for(&["key/<inner-part> end", "inner-part"]);
        for spelling in [
            "key/<inner-part> end",
            "key%2F%3Cinner%2Dpart%3E+end",
            r"key\/\u003cinner-part\u003e end",
            "key&#x2F;&amp;lt;inner-part&gt; end",
        ] {
            for length in MIN_LENGTH..=spelling.len() {
                let cut = format!("a-{}…", &spelling[..length]);
                assert_eq!(redactor.truncated_text(&cut), "a-[REDACTED]…", "{cut}");
            }
        }
        assert_eq!(redactor.truncated_text("a-key/other…"), "a-key/other…");
    }

    #[test]
    fn overlapping_secrets_are_both_redacted() {
        assert_eq!(redactor_for(&["abcdefgh", "efghijkl"]).text("<abcdefghijkl>"), "<[REDACTED]>");
    }

    #[test]
    fn adding_to_a_clone_leaves_the_original_unchanged() {
        let original = redactor_for(&["first-secret"]);
        let mut clone = original.clone();
        clone.extend(&redactor_for(&["second-secret"]));
        assert_eq!(clone.text("first-secret second-secret"), "[REDACTED] [REDACTED]");
        assert_eq!(original.text("first-secret second-secret"), "[REDACTED] second-secret");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_spelling_survives(secret in "[!-~é][ -~é\n]{4,20}[!-~]", around in "[a-z]{0,3}") {
            let redactor = redactor_for(&[&secret]);
            let nested = json!(secret).to_string();
            let percent = utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string();
            let both = utf8_percent_encode(&nested[1..nested.len() - 1], NON_ALPHANUMERIC).to_string();
            for spelling in [&secret, &nested[1..nested.len() - 1], &percent, &both, &percent.replace("%20", "%2B")] {
                let clean = redacted(&redactor, json!([format!("{around}{spelling}{around}")]).to_string());
                let clean = clean[0].as_str().unwrap();
                prop_assert!(clean.contains(MASK) && !clean.contains(spelling), "{clean}");
            }
        }
    }
}
