//! Works out what each suggestion of a completion stands for: a resource's URI, or a prompt's arguments.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::json::{Object, RawObject};

/// The longest URI that is subscribed to or completed.
pub(in crate::gateway) const MAX_URI: usize = 4096;

/// What a completion request says about the arguments of a prompt, or the variables of a resource template.
pub(in crate::gateway) struct Completion {
    /// The argument or variable that is being completed.
    variable: Option<String>,
    /// The values of the others.
    known: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Prefixes {
    Apply,
    Ignore,
}

impl Completion {
    pub(in crate::gateway) fn new(params: &RawObject) -> Self {
        let variable = params.raw("argument").and_then(|argument| RawObject::text_in(argument, "name"));
        let known = params.object("context").and_then(|context| context.get("arguments")).unwrap_or_default();
        Self { variable, known }
    }

    pub(super) fn variable(&self) -> Option<&str> {
        self.variable.as_deref()
    }

    /// Whether `suggestion` completes the template to a URI that passes `may_read`. A prefix such as `{name:3}` cuts the
    /// value in the URI, but the suggestion shows all of it, so both must pass.
    pub(super) fn is_readable(&self, template: &str, suggestion: &str, may_read: impl Fn(&str) -> bool) -> bool {
        let passes = |prefixes| self.expand(template, suggestion, prefixes).is_some_and(|uri| may_read(&uri));
        passes(Prefixes::Apply) && passes(Prefixes::Ignore)
    }

    /// The prompt's arguments if the caller takes `suggestion`. `None` if the request names no argument.
    pub(super) fn arguments_with(&self, suggestion: &str) -> Option<Object> {
        let mut arguments = self.known.as_object().cloned().unwrap_or_default();
        arguments.insert(self.variable.clone()?, suggestion.into());
        Some(arguments)
    }

    /// The URI that `suggestion` would complete the template to (RFC 6570). Variables without a value stay as they are.
    /// `None` if the suggestion has no place in it, or if it is too long: the caller chooses both the template and most
    /// values.
    fn expand(&self, template: &str, suggestion: &str, prefixes: Prefixes) -> Option<String> {
        static EXPRESSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{([+#./;?&]?)([^{}]*)\}").expect("a valid regex"));
        let mut room = Some(MAX_URI.checked_sub(template.len())?);
        let mut is_placed = false;
        let expanded = EXPRESSION.replace_all(template, |found: &Captures| {
            let operator = &found[1];
            let mut values = Vec::new();
            for variable in found[2].split(',') {
                let variable = variable.trim().trim_end_matches('*');
                let (name, length) = variable.split_once(':').unwrap_or((variable, ""));
                let is_completed = self.variable.as_deref() == Some(name);
                is_placed |= is_completed;
                let value = if is_completed { Some(suggestion) } else { self.known[name].as_str() };
                room = room.and_then(|room| room.checked_sub(value.map_or(0, str::len)));
                let length = length.parse().ok().filter(|_| prefixes == Prefixes::Apply).unwrap_or(usize::MAX);
                let value = room.and(value).map(|value| value.chars().take(length).collect::<String>());
                values.extend(match (operator, value) {
                    (";" | "?" | "&", value) => value.map(|value| format!("{name}={value}")),
                    (_, value) => value.or_else(|| Some(format!("{{{name}}}"))),
                });
            }
            join_values(operator, &values)
        });
        room.filter(|_| is_placed).map(|_| expanded.into_owned())
    }
}

/// Keeps those of a result's suggestions that pass `may_show`.
pub(super) fn retain_suggestions(result: &mut RawObject, may_show: impl Fn(&str) -> bool) {
    if result.raw("completion").is_none() {
        return;
    }
    let mut completion = result.object("completion").unwrap_or_default();
    let mut values = completion.items("values").unwrap_or_default();
    let offered = values.len();
    values.retain(|value| serde_json::from_slice::<String>(value).is_ok_and(|value| may_show(&value)));
    if values.len() < offered {
        completion.remove("total");
    }
    completion.set_items("values", &values);
    result.set_raw("completion", completion.to_bytes());
}

fn join_values(operator: &str, values: &[String]) -> String {
    let (first, separator) = match operator {
        _ if values.is_empty() => ("", ""),
        "" | "+" => ("", ","),
        "#" => ("#", ","),
        "?" => ("?", "&"),
        other => (other, other),
    };
    format!("{first}{}", values.join(separator))
}
