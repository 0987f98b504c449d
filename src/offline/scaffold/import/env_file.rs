//! Reads the file that an entry's `envFile` names.
//!
//! The dotenv crates follow the shell, and would take the `$` in a password for a variable. The clients do not.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::read_file;

/// An assignment, a comment or an empty line. A value in quotes may span lines.
static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""((?:\\.|[^"\\])*)"|'([^']*)'|([^\s"'][^\n]*?)??"#;
    let assignment = format!(r"(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:{value})(?:[ \t]+#[^\n]*)?");
    Regex::new(&format!(r"\A[ \t]*(?:{assignment}|#[^\n]*)?[ \t]*(?:\n|\z)")).expect("a valid regex")
});

pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let variables = read_file(path).map_err(|error| error.to_string()).and_then(|text| parse(&text));
    variables.map_err(|cause| format!("cannot read its `envFile`, {}: {cause}", path.display()))
}

fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let text = text.replace("\r\n", "\n");
    let mut variables = Vec::new();
    let mut position = 0;
    while position < text.len() {
        let Some(line) = LINE.captures(&text[position..]) else {
            return Err(format!("line {} is not NAME=VALUE", 1 + text[..position].matches('\n').count()));
        };
        position += line[0].len();
        let Some(name) = line.get(1) else { continue };
        let value = match (line.get(2), line.get(3), line.get(4)) {
            (Some(escaped), ..) => escaped.as_str().replace("\\n", "\n").replace("\\r", "\r"),
            (_, Some(literal), _) => literal.as_str().to_owned(),
            (.., bare) => bare.map(|bare| bare.as_str()).filter(|bare| !bare.starts_with('#')).unwrap_or("").to_owned(),
        };
        variables.push((name.as_str().to_owned(), value));
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_they_are_written() {
        let text =
            "# note\r\nexport A=pa$word#1 # note\r\n\r\nB = two words \nC=\"x\\ny\nz\"\nD='\\n #'\nE= # none\nF=";
        let expected = [("A", "pa$word#1"), ("B", "two words"), ("C", "x\ny\nz"), ("D", "\\n #"), ("E", ""), ("F", "")];
        assert_eq!(parse(text).unwrap(), expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    #[test]
    fn a_line_that_assigns_nothing_is_named_but_not_quoted() {
        for text in ["A=1\nhunter2", "A=1\nB=\"hunter2"] {
            assert_eq!(parse(text).unwrap_err(), "line 2 is not NAME=VALUE");
        }
    }
}
