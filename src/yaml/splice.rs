//! Adds an entry to a YAML file that a person wrote, and leaves every other byte as it is.

use serde_json::Value;

use crate::text::escape_invisible;

/// Writes a value in flow style. `${` is escaped, so that untrusted text cannot name a variable or a secret.
pub(crate) fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value))).collect();
            format!("{{ {} }}", members.join(", "))
        }
        Value::String(text) => scalar(&text.replace("${", "$${")),
        other => other.to_string(),
    }
}

/// Writes a string without quotes if YAML is sure to read it back unchanged, and otherwise in quotes.
pub(crate) fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !["true", "false", "null", "nan", "inf", "infinity"].contains(&text.to_lowercase().as_str());
    if is_word { text.to_owned() } else { escape_invisible(&Value::from(text).to_string()).into_owned() }
}

/// Appends `entry` to the block at `path`, and creates the keys that are missing. This can corrupt text
/// in flow style, so the caller must parse the result and compare it with what it expects.
pub(crate) fn append(text: &str, path: &[&str], entry: &str) -> String {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let indent_of = |line: &str| line.len() - line.trim_start().len();
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
    let mut block = 0..lines.len();
    let mut indent = 0;
    for key in path {
        let spellings = [format!("{key}:"), format!("{}:", scalar(key))];
        let is_key =
            |line: &str| indent_of(line) == indent && spellings.iter().any(|it| line.trim_start().starts_with(it));
        let key_line = match block.clone().find(|index| is_key(&lines[*index])) {
            Some(index) => index,
            None => {
                lines.insert(block.end, format!("{:indent$}{key}:", ""));
                block.end += 1;
                block.end - 1
            }
        };
        let start = key_line + 1;
        let is_inside =
            |line: &str| indent_of(line) > indent || indent_of(line) == indent && line.trim_start().starts_with("- ");
        let content = (start..block.end).filter(|index| is_content(&lines[*index]));
        let inside: Vec<_> = content.take_while(|index| is_inside(&lines[*index])).collect();
        indent = inside.first().map_or(indent + 2, |first| indent_of(&lines[*first]));
        block = start..inside.last().map_or(start, |last| last + 1);
    }
    lines.splice(block.end..block.end, entry.lines().map(|line| format!("{:indent$}{line}", "")));
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    lines.join(line_end) + line_end
}
