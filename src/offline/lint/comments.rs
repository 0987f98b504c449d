//! Finds a `//` comment that has swallowed the lines after it.
//!
//! YAML joins the lines of a value, except under `|`. CEL then takes all that follows the `//` for the comment.

use std::sync::LazyLock;

use regex::Regex;

use super::guard::Clause;
use crate::yaml::Problems;

/// Matches CEL's string literals, so that the `//` of a URL is passed over, and captures its comments.
static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    let raw = r#"[rR](?:""".*?"""|\x27{3}.*?\x27{3}|"[^"]*"|'[^']*')"#;
    let escaped = r#""""(?:\\.|.)*?"""|\x27{3}(?:\\.|.)*?\x27{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;
    Regex::new(&format!("(?s){raw}|{escaped}|(//[^\n]*)")).expect("a valid regex")
});

pub(super) fn check(clause: &Clause, problems: &mut Problems) {
    let mut comments = STRING_OR_COMMENT.captures_iter(&clause.expression.source).filter_map(|found| found.get(1));
    if comments.any(|comment| !clause.at.file_text().contains(comment.as_str().trim_end())) {
        let problem = clause.at.error("YAML joins these lines, so all that follows the `//` is part of the comment");
        problems.push(problem.help("start the value with `|-`, which keeps line breaks").warning());
    }
}
