//! Splits a name into its words.

/// The words of a name or a sentence, in lower case. `filePath`, `file_path` and `FILE-PATH` all have the same two.
pub(super) fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in text.chars() {
        if follows_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
        follows_lower_case = character.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
