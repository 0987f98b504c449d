//! Finds the credentials inside a composite secret, such as the password in a database's URL. A server may echo one
//! without the rest.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexSet;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

/// Every message is searched for each credential.
const MAX_CREDENTIALS: usize = 32;
const MIN_LENGTH: usize = 8;

/// The end of a name under which a credential is kept.
const NAME: &str = concat!(
    r"(?i:password|passwd|passphrase|pwd|secret|token|signature|authorization",
    r"|(?:api|access|account|secret|private|subscription)[-_ ]?key|\b(?:key|sig|pass|auth))"
);
static MEMBER_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("{NAME}$")).expect("a valid regex"));

/// In each form, the one group that matches is the credential.
static FORMS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        // The password in a URL, or a token in the place of its user.
        r"://[^/:\s]*:([^/\s]+)@|://([^/:@\s]{20,})@",
        // The password in a connection string without a scheme.
        r"^[^/:@\s]+[:/]([^/\s]\S*)@",
        r"(?i:\b(?:bearer|basic)|^token) +([\w.~+/=-]+)",
        // A quoted value in a connection string.
        &format!(r#"{NAME}\s*[=:]\s*(?:"([^"]+)"|'([^']+)'|\{{([^}}]+)\}})"#),
        // A value in a query, a header or a list of settings.
        &format!(r#"{NAME}\s*[=:]\s*([^"'{{;&\s][^;&\s]*)"#),
        // Between semicolons, a value may also hold `&` and spaces.
        &format!(r#";[\w ]*{NAME}\s*=\s*([^"'{{;\s][^;\n]*)"#),
    ]
    .map(|form| Regex::new(form).expect("a valid regex"))
});

/// Leaves out what could be an ordinary word. To redact the password `postgres` would change the names of tools.
pub(crate) fn embedded_credentials(secret: &str) -> impl Iterator<Item = String> + use<> {
    let mut found = IndexSet::new();
    match serde_json::from_str(secret) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => search_json(&json, &mut found),
        _ => search_text(secret, &mut found),
    }
    found.into_iter().filter(|credential| !could_be_word(credential)).take(MAX_CREDENTIALS)
}

fn search_json(json: &Value, found: &mut IndexSet<String>) {
    match json {
        Value::String(text) => search_text(text, found),
        Value::Array(items) => items.iter().for_each(|item| search_json(item, found)),
        Value::Object(members) => {
            for (name, member) in members {
                found.extend(member.as_str().filter(|_| MEMBER_NAME.is_match(name)).map(str::to_owned));
                search_json(member, found);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn search_text(text: &str, found: &mut IndexSet<String>) {
    for captures in FORMS.iter().flat_map(|form| form.captures_iter(text)) {
        let Some(credential) = captures.iter().skip(1).flatten().next() else { continue };
        let credential = credential.as_str().trim();
        found.insert(credential.to_owned());
        found.extend(percent_decode_str(credential).decode_utf8().ok().map(String::from));
        found.extend(basic_password(credential));
    }
}

/// The password in the credentials of HTTP's `Basic` scheme.
fn basic_password(encoded: &str) -> Option<String> {
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(decoded.split_once(':')?.1.to_owned())
}

/// A capital at the start does not make a word's case mixed.
fn could_be_word(text: &str) -> bool {
    let has_mixed_case = text.contains(char::is_lowercase) && text.chars().skip(1).any(char::is_uppercase);
    text.len() < MIN_LENGTH || !(has_mixed_case || text.contains(char::is_numeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credential_of_each_form_is_found() {
        for (secret, credential) in [
            ("postgres://app:hunter2024@db/app", "hunter2024"),
            ("redis://:hunter%402024@db", "hunter@2024"),
            ("mysql://app:hunter@2024@db/app", "hunter@2024"),
            ("https://0123456789abcdef01234@example.com/1", "0123456789abcdef01234"),
            ("app:hunter2024@tcp(db:3306)/app", "hunter2024"),
            ("scott/hunter2024@db", "hunter2024"),
            ("https://example.com/?api_key=hunter2024&zone=1", "hunter2024"),
            ("Server=db;Password=hunter & 2024;Pooling=true", "hunter & 2024"),
            ("Server=db;Pwd={hunter;2024}", "hunter;2024"),
            ("host=db password='hunter 2024' user=app", "hunter 2024"),
            ("Bearer hunterTwo", "hunterTwo"),
            ("Basic YXBwOmh1bnRlcjIwMjQ=", "hunter2024"),
            (r#"{"Authorization":"Bearer hunter2024"}"#, "hunter2024"),
            (r#"[{"headers":{"X-Api-Key":"hunter\"2024"}}]"#, "hunter\"2024"),
        ] {
            assert!(embedded_credentials(secret).any(|found| found == credential), "{secret}");
        }
    }

    #[test]
    fn words_and_settings_are_left_alone() {
        for secret in [
            "postgres://app_user1:postgres@database1/orders2024",
            "postgres://app_user1@database1:5432/orders2024",
            "Server=database1;User Id=app_user1;Password=Postgres",
            "Bearer a1B2",
            r#"{"Notion-Version":"2022-06-28","token_uri":"https://oauth2.example.com","project_key":"PLATFORM1"}"#,
        ] {
            assert_eq!(embedded_credentials(secret).next(), None, "{secret}");
        }
    }
}
