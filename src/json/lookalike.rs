//! Finds keys that the gateway would treat as unknown but a server could read as a known key.
//!
//! Go's `encoding/json` matches keys under Unicode case folding, and some parsers drop control
//! characters or stop at a NUL.

/// The name among `known` that `key` could be mistaken for, unless it is exactly one of them.
pub(crate) fn find<'a>(key: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    if known.clone().any(|name| name == key) {
        return None;
    }
    let before_nul = key.split('\0').next().unwrap_or(key);
    known.into_iter().find(|name| fold(name).eq(fold(key)) || fold(name).eq(fold(before_nul)))
}

/// Lowercasing, uppercasing and lowercasing again equates `ſ` with `s`, the Kelvin sign with `k`, and `ẞ` with `ß`.
fn fold(key: &str) -> impl Iterator<Item = char> {
    key.chars()
        .filter(|c| !c.is_control())
        .map(|c| if c == 'İ' { 'i' } else { c })
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folded_and_padded_keys_are_found() {
        let known = ["name", "params", "task", "id"];
        let find = |key| find(key, known.into_iter());
        for key in ["Name", "name\0", "name\0junk", "na\u{7}me", "\u{85}NAME"] {
            assert_eq!(find(key), Some("name"), "{key:?}");
        }
        assert_eq!(find("paramſ"), Some("params"));
        assert_eq!(find("tas\u{212a}"), Some("task"));
        assert_eq!(find("İd"), Some("id"));
        assert_eq!(find("name"), None);
        assert_eq!(find("names"), None);
    }
}
