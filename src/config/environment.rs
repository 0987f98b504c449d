//! Fills in `${env.X}`. This happens after the YAML is parsed, so a value cannot change the file's
//! structure, and a value that is filled in is never read as a template again.

use serde_json::Value;

use super::{Template, TemplatePart};
use crate::json::schema::violation;
use crate::yaml::{Document, Problems};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Environment {
    /// A variable that is not set is an error.
    Required,
    /// A string whose variable is not set is left unchecked. This is for commands that must run without secrets.
    Optional,
}

/// Returns the pointers to the strings that could not be filled in.
pub(super) fn fill(document: &mut Document, environment: Environment, problems: &mut Problems) -> Vec<String> {
    let mut value = document.value_mut().take();
    let mut unfilled = Vec::new();
    for_each_string(&mut value, String::new(), &mut |pointer, text| {
        let message = match fill_string(text, takes_templates(&pointer)) {
            Ok(filled) => {
                *text = filled;
                return;
            }
            Err(FillError::Unset(_)) if environment == Environment::Optional => {
                unfilled.push(pointer);
                return;
            }
            Err(FillError::Unset(name)) => format!("the environment variable {name} is not set, or is empty"),
            Err(FillError::Invalid(message)) => message,
        };
        problems.push(document.at(&pointer).error(message));
        text.clear();
        unfilled.push(pointer);
    });
    *document.value_mut() = value;
    unfilled
}

enum FillError {
    Unset(String),
    Invalid(String),
}

/// With `keep_template`, the result is escaped so that it can be parsed as a [`Template`] later.
fn fill_string(text: &str, keep_template: bool) -> Result<String, FillError> {
    let mut template = Template::parse(text).map_err(FillError::Invalid)?;
    for part in &mut template.0 {
        if let TemplatePart::Env(name) = part {
            let value = std::env::var(&name).ok().filter(|value| !value.is_empty());
            *part = TemplatePart::Text(value.ok_or_else(|| FillError::Unset(name.clone()))?);
        }
    }
    match template.literal() {
        Some(text) if keep_template => Ok(Template(vec![TemplatePart::Text(text)]).source()),
        None if keep_template => Ok(template.source()),
        Some(text) => Ok(text),
        None => {
            Err(FillError::Invalid("only `${env.X}` can be used here, not a secret or a caller's value".to_owned()))
        }
    }
}

/// Whether the field at `pointer` is a [`Template`].
fn takes_templates(pointer: &str) -> bool {
    matches!(
        pointer.split('/').skip(1).collect::<Vec<_>>()[..],
        ["upstreams", _, "headers" | "query" | "env" | "command", _]
            | ["upstreams", _, "login", "client_secret"]
            | ["seal_key"]
            | ["approvals", "notify", _, "webhook" | "secret" | "slack"]
            | ["console", "login", "client_secret"]
            | ["store", "redis", .., "username" | "password"]
            | ["auth", "jwt", _, "token"]
            | ["auth", "introspection", "client_secret"]
            | ["secrets", _, _, "client_secret"]
    )
}

fn for_each_string(value: &mut Value, pointer: String, visit: &mut impl FnMut(String, &mut String)) {
    match value {
        Value::String(text) => visit(pointer, text),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                for_each_string(item, format!("{pointer}/{index}"), visit);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                for_each_string(member, violation::pointer(&pointer, key), visit);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
