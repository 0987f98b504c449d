//! The names that imported servers get as upstreams.

use crate::crypto::digest;

/// The endpoint that serves all imported servers.
pub(crate) const IMPORT_ENDPOINT: &str = "all";

/// The name starts those of the server's tools, so it keeps only what model APIs allow there, and has no `__`.
pub(super) fn upstream_name(client_name: &str) -> String {
    let mut name = String::new();
    for character in client_name.chars() {
        if character.is_ascii_alphanumeric() {
            name.push(character);
        } else if !name.is_empty() && !name.ends_with(['-', '_']) {
            name.push(if character == '_' { '_' } else { '-' });
        }
    }
    match name.trim_end_matches(['-', '_']) {
        "" => format!("server-{}", const_hex::encode(&digest::sha256(client_name.as_bytes())[..3])),
        IMPORT_ENDPOINT => format!("{IMPORT_ENDPOINT}-server"),
        name => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_letters_and_digits() {
        for (client_name, name) in [
            ("github", "github"),
            ("My Files (work)", "My-Files-work"),
            ("io.github.acme/db", "io-github-acme-db"),
            ("../../etc", "etc"),
            ("_my__db_", "my_db"),
            ("all", "all-server"),
            ("", "server-e3b0c4"),
        ] {
            assert_eq!(upstream_name(client_name), name);
        }
        assert_ne!(upstream_name("文件"), upstream_name("搜索"));
    }
}
