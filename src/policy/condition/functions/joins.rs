//! Joins the parts of a pattern at run time, and refuses a claim or an argument that would widen it.

use std::ops::Add;

use cel::{ExecutionError, Value};

use crate::sql::NamePattern;

/// The language that a pattern is written in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Path,
    Url,
    Regex,
    /// The name of a table or a function.
    Sql,
}

impl Syntax {
    pub(crate) const ALL: [Self; 4] = [Self::Path, Self::Url, Self::Regex, Self::Sql];

    /// The function that takes the place of a chain of `+` in such a pattern.
    pub(crate) fn join_function(self) -> &'static str {
        match self {
            Self::Path => "@join_path",
            Self::Url => "@join_url",
            Self::Regex => "@join_regex",
            Self::Sql => "@join_sql",
        }
    }

    /// Both are lists. `are_input` says of each part whether it comes from the request.
    pub(super) fn join(self, parts: &Value, are_input: &Value) -> Result<Value, ExecutionError> {
        let failure = |cause: &str| ExecutionError::function_error("+", cause);
        let (Value::List(parts), Value::List(are_input)) = (parts, are_input) else {
            return Err(failure("the parts are not a list"));
        };
        let as_text = |part: &Value| if let Value::String(text) = part { Some(text.to_string()) } else { None };
        let Some(texts) = parts.iter().map(as_text).collect::<Option<Vec<_>>>() else {
            // The chain joins lists of patterns, or numbers.
            let (first, rest) = parts.split_first().ok_or_else(|| failure("there are no parts"))?;
            return rest.iter().cloned().try_fold(first.clone(), Value::add);
        };
        let mut joined = String::new();
        for (index, (text, is_input)) in texts.iter().zip(are_input.iter()).enumerate() {
            let is_input = *is_input == Value::Bool(true);
            let after = texts.get(index + 1).map_or("", String::as_str);
            if is_input && !self.is_safe(&joined, text, after) {
                return Err(failure("a value that is joined into a pattern is empty, or could widen the pattern"));
            }
            joined += &if is_input && self == Self::Regex { regex::escape(text) } else { text.clone() };
        }
        Ok(Value::String(joined.into()))
    }

    /// `before` is the pattern so far, and `after` is its next part.
    fn is_safe(self, before: &str, value: &str, after: &str) -> bool {
        match self {
            Self::Path => is_safe_in_path(value),
            Self::Url => is_safe_in_url(before, value, after),
            Self::Sql => NamePattern::can_join(before, value, after),
            // Dots and dashes are common in names, and are escaped. The rest may have been meant as a regex.
            Self::Regex => !value.is_empty() && !value.contains(|character| r"\+*?()|[]{}^$".contains(character)),
        }
    }
}

/// One or more plain names. A slash may stand between them, and at either end.
fn is_safe_in_path(value: &str) -> bool {
    let inner = value.strip_prefix('/').unwrap_or(value);
    let inner = inner.strip_suffix('/').unwrap_or(inner);
    inner.split('/').all(|name| !matches!(name.trim(), "" | "." | "..") && !name.contains('*'))
}

fn is_safe_in_url(before: &str, value: &str, after: &str) -> bool {
    let Some((_, after_scheme)) = before.split_once("://") else {
        // The value is the scheme, or a whole base URL.
        return is_safe_in_path(value.split_once("://").map_or(value, |(_, rest)| rest)) && !value.contains('*');
    };
    if after_scheme.contains('/') || !after_scheme.is_empty() && value.starts_with('/') {
        return is_safe_in_path(value);
    }
    let ends_host = after.is_empty() || after.starts_with(['/', ':']);
    // At the end of the host, a value that continues a label would change the domain.
    if ends_host && !(after_scheme.is_empty() || after_scheme.ends_with(['.', ':'])) {
        return false;
    }
    let is_allowed =
        |character: char| character.is_alphanumeric() || "-_".contains(character) || ends_host && character == ':';
    value.split('.').all(|label| !label.is_empty() && label.chars().all(is_allowed))
}
