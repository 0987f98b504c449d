//! Fills in `${env.X}`. This happens after the YAML is parsed, so a value cannot change the file's
//! structure, and what is filled in is never read as a template again.

use serde_json::Value;

use super::{Part, Template};
use crate::json::schema::violation;
use crate::yaml::{Document, Problems};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Environment {
    /// A variable that is not set is an error.
    Required,
    /// A string with a variable that is not set goes unchecked, for commands that run anywhere.
    Optional,
}

/// Returns the pointers to the strings that could not be filled.
pub(super) fn fill(document: &mut Document, environment: Environment, problems: &mut Problems) -> Vec<String> {
    let mut value = document.value.take();
    let mut unfilled = Vec::new();
    each_string(&mut value, String::new(), &mut |pointer, text| {
        let message = match filled(text, takes_templates(&pointer)) {
            Ok(new) => return *text = new,
            Err(Fault::Unset(_)) if environment == Environment::Optional => return unfilled.push(pointer),
            Err(Fault::Unset(name)) => format!("the environment variable {name} is not set, or is empty"),
            Err(Fault::Invalid(message)) => message,
        };
        problems.push(document.at(&pointer).error(message));
        text.clear();
        unfilled.push(pointer);
    });
    document.value = value;
    unfilled
}

/// Takes a key out of its mapping, so that the rest can still be checked.
pub(super) fn remove(root: &mut Value, pointer: &str) -> bool {
    let parent = pointer.rsplit_once('/').and_then(|(parent, _)| root.pointer_mut(parent)?.as_object_mut());
    parent.zip(violation::segments(pointer).last()).and_then(|(parent, key)| parent.shift_remove(&key)).is_some()
}

enum Fault {
    Unset(String),
    Invalid(String),
}

fn filled(text: &str, keep_template: bool) -> Result<String, Fault> {
    let mut template = Template::parse(text).map_err(Fault::Invalid)?;
    for part in &mut template.0 {
        if let Part::Env(name) = part {
            let value = std::env::var(&name).ok().filter(|value| !value.is_empty());
            *part = Part::Text(value.ok_or_else(|| Fault::Unset(name.clone()))?);
        }
    }
    match template.literal() {
        Some(text) if keep_template => Ok(Template(vec![Part::Text(text)]).source()),
        None if keep_template => Ok(template.source()),
        Some(text) => Ok(text),
        None => Err(Fault::Invalid(
            "only `${env.X}` can stand here: this is no place for a secret or a caller's value".to_owned(),
        )),
    }
}

/// Whether the field at `pointer` is a [`Template`].
fn takes_templates(pointer: &str) -> bool {
    matches!(
        pointer.split('/').skip(1).collect::<Vec<_>>()[..],
        ["upstreams", _, "headers" | "query" | "env" | "command", _]
            | ["seal_key"]
            | ["store", "redis", .., "username" | "password"]
            | ["auth", "jwt", _, "token"]
            | ["auth", "introspection", "client_secret"]
            | ["secrets", _, _, "client_secret"]
    )
}

fn each_string(value: &mut Value, pointer: String, visit: &mut impl FnMut(String, &mut String)) {
    match value {
        Value::String(text) => visit(pointer, text),
        Value::Array(items) => {
            items
                .iter_mut()
                .enumerate()
                .for_each(|(index, item)| each_string(item, format!("{pointer}/{index}"), visit));
        }
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, member)| each_string(member, violation::pointer(&pointer, key), visit));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
