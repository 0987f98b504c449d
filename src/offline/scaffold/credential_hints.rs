//! Guesses whether a variable or a header holds a credential.
//!
//! Both mistakes cost something. A credential that is not a secret can leak through a result. A setting that is a secret
//! is redacted wherever a result happens to have the same text.

use std::sync::LazyLock;

use regex::Regex;

use super::words::words;
use crate::redact::MIN_LENGTH;

/// A word that ends with one of these names a credential, as `PGPASSWORD` does.
const CREDENTIAL_ENDINGS: [&str; 12] = [
    "token",
    "secret",
    "secrets",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "credential",
    "credentials",
];
const CREDENTIAL_WORDS: [&str; 13] =
    ["key", "keys", "pass", "pwd", "pw", "pat", "auth", "authorization", "bearer", "jwt", "cookie", "cookies", "creds"];
/// A name that ends with one of these words is about a credential at most, as `TOKEN_FILE` and `AUTH_MODE` are.
const SETTING_WORDS: [&str; 22] = [
    "file", "path", "dir", "url", "uri", "endpoint", "host", "port", "domain", "region", "id", "user", "username",
    "email", "name", "type", "mode", "method", "scope", "scopes", "enabled", "timeout",
];
/// A `KEY` after one of these words identifies something, and opens nothing.
const IDENTIFIED_BY_KEY: [&str; 5] = ["project", "space", "issue", "team", "public"];

/// Values that hold a credential whatever they are called.
static CREDENTIAL_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // A password in a URL, and in a connection string without a scheme.
        r"//[^/:@\s]*:[^@\s]+@",
        r"^[^/:@\s]*:[^/@\s][^@\s]*@",
        // A member of a connection string, a query or a JSON object.
        r#"(?i:(?:password|pwd|secret|token|key|sig|authorization)"?\s*[=:])"#,
        r"(?i:^(?:bearer|basic) \S)",
        r"PRIVATE KEY-----",
        // The prefixes that well-known issuers give their tokens.
        r"^(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[a-z]-|AKIA|AIza|eyJ)\S{8}",
    ];
    Regex::new(&forms.join("|")).expect("a valid regex")
});

pub(super) fn looks_like_credential(name: &str, value: &str) -> bool {
    if CREDENTIAL_VALUE.is_match(value) {
        return true;
    }
    let words = words(name);
    let last = words.last().map_or("", String::as_str);
    let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
    if is_path || ["true", "false"].contains(&value.to_ascii_lowercase().as_str()) {
        return false;
    }
    // The URL of a webhook is all that it takes to use it.
    if ["url", "uri", "endpoint"].contains(&last) {
        return has_random_part(value) || words.iter().any(|word| word == "webhook");
    }
    !SETTING_WORDS.contains(&last) && (names_credential(&words) || has_random_part(value))
}

/// Whether a variable is a path, is too short to be redacted, or has the name of a setting.
pub(super) fn is_plainly_setting(name: &str, value: &str) -> bool {
    let is_path = value.starts_with('/') && std::env::split_paths(value).any(|path| path.exists());
    is_path || value.len() < MIN_LENGTH || names_setting(name)
}

pub(super) fn names_setting(name: &str) -> bool {
    words(name).last().is_some_and(|last| SETTING_WORDS.contains(&last.as_str()))
}

fn names_credential(words: &[String]) -> bool {
    if let [.., subject, last] = words
        && last == "key"
        && IDENTIFIED_BY_KEY.contains(&subject.as_str())
    {
        return false;
    }
    let mut words = words.iter().map(|word| word.trim_end_matches(|character: char| character.is_ascii_digit()));
    words.any(|word| CREDENTIAL_WORDS.contains(&word) || CREDENTIAL_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// Whether the value has a long run of letters and digits, as generated tokens do and words do not.
fn has_random_part(value: &str) -> bool {
    let mut runs = value.split(|character: char| !character.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 20 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_by_their_names_or_their_values() {
        for (name, value) in [
            ("PGPASSWORD", "postgres"),
            ("JIRA_API_TOKEN", "abcdefgh"),
            ("AWS_SECRET_ACCESS_KEY", "/abcdefgh"),
            ("X-Api-Key", "abcdefgh"),
            ("MYSQL_PWD", "abcdefgh"),
            ("DATABASE_URL", "postgres://app:abcdefgh@db.example.com/app"),
            ("HTTPS_PROXY", "http://me:abcdefgh@proxy.example.com:3128"),
            ("MYSQL_DSN", "app:abcdefgh@tcp(db:3306)/app"),
            ("CONNECTION", "Server=db;Password=abcdefgh"),
            ("OPENAPI_MCP_HEADERS", r#"{"Authorization": "Bearer abcdefgh"}"#),
            ("SLACK_WEBHOOK_URL", "https://hooks.example.com/a/b"),
            ("GITHUB", "ghp_abcdefgh"),
            ("ACME", "0123456789abcdef0123456789abcdef"),
        ] {
            assert!(looks_like_credential(name, value), "{name}");
        }
    }

    #[test]
    fn settings_are_not_credentials() {
        for (name, value) in [
            ("PGUSER", "postgres"),
            ("JIRA_URL", "https://jira.example.com"),
            ("JIRA_USERNAME", "ada@example.com"),
            ("JIRA_PROJECT_KEY", "PLATFORM"),
            ("DATABASE_URL", "postgres://app@db.example.com:5432/app"),
            ("HTTPS_PROXY", "http://proxy.example.com:3128"),
            ("OAUTH_TOKEN_URL", "https://idp.example.com/token"),
            ("MAX_TOKENS", "100000"),
            ("AUTH_MODE", "device"),
            ("USE_AUTH", "false"),
            ("GIT_AUTHOR", "Ada Lovelace"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/"),
            ("ACCOUNT_ID", "0123456789abcdef0123456789abcdef"),
        ] {
            assert!(!looks_like_credential(name, value), "{name}");
        }
    }
}
